"""A DaemonSet's counts, with the selected nodes that Kubernetes leaves out of them for a taint."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rbln_operator import Index, Key, Watch
from rbln_operator.kinds import DaemonSet, Node, Pod, Taint
from rbln_operator.nodes import some, why_not_placed, why_not_selected
from rbln_operator.runtime import Cache, Pace, changed

GAPS = "no Ready pod on"
"""How `Coverage.gaps` begins."""
_MOST_NODES, _MOST_TAINTS = 5, 3
_NO_TOLERATIONS = DaemonSet(Key("", ""))


class Coverage(NamedTuple):
    daemon_set: DaemonSet
    """Its counts are of all the nodes that it selects."""
    gaps: str = ""
    """Names the nodes that lack a Ready pod and cannot get a new one, each with its taint."""


class TaintedNodes:
    """Finds the nodes that taints keep a DaemonSet off.

    `group_of` says whose a node is, and is empty for nobody's. Without `pods`, an index by node,
    a pod that has stayed on a tainted node counts as Ready for as long as the node is. A DaemonSet
    that selects by nothing but `labels` is served without a look at its other nodes.
    """

    def __init__(
        self,
        group_of: Callable[[Node], str],
        pods: Index[Pod] | None = None,
        labels: Collection[str] = (),
    ) -> None:
        self._group_of, self._pods, self._labels = group_of, pods, labels
        self._index, self._members = Index(Node, self._file), Index(Node, self._file_member)
        self.reads: tuple[Index[Any], ...] = (self._index, self._members, *filter(None, [pods]))

    def watches(
        self, key_of: Callable[[str, Cache], Iterable[Key]], after: Pace
    ) -> list[Watch[Any]]:
        """For what no DaemonSet's status shows. `key_of` gives the keys that a group wakes."""

        def of_node(node: Node | None, cache: Cache) -> Iterable[Key]:
            return key_of(self._group_of(node), cache) if node and any(self._file(node)) else ()

        def standing(node: Node) -> object:
            return (filed := list(self._file(node))) and (filed, node.labels, node.ready)

        def of_pod(pod: Pod, cache: Cache) -> Iterable[Key]:
            return of_node(cache.get(Node, pod.node), cache)

        watches: list[Watch[Any]] = [Watch(Node, of_node, when=changed(standing), after=after)]
        if self._pods:
            watches.append(Watch(self._pods.view, of_pod, when=changed(_serves), after=after))
        return watches

    def coverage(self, cache: Cache, daemon_set: DaemonSet, group: str) -> Coverage:
        barred = self._barred(cache, daemon_set, group)
        if not (barred or daemon_set.misscheduled):
            return Coverage(daemon_set)
        # Kubernetes may not count again when a taint comes or goes. A node with a pod is among
        # either the desired or the misscheduled all the same.
        selected = self._count_selected(cache, daemon_set, group)
        uncounted = max(selected - daemon_set.desired, 0)
        stayed = min(daemon_set.misscheduled, uncounted)
        unserved = [node for node in barred if not self._may_be_served(cache, daemon_set, node)]
        counted = daemon_set.replace(
            desired=selected,
            ready=min(daemon_set.ready + stayed, selected - len(unserved)),
            updated=min(daemon_set.updated + stayed, selected),
        )
        podless = 0 if self._pods else min(uncounted - stayed, len(barred))
        lacking = max(podless, len(unserved))
        return Coverage(counted, _gaps(daemon_set, barred if podless else unserved, lacking))

    def _count_selected(self, cache: Cache, daemon_set: DaemonSet, group: str) -> int:
        selector, everyone = daemon_set.node_selector, cache.count(self._members, group)
        if daemon_set.node_affinity is None and all(key in self._labels for key in selector):
            counts = (cache.count(self._members, f"{group} {k}={v}") for k, v in selector.items())
            if len(narrowing := [count for count in counts if count < everyone]) <= 1:
                return min(narrowing, default=everyone)
        return sum(not why_not_selected(daemon_set, n) for n in cache.find(self._members, group))

    def _file_member(self, node: Node) -> Iterator[str]:
        if group := self._group_of(node):
            yield group
            yield from (f"{group} {k}={node.labels[k]}" for k in self._labels if k in node.labels)

    def _file(self, node: Node) -> Iterator[str]:
        if node.taints and (group := self._group_of(node)):
            for taint in node.taints:
                if _bars(_NO_TOLERATIONS, taint):
                    yield f"{group} {taint.key} {taint.value} {taint.effect}"

    def _barred(self, cache: Cache, daemon_set: DaemonSet, group: str) -> list[Node]:
        values, found = cache.values(self._index), dict[str, Node]()
        tolerant = _NO_TOLERATIONS.replace(
            tolerations=daemon_set.tolerations, host_network=daemon_set.host_network
        )
        for filed in values[bisect_left(values, f"{group} ") : bisect_left(values, f"{group}!")]:
            _, key, value, effect = filed.split(" ")
            if _bars(tolerant, Taint(key=key, value=value, effect=effect)):
                found |= {node.name: node for node in cache.find(self._index, filed)}
        return [node for _, node in sorted(found.items()) if not why_not_selected(daemon_set, node)]

    def _may_be_served(self, cache: Cache, daemon_set: DaemonSet, node: Node) -> bool:
        if self._pods is None:
            return node.ready
        pods = cache.find(self._pods, node.name)
        own = (pod for pod in pods if pod.controller and pod.controller.uid == daemon_set.uid)
        return any(map(_serves, own))


def _bars(daemon_set: DaemonSet, taint: Taint) -> bool:
    return bool(why_not_placed(daemon_set, Node(Key("", ""), taints=(taint,))))


def _serves(pod: Pod) -> bool:
    return pod.ready and not pod.terminating


def _gaps(daemon_set: DaemonSet, suspects: Iterable[Node], lacking: int) -> str:
    by_cause: Mapping[str, list[str]] = defaultdict(list)
    for node in suspects:
        by_cause[why_not_placed(daemon_set, node)].append(node.name)
    if not by_cause:
        return ""
    groups = [f"{some(nodes, _MOST_NODES)}, as {cause}" for cause, nodes in by_cause.items()]
    is_certain = lacking == sum(map(len, by_cause.values()))
    which = "" if is_certain else f"{lacking} of "
    return f"{GAPS} {which}{some(groups, _MOST_TAINTS, joint='; nor on ')}"
