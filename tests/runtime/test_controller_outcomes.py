"""What follows each way in which a reconcile can end, on a virtual clock."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from rbln_operator import Controller, Key, Requeue, TerminalError
from rbln_operator.kinds import ConfigMap
from rbln_operator.kube import Conflict, Forbidden
from rbln_operator.runtime import Backoff, KeyedController, ManagerError
from rbln_operator.testing._running import running
from tests.runtime.scripted import Lock, ScriptedClient, forever, now, scripted_manager

KEY = Key("default", "a")
virtual = pytest.mark.looptime


@pytest.fixture
def manager_of(monkeypatch):
    def make(reconcile, keys=(KEY,), **options):
        controller = KeyedController("c", reconcile, watches=[], start_with=keys, **options)
        return scripted_manager(monkeypatch, ScriptedClient(Lock()), controller)

    return make


@pytest.fixture
def play(manager_of):
    """Run a reconciler that ends in these ways, one after the other, and then succeeds."""

    async def run(*outcomes, **options):
        script, times = iter(outcomes), []

        async def reconcile(_key, ctx):
            times.append(now())
            outcome = next(script, None)
            if isinstance(outcome, Exception):
                raise outcome
            return await outcome(ctx) if callable(outcome) else outcome

        async with running(manager_of(reconcile, backoff=Backoff(first=1), **options)) as manager:
            await asyncio.sleep(5000)

        def value(name, **labels):
            labels["controller"] = "c"
            return manager.metrics.registry.get_sample_value(f"controller_runtime_{name}", labels)

        results = ("success", "error", "requeue", "requeue_after")
        return SimpleNamespace(
            gaps=[round(later - sooner, 3) for sooner, later in pairwise(times)],
            results={r: n for r in results if (n := value("reconcile_total", result=r)) != 0},
            value=value,
        )

    return run


def with_an_event_in(seconds, error=None):
    async def outcome(ctx):
        ctx.enqueue(KEY, after=seconds)
        if error:
            raise error

    return outcome


@virtual
async def test_errors_back_off_and_success_starts_the_back_off_over(play):
    refused = Forbidden({"message": "no"})
    run = await play(refused, refused, refused, with_an_event_in(50), refused)
    assert run.gaps == [1, 2, 4, 50, 1]
    assert run.results == {"error": 4, "success": 2}
    assert (run.value("reconcile_errors_total"), run.value("reconcile_panics_total")) == (4, 0)


@virtual
async def test_a_requeue_with_a_delay_waits_that_long_and_starts_the_back_off_over(play):
    run = await play(Conflict({}), Conflict({}), Requeue(after=30), Conflict({}), Requeue(after=0))
    assert run.gaps == [1, 2, 30, 1, 0]
    assert run.results == {"error": 3, "requeue_after": 2, "success": 1}


@virtual
async def test_a_bare_requeue_backs_off_without_being_an_error(play):
    run = await play(Requeue(), Requeue(), Requeue())
    assert run.gaps == [1, 2, 4]
    assert run.results == {"requeue": 3, "success": 1}


@virtual
async def test_a_terminal_error_waits_for_an_event_and_keeps_the_back_off(play):
    stuck = TerminalError("blank")
    run = await play(Conflict({}), with_an_event_in(50, stuck), Conflict({}), stuck)
    assert run.gaps == [1, 50, 2]
    assert run.results == {"error": 4}
    assert run.value("terminal_reconcile_errors_total") == 2


async def requeue_after_a_timedelta(_):
    return Requeue(after=timedelta(seconds=1))


@virtual
@pytest.mark.parametrize(
    ("outcome", "text"),
    [
        (KeyError("oops"), "oops"),
        (30, "returns None or Requeue"),
        (requeue_after_a_timedelta, "number of seconds"),
    ],
)
async def test_a_bug_in_a_reconciler_is_logged_counted_and_retried(play, caplog, outcome, text):
    run = await play(outcome)
    assert (run.gaps, run.results) == ([1], {"error": 1, "success": 1})
    assert run.value("reconcile_panics_total") == 1
    assert text in str(caplog.records[0].exc_info[1])


async def hang(*_):
    await forever()


async def hang_and_then_claim_success(_):
    with suppress(asyncio.CancelledError):
        await forever()


@virtual
@pytest.mark.parametrize("outcome", [hang, hang_and_then_claim_success])
async def test_a_reconcile_that_times_out_is_cancelled_counted_and_retried(play, outcome):
    run = await play(outcome, timeout=7)
    assert (run.gaps, run.results) == ([8], {"error": 1, "success": 1})
    assert (run.value("reconcile_timeouts_total"), run.value("reconcile_panics_total")) == (1, 0)


@virtual
async def test_there_is_no_timeout_by_default_and_cancellation_is_no_failure(play):
    run = await play(hang)
    assert (run.gaps, run.results, run.value("active_workers")) == ([], {}, 0)


@virtual
async def test_a_cancellation_from_nowhere_stops_the_manager_instead_of_one_worker(manager_of):
    async def reconcile(_key, _ctx):
        raise asyncio.CancelledError

    with pytest.raises(ManagerError, match="'worker of c' was cancelled"):
        await manager_of(reconcile).run()


@virtual
@pytest.mark.parametrize(
    ("requeue", "order"),
    [
        (Requeue(after=0), "abca"),
        (Requeue(after=0, priority=5), "aabc"),
    ],
)
async def test_a_requeue_may_set_the_priority(manager_of, requeue, order):
    seen = []

    async def reconcile(key, _ctx):
        seen.append(key.name)
        return requeue if len(seen) == 1 else None

    async with running(manager_of(reconcile, [Key("", name) for name in "abc"])):
        await asyncio.sleep(1)
    assert "".join(seen) == order


@virtual
async def test_a_requeue_otherwise_keeps_the_priority(manager_of):
    seen, requeues = [], iter([Requeue(after=0, priority=5), Requeue(after=0)])

    async def reconcile(key, _ctx):
        seen.append(key.name)
        return next(requeues, None)

    async with running(manager_of(reconcile, [Key("", name) for name in "ab"])):
        await asyncio.sleep(1)
    assert "".join(seen) == "aaab"


@virtual
@pytest.mark.parametrize(("options", "most"), [({}, 1), ({"workers": 3}, 3), ({"workers": 9}, 5)])
async def test_workers_run_side_by_side_but_never_on_one_key(manager_of, options, most):
    busy, snapshots = [], []

    async def reconcile(key, ctx):
        busy.append(key)
        snapshots.append(list(busy))
        ctx.enqueue(key)
        await asyncio.sleep(1)
        busy.remove(key)

    async with running(manager_of(reconcile, [Key("", name) for name in "abcde"], **options)):
        await asyncio.sleep(10)
    assert max(map(len, snapshots)) == most
    assert all(len(set(keys)) == len(keys) for keys in snapshots)


async def test_reconciles_that_never_suspend_still_let_other_tasks_run(manager_of):
    calls, calls_at_turn = [], []

    async def reconcile(key, _ctx):
        calls.append(key)

    async with running(manager_of(reconcile, [Key("", str(n)) for n in range(1000)])):
        while len(calls) < 1000:
            await asyncio.sleep(0)
            calls_at_turn.append(len(calls))
    assert max(b - a for a, b in pairwise([0, *calls_at_turn])) <= 20


@virtual
async def test_logs_name_the_controller_the_key_and_the_reconcile(play, caplog):
    async def speak(ctx):
        ctx.log.info("Hello")
        return Requeue()

    caplog.set_level(logging.INFO)
    await play(speak, speak)
    first, second = (record.fields for record in caplog.records if record.msg == "Hello")
    assert first.pop("reconcileID") != second.pop("reconcileID")
    key = {"namespace": "default", "name": "a"}
    assert first == second == {"controller": "c", **key, "object": key}


def test_a_controller_that_could_never_run_is_refused():
    with pytest.raises(ValueError, match="give it `watches`"):
        KeyedController("c", hang, watches=[])
    with pytest.raises(ValueError, match="at least one worker"):
        Controller(ConfigMap, hang, workers=0)


def test_controllers_need_names_of_their_own(monkeypatch):
    twins = [Controller(ConfigMap, hang) for _ in range(2)]
    with pytest.raises(ValueError, match="two controllers are named 'configmap'"):
        scripted_manager(monkeypatch, None, *twins)
