"""Who gets a slot: a pure function from the ledger and the fleet to the next ledger."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime

from attrs import frozen

from ..kinds import Node
from ..nodes import Slot
from ..nodes._ledger import MOST_SLOTS
from ._policy import UpgradePolicy
from ._states import HOLDER, Keys, State


@frozen(kw_only=True)
class Fleet:
    """The fleet as a cache shows it, which may be behind."""

    node: Callable[[str], Node | None]
    holding: Collection[Node]
    """The nodes for which `Keys.holds_slot` is true."""
    down: Collection[Node]
    """The managed nodes that are cordoned or not Ready."""
    managed: int
    deleted: Collection[str] = ()
    """The UIDs of nodes in the ledger that a live read has shown to be gone."""


@frozen
class Admission:
    slots: tuple[Slot, ...]
    """Write these first."""
    starting: tuple[Node, ...]
    """Then start each of these, on condition that it is unchanged."""
    limit: str = ""
    """Which limit keeps the others waiting."""


def admit(
    slots: Sequence[Slot],
    fleet: Fleet,
    candidates: Iterable[Node],
    policy: UpgradePolicy,
    keys: Keys,
    now: datetime,
) -> Admission:
    """`candidates` are the nodes that wait only for a slot, best first. It takes what it needs."""
    kept = [slot for slot in slots if slot.holder != HOLDER or _is_needed(slot, fleet, keys)]
    if not policy.auto_upgrade:
        return Admission(tuple(kept), ())

    ours = [slot for slot in kept if slot.holder == HOLDER]
    # Reserved, and then the admitter crashed or its write failed.
    starting = [
        node
        for slot in ours
        if (node := fleet.node(slot.node)) and slot.is_unused(node)
        if keys.state_of(node) is State.QUEUED
    ]
    taken = {slot.uid for slot in ours} | {node.uid for node in fleet.holding}
    reserved = (fleet.node(slot.node) for slot in kept)
    out = taken | {node.uid for node in fleet.down}
    out |= {node.uid for node in reserved if node and keys.state in node.labels}
    most_taken = min(policy.max_parallel_upgrades or MOST_SLOTS, MOST_SLOTS)
    most_out = policy.unavailable_limit(fleet.managed)

    limit = ""
    for node in candidates:
        if len(taken) >= most_taken or len(kept) >= MOST_SLOTS:
            limit = f"{len(taken)} of {most_taken} slots are taken"
            break
        if node.uid in taken:
            continue
        if most_out is not None and node.uid not in out and len(out) >= most_out:
            limit = f"{len(out)} nodes are unavailable, and maxUnavailable is {most_out}"
            continue
        kept.append(Slot.reserve(HOLDER, node, now))
        starting.append(node)
        taken.add(node.uid)
        out.add(node.uid)
    return Admission(tuple(kept), tuple(starting), limit)


def _is_needed(slot: Slot, fleet: Fleet, keys: Keys) -> bool:
    if slot.uid in fleet.deleted:
        return False
    node = fleet.node(slot.node)
    return node is None or not slot.is_past(node) or keys.holds_slot(node)
