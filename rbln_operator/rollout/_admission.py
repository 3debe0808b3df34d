"""Who gets a slot: a pure function from the ledger and the fleet to the next ledger."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime

from attrs import frozen

from ..kinds import Node
from ..kube import EMPTY
from ..nodes import MOST_SLOTS, Slot
from ._gates import Candidate, Gates, Lineage, closed_to_all
from ._policy import UpgradePolicy
from ._states import Keys, State
from ._steps import AWAIT_SLOT, Awaiting, Wait


@frozen(kw_only=True)
class Fleet:
    """The fleet as a cache shows it, which may be behind."""

    node: Callable[[str], Node | None]
    lineage: Callable[[Node], Lineage]
    load: Callable[[str], int]
    """How many accelerator pods a node runs."""
    still_waits: Callable[[Node], bool]
    """Whether a candidate is one still."""
    holding: Collection[Node]
    """The nodes for which `Keys.holds_slot` is true."""
    down: Collection[Node]
    """The managed nodes that are cordoned or not Ready."""
    canaries: Collection[Node]
    managed: int
    deleted: Collection[str] = ()
    """The UIDs of nodes in the ledger that a live read has shown to be gone."""


@frozen
class Admission:
    slots: tuple[Slot, ...]
    """Write these first."""
    starting: tuple[Node, ...] = ()
    """Then start each of these, on condition that it is unchanged."""
    others: Wait = AWAIT_SLOT
    """What the other candidates wait for..."""
    gated: Mapping[str, Wait] = EMPTY
    """...unless they are named here."""
    halts: Mapping[str, str] = EMPTY


def admit(
    slots: Sequence[Slot],
    fleet: Fleet,
    candidates: Iterable[Candidate],
    policy: UpgradePolicy,
    keys: Keys,
    now: datetime,
) -> Admission:
    kept = [slot for slot in slots if slot.holder != keys.holder or _is_needed(slot, fleet, keys)]
    if not policy.auto_upgrade:
        return Admission(tuple(kept))

    reserved = [(slot, node) for slot in kept if (node := fleet.node(slot.node))]
    ours = [(slot, node) for slot, node in reserved if slot.holder == keys.holder]
    # Reserved, and then the admitter crashed or its write failed.
    starting = [n for slot, n in ours if slot.is_unused(n) and keys.state_of(n) is State.QUEUED]
    taken = {s.uid for s in kept if s.holder == keys.holder} | {node.uid for node in fleet.holding}
    out = taken | {node.uid for node in fleet.down}
    out |= {node.uid for _, node in reserved if keys.has_state(node)}
    most_taken = min(policy.max_parallel_upgrades or MOST_SLOTS, MOST_SLOTS)
    most_out = policy.unavailable_limit(fleet.managed)
    gates = _gates(fleet, [*fleet.holding, *(node for _, node in ours)], policy, keys)

    def is_full() -> bool:
        return len(taken) >= most_taken or len(kept) >= MOST_SLOTS

    others, gated = closed_to_all(policy, now), {}
    for candidate in () if others or is_full() else _in_order(candidates, fleet):
        node = fleet.node(candidate.name)
        if node is None or node.uid in taken:
            continue
        if wait := gates.closed_to(candidate):
            gated[node.name] = wait
        elif most_out is not None and _would_exceed(most_out, out, node):
            gated[node.name] = _slot(
                f"{len(out)} nodes are unavailable, and maxUnavailable is {most_out}"
            )
        elif fleet.still_waits(node):
            gates.let_in(candidate)
            kept.append(Slot.reserve(keys.holder, node, now))
            starting.append(node)
            taken.add(node.uid)
            out.add(node.uid)
            if is_full():
                break
    others = others or _slot(f"{len(taken)} of {most_taken} slots are taken" if is_full() else "")
    return Admission(tuple(kept), tuple(starting), others, gated, gates.halts)


def _would_exceed(most_out: int, out: set[str], node: Node) -> bool:
    """A cordoned node is out already. One that is only counted, for a spent slot, is not."""
    return not node.unschedulable and len(out) - (node.uid in out) >= most_out


def _in_order(candidates: Iterable[Candidate], fleet: Fleet) -> list[Candidate]:
    """Zone by zone, nodes without one last; and within a zone, those that lose least first."""
    return sorted(candidates, key=lambda c: (not c.zone, c.zone, fleet.load(c.name), c.name))


def _gates(fleet: Fleet, busy: Iterable[Node], policy: UpgradePolicy, keys: Keys) -> Gates:
    if not (policy.canary or policy.halts or policy.topology_key):
        return Gates(policy, keys)
    return Gates(
        policy,
        keys,
        busy=((node, fleet.lineage(node)) for node in busy),
        marked=((node, fleet.lineage(node)) for node in fleet.canaries),
    )


def _slot(limit: str) -> Wait:
    return Wait(Awaiting.SLOT, f"{AWAIT_SLOT.what} ({limit})") if limit else AWAIT_SLOT


def _is_needed(slot: Slot, fleet: Fleet, keys: Keys) -> bool:
    return slot.uid not in fleet.deleted and slot.is_needed(fleet.node(slot.node), keys.holds_slot)
