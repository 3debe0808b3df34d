"""From the cache to the frozen facts that decisions are made on."""

from collections.abc import Iterable, Iterator

from ..kinds import DaemonSet, Node, Pod
from ..kube import Selector
from ..nodes import BUDGETS_BY_NAMESPACE, WORKLOADS_BY_NODE, Workload
from ..runtime import Cache, Index
from ._accelerator import Accelerator, Settings
from ._admission import Fleet
from ._facts import Driver, Facts
from ._states import State

_HOLDING, _DOWN = "holds a slot", "is down"


class Observer:
    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._keys = accelerator.keys
        self.is_driver = Selector.parse(accelerator.driver_labels).matches
        self.is_validator = Selector.parse(accelerator.validator_labels).matches
        self.nodes = Index(Node, self._file_node)
        """Labelled nodes by their state, and by two more things that admission counts."""
        self.driver_sets = Index(
            accelerator.daemon_sets, lambda each: ["all"] if self.is_driver(each.labels) else []
        )

    def facts(
        self,
        cache: Cache,
        node: Node,
        settings: Settings,
        now: float,
        workloads: Iterable[Workload] | None = None,
    ) -> Facts:
        """`workloads` replaces the cached pods of the node, after a live read."""
        accelerator = self._accelerator
        operands = cache.find(accelerator.pods_by_node, node.name)
        if workloads is None:
            workloads = cache.find(WORKLOADS_BY_NODE, node.name)
        pods = tuple(pod for pod in workloads if not accelerator.is_own(pod))
        evicting = self._keys.state_of(node) is State.EVICTION
        namespaces = sorted({pod.namespace for pod in pods}) if evicting else ()
        return Facts(
            node=node,
            now=now,
            policy=settings.policy,
            devices=settings.devices,
            managed=accelerator.manages(node),
            driver=self._driver(cache, node, [p for p in operands if self.is_driver(p.labels)]),
            validators=tuple(pod for pod in operands if self.is_validator(pod.labels)),
            pods=pods,
            budgets=tuple(b for each in namespaces for b in cache.find(BUDGETS_BY_NAMESPACE, each)),
        )

    def fleet(self, cache: Cache, *, with_down: bool, deleted: Iterable[str]) -> Fleet:
        return Fleet(
            node=lambda name: cache.get(Node, name),
            holding=cache.find(self.nodes, _HOLDING),
            down=cache.find(self.nodes, _DOWN) if with_down else (),
            managed=sum(self.counts(cache).values()),
            deleted=frozenset(deleted),
        )

    def counts(self, cache: Cache) -> dict[State, int]:
        return {state: cache.count(self.nodes, state) for state in State}

    def _file_node(self, node: Node) -> Iterator[str]:
        if self._keys.holds_slot(node):
            yield _HOLDING
        if self._keys.state in node.labels:
            yield self._keys.state_of(node)
            if node.unschedulable or not node.ready:
                yield _DOWN

    def _driver(self, cache: Cache, node: Node, pods: list[Pod]) -> Driver:
        accelerator = self._accelerator
        move = accelerator.move(node)
        labels = move.applied_to(node).labels if move else node.labels
        serving = [
            each
            for each in cache.find(self.driver_sets, "all")
            if not each.terminating and each.node_selector.items() <= labels.items()
        ]
        # While pods overlap, the one that stays counts.
        pod = min(pods, key=lambda p: (p.terminating, not _set_of(p, serving)), default=None)
        own_set = _set_of(pod, serving) if pod else None
        target = own_set or next(iter(serving), None)
        if target is None:
            leaves_for_good = move and not accelerator.expects_driver(move.applied_to(node))
            held_back = "" if leaves_for_good else "a driver DaemonSet that selects the node"
        elif not target.observed:
            held_back = f"DaemonSet {target.name} to observe its new template"
        else:
            held_back = accelerator.held_back(node, target, cache)
        return Driver(
            expected=accelerator.expects_driver(node),
            pod=pod,
            installed=accelerator.revision(pod) if pod and own_set else None,
            target=accelerator.revision(target) if target else None,
            move=move,
            held_back=held_back,
        )


def _set_of(pod: Pod, daemon_sets: Iterable[DaemonSet]) -> DaemonSet | None:
    owner = pod.controller
    return next((each for each in daemon_sets if owner and each.uid == owner.uid), None)
