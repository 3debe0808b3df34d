"""Whose turn it is: candidates go, in order, through the gates and then to admission. Pure."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from attrs import frozen

from ...kinds import Node
from ...kube import EMPTY
from ...nodes import MOST_SLOTS, Admission, Limit, Slot
from .._keys import Keys
from .._policy import Limits
from .._stages.driver import Lineage
from .._stages.steps import AWAIT_SLOT, Awaiting, Wait
from .gates import Candidate, Gates, closed_to_all


@frozen(kw_only=True)
class Fleet:
    """One accelerator's nodes as a cache shows them, which may be behind."""

    node: Callable[[str], Node | None]
    lineage: Callable[[Node], Lineage]
    load: Callable[[str], int]
    """How many accelerator pods a node runs."""
    still_waits: Callable[[Node], bool]
    """Whether a candidate's node waits for nothing but a slot."""
    holding: Collection[Node]
    """The nodes for which `Keys.holds_slot` is true."""
    down: Collection[Node]
    """The managed nodes that are cordoned or not Ready."""
    canaries: Collection[Node]
    managed: int
    halts: Mapping[str, str] = EMPTY
    """By driver, the failure that is on record against its version."""
    zone: str | None = None
    """The zone that has begun, and is finished before any other."""


class Waits(NamedTuple):
    """What the candidates that were not admitted wait for."""

    common: Wait = AWAIT_SLOT
    by_node: Mapping[str, Wait] = EMPTY
    halts: Mapping[str, str] = EMPTY
    """By driver, why none of its nodes is started."""
    zone: str | None = None
    """As in `Fleet`, for the next pass."""

    def of(self, node: str) -> Wait:
        return self.by_node.get(node, self.common)


def admit(
    slots: Sequence[Slot],
    fleet: Fleet,
    candidates: Iterable[Candidate],
    limits: Limits,
    keys: Keys,
    now: datetime,
) -> tuple[Admission, Waits]:
    admission = Admission(
        holder=keys.holder,
        now=now,
        slots=list(slots),
        node=fleet.node,
        is_held=keys.holds_slot,
        start=keys._admitting,
        busy={node.name for node in fleet.holding},
        down={node.name for node in fleet.down},
        most_busy=min(limits.max_parallel_upgrades or MOST_SLOTS, MOST_SLOTS),
        most_out=limits.unavailable_limit(fleet.managed),
        counts=keys.has_state,
    )
    if not limits.auto_upgrade:
        admission.starting.clear()
        return admission, Waits()

    busy = filter(None, map(fleet.node, sorted(admission.busy)))
    gates = Gates(limits, keys, fleet.lineage, busy, fleet.canaries, fleet.halts)
    common, by_node = closed_to_all(limits, now), dict[str, Wait]()
    if admission.most_out == 0 and not common:  # even a node that is down stays as it is
        common = _wait_for(Limit.UNAVAILABLE, admission)
    for candidate in () if common or admission.is_full else _in_order(candidates, fleet):
        nodes = [n for n in map(fleet.node, candidate.nodes) if n and n.name not in admission.busy]
        if len(nodes) < len(candidate.nodes):
            continue
        if wait := gates.closed_to(candidate) or _wait_for(admission.limit_on(nodes), admission):
            by_node |= dict.fromkeys(candidate.nodes, wait)
        elif all(map(fleet.still_waits, nodes)):
            gates.let_in(candidate)
            admission.reserve(nodes)
            if admission.is_full:
                break
    common = common or _wait_for(Limit.PARALLEL if admission.is_full else None, admission)
    zone = fleet.zone if gates.begun is None else gates.begun
    return admission, Waits(common or AWAIT_SLOT, by_node, gates.halts, zone)


def unless_refused(wait: Wait, refusal: str) -> Wait:
    """What a candidate waits for, given what the server has said against writing its slot."""
    is_stopped = refusal and wait.kind is Awaiting.SLOT
    return Wait(Awaiting.SERVER, f"its slot to be written ({refusal})") if is_stopped else wait


def _in_order(candidates: Iterable[Candidate], fleet: Fleet) -> list[Candidate]:
    """Zone by zone, nodes without one last; and within a zone, those that lose least first."""

    def rank(it: Candidate) -> tuple[bool, bool, str, int, tuple[str, ...]]:
        return it.zone != fleet.zone, not it.zone, it.zone, sum(map(fleet.load, it.nodes)), it.nodes

    return sorted(candidates, key=rank)


def _wait_for(limit: Limit | None, admission: Admission) -> Wait | None:
    if limit in (None, Limit.UPGRADING):
        return limit and AWAIT_SLOT  # the node's own decision names the other upgrade
    why = f"{len(admission.busy)} of {admission.most_busy} slots are taken"
    if limit is Limit.UNAVAILABLE:
        out, most = len(admission.out), admission.most_out
        why = f"{out} nodes are unavailable, and maxUnavailable is {most}"
    return Wait(Awaiting.SLOT, f"{AWAIT_SLOT.what} ({why})")
