"""What the policy needs to know of all nodes together, counted by an index as they change."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from attrs import frozen

from rbln_operator import Index, Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import some
from rbln_operator.runtime import Cache, Change

from .. import partitions
from ..api.policy import WORKLOADS
from ..operands.container_toolkit import RUNTIMES
from . import labels
from .labels import LAYOUTS, Layout

_NAMED = 3
_READ_LABELS = ("rebellions.ai/npu.", "feature.node.kubernetes.io/")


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
    unserved: Some = Some()
    """All of them, if the release's partitioner is off and they need it."""


@frozen(kw_only=True)
class NpuNodes:
    discovered: bool
    """Whether NFD shows a card on any node."""
    groups: Mapping[str, Group]
    runtimes: tuple[str, ...] = ()
    """Of the nodes that are to run the container toolkit, in order of preference."""
    awaiting_idle: Some = Some()
    with_unasked_functions: Some = Some()
    asking_for_functions: Some = Some()
    misspelt: Some = Some()
    changing: Some = Some()

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups.values())


def _facts(node: Node) -> frozenset[str]:
    """Most nodes are alike in all that counts here, and most of their changes are to the rest."""
    names = _read_of(tuple(node.labels))
    values = tuple(map(node.labels.__getitem__, names))
    facts = _facts_of(names, values, node.container_runtime, tuple(node.extended_resources))
    return facts | {"changing"} if partitions.is_changing(node) else facts


@lru_cache(maxsize=128)
def _read_of(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name.startswith(_READ_LABELS))


@lru_cache(maxsize=128)
def _facts_of(
    names: tuple[str, ...], values: tuple[str, ...], runtime: str, resources: tuple[str, ...]
) -> frozenset[str]:
    read, offered = dict(zip(names, values, strict=True)), dict.fromkeys(resources, "")
    node = Node(Key("", ""), labels=read, container_runtime=runtime, extended_resources=offered)
    if not labels.is_examined(node.labels):
        return frozenset()
    # An index cannot see the policy, so the node is filed for each layout that it might have.
    facts = {f"{layout}/{fact}" for layout in LAYOUTS for fact in _facts_under(layout, node)}
    return frozenset({*facts, *(["discovered"] if labels.shows_card(node.labels) else [])})


def _facts_under(layout: Layout, node: Node) -> Iterator[str]:
    if (workload := labels.workload_of(node.labels, layout)) is None:
        return
    runtime = labels.toolkit_runtime(node, layout)
    facts = {
        workload: True,
        f"{workload}/paused": labels.paused(node.labels, layout),
        f"{workload}/unlabelled": labels.changes(node, layout, in_use=True),
        f"{workload}/unserved": not layout.serves(workload),
        f"runtime/{runtime}": runtime,
        "awaiting idle": labels.awaits_idle(node.labels, layout),
        "unasked functions": partitions.would_lose_functions(node),
        "asking": partitions.asks_for_functions(node),
        "misspelt": partitions.is_misspelt(node, layout.release),
    }
    yield from filter(facts.get, facts)


FACTS = Index(Node, _facts)


def facts_changed(change: Change[Node]) -> bool:
    old, new = (_facts(node) if node else frozenset() for node in (change.old, change.new))
    return old != new


def is_discovered(cache: Cache) -> bool:
    return cache.count(FACTS, "discovered") > 0


def _filed(cache: Cache, fact: str) -> Some:
    first = cache.first(FACTS, fact, _NAMED)
    return Some(cache.count(FACTS, fact), tuple(node.name for node in first))


def observe(cache: Cache, layout: Layout) -> NpuNodes:
    def filed(fact: str) -> Some:
        return _filed(cache, f"{layout}/{fact}")

    def group(workload: str) -> Group:
        return Group(
            count=cache.count(FACTS, f"{layout}/{workload}"),
            paused=filed(f"{workload}/paused"),
            unlabelled=filed(f"{workload}/unlabelled"),
            unserved=filed(f"{workload}/unserved"),
        )

    return NpuNodes(
        discovered=is_discovered(cache),
        groups={workload: group(workload) for workload in WORKLOADS},
        runtimes=tuple(r for r in RUNTIMES if cache.count(FACTS, f"{layout}/runtime/{r}")),
        awaiting_idle=filed("awaiting idle"),
        with_unasked_functions=filed("unasked functions"),
        asking_for_functions=filed("asking"),
        misspelt=filed("misspelt"),
        changing=_filed(cache, "changing"),
    )
