"""The maintenance controllers. Their keys are the requests, and one more: the scheduler.

Requests that only wait have a queue of their own, so that thousands of them delay no other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from rbln_operator import Context, Index, Key, Requeue, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import ApiError, Conflict, NotFound
from rbln_operator.nodes import (
    BUDGETS_BY_NAMESPACE,
    WORKLOADS,
    WORKLOADS_BY_NODE,
    Admission,
    Budget,
    Ledger,
    Slot,
    Workload,
    disruption_rights,
    run_admission,
)
from rbln_operator.runtime import (
    Backoff,
    Cache,
    KeyedController,
    Right,
    changed,
    content_changed,
    generation_changed,
)

from .act import MOST_TOLD_PER_NODE, Actor
from .api import NodeMaintenance, Phase
from .config import Config, config_view
from .evictions import Evictions
from .installation import Installation
from .pools import BY_POOL, MachineConfigPool, Pools
from .request import (
    BY_NODE,
    STARTED_BY_NODE,
    has_run_before,
    has_started,
    holds_on,
    is_over,
    is_placed,
    is_wanted,
    phase_of,
    request_of,
)
from .schedule import ClusterNodes, contends, schedule

# Every request has a namespace, so this is no request's key.
_SCHEDULER = Key("", "scheduler")
_WORKERS, _WORKERS_FOR_THE_WAITING = 16, 4
_ALL, _UNAVAILABLE = "all", "unavailable"
_BY_PHASE = Index(NodeMaintenance, lambda request: [phase_of(request) or ""])
# An index, so that a pass of the scheduler does not check every selector and pattern again.
_CONTENDERS = Index(NodeMaintenance, lambda r: [r.spec.node_name] if contends(r) else [])


class Reconciler:
    def __init__(self, installation: Installation, pools: Pools | None) -> None:
        self._installation = installation
        self._evictions = Evictions()
        self._actor = Actor(installation, pools, self._evictions)
        self._config = Config()
        self._in_the_way: Mapping[Key, str] | None = None
        self._nodes = Index(
            Node, lambda n: [_ALL, _UNAVAILABLE] if installation.is_unavailable(n) else _ALL
        )

    def controllers(self) -> list[KeyedController]:
        """They share what they read, so run them in one manager."""
        namespace = self._installation.namespace
        config = config_view(namespace)
        pools = Watch(MachineConfigPool, _requests_of_pool, when=content_changed)
        at_work = KeyedController(
            "node-maintenance",
            self._reconcile,
            watches=[
                Watch(NodeMaintenance, _itself_if_under_way),
                Watch(NodeMaintenance, _scheduler_if_its_node_exists, when=changed(_standing)),
                Watch(Node, _under_way_on_node, when=content_changed),
                Watch(Node, _scheduler, when=changed(self._node_standing)),
                Watch(Ledger.view(namespace), _scheduler),
                Watch(config, _scheduler_and_the_started, when=generation_changed),
                Watch(WORKLOADS, _started_on_its_node, when=content_changed, at_start=False),
                Watch(Budget, _requests_draining, when=content_changed),
                *([pools] if self._installation.has_pools else []),
            ],
            reads=[
                self._nodes,
                BY_NODE,
                STARTED_BY_NODE,
                BY_POOL,
                _BY_PHASE,
                _CONTENDERS,
                WORKLOADS_BY_NODE,
                BUDGETS_BY_NAMESPACE,
            ],
            rights=[
                *disruption_rights(namespace),
                Right(NodeMaintenance, "patch delete"),
                Right(NodeMaintenance, "patch", subresource="status"),
            ],
            workers=_WORKERS,
            backoff=Backoff(longest=5),
        )
        waiting = KeyedController(
            "maintenance-queue",
            self._reconcile_if_waiting,
            watches=[
                Watch(NodeMaintenance),
                Watch(Node, _requests_of_node, when=changed(lambda node: node.uid)),
                Watch(Node, _requests_told_of_node, when=content_changed),
                Watch(config, _all_requests, when=generation_changed),
            ],
            workers=_WORKERS_FOR_THE_WAITING,
            backoff=Backoff(longest=30),
        )
        # A request is in one worker at a time, so its own controller cannot break in on it.
        interrupts = KeyedController(
            "maintenance-interrupts",
            self._evictions.interrupt,
            watches=[
                Watch(NodeMaintenance, _itself_if_under_way, when=generation_changed),
                Watch(Node, _under_way_on_node, when=changed(lambda node: node.unschedulable)),
            ],
        )
        return [at_work, waiting, interrupts]

    async def _reconcile_if_waiting(self, key: Key, ctx: Context) -> Requeue | None:
        request = ctx.cache.get(NodeMaintenance, key)
        if request and _is_under_way(request, ctx.cache):
            return None
        return await self._reconcile(key, ctx)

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
        cache, installation = ctx.cache, self._installation
        in_the_way: dict[Key, str] | None = None
        starting: list[Node] = []

        def contenders(names: Iterable[str]) -> Iterator[NodeMaintenance]:
            return (r for n in names if cache.get(Node, n) for r in cache.find(_CONTENDERS, n))

        def decide(slots: Sequence[Slot], refusals: Mapping[str, ApiError]) -> Admission:
            nonlocal in_the_way, starting
            size, down = cache.count(self._nodes, _ALL), cache.find(self._nodes, _UNAVAILABLE)
            nodes = ClusterNodes(lambda name: cache.get(Node, name), size, down)
            feasible = contenders(n for n in cache.values(_CONTENDERS) if n not in refusals)
            now = datetime.now(UTC).replace(microsecond=0)
            admission, in_the_way = schedule(
                slots, feasible, nodes, self._config, installation, now
            )
            starting = admission.starting
            for name, error in refusals.items():
                keys = (request.key for request in contenders([name]))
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
        except ApiError as error:
            if in_the_way is not None and not isinstance(error, Conflict):
                # Those behind are told too, as the nodes in their way were never taken.
                keys = [*in_the_way, *(r.key for r in contenders(n.name for n in starting))]
                in_the_way = dict.fromkeys(keys, f"the API server refuses to grant one ({error})")
            raise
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
    questions = has_started, has_run_before, is_wanted, is_over
    return request.spec, [question(request) for question in questions]


def _is_under_way(request: NodeMaintenance, cache: Cache) -> bool:
    return has_started(request) or is_placed(request, cache.get(Node, request.spec.node_name))


# What wakes whom.


def _scheduler(_obj: object, _cache: Cache) -> Iterable[Key]:
    return (_SCHEDULER,)


def _scheduler_if_its_node_exists(request: NodeMaintenance, cache: Cache) -> Iterable[Key]:
    return (_SCHEDULER,) if cache.get(Node, request.spec.node_name) else ()


def _scheduler_and_the_started(_: object, cache: Cache) -> Iterable[Key]:
    return (_SCHEDULER, *(r.key for r in cache.all(NodeMaintenance) if has_started(r)))


def _itself_if_under_way(request: NodeMaintenance, cache: Cache) -> Iterable[Key]:
    return (request.key,) if _is_under_way(request, cache) else ()


def _under_way_on_node(node: Node, cache: Cache) -> Iterator[Key]:
    yield from filter(None, map(request_of, sorted(holds_on(node))))
    yield from (request.key for request in cache.find(STARTED_BY_NODE, node.name))


def _all_requests(_: object, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.all(NodeMaintenance))


def _requests_of_node(node: Node, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(BY_NODE, node.name))


def _requests_told_of_node(node: Node, cache: Cache) -> Iterable[Key]:
    is_crowded = cache.count(BY_NODE, node.name) > MOST_TOLD_PER_NODE
    return () if is_crowded else _requests_of_node(node, cache)


def _requests_of_pool(pool: MachineConfigPool, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(BY_POOL, pool.name))


def _started_on_its_node(pod: Workload, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(STARTED_BY_NODE, pod.node))


def _requests_draining(_: Budget, cache: Cache) -> Iterator[Key]:
    return (request.key for request in cache.find(_BY_PHASE, Phase.DRAINING))
