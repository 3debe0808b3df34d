"""The order and the deadlines of a manager's start and stop, on a virtual clock."""

import asyncio
from contextlib import suppress

import pytest

from rbln_operator import Key
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import KeyedController, LeadershipLost, ManagerError
from tests.runtime.scripted import Lock, ScriptedClient, forever, now, scripted_manager

pytestmark = pytest.mark.looptime


@pytest.fixture
def client():
    return ScriptedClient(Lock())


@pytest.fixture
def start(monkeypatch, client):
    """Gives a manager, one second into reconciling `a` with `b` waiting, and its task."""

    async def started(reconcile, **options):
        keys = [Key("", "a"), Key("", "b")]
        controller = KeyedController("c", reconcile, watches=[], start_with=keys)
        manager = scripted_manager(monkeypatch, client, controller, lease="lock", **options)
        run = asyncio.create_task(manager.run())
        await asyncio.sleep(1)
        return manager, run

    return started


async def idle(*_):
    await forever()


def released_at(client):
    return [time for time, spec in client.lock.history if not spec.holder_identity]


async def test_services_run_on_a_standby_and_controllers_only_on_the_leader(start, client):
    began = {}

    async def service(_cache):
        began["service"] = now()

    async def reconcile(_key, _ctx):
        began["reconcile"] = now()

    client.lock.write("rival")
    manager, run = await start(reconcile, services=[service])
    await manager.leading.wait()
    await asyncio.sleep(1)
    manager.stop()
    await run
    assert began == {"service": 0, "reconcile": 15}


async def test_a_stop_lets_a_reconcile_finish_starts_no_other_and_sends_its_events(start, client):
    finished = []

    async def reconcile(key, ctx):
        await asyncio.sleep(2.5)
        ctx.events.normal(ConfigMap(key), "Finished", "just in time")
        finished.append(key.name)

    manager, run = await start(reconcile)
    manager.stop()
    await run
    assert (finished, released_at(client)) == (["a"], [2.5])
    assert [event["reason"] for _, event in client.events] == ["LeaderElection", "Finished"]
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_slow_reconcile_is_cancelled_and_the_lease_renewed_until_it_has_ended(
    start, client
):
    cancelled = {}

    async def slow_to_end(name, seconds):
        try:
            await forever()
        finally:
            cancelled[name] = now()
            await asyncio.sleep(seconds)

    manager, run = await start(
        lambda *_: slow_to_end("reconcile", 20), services=[lambda _: slow_to_end("service", 24)]
    )
    manager.stop()
    await run
    assert cancelled == {"service": 1, "reconcile": 3}
    assert [time for time, _ in client.lock.history] == [*range(0, 25, 2), 25]
    assert released_at(client) == [25]


async def ignore_cancellation(until):
    while not until.is_set():
        with suppress(asyncio.CancelledError):
            await until.wait()


@pytest.mark.parametrize("culprit", ["worker of c", "task of c"])
async def test_work_that_ignores_cancellation_keeps_the_lease_from_being_released(
    start, client, culprit
):
    test_is_over = asyncio.Event()

    async def reconcile(_key, ctx):
        if culprit == "task of c":
            ctx.start_task(ignore_cancellation(test_is_over))
        else:
            await ignore_cancellation(test_is_over)

    manager, run = await start(reconcile)
    manager.stop()
    await asyncio.wait([run])
    test_is_over.set()
    with pytest.raises(ManagerError, match=f"^{culprit} did not stop .* left to expire"):
        await run
    assert (now(), released_at(client)) == (1 + 30, [])


async def test_a_lost_lease_cancels_reconciles_with_no_grace(start, client):
    _, run = await start(idle)
    client.lock.write("usurper")
    with pytest.raises(LeadershipLost, match="to usurper"):
        await run
    assert (now(), client.lock.holder) == (2, "usurper")


async def test_a_lease_lost_during_a_stop_is_reported_and_not_released(start, client):
    manager, run = await start(idle)
    manager.stop()
    client.lock.write("usurper")
    with pytest.raises(LeadershipLost):
        await run
    assert (now(), client.lock.holder) == (2, "usurper")


async def test_a_failed_task_stops_the_manager_with_its_error_and_frees_the_lease(start, client):
    async def fail():
        await asyncio.sleep(5)
        raise KeyError("oops")

    async def reconcile(_key, ctx):
        ctx.start_task(fail())

    _, run = await start(reconcile)
    with pytest.raises(KeyError, match="oops"):
        await run
    assert released_at(client) == [5]


async def test_a_standby_stops_at_once_and_never_touches_the_lease(start, client):
    client.lock.write("rival")
    manager, run = await start(idle)
    manager.stop()
    await run
    assert (now(), client.calls) == (1, [(0, "version")])


async def test_a_stop_does_not_wait_for_a_server_that_never_answers(start, client):
    client.before["version"] = forever
    manager, run = await start(idle)
    manager.stop()
    await run
    assert (now(), manager.synced.is_set()) == (1, False)


async def test_events_that_cannot_be_sent_hardly_delay_the_hand_over(start, client):
    async def reconcile(_key, _ctx):
        pass

    client.before["event"] = forever
    manager, run = await start(reconcile)
    manager.stop()
    await run
    assert released_at(client) == [1.5]


@pytest.mark.parametrize(("cancels", "releases"), [(1, [3]), (2, [])])
async def test_cancelling_the_manager_leaves_no_task_behind(start, client, cancels, releases):
    _, run = await start(idle)
    for _ in range(cancels):
        run.cancel()
        await asyncio.sleep(0.5)
    await asyncio.sleep(5)
    assert (run.cancelled(), released_at(client)) == (True, releases)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_manager_runs_once(start):
    manager, run = await start(idle)
    with pytest.raises(ManagerError, match="runs once"):
        await manager.run()
    manager.stop()
    await run


async def test_a_dry_run_takes_no_part_in_the_election(start, client):
    manager, run = await start(idle, dry_run=True)
    assert manager.leading.is_set()
    manager.stop()
    await run
    assert client.lock.history == []
