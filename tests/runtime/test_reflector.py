"""What the reflector asks for and when, given a script of answers and a virtual clock."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from itertools import pairwise
from random import Random
from typing import NamedTuple

import pytest

from rbln_operator import View
from rbln_operator.kinds import ConfigMap
from rbln_operator.kube import ConnectionFailed, UnknownKind, Unreachable
from rbln_operator.kube._decoder import Page
from rbln_operator.kube._discovery import Endpoint
from rbln_operator.kube._errors import Malformed, error_from_status
from rbln_operator.kube._feed import Feed
from rbln_operator.runtime import ManagerError
from rbln_operator.runtime._cache import _CRDS, Informers
from rbln_operator.runtime._reflector import Reflector
from rbln_operator.runtime._store import Store
from rbln_operator.runtime._tasks import Tasks
from tests.runtime.scripted import now

pytestmark = pytest.mark.looptime


def item(name, version):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}}


def event(name, version, what="ADDED"):
    return {"type": what, "object": item(name, version)}


def bookmark(version, *, ends_list=False):
    annotations = {"k8s.io/initial-events-end": "true"} if ends_list else {}
    metadata = {"resourceVersion": str(version), "annotations": annotations}
    return {"type": "BOOKMARK", "object": {"metadata": metadata}}


def refusal(code, **status):
    return error_from_status({"code": code, **status})


def error_event(code):
    return {"type": "ERROR", "object": {"code": code}}


TOO_LARGE = {"reason": "Timeout", "message": "Timeout: Too large resource version: 9, current: 1"}
MISSING = UnknownKind("v1", "ConfigMap")
FULL_TIME = object()
LISTED = [refusal(422), Page([item("a", 3)], "5", "")]


class Ask(NamedTuple):
    what: str
    time: float
    seconds: int = 0


class Script:
    """Stands in for a feed, and gives its answers in order whatever it is asked.

    A watch's answer is a list of events, seconds of silence and errors. It may last `FULL_TIME`.
    """

    def __init__(self, *answers):
        self.answers, self.asks, self.ended = list(answers), [], asyncio.Event()

    async def page(self, token=""):
        return await self.next(Ask(f"list {token}".strip(), now()))

    async def version_at(self, key, version):
        return await self.next(Ask(f"check {key.name} at {version}", now()))

    @asynccontextmanager
    async def watch(self, version, seconds, *, list_first=False):
        verb = "stream" if list_first else "watch"
        steps = await self.next(Ask(f"{verb} {version}".strip(), now(), seconds))
        async with aclosing(self.play(steps, seconds)) as events:
            yield events

    async def next(self, ask):
        self.asks.append(ask)
        if not self.answers:
            self.ended.set()
            await asyncio.Future()
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return answer

    async def play(self, steps, seconds):
        for step in steps:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, dict):
                yield step
            else:
                await asyncio.sleep(seconds if step is FULL_TIME else step)

    @property
    def asked(self):
        return [ask.what for ask in self.asks]

    @property
    def gaps(self):
        return [round(b.time - a.time, 3) for a, b in pairwise(self.asks)]


class Dice(Random):
    """Always the same jitter."""

    jitter = 0.0

    def random(self):
        return self.jitter


class Run:
    """Awaiting it runs a reflector until it has used up the script."""

    def __init__(self, *answers, random=None, **options):
        self.feed, self.store = Script(*answers), Store(View(ConfigMap))
        self.reflector = Reflector(self.feed, self.store, random=random or Dice(), **options)

    def __await__(self):
        return self.finish().__await__()

    async def finish(self):
        running = asyncio.create_task(self.reflector.run())
        running.add_done_callback(lambda _: self.feed.ended.set())
        await self.feed.ended.wait()
        if running.done():
            running.result()
        running.cancel()
        await asyncio.wait([running])
        return self

    @property
    def names(self):
        return sorted(key.name for key in self.store.objects)


async def test_nothing_is_published_before_the_last_page():
    run = await Run(refusal(422), Page([item("a", 1)], "5", "more"))
    assert (run.feed.asked, run.names) == (["stream", "list", "list more"], [])
    assert not run.reflector.synced.is_set()


async def test_a_streaming_list_that_cannot_be_read_gives_way_to_pages():
    run = await Run([event("b", 1), Malformed("garbled")], LISTED[1])
    assert (run.feed.asked, run.names) == (["stream", "list", "watch 5"], ["a"])


async def test_the_watch_starts_at_the_lists_version_and_every_event_advances_it():
    events = event("b", 6), event("a", 7, "DELETED"), bookmark(9)
    run = await Run(*LISTED, *([each, FULL_TIME] for each in events))
    assert run.feed.asked[2:] == ["watch 5", "watch 6", "watch 7", "watch 9"]
    assert (run.names, run.feed.gaps[2:]) == (["b"], [ask.seconds for ask in run.feed.asks[2:-1]])


async def test_watches_last_five_to_ten_minutes_at_random_and_quiet_ones_cause_no_list():
    run = await Run(*LISTED, *[[FULL_TIME]] * 50, random=Random(1))
    seconds = sorted(ask.seconds for ask in run.feed.asks[2:])
    assert 300 <= seconds[0] < 350 < 550 < seconds[-1] <= 600
    assert set(run.feed.asked[2:]) == {"watch 5"}


async def test_a_cut_watch_resumes_at_once_and_the_last_contact_is_known():
    run = await Run(*LISTED, [2, bookmark(6), 30, ConnectionFailed("cut")], "3")
    assert (run.feed.asked[-2:], run.feed.gaps[-2:]) == (["check a at 6", "watch 6"], [32, 0])
    assert now() - run.reflector.last_contact == pytest.approx(30)


@pytest.mark.parametrize(
    ("last", "answer", "then"),
    [
        (event("b", 6), "6", "watch 6"),
        (event("b", 6, "DELETED"), "", "watch 6"),
        (event("b", 6), refusal(504, **TOO_LARGE), "stream"),
        (event("b", 6), "", "stream"),
        (event("b", 6), "4", "stream"),
        (event("b", 6, "DELETED"), "4", "stream"),
    ],
)
async def test_a_cut_watch_resumes_only_if_the_server_knows_its_last_change(last, answer, then):
    restores = []
    run = await Run(*LISTED, [last, 30], answer, on_restore=lambda: restores.append(now()))
    assert (run.feed.asked[3:], run.feed.gaps[-1]) == (["check b at 6", then], 0)
    assert len(restores) == (then == "stream")
    assert run.reflector.is_blind  # the server has yet to answer


async def test_a_restore_that_one_view_meets_ends_the_silent_watch_of_another():
    cut, silent = Script(*LISTED, [30], ""), Script(*LISTED, [FULL_TIME], refusal(422))
    feeds = Feeds(cut, silent)
    informers = Informers(feeds, Random(1))
    informers.add(View(ConfigMap)), informers.add(_CRDS)
    informers.start(tasks := Tasks(pytest.fail))
    await asyncio.sleep(29)
    assert not informers.problems()
    await asyncio.sleep(2)
    assert (silent.asked[2:], silent.gaps[2]) == (["watch 5", "stream", "list"], 30)
    assert "restored from a backup" in informers.problems()[1]
    await tasks.stop(1)


@pytest.mark.parametrize(
    ("answers", "is_optional", "is_ready", "is_blind"),
    [
        ([[FULL_TIME]], False, True, False),
        ([refusal(410)], False, False, True),
        ([refusal(403)], False, False, True),
        ([MISSING], False, False, True),
        ([[event("a", 6, "DELETED"), 1], MISSING], False, False, False),
        ([refusal(403)], True, True, False),
        ([Unreachable("refused")], True, False, True),
    ],
)
async def test_a_view_says_when_it_may_be_wrong(answers, is_optional, is_ready, is_blind):
    run = await Run(*LISTED, *answers, await_kind=pytest.fail if is_optional else None)
    assert (not run.reflector.problem, run.reflector.is_blind) == (is_ready, is_blind)


async def test_a_version_that_a_restore_has_handed_out_again_is_read_again():
    other = item("a", 3) | {"data": {"after": "the restore"}}
    run = await Run(*LISTED, Unreachable("refused"), refusal(422), Page([other], "5", ""))
    assert [obj.data for obj in run.store.objects.values()] == [other["data"]]


@pytest.mark.parametrize("short", [[], [0, bookmark(5)], ConnectionFailed("cut")])
async def test_a_watch_that_keeps_closing_early_is_listed_again_ever_more_slowly(short):
    run = await Run(*[*LISTED, short] * 3)
    assert run.feed.asked == ["stream", "list", "watch 5"] * 3 + ["stream"]
    assert run.feed.gaps[2::3] == [0.8, 1.6, 3.2]


async def test_a_list_without_a_version_is_not_repeated_without_pause():
    run = await Run(*[refusal(422), Page([item("a", "")], "", "")] * 2)
    assert (run.feed.gaps, run.names) == ([0, 0.8, 0, 1.6], ["a"])


@pytest.mark.parametrize("error", [refusal(410), refusal(504, **TOO_LARGE)])
async def test_a_list_that_expires_starts_over_at_once_but_only_once(error):
    stale = Page([item("stale", 1)], "2", "more")
    run = await Run(refusal(422), stale, error, stale, error, *LISTED)
    assert run.feed.asked[1:6] == ["list", "list more", "list", "list more", "stream"]
    assert (run.feed.gaps[:5], run.names) == ([0, 0, 0, 0, 0.8], ["a"])


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        (refusal(410), False),
        ([error_event(410)], False),
        (refusal(504, **TOO_LARGE), False),
        (refusal(500), True),
        (refusal(403), True),
        ([error_event(500)], True),
    ],
)
async def test_a_failed_watch_pauses_and_lists_and_only_surprises_are_logged(
    answer, logged, caplog
):
    run = await Run(*LISTED, answer, refusal(422), Page([item("b", 1)], "2", ""))
    assert run.feed.asked[2:] == ["watch 5", "stream", "list", "watch 2"]
    assert (run.feed.gaps[2], run.names, run.reflector.error) == (0.8, ["b"], None)
    assert any(record.levelname == "ERROR" for record in caplog.records) == logged


@pytest.mark.parametrize(
    ("error", "again"), [(refusal(429), "watch 5"), (Unreachable("refused"), "stream")]
)
@pytest.mark.parametrize("jitter", [0, 1])
async def test_a_busy_or_absent_server_is_asked_again_for_ever_with_back_off(
    error, again, jitter, caplog
):
    caplog.set_level("INFO")
    dice = Dice()
    dice.randrange, dice.jitter = min, jitter
    run = await Run(*LISTED, *[error] * 1100, random=dice)
    assert set(run.feed.asked[3:]) == {again}
    pauses = [0.8, 1.6, 3.2, 6.4, 12.8] + [15] * 1095
    assert run.feed.gaps[2:] == [pause * (1 + jitter) for pause in pauses]
    assert (run.reflector.error, len(caplog.records)) == (error, 1)


@pytest.mark.parametrize(("healthy", "pause"), [(110, 6.4), (121, 0.8)])
async def test_back_off_starts_afresh_after_two_minutes_unused(healthy, pause):
    run = await Run(*LISTED, *[refusal(429)] * 3, [healthy, error_event(410)])
    assert run.feed.gaps[-1] == healthy + pause


@pytest.mark.parametrize("checked", [[], ["3"]], ids=["the check", "the watch"])
async def test_refusals_add_up_only_until_a_watch_lasts(checked):
    cut_and_refused = [[5], *checked, refusal(429), refusal(429), "3"]
    run = await Run(*LISTED, *cut_and_refused * 4)
    assert [gap for gap in run.feed.gaps if gap] == [5, 0.8, 1.6] * 4


async def test_short_watches_add_up_only_until_one_lasts():
    run = await Run(*[*LISTED, [5], "3", []] * 4)
    assert [gap for gap in run.feed.gaps if gap] == [5, 0.8] * 4


async def test_retry_after_is_obeyed():
    run = await Run(*LISTED, refusal(429, details={"retryAfterSeconds": 45}))
    assert run.feed.gaps[-1] == 45


async def test_a_streaming_list_is_swapped_in_at_its_bookmark_and_read_on():
    initial = [event("a", 2), event("x", 1), event("x", 3, "DELETED"), bookmark(3), 7]
    run = Run([*initial, bookmark(5, ends_list=True), 1, event("b", 6)])
    heard, started = [], now()
    run.store.subscribe(lambda change: heard.append((change.new.name, round(now() - started))))
    await run
    assert (run.feed.asked, heard) == (["stream", "check b at 6"], [("a", 7), ("b", 8)])


@pytest.mark.parametrize(
    ("failure", "asked", "gaps"),
    [
        ([event("x", 1)], ["stream", "stream", "list"], [0, 0]),
        ([event("x", 1), error_event(410)], ["stream", "stream", "list"], [0, 0]),
        (refusal(504, **TOO_LARGE), ["stream", "stream", "list"], [0, 0]),
        (refusal(429), ["stream"] * 3, [0.8, 1.6]),
        (Unreachable("refused"), ["stream"] * 3, [0.8, 1.6]),
    ],
)
async def test_a_failed_streaming_list_publishes_nothing_and_starts_over(failure, asked, gaps):
    run = await Run(failure, failure)
    assert (run.feed.asked, run.feed.gaps, run.names) == (asked, gaps, [])


async def test_a_missing_kind_is_asked_for_every_ten_seconds():
    run = await Run(*[MISSING] * 9, *LISTED)
    assert run.feed.gaps[:9] == [0.8, 1.6, 3.2, 6.4, 10, 10, 10, 10, 10]
    assert (run.names, run.reflector.error) == (["a"], None)


@pytest.mark.parametrize(
    "answers", [[refusal(403)], [refusal(422), refusal(403)], [refusal(401)] * 2]
)
async def test_a_refusal_at_the_start_is_fatal(answers):
    with pytest.raises(ManagerError, match="cannot watch ConfigMap"):
        await Run(*answers)


async def test_a_view_that_loses_only_its_watch_permission_is_still_listed():
    run = await Run(*LISTED, refusal(403), refusal(403), Page([item("b", 7)], "7", ""))
    assert run.names == ["b"]


async def test_an_optional_view_that_may_not_be_watched_stays_empty():
    run = await Run(*[refusal(403)] * 3, await_kind=pytest.fail)
    assert (run.feed.asked, run.names) == (["stream"] * 4, [])
    assert run.reflector.synced.is_set()


async def test_a_burst_of_events_lets_other_tasks_run():
    run, start, sizes = Run(*LISTED, [event(f"n{n}", n) for n in range(6, 5006)]), now(), [0]

    async def look():
        while not run.feed.ended.is_set():
            sizes.append(len(run.store.objects))
            await asyncio.sleep(0)

    await asyncio.gather(run.finish(), look())
    assert (len(run.names), now()) == (5001, start)
    assert max(b - a for a, b in pairwise(sizes)) <= 11


async def test_a_list_and_a_relist_are_worked_through_in_slices(monkeypatch):
    monkeypatch.setattr("rbln_operator.runtime._slices.SLICE_SECONDS", 0)
    page = Page([item(f"n{n}", n) for n in range(100)], "100", "")
    run = Run(refusal(422), page, [error_event(410)], refusal(422), page)
    heard, counts = [], [0]
    run.store.subscribe(heard.append)

    async def look():
        while len(heard) < 200:
            counts.append(len(heard))
            await asyncio.sleep(0 if len(heard) != 100 else 0.001)

    await asyncio.gather(run.finish(), look())
    assert [change.replayed for change in heard] == [False] * 100 + [True] * 100
    assert set(range(100)) <= set(counts)


class Feeds:
    """Stands in for a client: one script for the view, and one for the CRDs."""

    def __init__(self, view, crds=None):
        self.scripts = {"ConfigMap": view, "CustomResourceDefinition": crds}
        self.discoveries = 0

    def _feed(self, view):
        return self.scripts[view.kind.kind]

    async def is_namespaced(self, kind):
        self.discoveries += 1
        raise MISSING

    async def run(self, seconds, *, optional=False):
        informers, failures, times = Informers(self, Random(1)), [], []
        store = informers.add(View(ConfigMap), optional=optional).store
        store.subscribe(lambda change: times.append((now(), change)))
        informers.start(tasks := Tasks(failures.append))
        await asyncio.sleep(seconds)
        assert await tasks.stop(1)
        assert not failures
        return times


async def test_a_resync_replays_the_store_about_every_ten_hours_without_a_request():
    feed = Script(*LISTED)
    heard = await Feeds(feed).run(100 * 3600)
    hours = [(b - a) / 3600 for (a, _), (b, _) in pairwise(heard)]
    assert 9 <= min(hours) < max(hours) <= 11
    assert all(change.replayed and change.old is change.new for _, change in heard[1:])
    assert feed.asked == ["stream", "list", "watch 5"]


async def test_a_missing_optional_kind_costs_only_a_watch_even_if_its_crd_does_not_serve_it():
    view = Script(MISSING)
    crds = Script(
        Page([item("configmaps.", 1)], "1", ""),
        [event("others.", 2), 600],
        *[[bookmark(7), 600]] * 5,
    )
    feeds = Feeds(view, crds)
    await feeds.run(4000, optional=True)
    assert (view.asked, feeds.discoveries) == (["stream"], 3)
    assert crds.asked == ["list", "watch 1", "watch 2"] + ["watch 7"] * 5


@pytest.mark.parametrize("failure", [refusal(403), [], [error_event(410)]])
async def test_where_crds_cannot_be_watched_an_optional_kind_is_asked_for_slowly(failure):
    view = Script(*[MISSING] * 8)
    await Feeds(view, Script(*[Page([], "1", ""), failure] * 8)).run(100, optional=True)
    assert view.gaps[-4:] == [10] * 4


async def test_a_watch_is_given_up_five_seconds_after_the_server_should_have_ended_it():
    class Wire:
        async def endpoint(self, *_):
            return Endpoint("/api/v1", "ConfigMap", "configmaps", True)

        @asynccontextmanager
        async def stream(self, path, **options):
            self.options = options
            yield None

    wire = Wire()
    async with Feed(wire, wire, View(ConfigMap)).watch("5", 300):
        assert (wire.options["query"]["timeoutSeconds"], wire.options["deadline"]) == ("300", 305)
