"""What the policy needs to know of all nodes together, counted by an index as they change."""

from collections.abc import Mapping

from attrs import frozen

from rbln_operator import Index
from rbln_operator.kinds import Node
from rbln_operator.nodes import some
from rbln_operator.runtime import Cache, Change

from ..api.policy import WORKLOADS
from ..keys import labels_but_state
from ..operands.container_toolkit import RUNTIMES
from . import labels

_NAMED = 3


@frozen
class Some:
    """A number of nodes, and the first few by name."""

    count: int = 0
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return some(self.names, _NAMED, total=self.count)


@frozen(kw_only=True)
class Group:
    """The nodes of one workload."""

    count: int = 0
    paused: Some = Some()
    unlabelled: Some = Some()


@frozen(kw_only=True)
class NpuNodes:
    discovered: bool
    """Whether NFD shows a card on any node."""
    groups: Mapping[str, Group]
    runtimes: tuple[str, ...] = ()
    """Of the nodes that are to run the container toolkit, in order of preference."""

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups.values())


def _facts(node: Node) -> set[str]:
    facts = {"discovered"} if labels.shows_card(node.labels) else set()
    # An index cannot see the policy, so the node is filed for each default that it might have.
    for default in WORKLOADS:
        if workload := labels.workload_of(node.labels, default):
            group = f"{default}/{workload}"
            facts.add(group)
            if runtime := labels.toolkit_runtime(node, default):
                facts.add(f"{default}/runtime/{runtime}")
            if labels.paused(node.labels, default):
                facts.add(f"{group}/paused")
            if labels.changes(node.labels, default):
                facts.add(f"{group}/unlabelled")
    return facts


FACTS = Index(Node, _facts)


def _source_of_facts(node: Node) -> object:
    return labels_but_state(node), node.container_runtime


def facts_changed(change: Change[Node]) -> bool:
    old, new = change.old, change.new
    if old and new and _source_of_facts(old) == _source_of_facts(new):
        return False
    return (_facts(old) if old else set()) != (_facts(new) if new else set())


def is_discovered(cache: Cache) -> bool:
    return cache.count(FACTS, "discovered") > 0


def observe(cache: Cache, default: str) -> NpuNodes:
    def filed(fact: str) -> Some:
        first = cache.first(FACTS, fact, _NAMED)
        return Some(cache.count(FACTS, fact), tuple(node.name for node in first))

    def group(fact: str) -> Group:
        return Group(
            count=cache.count(FACTS, fact),
            paused=filed(f"{fact}/paused"),
            unlabelled=filed(f"{fact}/unlabelled"),
        )

    return NpuNodes(
        discovered=is_discovered(cache),
        groups={workload: group(f"{default}/{workload}") for workload in WORKLOADS},
        runtimes=tuple(r for r in RUNTIMES if cache.count(FACTS, f"{default}/runtime/{r}")),
    )
