"""Whose turn it is: a pure function from the requests, the fleet and the ledger to the next one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from attrs import frozen

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import MOST_SLOTS, Slot, some

from .api import NodeMaintenance
from .config import Config
from .request import (
    HOLDER,
    NOBODY,
    has_started,
    holder_of,
    holds_on,
    is_about,
    is_over,
    is_wanted,
    problem_of,
)
from .site import Site

# Telling every request who is in its way would rewrite them all at every turn.
_MOST_TOLD = 5


@frozen(kw_only=True)
class Fleet:
    """The fleet as a cache shows it, which may be behind."""

    node: Callable[[str], Node | None]
    size: int
    unavailable: Collection[Node]
    """The nodes for which `Site.is_unavailable` is true."""
    deleted: Collection[str] = ()
    """The UIDs of nodes in the ledger that a live read has shown to be gone."""


class Start(NamedTuple):
    node: Node
    holder: str


@frozen
class Schedule:
    slots: tuple[Slot, ...]
    """Write these first."""
    starting: tuple[Start, ...]
    """Then list each holder on its node, on condition that the node is unchanged."""
    in_the_way: Mapping[Key, str]
    """For the requests that are next in line, which limit and which nodes keep them waiting."""


class _Placed(NamedTuple):
    request: NodeMaintenance
    node: Node


def schedule(
    slots: Sequence[Slot],
    requests: Iterable[NodeMaintenance],
    fleet: Fleet,
    config: Config,
    site: Site,
    now: datetime,
) -> Schedule:
    def is_needed(slot: Slot, is_held: Callable[[Node], bool]) -> bool:
        return slot.uid not in fleet.deleted and slot.is_needed(fleet.node(slot.node), is_held)

    ours = [s for s in slots if s.holder == HOLDER and is_needed(s, lambda n: bool(holds_on(n)))]
    kept = [slot for slot in slots if slot.holder != HOLDER] + ours
    running, pending = _sort_out(requests, fleet)
    occupied = {each.node.name for each in running}
    occupied |= {node.name for node in fleet.unavailable if holds_on(node)}
    queue = _first_for_each_node(
        each
        for each in _ranked(pending, running)
        if each.node.name not in occupied and not site.upgrade_of(each.node)
    )

    # Reserved, and then the scheduler crashed or its write failed. That write may yet arrive, so
    # the slot is used even if its request has gone: a hold for nobody is lifted at once.
    starting = [
        Start(node, holder_of(queue[node.name].request) if node.name in queue else NOBODY)
        for slot in ours
        if (node := fleet.node(slot.node)) and slot.is_unused(node)
    ]
    if config.problem:
        return Schedule(tuple(kept), tuple(starting), {})

    busy = occupied | {slot.node for slot in ours}
    out = busy | {node.name for node in fleet.unavailable}
    out |= {slot.node for slot in kept if is_needed(slot, site.is_taken)}
    most_busy, most_out = config.most_in_progress(fleet.size), config.most_unavailable(fleet.size)

    def limit_on(node: Node) -> tuple[str, Collection[str]] | None:
        if len(busy) >= most_busy:
            return f"maxParallelOperations allows {most_busy} node(s) in maintenance", busy
        # A slot alone does not make a node free of charge: it may never be used.
        others_out = len(out) - (node.name in out)
        if most_out is not None and not site.is_unavailable(node) and others_out >= most_out:
            return f"maxUnavailable allows {most_out} node(s) out of service", out
        if len(kept) >= MOST_SLOTS:
            return f"at most {MOST_SLOTS} nodes can be in maintenance or upgrading", out
        return None

    in_the_way: dict[Key, str] = {}
    for request, node in queue.values():
        if node.name in busy:
            continue
        if (limit := limit_on(node)) is None:
            kept.append(Slot.reserve(HOLDER, node, now))
            starting.append(Start(node, holder_of(request)))
            busy.add(node.name)
            out.add(node.name)
        elif len(in_the_way) < _MOST_TOLD:
            rule, nodes = limit
            in_the_way[request.key] = rule + (f" (now {some(sorted(nodes), 5)})" if nodes else "")
    return Schedule(tuple(kept), tuple(starting), in_the_way)


def _sort_out(
    requests: Iterable[NodeMaintenance], fleet: Fleet
) -> tuple[list[_Placed], list[_Placed]]:
    """Those in progress, and those that could be. The rest count for nothing."""
    running, pending = [], []
    for request in requests:
        node = fleet.node(request.spec.node_name)
        if node is None or not is_about(request, node) or is_over(request):
            continue
        if has_started(request) or holder_of(request) in holds_on(node):
            running.append(_Placed(request, node))
        elif is_wanted(request) and not problem_of(request):
            pending.append(_Placed(request, node))
    return running, pending


def _ranked(pending: Sequence[_Placed], running: Iterable[_Placed]) -> list[_Placed]:
    """A requestor that is at work goes on; then comes the one with the least left to do."""
    at_work = {each.request.spec.requestor_id for each in running}
    backlog = Counter(each.request.spec.requestor_id for each in pending)

    def rank(each: _Placed) -> tuple[bool, int, float, str, str, str]:
        request, who = each.request, each.request.spec.requestor_id
        created = request.creation_time.timestamp() if request.creation_time else 0
        priority = who not in at_work, min(backlog[who], 100)
        return *priority, created, each.node.name, who, str(request.key)

    return sorted(pending, key=rank)


def _first_for_each_node(ranked: Iterable[_Placed]) -> dict[str, _Placed]:
    first: dict[str, _Placed] = {}
    for each in ranked:
        first.setdefault(each.node.name, each)
    return first
