"""The routing controller. Its key is the node."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import nullcontext

from rbln_operator import Context, Controller, Key, Watch
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import Manifest
from rbln_operator.runtime import Cache, Change, Recorder, Right, changed

from .. import names, placement
from ..installation import Installation
from ..keys import labels_but_state
from ..placement import Placement
from ..stored import StoredPolicy
from . import fleet
from .instance import Instance
from .routing import ANNOTATIONS, Route, in_scope, may_concern

# A deleted driver pod is replaced at once, and the gap must not look like a node without one.
_REPLACEMENT_SECONDS = 5


def announce_move(events: Recorder, node: Node, old: Placement, new: Placement) -> None:
    """Record a change of owner. Whoever wrote the labels calls it once, after the write."""
    if new.owner == old.owner:
        return
    if new.owner:
        before = f", in place of {old.owner}" if old.owner else ""
        events.normal(node, "DriverOwnerChanged", f"RBLNDriver {new.owner} owns this node{before}")
    else:
        events.warning(
            node,
            "DriverNodeUncovered",
            f"RBLNDriver {old.owner} no longer owns this node, and no other does: "
            "no nodeSelector matches it, or several tie",
        )


def routing_input(node: Node) -> object:
    return labels_but_state(node), [node.annotations.get(key) for key in ANNOTATIONS]


class Gaps:
    """Which nodes may be between two driver pods."""

    def __init__(self) -> None:
        self._ends: OrderedDict[str, float] = OrderedDict()
        self._unseen_end: float | None = None

    def open(self, node: str, now: float) -> None:
        self._ends[node] = now + _REPLACEMENT_SECONDS
        self._ends.move_to_end(node)
        while next(iter(self._ends.values())) < now:
            self._ends.popitem(last=False)

    def seconds_left(self, node: Node, now: float) -> float:
        if self._unseen_end is None:  # a pod may have gone just before we began to watch
            self._unseen_end = now + _REPLACEMENT_SECONDS
        unseen = self._unseen_end if placement.pending(node) else -math.inf
        return max(now, unseen, self._ends.get(node.name, now)) - now


class Router:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._naming = asyncio.Lock()
        self._gaps = Gaps()

    def controller(self) -> Controller:
        installation = self._installation
        return Controller(
            Node,
            self._reconcile,
            name="rblndriver-routing",
            when=changed(routing_input),
            watches=[
                Watch(Instance, _nodes_of_instance, when=_is_news_for_routing),
                Watch(installation.daemon_sets, _nodes_left_behind, when=changed(_ownership)),
                Watch(StoredPolicy, _concerned_nodes, when=changed(_of_policy)),
                Watch(installation.pods, self._note_gap, when=_is_gone),
                installation.verdicts.watch(_nodes_without_pool),
            ],
            reads=[*fleet.INDEXES, installation.pods_by_node, installation.driver_sets],
            rights=[Right(Node, "patch")],
            workers=4,
        )

    def _note_gap(self, pod: Pod, cache: Cache) -> Iterable[Key]:
        self._gaps.open(pod.node, asyncio.get_running_loop().time())
        node = cache.get(Node, pod.node)
        return [node.key] if node and placement.pending(node) else []

    def _route(self, node: Node, ctx: Context) -> Route:
        left = self._gaps.seconds_left(node, asyncio.get_running_loop().time())
        route = fleet.route_of(node, ctx.cache, self._installation, in_gap=left > 0)
        if left and route.pending:
            ctx.enqueue(node.key, after=left)
        return route

    async def _reconcile(self, node: Node, ctx: Context) -> None:
        if not _is_concerned(node):
            return
        route = self._route(node, ctx)
        if route.placement.owner and not (route.placement.pool or route.pending):
            ctx.log.info(
                "A node lacks a usable family, OS or kernel label",
                node=node.name,
                family=node.labels.get(names.FAMILY),
                effect="it gets no driver",
            )
        if route.patch(node):
            # Two platforms can shorten to one name, so new pools are named one at a time.
            place = route.pending or route.placement
            is_known = any(p.name == place.pool for p in fleet.wanted_pools(ctx.cache, place.owner))
            async with self._naming if place.pool and not is_known else nullcontext():
                await self._write(node, ctx)

    async def _write(self, node: Node, ctx: Context) -> None:
        old = Placement()

        def change(latest: Node) -> Manifest | None:
            nonlocal old
            old = placement.present(latest)
            return self._route(latest, ctx).patch(latest)

        if written := await ctx.client.modify(node, change):
            new, _, pending, _ = Route.of(written)
            waits = {"next": str(pending)} if pending else {}
            ctx.log.info("Routed a node", node=node.name, driver=new.owner, pool=new.pool, **waits)
            if in_scope(written):
                announce_move(ctx.events, written, old, new)


def _is_concerned(node: Node) -> bool:
    return in_scope(node) or Route().patch(node) is not None


def _concerned_nodes(_: object, cache: Cache) -> Iterable[Key]:
    return (node.key for node in cache.all(Node) if _is_concerned(node))


def _nodes_of_instance(instance: Instance, cache: Cache) -> Iterable[Key]:
    name, selector = instance.name, instance.spec.node_selector
    return (n.key for n in cache.all(Node) if may_concern(name, selector, n) and _is_concerned(n))


def _nodes_left_behind(daemon_set: DaemonSet, cache: Cache) -> Iterable[Key]:
    """The nodes of a deleted RBLNDriver stay for as long as its DaemonSets do."""
    owner = daemon_set.labels.get(names.INSTANCE, "")
    if (instance := cache.get(Instance, owner)) and not instance.terminating:
        return ()
    return (node.key for node in cache.find(fleet.PLACED, owner))


def _nodes_without_pool(owner: str, cache: Cache) -> Iterable[Key]:
    return (node.key for node in cache.find(fleet.PLACED, str(Placement(owner))))


def _ownership(daemon_set: DaemonSet) -> object:
    return daemon_set.controller, daemon_set.terminating, daemon_set.labels


def _is_news_for_routing(change: Change[Instance]) -> bool:
    """At start-up every node is routed anyway."""
    return not change.replayed and changed(_of_instance)(change)


def _of_instance(instance: Instance) -> object:
    return instance.spec.node_selector, instance.problem is None, instance.terminating


def _of_policy(policy: StoredPolicy) -> object:
    spec = policy.spec
    return spec and (spec.rds and spec.rds.enabled, spec.upgrades.auto_upgrade, policy.terminating)


def _is_gone(change: Change[Pod]) -> bool:
    return change.new is None and fleet.is_driver(change.objects[0])
