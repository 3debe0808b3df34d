"""The upgrade controller. Its keys are the nodes, and three more for the fleet as a whole."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from prometheus_client import Metric

from ..kinds import DaemonSet, Node, Pod
from ..kube import AlreadyExists, ApiError, Conflict, Key, KubeError, NotFound, encode
from ..nodes import BUDGETS_BY_NAMESPACE, WORKLOADS, WORKLOADS_BY_NODE, Budget, Ledger, Workload
from ..nodes._devices import SLICES_BY_NODE, Slice
from ..runtime import (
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
)
from ..runtime._slices import in_slices
from ._accelerator import Accelerator, Settings
from ._act import EMPTYING, Actor
from ._admission import admit
from ._board import Board
from ._canary import Mark
from ._observe import WEIGHING, Observer
from ._publish import publish
from ._report import MOST_NAMED, Remark, Survey
from ._states import IN_FLIGHT, Cause, State
from ._steps import AWAIT_SLOT, Awaiting, Wait

_ADMISSION = Key("fleet", "admission")
_STATUS = Key("fleet", "status")
_EVERY_NODE = Key("fleet", "*")
_WORKERS = 16
_REFUSED_SECONDS = 10
_BECAUSE_IN_USE = ", because its driver cannot start while pods use the old one"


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
        self._actor = Actor(accelerator, self._observer, clock)
        self._board = Board()
        self._pace = Pace()

    def controller(self, name: str) -> KeyedController:
        accelerator, observer = self._accelerator, self._observer
        errands = [observer.pullers, *observer.rebooters]
        return KeyedController(
            name,
            self._reconcile,
            watches=[
                Watch(Node, self._if_involved, when=content_changed),
                Watch(Node, _to(_ADMISSION), when=changed(self._standing)),
                Watch(Node, _to(_STATUS), when=changed(self._reported), after=self._pace),
                Watch(accelerator.pods_by_node.view, self._node_of_operand, when=content_changed),
                Watch(WORKLOADS, self._node_being_emptied, when=content_changed),
                *(Watch(each.view, lambda pod, _: [Key("", pod.node)]) for each in errands),
                Watch(Slice, self._canary_of_slice, when=content_changed, optional=True),
                Watch(Budget, self._nodes_evicting, when=content_changed),
                Watch(accelerator.daemon_sets, self._nodes_of_set, when=changed(self._template)),
                Watch(Ledger.view(self._namespace), _to(_ADMISSION)),
                Watch(accelerator.reports_on, _to(_STATUS), after=self._pace),
                *(Watch(view, self._everything, when=when) for view, when in accelerator.inputs),
            ],
            reads=[
                observer.nodes,
                observer.daemon_sets,
                observer.users,
                *errands,
                SLICES_BY_NODE,
                accelerator.pods_by_node,
                WORKLOADS_BY_NODE,
                BUDGETS_BY_NAMESPACE,
            ],
            workers=_WORKERS,
            backoff=Backoff(longest=5),
            collect=partial(self._collect, name),
        )

    def _collect(self, name: str, scrape: Scrape) -> Iterator[Metric]:
        settings = self._accelerator.settings(scrape.cache)
        is_on = scrape.leading and (settings is None or settings.policy.auto_upgrade)
        counts = self._observer.counts(scrape.cache) if is_on else None
        return self._actor.telemetry.collect(name, counts, self._board.counts())

    async def _reconcile(self, key: Key, ctx: Context) -> Requeue | None:
        if key == _EVERY_NODE:
            await self._wake_every_node(ctx)
            return None
        if (settings := self._accelerator.settings(ctx.cache)) is None:
            return None
        if key == _ADMISSION:
            return await self._admit(settings, ctx)
        if key == _STATUS:
            if not self._board.is_complete:
                return None  # with nodes yet to be labelled, it would look finished
            survey = self._survey(settings, ctx.cache) if settings.policy.auto_upgrade else None
            return await publish(survey, self._accelerator, ctx)
        was_expected = self._board.expects(key.name)
        try:
            with self._board.deciding(key.name):
                return await self._advance(key.name, settings, ctx)
        except Conflict:
            if was_expected:
                self._board.expect(key.name)  # it is tried again at once
            raise
        finally:
            if was_expected and self._board.is_complete:
                ctx.enqueue(_ADMISSION)
                ctx.enqueue(_STATUS)

    async def _advance(self, name: str, settings: Settings, ctx: Context) -> Requeue | None:
        if (node := ctx.cache.get(Node, name)) is None:
            self._actor.forget(name)
            self._actor.telemetry.forget(name)
            self._board.note(name, None)
            ctx.enqueue(_ADMISSION)
            return None
        try:
            wait = await self._actor.advance(node, settings, ctx)
        except KubeError as error:
            if not isinstance(error, Conflict):
                self._note_refusal(node, error, ctx)
            raise
        if self._has_joined_the_queue(node, ctx.cache):
            self._board.expect(name)
        was_candidate = self._board.is_candidate(name)
        if self._board.note(name, wait, queued=self._keys.state_of(node) is State.QUEUED):
            ctx.enqueue(_STATUS, after=self._pace())
        if wait == AWAIT_SLOT:
            self._board.nominate(self._observer.candidate(ctx.cache, node, settings))
        if wait == AWAIT_SLOT or was_candidate:  # others may have waited for its zone
            ctx.enqueue(_ADMISSION)
        if wait is None or wait.until is None:
            return None
        return Requeue(after=wait.until - self._clock(), priority=0)

    def _note_refusal(self, node: Node, error: KubeError, ctx: Context) -> None:
        wait = Wait(Awaiting.SERVER, f"a request to succeed ({error})")
        if self._board.note(node.name, wait, queued=self._keys.state_of(node) is State.QUEUED):
            ctx.enqueue(_STATUS, after=self._pace())

    async def _can_be_started(self, node: Node, ctx: Context) -> bool:
        """A slot cannot be taken back from a node that cannot be written, so ask first."""
        try:
            await self._keys.entering(State.CORDON).rehearse(ctx.client, node)
        except (Conflict, NotFound):
            pass  # the node has moved on, and so will free the slot
        except ApiError as error:
            self._note_refusal(node, error, ctx)
            ctx.enqueue(node.key, after=_REFUSED_SECONDS)
            return False
        return True

    def _has_joined_the_queue(self, before: Node, cache: Cache) -> bool:
        now, state_of = cache.get(Node, before.name), self._keys.state_of
        return now is not None and state_of(now) is State.QUEUED is not state_of(before)

    async def _admit(self, settings: Settings, ctx: Context) -> Requeue | None:
        ledger, policy = Ledger.read(ctx.cache, self._namespace), settings.policy
        deleted = [slot.uid async for slot in ledger.slots_of_deleted_nodes(ctx.cache, ctx.client)]
        fleet = self._observer.fleet(ctx.cache, settings, self._clock(), deleted)
        candidates = self._board.candidates if self._board.is_complete else ()
        outcome = admit(ledger.slots, fleet, candidates, policy, self._keys, self._now())
        if (opens := outcome.others.until) is not None:
            ctx.enqueue(_ADMISSION, after=opens - self._clock())
        if self._board.is_complete and self._board.note_admission(outcome):
            ctx.enqueue(_STATUS, after=self._pace())
        reserved = {slot.uid for slot in set(outcome.slots) - set(ledger.slots)}
        checks = [self._can_be_started(n, ctx) for n in outcome.starting if n.uid in reserved]
        if not all(await _all_to_the_end(checks)):
            return Requeue(after=0)
        try:
            await ledger.write(ctx.client, outcome.slots)
        except (AlreadyExists, Conflict, NotFound):
            return Requeue()
        start = self._keys.entering(State.CORDON)
        await _all_to_the_end(self._actor.write(node, start, "", ctx) for node in outcome.starting)
        return None

    def _survey(self, settings: Settings, cache: Cache) -> Survey:
        keys, ledger = self._keys, Ledger.read(cache, self._namespace)
        since = {slot.uid: slot.since for slot in ledger.slots if slot.holder == keys.holder}

        def first(*states: State) -> list[Node]:
            nodes = (n for s in states for n in cache.first(self._observer.nodes, s, MOST_NAMED))
            return sorted(nodes, key=lambda node: node.name)[:MOST_NAMED]

        def whereabouts(node: Node) -> str:
            wait = self._board.wait_of(node.name)
            return (
                keys.state_of(node)
                + (_BECAUSE_IN_USE if node.annotations.get(keys.cause) == Cause.IN_USE else "")
                + (f", started {encode(since[node.uid])}" if node.uid in since else "")
                + (f", waits for {wait.what}" if wait else "")
            )

        def reasons(state: State, key: str) -> list[Remark]:
            return [Remark(n.name, n.annotations.get(key, "no reason noted")) for n in first(state)]

        marks = {n.name: Mark.read(n, keys.canary) for n in self._observer.canaries(cache)}
        waits = {name: self._board.wait_of(name) for name in marks}
        return Survey(
            now=self._now(),
            counts=self._observer.counts(cache),
            in_flight=[Remark(node.name, whereabouts(node)) for node in first(*IN_FLIGHT)],
            queues=self._board.queues(),
            failed=reasons(State.FAILED, keys.failure_reason),
            skipped=reasons(State.SKIPPED, keys.skip_reason),
            soaking=[Remark(name, f"waits for {w.what}") for name, w in waits.items() if w],
            failed_soaks=[Remark(name, m.reason) for name, m in marks.items() if m and m.reason],
            halts=self._board.halts,
            problem=settings.policy.problem,
            request_key=keys.requested,
        )

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock()), UTC)

    # What wakes whom.

    def _standing(self, node: Node) -> object:
        """All that admission counts of a node."""
        is_counted = self._keys.has_state(node)
        is_down = is_counted and (node.unschedulable or not node.ready)
        is_failed = self._keys.state_of(node) is State.FAILED
        mark = node.annotations.get(self._keys.canary)
        return self._keys.holds_slot(node), is_counted, is_down, is_failed, mark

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
        if node and self._keys.state_of(node) in EMPTYING:
            yield node.key

    def _nodes_evicting(self, _: Budget, cache: Cache) -> Iterator[Key]:
        for state in WEIGHING:
            yield from (node.key for node in cache.find(self._observer.nodes, state))

    def _nodes_of_set(self, daemon_set: DaemonSet, cache: Cache) -> Iterable[Key]:
        is_driver = self._observer.is_driver(daemon_set.labels)
        return self._everything(daemon_set, cache) if is_driver else ()

    def _everything(self, _: object, _cache: Cache) -> Iterable[Key]:
        self._board.expect(_EVERY_NODE.name)  # which holds admission back from this moment
        return (_EVERY_NODE,)

    async def _wake_every_node(self, ctx: Context) -> None:
        def wake(node: Node) -> None:
            for key in self._if_involved(node, ctx.cache):
                self._board.expect(key.name)
                ctx.enqueue(key)

        with self._board.deciding(_EVERY_NODE.name):
            await in_slices(ctx.cache.all(Node), wake)
        ctx.enqueue(_ADMISSION)
        ctx.enqueue(_STATUS)


async def _all_to_the_end(work: Iterable[Awaitable[object]]) -> list[object]:
    """Like `gather`, but one node's error is raised only after the others have had their turn."""
    results = await asyncio.gather(*work, return_exceptions=True)
    if error := next((each for each in results if isinstance(each, BaseException)), None):
        raise error
    return list(results)


def _to(key: Key) -> Callable[[Any, Cache], Iterable[Key]]:
    return lambda _obj, _cache: (key,)
