"""Whose turn it is: a pure function from the requests, the nodes and the ledger to an admission."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import MOST_SLOTS, Admission, Edit, Limit, Slot, some

from .api import NodeMaintenance
from .config import Config
from .installation import Installation
from .request import (
    HOLDER,
    NOBODY,
    has_run_before,
    has_started,
    holder_of,
    holds_on,
    is_about,
    is_over,
    is_placed,
    is_wanted,
    problem_of,
)

# Telling every request who is in its way would rewrite them all at every turn.
_MOST_TOLD = 5


class ClusterNodes(NamedTuple):
    """All nodes, as a cache shows them, which may be behind."""

    get: Callable[[str], Node | None]
    size: int
    unavailable: Collection[Node]
    """The nodes for which `Installation.is_unavailable` is true."""


class _Placed(NamedTuple):
    request: NodeMaintenance
    node: Node


def contends(request: NodeMaintenance) -> bool:
    """Whether it has a node or may be given one. A copy first sheds its marks of progress."""
    if has_started(request):
        return not is_over(request)
    return is_wanted(request) and not has_run_before(request) and not problem_of(request)


def schedule(
    slots: Sequence[Slot],
    requests: Iterable[NodeMaintenance],
    nodes: ClusterNodes,
    config: Config,
    installation: Installation,
    now: datetime,
) -> tuple[Admission, dict[Key, str]]:
    """Admit what the limits allow of `requests`, which must all pass `contends`.

    Also returns which limit and which nodes keep the requests waiting that are next in line.
    """
    running, pending = _sort_out(requests, nodes)
    occupied = {each.node.name for each in running}
    occupied |= {node.name for node in nodes.unavailable if holds_on(node)}
    queue: dict[str, _Placed] = {}
    for each in _ranked(pending, running):
        if each.node.name not in occupied and not installation.upgrade_of(each.node):
            queue.setdefault(each.node.name, each)

    def start(node: Node) -> Edit:
        # After a crash, the write for a reserved slot may yet arrive. So the slot is used even if
        # its request has gone: a hold for nobody is lifted at once.
        holder = holder_of(queue[node.name].request) if node.name in queue else NOBODY
        return installation.cordon(node).joined_by(holder).edit

    admission = Admission(
        holder=HOLDER,
        now=now,
        slots=list(slots),
        node=nodes.get,
        # A request in progress keeps its slot even if the node's list of holders is overwritten.
        is_held=lambda node: node.name in occupied or bool(holds_on(node)),
        start=start,
        busy=set(occupied),
        down={node.name for node in nodes.unavailable},
        most_busy=0 if config.problem else config.most_in_progress(nodes.size),
        most_out=None if config.problem else config.most_unavailable(nodes.size),
    )
    in_the_way: dict[Key, str] = {}
    for request, node in () if config.problem else queue.values():
        if node.name in admission.busy:
            continue
        # 0 is a pause, also for a node that is cordoned already: it may still have work to lose.
        limit = Limit.UNAVAILABLE if admission.most_out == 0 else admission.limit_on([node])
        if limit is None:
            admission.reserve([node])
        elif len(in_the_way) < _MOST_TOLD:
            in_the_way[request.key] = _in_words(limit, admission)
    return admission, in_the_way


def _in_words(limit: Limit, admission: Admission) -> str:
    if admission.most_out == 0:
        return "maxUnavailable allows 0 node(s) out of service, which pauses all maintenance"
    most_busy = admission.most_busy
    rule = {
        Limit.PARALLEL: f"maxParallelOperations allows {most_busy} node(s) in maintenance",
        Limit.UNAVAILABLE: f"maxUnavailable allows {admission.most_out} node(s) out of service",
    }.get(limit, f"at most {MOST_SLOTS} nodes can be in maintenance or upgrading")
    nodes = admission.busy if limit is Limit.PARALLEL else admission.out
    return rule + (f" (now {some(sorted(nodes), 5)})" if nodes else "")


def _sort_out(
    requests: Iterable[NodeMaintenance], nodes: ClusterNodes
) -> tuple[list[_Placed], list[_Placed]]:
    """Those in progress, and those that could be. The rest count for nothing."""
    running, pending = [], []
    for request in requests:
        node = nodes.get(request.spec.node_name)
        if node is None or not is_about(request, node):
            continue
        if has_started(request) or is_placed(request, node):
            running.append(_Placed(request, node))
        else:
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
