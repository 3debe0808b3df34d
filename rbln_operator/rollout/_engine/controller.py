"""The upgrade controller. Its keys are the nodes, and four more for the fleet as a whole."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from prometheus_client import Metric

from ...kinds import DaemonSet, Node, Pod
from ...kube import ApiError, Conflict, Key, KubeError
from ...nodes import (
    SLICES_BY_NODE,
    WORKLOADS,
    Admission,
    Budget,
    Ledger,
    ReasonCode,
    Slice,
    Slot,
    State,
    Workload,
    growing_pause,
    holders,
    is_taken,
    run_admission,
)
from ...runtime import (
    Backoff,
    Cache,
    Change,
    Context,
    KeyedController,
    Pace,
    Requeue,
    Scrape,
    Watch,
    changed,
    content_changed,
    in_slices,
)
from .._accelerator import Accelerator, Settings
from .._fleet.order import admit
from .._stages.stage import Reads
from .._stages.steps import AWAIT_SLOT, Awaiting, Wait
from .._stages.transitions import clipped
from .._status.metrics import rollback_gauge
from .._status.publish import publish, take_survey
from .act import Actor
from .halts import Halts
from .observe import Observer
from .records import Record
from .waits import WaitList

_ADMISSION = Key("fleet", "admission")
_STATUS = Key("fleet", "status")
_DRY_RUNS = Key("fleet", "dry runs")
_EVERY_NODE = Key("fleet", "*")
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
        self._actor = Actor(self._observer, clock)
        self._waits = WaitList()
        self._pace = Pace()
        self._halts = Halts(self._observer)
        self._dry_runs = self._observer.pools.dry_runs
        self._told_refusals: Mapping[str, str] = {}
        self._refused_rounds = 0
        self._has_admitted = False

    def controller(self, name: str) -> KeyedController:
        accelerator, observer = self._accelerator, self._observer
        kind = accelerator.driver_kind
        is_paused = changed(lambda obj: obj.annotations.get(self._keys.paused))
        return KeyedController(
            name,
            self._reconcile,
            watches=[
                Watch(Node, self._if_involved, when=content_changed),
                Watch(Node, _to(_ADMISSION), when=changed(self._standing)),
                Watch(Node, _to(_STATUS), when=changed(self._reported), after=self._pace),
                Watch(accelerator.pods_by_node.view, self._node_of_operand, when=content_changed),
                Watch(WORKLOADS, self._node_being_emptied, when=content_changed),
                *(Watch(i.view, lambda pod, _: [Key("", pod.node)]) for i in observer.helpers),
                Watch(Slice, self._canary_of_slice, when=content_changed, optional=True),
                Watch(Budget, self._nodes_evicting, when=content_changed),
                Watch(accelerator.daemon_sets, self._nodes_of_set, when=changed(self._template)),
                Watch(Node, self._everything, when=self._changes_doubt),
                Watch(observer.pools.records.view, self._everything, when=_faults, optional=True),
                *([Watch(kind.view, self._everything, when=_last_good)] if kind else []),
                Watch(Ledger.view(self._namespace), _to(_ADMISSION)),
                Watch(accelerator.reports_on, _to(_STATUS), after=self._pace),
                Watch(accelerator.reports_on, self._everything, when=is_paused),
                *(Watch(view, self._everything, when=when) for view, when in accelerator.inputs),
            ],
            reads=[*observer.reads, SLICES_BY_NODE, observer.pools.records.index],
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
        if scrape.leading and (kind := self._accelerator.driver_kind):
            yield rollback_gauge(name, kind, scrape.cache)

    async def _reconcile(self, key: Key, ctx: Context) -> Requeue | None:
        try:
            return await self._work_on(key, ctx)
        finally:
            if (refusals := self._dry_runs.refusals) != self._told_refusals:
                self._told_refusals = refusals
                ctx.enqueue(*self._everything(None, ctx.cache))
                if refusals and key != _DRY_RUNS:
                    ctx.enqueue(_DRY_RUNS, after=growing_pause(0))

    async def _work_on(self, key: Key, ctx: Context) -> Requeue | None:
        if key == _EVERY_NODE:
            await self._wake_every_node(ctx)
            return None
        if (settings := self._observer.settings(ctx.cache)) is None:
            return None
        if key == _ADMISSION:
            return await self._admit(settings, ctx)
        if key == _DRY_RUNS:
            return await self._repeat_dry_runs(ctx)
        if key == _STATUS:
            if not self._waits.is_complete:
                return None  # with nodes yet to be labelled, the rollout would look finished
            survey, policy = None, settings.policy
            if policy.auto_upgrade:
                survey = take_survey(self._observer, self._waits, policy, ctx.cache, self._now())
            return await publish(survey, self._accelerator, ctx)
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
                ctx.enqueue(_ADMISSION)
                ctx.enqueue(_STATUS)

    async def _advance(self, name: str, settings: Settings, ctx: Context) -> Requeue | None:
        if (node := ctx.cache.get(Node, name)) is None:
            self._actor.forget(name)
            self._actor.telemetry.forget(name)
            self._waits.note(name, None)
            ctx.enqueue(_ADMISSION)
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
        was_candidate = self._waits.is_candidate(name)
        if self._waits.note(name, wait, queued=is_queued):
            ctx.enqueue(_STATUS, after=self._pace())
        if wait == AWAIT_SLOT:
            self._waits.nominate(self._observer.candidate(ctx.cache, node, settings))
        if wait == AWAIT_SLOT or was_candidate:  # others may have waited for its zone
            ctx.enqueue(_ADMISSION)
        if wait is None or wait.until is None:
            return None
        return Requeue(after=wait.until - self._clock(), priority=0)

    def _note_refusal(self, node: str, error: KubeError, ctx: Context, *, queued: bool) -> None:
        wait = Wait(Awaiting.SERVER, f"a request to succeed ({error})")
        if self._waits.note(node, wait, queued=queued):
            ctx.enqueue(_STATUS, after=self._pace())

    async def _repeat_dry_runs(self, ctx: Context) -> Requeue | None:
        """No watch tells when a refusal ends. It is forgotten once no node waits for that."""
        dry_runs, waits = self._dry_runs, self._waits
        is_awaited = waits.counts()[Awaiting.REPLACEMENT] or not waits.is_complete
        known = ctx.cache.all(self._accelerator.daemon_sets) if is_awaited else []
        dry_runs.keep_only(refused := [each for each in known if dry_runs.refusal_of(each)])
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
            ctx.enqueue(_STATUS, after=self._pace())
        if refusal:
            raise refusal
        return outcome

    async def _start_nodes(self, settings: Settings, ctx: Context) -> Requeue | None:
        waits, observer = self._waits, self._observer

        async def finds_refusal(nodes: Sequence[Node]) -> bool:
            facts = (observer.facts(ctx.cache, node, settings, self._clock()) for node in nodes)
            needed = {s.name: s for each in facts for s in each.replacements}.values()
            await self._dry_runs.ask(ctx.client, needed)
            return any(map(self._dry_runs.refusal_of, needed))

        def decide(slots: Sequence[Slot], refusals: Mapping[str, ApiError]) -> Admission:
            for name, error in refusals.items():
                self._note_refusal(name, error, ctx, queued=True)  # so it is no candidate now
                ctx.enqueue(Key("", name), after=_REFUSED_SECONDS)
            zone = waits.zone if self._has_admitted else observer.reported(ctx.cache).zone
            fleet = observer.fleet(ctx.cache, settings, self._clock(), zone)
            self._has_admitted |= waits.is_complete
            candidates = waits.candidates if waits.is_complete else ()
            policy, now = settings.policy, self._now()
            admission, left = admit(slots, fleet, candidates, policy, self._keys, now)
            if (opens := left.common.until) is not None:
                ctx.enqueue(_ADMISSION, after=opens - self._clock())
            if waits.is_complete and waits.note_admission(left):
                ctx.enqueue(_STATUS, after=self._pace())
            return admission

        write = partial(self._actor.write, ctx=ctx)
        return await run_admission(ctx, _ADMISSION, self._namespace, decide, write, finds_refusal)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock()), UTC)

    # What wakes whom.

    def _standing(self, node: Node) -> object:
        """All that admission counts of a node."""
        is_counted = self._keys.has_state(node)
        is_down = is_counted and (node.unschedulable or not node.ready)
        state = self._keys.state_of(node)
        outcome = state if state in (State.FAILED, State.DONE) else None
        canary = node.annotations.get(self._keys.canary)
        taken = self._keys.holds_slot(node), holders(node), is_taken(node)
        return taken, is_counted, is_down, outcome, canary

    def _reported(self, node: Node) -> object:
        keys = self._keys
        return keys.has_state(node), keys.state_of(node), node.annotations.get(keys.canary)

    def _changes_doubt(self, change: Change[Node]) -> bool:
        """Whether a node begins or ceases to be skipped for what may be the whole cluster's."""

        def code(node: Node | None) -> str | None:
            found = node.annotations.get(self._keys.reason_code) if node else None
            return found if found in (ReasonCode.EVICTION_REFUSED, ReasonCode.IMAGE_PULL) else None

        return code(change.old) != code(change.new)

    def _template(self, daemon_set: DaemonSet) -> object:
        return daemon_set.generation, daemon_set.observed, daemon_set.annotations

    def _if_involved(self, node: Node, _: Cache) -> Iterator[Key]:
        keys = self._keys
        is_marked = keys.has_state(node) or keys.claims.key in node.annotations
        if is_marked or keys.holds_slot(node) or self._accelerator.manages(node):
            yield node.key

    def _node_of_operand(self, pod: Pod, cache: Cache) -> Iterator[Key]:
        observer = self._observer
        if observer.is_driver(pod.labels):
            yield from [Key("", pod.node)] if pod.node else []
        elif observer.is_validator(pod.labels):
            if (node := cache.get(Node, pod.node)) and observer.minds_validators(node):
                yield node.key
        elif observer.pools.is_companion(pod.labels):
            yield from self._if_canary(pod.node, cache)

    def _canary_of_slice(self, offer: Slice, cache: Cache) -> Iterator[Key]:
        return self._if_canary(offer.node, cache)

    def _if_canary(self, name: str, cache: Cache) -> Iterator[Key]:
        if (node := cache.get(Node, name)) and self._keys.canary in node.annotations:
            yield node.key

    def _node_being_emptied(self, pod: Workload, cache: Cache) -> Iterator[Key]:
        node = None if self._observer.is_own(pod) else cache.get(Node, pod.node)
        if node and Reads.PODS in self._keys._stage_of(node).reads:
            yield node.key

    def _nodes_evicting(self, _: Budget, cache: Cache) -> Iterator[Key]:
        for stage in self._keys._workflow:
            if Reads.BUDGETS in stage.reads:
                yield from (node.key for node in cache.find(self._observer.nodes, stage.state))

    def _nodes_of_set(self, daemon_set: DaemonSet, cache: Cache) -> Iterable[Key]:
        observer = self._observer
        matters = observer.is_driver(daemon_set.labels) or observer.is_validator(
            daemon_set.pod_labels
        )
        return self._everything(daemon_set, cache) if matters else ()

    def _everything(self, _: object, _cache: Cache) -> Iterable[Key]:
        self._waits.expect(_EVERY_NODE.name)  # which holds admission back from this moment
        return (_EVERY_NODE,)

    async def _wake_every_node(self, ctx: Context) -> None:
        def wake(node: Node) -> None:
            for key in self._if_involved(node, ctx.cache):
                self._waits.expect(key.name)
                ctx.enqueue(key)

        with self._waits.deciding(_EVERY_NODE.name):
            await in_slices(ctx.cache.all(Node), wake)
        ctx.enqueue(_ADMISSION)
        ctx.enqueue(_STATUS)


def _faults(change: Change[Record]) -> bool:
    return (change.old.faults if change.old else ()) != (change.new.faults if change.new else ())


def _last_good(change: Change[Any]) -> bool:
    """Which nodes need a canary depends on it."""
    old, new = (
        getattr(getattr(each, "status", None), "revisions", None)
        for each in (change.old, change.new)
    )
    return bool((old and old.last_good) != (new and new.last_good))


def _to(key: Key) -> Callable[[Any, Cache], Iterable[Key]]:
    return lambda _obj, _cache: (key,)
