"""A DaemonSet's counts, with the selected nodes that Kubernetes leaves out of them for a taint."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    """Finds the nodes that taints keep a DaemonSet off. Only those nodes are ever looked at.

    `group_of` says whose a node is, and is empty for nobody's. Without `pods`, an index by node,
    a pod that has stayed on a tainted node counts as Ready for as long as the node is.
    """

    def __init__(self, group_of: Callable[[Node], str], pods: Index[Pod] | None = None) -> None:
        self._group_of, self._pods = group_of, pods
        self._index = Index(Node, self._file)
        self.reads: tuple[Index[Any], ...] = (self._index, *filter(None, [pods]))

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
        if not barred:
            return Coverage(daemon_set)
        if self._pods:
            suspects = [node for node in barred if not self._is_served(cache, daemon_set, node)]
            served = len(barred) - len(suspects)
        else:
            up = sum(node.ready for node in barred)
            served = min(daemon_set.misscheduled, up)
            suspects = [node for node in barred if served < up or not node.ready]
        counted = daemon_set.replace(
            desired=daemon_set.desired + len(barred),
            ready=daemon_set.ready + served,
            updated=daemon_set.updated + served,
        )
        return Coverage(counted, _gaps(daemon_set, suspects, len(barred) - served))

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

    def _is_served(self, cache: Cache, daemon_set: DaemonSet, node: Node) -> bool:
        pods = cache.find(self._pods, node.name) if self._pods else ()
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
