"""The upgrade controller. Its keys are the nodes, and three more for the fleet as a whole."""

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
    Slice,
    Slot,
    State,
    Workload,
    holders,
    run_admission,
)
from ...runtime import (
    Backoff,
    Cache,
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
from .._status.metrics import rollback_gauge
from .._status.publish import publish, take_survey
from .act import Actor
from .observe import Observer
from .waits import WaitList

_ADMISSION = Key("fleet", "admission")
_STATUS = Key("fleet", "status")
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

    def controller(self, name: str) -> KeyedController:
        accelerator, observer = self._accelerator, self._observer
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
                Watch(Ledger.view(self._namespace), _to(_ADMISSION)),
                Watch(accelerator.reports_on, _to(_STATUS), after=self._pace),
                Watch(accelerator.reports_on, self._everything, when=is_paused),
                *(Watch(view, self._everything, when=when) for view, when in accelerator.inputs),
            ],
            reads=[*observer.reads, SLICES_BY_NODE],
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
        if key == _EVERY_NODE:
            await self._wake_every_node(ctx)
            return None
        if (settings := self._observer.settings(ctx.cache)) is None:
            return None
        if key == _ADMISSION:
            return await self._admit(settings, ctx)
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
        is_queued = self._keys.state_of(node) is State.QUEUED
        try:
            wait = await self._actor.advance(node, settings, ctx)
        except KubeError as error:
            if not isinstance(error, Conflict):
                self._note_refusal(name, error, ctx, queued=is_queued)
            raise
        after = ctx.cache.get(Node, name)
        if after and not is_queued and self._keys.state_of(after) is State.QUEUED:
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

    async def _admit(self, settings: Settings, ctx: Context) -> Requeue | None:
        waits = self._waits

        def decide(slots: Sequence[Slot], refusals: Mapping[str, ApiError]) -> Admission:
            for name, error in refusals.items():
                self._note_refusal(name, error, ctx, queued=True)  # so it is no candidate now
                ctx.enqueue(Key("", name), after=_REFUSED_SECONDS)
            fleet = self._observer.fleet(ctx.cache, settings, self._clock())
            candidates = waits.candidates if waits.is_complete else ()
            policy, now = settings.policy, self._now()
            admission, left = admit(slots, fleet, candidates, policy, self._keys, now)
            if (opens := left.common.until) is not None:
                ctx.enqueue(_ADMISSION, after=opens - self._clock())
            if waits.is_complete and waits.note_admission(left):
                ctx.enqueue(_STATUS, after=self._pace())
            return admission

        write = partial(self._actor.write, ctx=ctx)
        return await run_admission(ctx, _ADMISSION, self._namespace, decide, write)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock()), UTC)

    # What wakes whom.

    def _standing(self, node: Node) -> object:
        """All that admission counts of a node."""
        is_counted = self._keys.has_state(node)
        is_down = is_counted and (node.unschedulable or not node.ready)
        is_failed = self._keys.state_of(node) is State.FAILED
        canary = node.annotations.get(self._keys.canary)
        return self._keys.holds_slot(node), holders(node), is_counted, is_down, is_failed, canary

    def _reported(self, node: Node) -> object:
        keys = self._keys
        return keys.has_state(node), keys.state_of(node), node.annotations.get(keys.canary)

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
        elif observer.is_companion(pod.labels):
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
        is_driver = self._observer.is_driver(daemon_set.labels)
        return self._everything(daemon_set, cache) if is_driver else ()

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


def _to(key: Key) -> Callable[[Any, Cache], Iterable[Key]]:
    return lambda _obj, _cache: (key,)
