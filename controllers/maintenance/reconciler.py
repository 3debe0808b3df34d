"""The maintenance controller. Its keys are the requests, and one more: the scheduler."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from rbln_operator import Context, Index, Key, Requeue, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import ApiError, NotFound
from rbln_operator.nodes import (
    BUDGETS_BY_NAMESPACE,
    WORKLOADS,
    WORKLOADS_BY_NODE,
    Admission,
    Budget,
    Ledger,
    Slot,
    Workload,
    run_admission,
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
from .installation import Installation
from .pools import BY_POOL, MachineConfigPool, Pools
from .request import BY_NODE, has_started, holds_on, is_over, is_wanted, phase_of
from .schedule import ClusterNodes, schedule

# Every request has a namespace, so this is no request's key.
_SCHEDULER = Key("", "scheduler")
_WORKERS = 16
_ALL, _UNAVAILABLE = "all", "unavailable"
_BY_PHASE = Index(NodeMaintenance, lambda request: [phase_of(request) or ""])


class Reconciler:
    def __init__(self, installation: Installation, pools: Pools | None) -> None:
        self._installation = installation
        self._actor = Actor(installation, pools)
        self._config = Config()
        self._in_the_way: Mapping[Key, str] | None = None
        self._nodes = Index(
            Node, lambda n: [_ALL, _UNAVAILABLE] if installation.is_unavailable(n) else _ALL
        )

    def controller(self) -> KeyedController:
        namespace = self._installation.namespace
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
                *([pools] if self._installation.has_pools else []),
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
        self._config = self._config.refreshed(ctx.cache, self._installation.namespace)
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
        cache, installation, in_the_way = ctx.cache, self._installation, None

        def decide(slots: Sequence[Slot], refusals: Mapping[str, ApiError]) -> Admission:
            nonlocal in_the_way
            size, down = cache.count(self._nodes, _ALL), cache.find(self._nodes, _UNAVAILABLE)
            nodes = ClusterNodes(lambda name: cache.get(Node, name), size, down)
            feasible = [r for r in cache.all(NodeMaintenance) if r.spec.node_name not in refusals]
            now = datetime.now(UTC).replace(microsecond=0)
            admission, in_the_way = schedule(
                slots, feasible, nodes, self._config, installation, now
            )
            for name, error in refusals.items():
                keys = (request.key for request in cache.find(BY_NODE, name))
                in_the_way |= dict.fromkeys(keys, f"node {name} cannot be written ({error})")
            return admission

        try:
            return await run_admission(
                ctx,
                _SCHEDULER,
                installation.namespace,
                decide,
                lambda n, edit: edit.write(ctx.client, n),
            )
        finally:
            if in_the_way is not None:
                self._tell(in_the_way, ctx)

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
        installation = self._installation
        is_upgrading = bool(installation.upgrade_of(node))
        return (
            installation.is_unavailable(node),
            installation.is_taken(node),
            is_upgrading,
            holds_on(node),
        )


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
