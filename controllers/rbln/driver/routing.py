"""Which RBLNDriver and pool a node should have, and whether it may go there now. No I/O."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from attrs import frozen

from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Manifest

from .. import names, placement
from ..placement import Placement
from .pools import PLATFORM, POOL_OF_POD, Platform, Pool, pool_for

TIE = "rebellions.ai/npu.driver.tie"
"""On a node: the RBLNDrivers whose selectors tie for it."""
ANNOTATIONS = (placement.NEXT, PLATFORM, TIE)

Labels = Mapping[str, str]


@frozen(kw_only=True)
class Rules:
    """All that routing knows besides the node."""

    selectors: Mapping[str, Labels]
    """Of the usable RBLNDrivers, by name. Those that do not concern the node may be left out."""
    unusable: Collection[str] = ()
    """Those that keep the nodes that they have, and gain none."""
    orphaned: Collection[str] = ()
    """The names of deleted RBLNDrivers whose DaemonSets were left running."""
    pools: Callable[[str], Sequence[Pool]] = lambda _: ()
    """The existing pools of an owner."""
    is_halted: Callable[[str], bool] = lambda _: False
    """Whether an owner's version has failed, and so is to reach no further node."""
    has_policy: bool = True
    rds: bool = False
    auto_upgrade: bool = False


class Route(NamedTuple):
    """What routing keeps on a node."""

    placement: Placement = Placement()
    platform: Platform | None = None
    pending: Placement | None = None
    tie: tuple[str, ...] = ()

    @staticmethod
    def of(node: Node) -> "Route":
        now = placement.present(node)
        noted = node.annotations.get(PLATFORM, "")
        platform = (Platform.parse(noted) or Platform.of(node.labels)) if now.pool else None
        tie = tuple(filter(None, node.annotations.get(TIE, "").split(",")))
        return Route(now, platform, placement.pending(node), tie)

    @property
    def instances(self) -> set[str]:
        """The RBLNDrivers that it concerns."""
        return {self.placement.owner, (self.pending or Placement()).owner, *self.tie} - {""}

    def patch(self, node: Node) -> Manifest | None:
        """What to write so that the node has this route; None if it has."""
        notes = {
            placement.NEXT: None if self.pending is None else str(self.pending),
            PLATFORM: None if self.platform is None else str(self.platform),
            TIE: ",".join(self.tie) or None,
        }
        labels = {k: v for k, v in self.placement.labels.items() if node.labels.get(k) != v}
        notes = {k: v for k, v in notes.items() if node.annotations.get(k) != v}
        return {"metadata": {"labels": labels, "annotations": notes}} if labels or notes else None


def in_scope(node: Node) -> bool:
    return node.labels.get(names.DEPLOY_DRIVER) == "true"


def matches(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()


def may_concern(name: str, selector: Labels, node: Node) -> bool:
    """Whether an RBLNDriver can have a part in the node's route. It is far quicker than routing."""
    labels, notes = node.labels, node.annotations
    is_named = name in notes.get(placement.NEXT, "") or name in notes.get(TIE, "")
    return is_named or labels.get(names.OWNER) == name or matches(selector, labels)


def choose_owner(
    labels: Labels, selectors: Mapping[str, Labels], current: str
) -> tuple[str, tuple[str, ...]]:
    """The owner (empty for none), and those that tie. The most specific selector wins."""
    # Selectors that match one node agree on their values, so their keys tell them apart.
    matching = {name: frozenset(s) for name, s in selectors.items() if matches(s, labels)}
    unbeaten: set[frozenset[str]] = set()
    for _, equally_long in groupby(sorted({*matching.values()}, key=len, reverse=True), key=len):
        unbeaten |= {keys for keys in equally_long if not any(keys < each for each in unbeaten)}
    best = sorted(name for name, keys in matching.items() if keys in unbeaten)
    if len(best) == 1:
        return best[0], ()
    return current if current in matching else "", tuple(best)


def route(node: Node, driver_pod: Pod | None, rules: Rules, *, in_gap: bool = False) -> Route:
    """The node's next route. `driver_pod` is the one that its present owner runs there.

    A node that may be `in_gap` between two driver pods counts as having one.
    """
    if not in_scope(node):
        return Route()
    now, live = Route.of(node), Platform.of(node.labels)
    owner = now.placement.owner
    has_owner = owner in rules.selectors or owner in rules.unusable or owner in rules.orphaned
    if not rules.has_policy:
        return now if has_owner else Route()
    if has_owner and not now.placement.pool and driver_pod:
        now = _inherit(now, driver_pod, live)
    is_placed = has_owner and bool(now.placement.pool)

    if is_placed and live is None:
        # Selectors rest on NFD's labels as well, so nothing can be judged until they are back.
        is_wanted = now.pending is not None and now.pending.owner in ("", *rules.selectors)
        return now if is_wanted else now._replace(pending=None)
    stays_alike = is_placed and live == now.platform
    if owner in rules.unusable and stays_alike:
        return Route(now.placement, live)

    wanted = _destination(node, live or now.platform, rules)
    new_owner, new_pool = wanted.placement
    if new_pool and not (is_placed or driver_pod) and rules.is_halted(new_owner):
        return Route(Placement(new_owner), pending=wanted.placement, tie=wanted.tie)
    is_orphan = owner in rules.orphaned
    if is_orphan and stays_alike and not wanted.placement.owner:
        return Route(now.placement, live, tie=wanted.tie)
    # Turning autoUpgrade off is how a rollout is stopped, so it must not release what waits.
    waits = (rules.auto_upgrade or now.pending is not None or is_orphan) and (driver_pod or in_gap)
    if wanted.placement != now.placement and stays_alike and waits:
        return Route(now.placement, live, wanted.placement, wanted.tie)
    return wanted


def _inherit(now: Route, pod: Pod, live: Platform | None) -> Route:
    """The vendor's operator writes no pool label, but its pod tells the pool."""
    platform, pool = Platform.of(pod.node_selector) or live, pod.labels.get(POOL_OF_POD)
    if not (platform and pool):
        return now
    return now._replace(placement=Placement(now.placement.owner, pool), platform=platform)


def _destination(node: Node, platform: Platform | None, rules: Rules) -> Route:
    owner = node.labels.get(names.OWNER, "")
    tie: tuple[str, ...] = ()
    if owner not in rules.unusable:
        labels = {**platform.labels, **node.labels} if platform else node.labels
        owner, tie = choose_owner(labels, rules.selectors, owner)
    if not (owner and platform):
        return Route(Placement(owner), tie=tie)
    rds = rules.rds and node.labels.get(names.RDS_PRESENT) == "true"
    pool = pool_for(platform, rds, rules.pools(owner))
    return Route(Placement(owner, pool.name), platform, tie=tie)
