"""What routing has left on the nodes, read through indexes, at a cost that ignores their number."""

from bisect import bisect_left
from collections.abc import Iterator

from rbln_operator import Index
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.runtime import Cache

from ...coverage import Coverage
from .. import names, placement
from ..installation import Installation
from ..stored import usable_policy
from .instance import Instance, driver_sets
from .pools import PLATFORM, POOL_OF_POD, Platform, Pool, lacks_family
from .routing import Route, Rules, in_scope, matches, route


def _pools(node: Node) -> Iterator[str]:
    now = Route.of(node)
    for place in (now.placement, now.pending):
        if place and place.pool and now.platform:
            yield f"{place}/{now.platform}"


def _places(node: Node) -> Iterator[str]:
    if (place := placement.present(node)).owner and in_scope(node):
        yield from (place.owner, str(place))


def _arrivals(node: Node) -> Iterator[str]:
    if (place := placement.pending(node)) and place.owner != node.labels.get(names.OWNER):
        yield place.owner


def _without_family(node: Node) -> Iterator[str]:
    if names.OWNER in node.labels and lacks_family(node.labels):
        yield node.labels[names.OWNER]


def _without_system(node: Node) -> Iterator[str]:
    is_unplaced = names.OWNER in node.labels and names.POOL not in node.labels and in_scope(node)
    if is_unplaced and not (Platform.of(node.labels) or lacks_family(node.labels)):
        yield node.labels[names.OWNER]


def _without_pool(node: Node) -> Iterator[str]:
    live = Platform.of(node.labels)
    if names.OWNER in node.labels and live and live != Route.of(node).platform:
        yield node.labels[names.OWNER]


def _with_storage(node: Node) -> Iterator[str]:
    if node.labels.get(names.RDS_PRESENT) == "true" and (live := Platform.of(node.labels)):
        now = Route.of(node)
        if (place := now.pending or now.placement).pool and now.platform == live:
            yield f"{place.owner}/{Pool(place.pool, live).rds}"


def _one_selected_label(instance: Instance) -> list[str]:
    return [min(map("=".join, instance.spec.node_selector.items()), default="")]


POOLS = Index(Node, _pools)
PLACED = Index(Node, _places)
"""By owner, and by `str(Placement)`."""
ARRIVING = Index(Node, _arrivals)
"""By the owner that a node will get when the rollout reaches it."""
TIED = Index(Node, lambda node: Route.of(node).tie)
WITHOUT_FAMILY = Index(Node, _without_family)
WITHOUT_SYSTEM = Index(Node, _without_system)
"""By owner: the nodes that have no pool for want of NFD's labels for the OS or the kernel."""
WITHOUT_POOL = Index(Node, _without_pool)
"""By owner: the nodes that routing has yet to label with the pool of their platform."""
WITH_STORAGE = Index(Node, _with_storage)
"""The nodes that can have RDS, by `owner/True` if they are routed to a pool with it."""
SELECTING = Index(Instance, _one_selected_label)
"""By one label of the selector, which every node that it matches must therefore have."""
INDEXES = (POOLS, PLACED, ARRIVING, TIED, WITHOUT_FAMILY, WITHOUT_SYSTEM, WITHOUT_POOL, SELECTING)
"""All but `WITH_STORAGE`, which only `RblnDrivers` reads."""


def wanted_pools(cache: Cache, owner: str) -> list[Pool]:
    """The pools that nodes are in, or wait to move to."""
    values, pools = cache.values(POOLS), []
    for value in values[bisect_left(values, f"{owner}/") :]:
        of_owner, name, text = value.split("/", 2)
        if of_owner != owner:
            break
        if platform := Platform.parse(text):
            pools.append(Pool(name, platform))
    return pools


def pool_of(daemon_set: DaemonSet) -> Pool | None:
    noted = daemon_set.annotations.get(PLATFORM, "")
    platform = Platform.of(daemon_set.node_selector) or Platform.parse(noted)
    name = daemon_set.labels.get(POOL_OF_POD)
    return Pool(name, platform) if name and platform else None


def coverage(cache: Cache, installation: Installation, daemon_set: DaemonSet) -> Coverage:
    """Of a driver's or RSMD's DaemonSet. A pool's nodes count before Kubernetes has seen them."""
    owner = daemon_set.labels.get(names.INSTANCE, "")
    counted, gaps = installation.tainted.coverage(cache, daemon_set, owner)
    pool = daemon_set.labels.get(POOL_OF_POD)
    if pool and (placed := cache.count(PLACED, f"{owner}/{pool}")) > counted.desired:
        counted = counted.replace(desired=placed)
    return Coverage(counted, gaps)


def is_driver(pod: Pod) -> bool:
    return pod.labels.get(names.COMPONENT) == names.DRIVER


def rules_for(node: Node, cache: Cache, installation: Installation) -> Rules:
    """The rules name only the RBLNDrivers that select the node, or that its route names."""
    now, policy = Route.of(node), usable_policy(cache)
    labels = {**now.platform.labels, **node.labels} if now.platform else node.labels
    filed = ("", *map("=".join, labels.items()))
    found = (each for label in filed for each in cache.find(SELECTING, label))
    named = (cache.get(Instance, place.owner) for place in (now.placement, now.pending) if place)
    concerned = (*(e for e in found if matches(e.spec.node_selector, labels)), *filter(None, named))
    instances = {each.name: each for each in concerned if not each.terminating}
    unusable, orphaned = {name for name, each in instances.items() if each.problem}, set()
    if (owner := now.placement.owner) and owner not in instances:
        left = [each for each in driver_sets(cache, installation, owner) if not each.terminating]
        if any(each.controller for each in left):
            unusable.add(owner)  # until the garbage collector has deleted or orphaned them
        elif left:
            orphaned.add(owner)

    def existing_pools(owner: str) -> list[Pool]:
        running = filter(None, map(pool_of, driver_sets(cache, installation, owner)))
        return [*running, *wanted_pools(cache, owner)]

    return Rules(
        selectors={n: each.spec.node_selector for n, each in instances.items() if not each.problem},
        unusable=unusable,
        orphaned=orphaned,
        pools=existing_pools,
        is_halted=lambda name: installation.verdicts.against(cache, name) is not None,
        has_policy=policy is not None,
        rds=bool(policy and policy.spec.rds and policy.spec.rds.enabled),
        auto_upgrade=bool(policy and policy.spec.upgrades.auto_upgrade),
    )


def route_of(node: Node, cache: Cache, installation: Installation, *, in_gap: bool) -> Route:
    owner = node.labels.get(names.OWNER)
    drivers = filter(is_driver, cache.find(installation.pods_by_node, node.name))
    own = [pod for pod in drivers if pod.labels.get(names.INSTANCE) == owner]
    pod = min(own, key=lambda pod: pod.terminating, default=None)
    return route(node, pod, rules_for(node, cache, installation), in_gap=in_gap)
