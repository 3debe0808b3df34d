"""Which changes in the cluster wake which of the upgrade controller's keys."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...kinds import DaemonSet, Node, Pod
from ...kube import Key, Resource, Selector
from ...nodes import (
    WORKLOADS,
    Budget,
    Ledger,
    ReasonCode,
    Slice,
    State,
    Workload,
    holders,
    is_taken,
)
from ...runtime import Cache, Change, Pace, Watch, changed, content_changed
from .._stages.stage import Reads
from .observe import Observer
from .records import Record
from .reports import Reports
from .waits import WaitList

ADMISSION = Key("fleet", "admission")
STATUS = Key("fleet", "status")
HISTORY = Key("fleet", "history")
EVERY_NODE = Key("fleet", "*")
_STARTING = ("", "PodInitializing", "ContainerCreating")


class Wakes:
    def __init__(self, observer: Observer, waits: WaitList, reports: Reports) -> None:
        self._observer, self._waits, self._reports = observer, waits, reports
        self._accelerator, self._keys = observer.accelerator, observer.accelerator.keys

    def watches(self, pace: Pace) -> list[Watch[Any]]:
        """`pace` is that of the status."""
        accelerator, observer = self._accelerator, self._observer
        kind = accelerator.driver_kind
        is_paused = changed(lambda obj: obj.annotations.get(self._keys.paused))
        return [
            Watch(Node, self.if_involved, when=content_changed),
            Watch(Node, _to(ADMISSION), when=changed(self._standing)),
            Watch(Node, self._recount_node, when=content_changed, after=pace),
            Watch(
                accelerator.pods_by_node.view,
                self._recount_pod,
                when=changed(self._tallied),
                after=pace,
            ),
            Watch(Node, self._read_attempts, when=changed(self._attempts), after=pace),
            Watch(self._reports.history.view, _to(HISTORY), after=pace, optional=True),
            *([Watch(kind.view, _to(STATUS), after=pace)] if kind else []),
            Watch(accelerator.pods_by_node.view, self._node_of_operand, when=changed(_as_news)),
            Watch(WORKLOADS, self._node_being_emptied, when=content_changed, at_start=False),
            Watch(
                WORKLOADS,
                self._node_in_the_queue,
                when=changed(_as_seen_from_the_queue),
                at_start=False,
            ),
            Watch(Node, self._mates_behind, when=changed(self._is_being_prepared)),
            *(Watch(i.view, lambda pod, _: [Key("", pod.node)]) for i in observer.helpers),
            Watch(Slice, self._canary_of_slice, when=content_changed, optional=True),
            Watch(Budget, self._nodes_evicting, when=content_changed),
            Watch(accelerator.daemon_sets, self._nodes_of_set, when=changed(self._template)),
            Watch(Node, self.everything, when=self._changes_doubt),
            Watch(observer.pools.records.view, self.everything, when=_faults_differ, optional=True),
            *([Watch(kind.view, self.everything, when=_last_good_differs)] if kind else []),
            *([Watch(kind.view, self._for_rings, when=changed(_wanted))] if kind else []),
            Watch(accelerator.reports_on, self._for_rings, when=changed(self._approvals)),
            Watch(Ledger.view(accelerator.daemon_sets.namespace), _to(ADMISSION)),
            Watch(accelerator.reports_on, _to(STATUS), after=pace),
            Watch(accelerator.reports_on, self.everything, when=is_paused),
            *(Watch(view, self.everything, when=when) for view, when in accelerator.inputs),
        ]

    def _standing(self, node: Node) -> object:
        """All that admission counts of a node."""
        is_counted = self._keys.has_state(node)
        is_down = is_counted and (node.unschedulable or not node.ready)
        state = self._keys.state_of(node)
        outcome = state if state in (State.FAILED, State.DONE) else None
        canary = node.annotations.get(self._keys.canary)
        taken = self._keys.holds_slot(node), holders(node), is_taken(node)
        return taken, is_counted, is_down, outcome, canary

    def _recount_node(self, node: Node, cache: Cache) -> Iterator[Key]:
        for key in self.if_involved(node, cache):
            self._reports.tally.mark(key.name)
            yield STATUS

    def _tallied(self, pod: Pod) -> object:
        if self._observer.is_driver(pod.labels):
            return pod
        return pod.node, self._observer.is_validator(pod.labels), [c.ready for c in pod.containers]

    def _recount_pod(self, pod: Pod, _: Cache) -> Iterator[Key]:
        observer = self._observer
        if pod.node and (observer.is_driver(pod.labels) or observer.is_validator(pod.labels)):
            self._reports.tally.mark(pod.node)
            yield STATUS

    def _attempts(self, node: Node) -> object:
        return node.annotations.get(self._keys.attempts)

    def _read_attempts(self, node: Node, _: Cache) -> Iterator[Key]:
        if self._attempts(node):
            self._reports.history.see(node)
            yield HISTORY

    def _changes_doubt(self, change: Change[Node]) -> bool:
        """Whether a node begins or ceases to be skipped for what may be the whole cluster's."""

        def code(node: Node | None) -> str | None:
            found = node.annotations.get(self._keys.reason_code) if node else None
            return found if found in (ReasonCode.EVICTION_REFUSED, ReasonCode.IMAGE_PULL) else None

        return code(change.old) != code(change.new)

    def _template(self, daemon_set: DaemonSet) -> object:
        return daemon_set.generation, daemon_set.observed, daemon_set.annotations

    def if_involved(self, node: Node, _: Cache) -> Iterator[Key]:
        keys = self._keys
        is_marked = keys.has_state(node) or keys.claims.key in node.annotations
        if is_marked or keys.holds_slot(node) or self._accelerator.manages(node):
            yield node.key

    def _node_of_operand(self, pod: Pod, cache: Cache) -> Iterator[Key]:
        observer = self._observer
        if observer.is_driver(pod.labels):
            yield from [Key("", pod.node)] if pod.node else []
        elif observer.is_validator(pod.labels):
            if (node := cache.get(Node, pod.node)) and self._minds_validator(node, cache):
                yield node.key
        elif observer.pools.is_companion(pod.labels):
            yield from self._if_canary(pod.node, cache)

    def _minds_validator(self, node: Node, cache: Cache) -> bool:
        """While the driver restarts and is not Ready, no validator has a say."""
        observer = self._observer
        if self._keys.state_of(node) is State.RESTART and self._keys.canary not in node.annotations:
            return observer.driver(cache, node).ready
        return observer.minds_validators(node)

    def _canary_of_slice(self, offer: Slice, cache: Cache) -> Iterator[Key]:
        return self._if_canary(offer.node, cache)

    def _if_canary(self, name: str, cache: Cache) -> Iterator[Key]:
        if (node := cache.get(Node, name)) and self._keys.canary in node.annotations:
            yield node.key

    def _node_being_emptied(self, pod: Workload, cache: Cache) -> Iterator[Key]:
        node = None if self._observer.is_own(pod) else cache.get(Node, pod.node)
        if node and Reads.PODS in self._keys._stage_of(node).reads:
            yield node.key

    def _node_in_the_queue(self, pod: Workload, cache: Cache) -> Iterator[Key]:
        """Its pods decide its place in the order, its gang, and whether it is deferred."""
        if (node := cache.get(Node, pod.node)) is None:
            return
        if (state := self._keys.state_of(node)) is State.CORDON:
            yield from self._mates_behind(node, cache)
        elif state in (State.QUEUED, State.FAILED) and (
            self._observer.may_use_devices(pod) or self._defers(pod, node, cache)
        ):
            yield node.key

    def _defers(self, pod: Workload, node: Node, cache: Cache) -> bool:
        if (settings := self._accelerator.settings(cache)) is None:
            return False
        procedure = settings.policy.procedure_for(node)
        is_on = procedure.waiting.defers and not procedure.selector_problem
        return is_on and Selector.parse(procedure.waiting.pod_selector).matches(pod.labels)

    def _is_being_prepared(self, node: Node) -> bool:
        return self._keys.state_of(node) is State.CORDON

    def _mates_behind(self, node: Node, cache: Cache) -> Iterator[Key]:
        """Any node that may wait for this one's cordon. The pod that tied them may be gone."""
        settings = self._accelerator.settings(cache) if self._is_being_prepared(node) else None
        if settings and settings.policy.gang_labels:
            yield from (each.key for each in cache.find(self._observer.nodes, State.WAIT_FOR_JOBS))

    def _nodes_evicting(self, _: Budget, cache: Cache) -> Iterator[Key]:
        for stage in self._keys._workflow:
            if Reads.BUDGETS in stage.reads:
                yield from (node.key for node in cache.find(self._observer.nodes, stage.state))

    def _nodes_of_set(self, daemon_set: DaemonSet, cache: Cache) -> Iterable[Key]:
        observer = self._observer
        matters = observer.is_driver(daemon_set.labels) or observer.is_validator(
            daemon_set.pod_labels
        )
        return self.everything(daemon_set, cache) if matters else ()

    def _approvals(self, obj: Resource) -> object:
        return {k: v for k, v in obj.annotations.items() if k.endswith(self._keys.approval_of(""))}

    def _for_rings(self, obj: object, cache: Cache) -> Iterable[Key]:
        settings = self._accelerator.settings(cache)
        return self.everything(obj, cache) if settings and settings.policy.rings else ()

    def everything(self, _: object, _cache: Cache) -> Iterable[Key]:
        self._waits.expect(EVERY_NODE.name)  # which holds admission back from this moment
        return (EVERY_NODE,)


def _faults_differ(change: Change[Record]) -> bool:
    return (change.old.faults if change.old else ()) != (change.new.faults if change.new else ())


def _last_good_differs(change: Change[Any]) -> bool:
    """Which nodes need a canary depends on it."""
    old, new = (
        getattr(getattr(each, "status", None), "revisions", None)
        for each in (change.old, change.new)
    )
    return bool((old and old.last_good) != (new and new.last_good))


def _wanted(driver: Any) -> object:
    """Rings wait until a driver's DaemonSets carry this."""
    return driver.generation, getattr(driver.status, "revisions", None)


def _as_news(pod: Pod) -> object:
    """Leaves out the steps by which a pod starts without trouble, and those by which it stops."""
    containers = (*pod.init_containers, *pod.containers)
    is_starting = pod.phase == "Pending" and all(
        each.waiting in _STARTING and each.exit_reason in ("", "Completed") for each in containers
    )
    if not (is_starting or pod.terminating):
        return pod
    lasting = [(each.image, each.restarts, each.terminated and is_starting) for each in containers]
    return pod.terminating, pod.node, pod.labels, pod.annotations, pod.owners, lasting


def _as_seen_from_the_queue(pod: Workload) -> object:
    return pod.labels, pod.terminating


def _to(key: Key) -> Callable[[Any, Cache], Iterable[Key]]:
    return lambda _obj, _cache: (key,)
