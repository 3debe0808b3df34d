"""What routing has yet to do for an RBLNDriver."""

from collections.abc import Iterable
from itertools import takewhile

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.runtime import Cache, in_slices

from .. import names
from ..api import RBLNClusterPolicy
from ..installation import Installation
from ..policy.labels import shows_card
from . import fleet
from .instance import Instance
from .routing import matches, may_concern


class Backlog:
    """Tells whether routing has caught up with an RBLNDriver.

    Otherwise a new one would be ready for owning no node yet. Finding out takes a look at every
    node, so it is done only until the answer is yes, and again after an edit.
    """

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._served: dict[Key, object] = {}
        self.waiting: dict[Key, str] = {}
        """The instances that wait, each with a node that it waits for."""

    async def unrouted(self, cache: Cache, instance: Instance, policy: RBLNClusterPolicy) -> str:
        """A node that routing has yet to give to the instance, if there is one."""
        edit = instance.uid, instance.spec.node_selector, policy.uid, policy.generation
        if self._served.get(instance.key) == edit:
            return ""
        last = self.waiting.pop(instance.key, "")
        # A tie that still stands keeps the instance from being ready, whatever the other nodes say.
        tied = [node.name for node in cache.first(fleet.TIED, instance.name, 1)]
        due = self._first_due(cache, instance, [last, *tied])
        if due := due or ("" if tied else await self._search(cache, instance, last)):
            self.waiting[instance.key] = due
        elif not tied:
            self._served[instance.key] = edit
        return due

    def forget(self, key: Key) -> None:
        self._served.pop(key, None)
        self.waiting.pop(key, None)

    async def _search(self, cache: Cache, instance: Instance, last: str) -> str:
        """Goes round from the `last` find, since the nodes before that had been routed."""
        due, name, selector = "", instance.name, instance.spec.node_selector

        def look_at(node: Node) -> None:
            nonlocal due
            if may_concern(name, selector, node):
                due = self._first_due(cache, instance, [node.name])

        nodes = sorted(cache.all(Node), key=lambda node: (node.name < last, node.name))
        await in_slices(takewhile(lambda _: not due, nodes), look_at)
        return due

    def _first_due(self, cache: Cache, instance: Instance, nodes: Iterable[str]) -> str:
        def is_due(node: Node) -> bool:
            if _awaits_policy(node):
                return matches(instance.spec.node_selector, node.labels)
            # A move that is noted counts as routed, whether or not there is a pod.
            route = fleet.route_of(node, cache, self._installation, in_gap=True)
            return instance.name in route.instances and route.patch(node) is not None

        return next((n for n in nodes if (node := cache.get(Node, n)) and is_due(node)), "")


def _awaits_policy(node: Node) -> bool:
    """Whether the node has an NPU that the policy's reconciler has not dealt with yet."""
    marks = (names.NPU_PRESENT, names.DEPLOY_DRIVER, names.DEPLOY_SKIP)
    return shows_card(node.labels) and not any(label in node.labels for label in marks)
