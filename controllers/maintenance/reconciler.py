"""The maintenance controller. Its keys are the requests, and one more: the scheduler."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from rbln_operator import Context, Index, Key, Requeue, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import AlreadyExists, ApiError, Conflict, NotFound
from rbln_operator.nodes import (
    BUDGETS_BY_NAMESPACE,
    WORKLOADS,
    WORKLOADS_BY_NODE,
    Budget,
    Ledger,
    Workload,
)
from rbln_operator.runtime import (
    Backoff,
    Cache,
    KeyedController,
    changed,
    content_changed,
    generation_changed,
)

from .act import Actor
from .api import NodeMaintenance, Phase
from .config import Config, config_view
from .pools import BY_POOL, MachineConfigPool, Pools
from .request import BY_NODE, has_started, holds_on, is_over, is_wanted, phase_of
from .schedule import Fleet, Schedule, Start, schedule
from .site import Site

# Every request has a namespace, so this is no request's key.
_SCHEDULER = Key("", "scheduler")
_WORKERS = 16
_REFUSED_SECONDS = 10
_ALL, _UNAVAILABLE = "all", "unavailable"
_BY_PHASE = Index(NodeMaintenance, lambda request: [phase_of(request) or ""])


class Reconciler:
    def __init__(self, site: Site, pools: Pools | None) -> None:
        self._site = site
        self._actor = Actor(site, pools)
        self._config = Config()
        self._in_the_way: Mapping[Key, str] | None = None
        self._nodes = Index(
            Node, lambda n: [_ALL, _UNAVAILABLE] if site.is_unavailable(n) else _ALL
        )

    def controller(self) -> KeyedController:
        namespace = self._site.namespace
        pools = Watch(MachineConfigPool, _requests_of_pool, when=content_changed)
        return KeyedController(
            "node-maintenance",
            self._reconcile,
            watches=[
                Watch(NodeMaintenance),
                Watch(NodeMaintenance, _scheduler, when=changed(_standing)),
                Watch(Node, _requests_of_node, when=content_changed),
                Watch(Node, _scheduler, when=changed(self._node_standing)),
                Watch(Ledger.view(namespace), _scheduler),
                Watch(config_view(namespace), _everything, when=generation_changed),
                Watch(WORKLOADS, _requests_emptying_its_node, when=content_changed),
                Watch(Budget, _requests_draining, when=content_changed),
                *([pools] if self._site.has_pools else []),
            ],
            reads=[
                self._nodes,
                BY_NODE,
                BY_POOL,
                _BY_PHASE,
                WORKLOADS_BY_NODE,
                BUDGETS_BY_NAMESPACE,
            ],
            workers=_WORKERS,
            backoff=Backoff(longest=5),
        )

    async def _reconcile(self, key: Key, ctx: Context) -> Requeue | None:
        self._config = self._config.refreshed(ctx.cache, self._site.namespace)
        if key == _SCHEDULER:
            return await self._schedule(ctx)
        if (request := ctx.cache.get(NodeMaintenance, key)) is None:
            self._actor.forget(key)
            return None
        in_the_way = None if self._in_the_way is None else self._in_the_way.get(key, "")
        try:
            return await self._actor.advance(request, self._config, in_the_way, ctx)
        except NotFound:
            return Requeue()  # the request or its node has just gone

    async def _schedule(self, ctx: Context) -> Requeue | None:
        cache, site = ctx.cache, self._site
        ledger = Ledger.read(cache, site.namespace)
        deleted = {slot.uid async for slot in ledger.slots_of_deleted_nodes(cache, ctx.client)}
        fleet = Fleet(
            node=lambda name: cache.get(Node, name),
            size=cache.count(self._nodes, _ALL),
            unavailable=cache.find(self._nodes, _UNAVAILABLE),
            deleted=deleted,
        )
        requests, now = cache.all(NodeMaintenance), datetime.now(UTC).replace(microsecond=0)
        refusals: dict[str, str] = {}
        while True:
            feasible = [each for each in requests if each.spec.node_name not in refusals]
            outcome = schedule(ledger.slots, feasible, fleet, self._config, site, now)
            if not (refused := await self._rehearse(outcome, ledger, ctx)):
                break
            refusals |= refused
        in_the_way = {r.key: refusals[n] for r in requests if (n := r.spec.node_name) in refusals}
        try:
            await ledger.write(ctx.client, outcome.slots)
        except (AlreadyExists, Conflict, NotFound):
            return Requeue()

        async def start(each: Start) -> None:
            with suppress(NotFound):
                edit = site.cordon(each.node).joined_by(each.holder).edit
                await edit.write(ctx.client, each.node)

        # One node's error does not keep the others from starting.
        errors = await asyncio.gather(*map(start, outcome.starting), return_exceptions=True)
        self._tell({**outcome.in_the_way, **in_the_way}, ctx)
        for error in filter(None, errors):
            raise error
        return Requeue(after=_REFUSED_SECONDS) if refusals else None

    async def _rehearse(self, outcome: Schedule, ledger: Ledger, ctx: Context) -> dict[str, str]:
        """Which nodes cannot be written, and why. They could never give their slots back."""
        reserved, refusals = {slot.node for slot in set(outcome.slots) - set(ledger.slots)}, {}
        for node, holder in (each for each in outcome.starting if each.node.name in reserved):
            try:
                await self._site.cordon(node).joined_by(holder).edit.rehearse(ctx.client, node)
            except (Conflict, NotFound):
                pass  # the node has moved on, and so will free the slot
            except ApiError as error:
                refusals[node.name] = f"node {node.name} cannot be written ({error})"
        return refusals

    def _tell(self, in_the_way: Mapping[Key, str], ctx: Context) -> None:
        """Wake the requests for which that is news."""
        before, self._in_the_way = self._in_the_way, in_the_way
        if before is None:
            keys = [request.key for request in ctx.cache.find(_BY_PHASE, Phase.PENDING)]
        else:
            keys = [key for key, _ in before.items() ^ in_the_way.items()]
        for key in keys:
            ctx.enqueue(key)

    def _node_standing(self, node: Node) -> object:
        """All that the scheduler asks of a node."""
        site = self._site
        is_upgrading = bool(site.upgrade_of(node))
        return site.is_unavailable(node), site.is_taken(node), is_upgrading, holds_on(node)


def _standing(request: NodeMaintenance) -> object:
    """All that the scheduler asks of a request."""
    return request.spec, has_started(request), is_wanted(request), is_over(request)


# What wakes whom.


def _scheduler(_obj: object, _cache: Cache) -> Iterable[Key]:
    return (_SCHEDULER,)


def _everything(_: object, cache: Cache) -> Iterable[Key]:
    return (_SCHEDULER, *(request.key for request in cache.all(NodeMaintenance)))


def _requests_of_node(node: Node, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(BY_NODE, node.name))


def _requests_of_pool(pool: MachineConfigPool, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(BY_POOL, pool.name))


def _requests_emptying_its_node(pod: Workload, cache: Cache) -> Iterator[Key]:
    for request in cache.find(BY_NODE, pod.node):
        if phase_of(request) in (Phase.WAIT, Phase.DRAINING):
            yield request.key


def _requests_draining(_: Budget, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(_BY_PHASE, Phase.DRAINING))
