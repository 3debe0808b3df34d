"""The upgrade controller. Its keys are the nodes, and a few more for the fleet as a whole."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from prometheus_client import Metric

from ...kinds import Node
from ...kube import ApiError, Conflict, Key, KubeError
from ...nodes import (
    SLICES_BY_NODE,
    Admission,
    Slot,
    State,
    growing_pause,
    run_admission,
)
from ...runtime import (
    Backoff,
    Context,
    KeyedController,
    Pace,
    Requeue,
    Scrape,
    in_slices,
)
from .._accelerator import Accelerator, Settings
from .._fleet.lineup import Lineup
from .._fleet.order import admit
from .._history.notes import AttemptNotes
from .._stages.steps import AWAIT_SLOT, Awaiting, Wait
from .._stages.transitions import clipped
from .._status.metrics import ring_gauges, rollback_gauge
from .act import Actor
from .dry_runs import Source, subject_of
from .halts import Halts
from .observe import STEERED, Observer
from .reports import Reports
from .rights import rights_of
from .startup import BY_TAINT, STARTUP, Startup
from .waits import WaitList
from .wakes import ADMISSION, EVERY_NODE, HISTORY, STATUS, Wakes

_DRY_RUNS = Key("fleet", "dry runs")
_WORKERS = 16
_REFUSED_SECONDS = 10


def upgrade_controller(
    accelerator: Accelerator, *, name: str = "upgrade-controller"
) -> KeyedController:
    """The controller that rolls the accelerator's driver over its nodes. Use it in one manager.

    Where a manager has several, each needs a `name` of its own, which labels its metrics.
    """
    return _Engine(accelerator, time.time).controller(name)


class _Engine:
    def __init__(self, accelerator: Accelerator, clock: Callable[[], float]) -> None:
        self._accelerator = accelerator
        self._keys = accelerator.keys
        self._namespace = accelerator.daemon_sets.namespace
        self._clock = clock
        self._observer = Observer(accelerator)
        self._waits = WaitList()
        self._reports = Reports(self._observer, self._waits, self._now)
        self._attempts = AttemptNotes(self._observer, clock, self._reports.history.keep)
        self._actor = Actor(self._observer, self._attempts, clock)
        self._startup = Startup(self._observer)
        self._wakes = Wakes(self._observer, self._waits, self._reports)
        self._pace = Pace.for_status()
        self._halts = Halts(self._observer)
        self._dry_runs = self._observer.pools.dry_runs
        self._told_refusals: Mapping[str, str] = {}
        self._refused_rounds = 0
        self._has_admitted = False

    def controller(self, name: str) -> KeyedController:
        observer = self._observer
        return KeyedController(
            name,
            self._reconcile,
            watches=[*self._wakes.watches(self._pace), *self._startup.watches()],
            reads=[*observer.reads, SLICES_BY_NODE, BY_TAINT, observer.pools.records.index],
            rights=rights_of(self._accelerator),
            workers=_WORKERS,
            backoff=Backoff(longest=5),
            collect=partial(self._collect, name),
        )

    def _collect(self, name: str, scrape: Scrape) -> Iterator[Metric]:
        settings = self._observer.settings(scrape.cache)
        is_on = scrape.leading and (settings is None or settings.policy.auto_upgrade)
        counts = self._observer.counts(scrape.cache) if is_on else None
        reasons = self._observer.reasons(scrape.cache) if is_on else {}
        yield from self._actor.telemetry.collect(name, counts, self._waits.counts(), reasons)
        if is_on and settings:
            census = self._waits.census
            rings = self._observer.rings(scrape.cache, settings.policy, census, self._now())
            yield from ring_gauges(name, rings, scrape.cache.count(self._observer.nodes, STEERED))
        if scrape.leading:
            yield from self._reports.collect(name, scrape.cache)
        if scrape.leading and (kind := self._accelerator.driver_kind):
            yield rollback_gauge(name, kind, scrape.cache)

    async def _reconcile(self, key: Key, ctx: Context) -> Requeue | None:
        try:
            return await self._work_on(key, ctx)
        finally:
            if (refusals := self._dry_runs.refusals) != self._told_refusals:
                self._told_refusals = refusals
                ctx.enqueue(*self._wakes.everything(None, ctx.cache))
                if refusals and key != _DRY_RUNS:
                    ctx.enqueue(_DRY_RUNS, after=growing_pause(0))

    async def _work_on(self, key: Key, ctx: Context) -> Requeue | None:
        if key == EVERY_NODE:
            await self._wake_every_node(ctx)
            return None
        if (settings := self._observer.settings(ctx.cache)) is None:
            return None
        if key == ADMISSION:
            return await self._admit(settings, ctx)
        if key == _DRY_RUNS:
            return await self._repeat_dry_runs(settings, ctx)
        if key == STATUS:
            ctx.enqueue(HISTORY)
            return await self._reports.write_status(ctx)
        if key == HISTORY:
            return await self._reports.write_history(ctx)
        if key.namespace == STARTUP:
            ctx.enqueue(STATUS, after=self._pace())
            await self._startup.lift_if_validated(key.name, settings, ctx)
            return None
        was_expected = self._waits.expects(key.name)
        try:
            with self._waits.deciding(key.name):
                return await self._advance(key.name, settings, ctx)
        except Conflict:
            if was_expected:
                self._waits.expect(key.name)  # the node is tried again at once
            raise
        finally:
            if was_expected and self._waits.is_complete:
                ctx.enqueue(ADMISSION)
                ctx.enqueue(STATUS)

    async def _advance(self, name: str, settings: Settings, ctx: Context) -> Requeue | None:
        node, policy = ctx.cache.get(Node, name), settings.policy
        entry = self._observer.census_entry(ctx.cache, node, policy) if node else None
        if self._waits.census.note(name, entry):
            ctx.enqueue(ADMISSION)
            ctx.enqueue(STATUS, after=self._pace())
        if node is None:
            self._actor.forget(name)
            self._attempts.lose(name)
            self._actor.telemetry.forget(name)
            self._waits.note(name, None)
            ctx.enqueue(ADMISSION)
            return None
        state = self._keys.state_of(node)
        is_queued = state in (State.QUEUED, State.UNKNOWN)
        try:
            wait = await self._actor.advance(node, settings, ctx)
        except KubeError as error:
            if not isinstance(error, Conflict):
                self._note_refusal(name, error, ctx, queued=is_queued)
            raise
        after = ctx.cache.get(Node, name)
        if after and state is not State.QUEUED and self._keys.state_of(after) is State.QUEUED:
            self._waits.expect(name)
        was_candidate, candidate = name in self._waits.lineup, None
        if wait == AWAIT_SLOT:
            candidate = self._observer.candidate(ctx.cache, node, settings)
        if self._waits.note(name, wait, queued=is_queued, candidate=candidate):
            ctx.enqueue(STATUS, after=self._pace())
        # Others may have waited for its zone, or a gang for its slot.
        if candidate or was_candidate or (policy.gang_labels and wait):
            ctx.enqueue(ADMISSION)
        if wait is None or wait.until is None:
            return None
        return Requeue(after=wait.until - self._clock(), priority=0)

    def _note_refusal(self, node: str, error: KubeError, ctx: Context, *, queued: bool) -> None:
        wait = Wait(Awaiting.SERVER, f"a request to succeed ({error})")
        if self._waits.note(node, wait, queued=queued):
            ctx.enqueue(STATUS, after=self._pace())

    async def _repeat_dry_runs(self, settings: Settings, ctx: Context) -> Requeue | None:
        """No watch tells when a refusal ends. It is forgotten once no node waits for that."""
        dry_runs, waits = self._dry_runs, self._waits
        is_awaited = waits.counts()[Awaiting.REPLACEMENT] or not waits.is_complete
        templates = self._observer.pools.templates_in(settings.policy)
        known: list[Source] = [*ctx.cache.all(self._accelerator.daemon_sets), *templates]
        refused = [each for each in known if is_awaited and dry_runs.refusal_of(each)]
        dry_runs.keep_only(refused)
        await dry_runs.ask(ctx.client, refused)
        self._refused_rounds = self._refused_rounds + 1 if dry_runs.refusals else 0
        return Requeue(after=growing_pause(self._refused_rounds)) if dry_runs.refusals else None

    async def _admit(self, settings: Settings, ctx: Context) -> Requeue | None:
        """Faults that cannot be recorded hold up no node, since the failed ones bear them too."""
        refusal = None
        try:
            await self._halts.review(settings.policy, ctx)
        except Conflict:
            raise
        except ApiError as error:
            refusal = error
        try:
            outcome = await self._start_nodes(settings, ctx)
        except Conflict:
            raise
        except ApiError as error:
            refusal = error
        if (told := clipped(str(refusal or ""))) != self._waits.refusal:
            self._waits.refusal = told
            ctx.enqueue(STATUS, after=self._pace())
        if refusal:
            raise refusal
        return outcome

    async def _start_nodes(self, settings: Settings, ctx: Context) -> Requeue | None:
        waits, observer, turns = self._waits, self._observer, dict[str, str]()

        async def finds_refusal(nodes: Sequence[Node]) -> bool:
            facts = (observer.facts(ctx.cache, node, settings, self._clock()) for node in nodes)
            needed = {subject_of(s): s for f in facts for s in observer.pools.sources(f)}.values()
            await self._dry_runs.ask(ctx.client, needed)
            if any(map(self._dry_runs.refusal_of, needed)):
                return True
            await self._actor.note_turns(turns, ctx)
            return False

        def decide(slots: Sequence[Slot], refusals: Mapping[str, ApiError]) -> Admission:
            for name, error in refusals.items():
                self._note_refusal(name, error, ctx, queued=True)  # so it is no candidate now
                ctx.enqueue(Key("", name), after=_REFUSED_SECONDS)
            zone = waits.zone if self._has_admitted else observer.reported(ctx.cache).zone
            fleet = observer.fleet(ctx.cache, settings, self._clock(), waits.census, zone)
            self._has_admitted |= waits.is_complete
            lineup = waits.lineup if waits.is_complete else Lineup()
            policy, now = settings.policy, self._now()
            admission, left = admit(slots, fleet, lineup, policy, self._keys, now)
            turns.clear()
            turns.update(left.turns)
            if (opens := left.until) is not None:
                ctx.enqueue(ADMISSION, after=opens - self._clock())
            if waits.is_complete and waits.note_admission(left):
                ctx.enqueue(STATUS, after=self._pace())
            return admission

        write = partial(self._actor.write, ctx=ctx)
        return await run_admission(ctx, ADMISSION, self._namespace, decide, write, finds_refusal)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock()), UTC)

    async def _wake_every_node(self, ctx: Context) -> None:
        def wake(node: Node) -> None:
            for key in self._wakes.if_involved(node, ctx.cache):
                self._waits.expect(key.name)
                self._reports.tally.mark(key.name)
                ctx.enqueue(key)

        with self._waits.deciding(EVERY_NODE.name):
            await in_slices(ctx.cache.all(Node), wake)
        for node in self._startup.nodes(ctx.cache):
            ctx.enqueue(Key(STARTUP, node.name))
        ctx.enqueue(ADMISSION)
        ctx.enqueue(STATUS)
