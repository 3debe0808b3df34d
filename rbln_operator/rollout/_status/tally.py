"""Which version each node runs, and how it stands with the one that it should.

A change only marks its node. Once `is_current`, the counts agree with the cache exactly.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

from ...kinds import Node
from ...nodes import State
from ...runtime import Cache, in_slices
from .._engine.observe import Observer
from .._engine.pools import VALIDATORS
from .._engine.running import running_driver
from .._keys import Keys
from .._stages.driver import NodeDriver
from .._stages.transitions import NO_REVISION


class Phase(Enum):
    CURRENT = auto()
    STARTING = auto()
    """It waits for its driver to be Ready and validated, outside any rollout."""
    DUE = auto()
    BUSY = auto()
    """In flight, or soaking."""
    SKIPPED = auto()
    FAILED = auto()


class Row(NamedTuple):
    driver: str
    """The one that is to serve the node."""
    phase: Phase
    owner: str
    version: str
    """These two are of the driver that it has."""


class Share(NamedTuple):
    """One driver's part of the fleet."""

    nodes: Mapping[Phase, Collection[str]]
    """Those that it is to serve. A phase that no node is in is absent."""
    leaving: int = 0
    """Those that have this driver, and are to get another."""
    versions: Mapping[str, int] = {}
    outdated_versions: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(map(len, self.nodes.values()))


class Tally:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._rows: dict[str, Row] = {}
        self._sizes = Counter[Row]()
        self._nodes: defaultdict[str, dict[Phase, set[str]]] = defaultdict(dict)
        self._marked: set[str] = set()

    def mark(self, node: str) -> None:
        self._marked.add(node)

    @property
    def is_current(self) -> bool:
        return not self._marked

    async def refresh(self, cache: Cache) -> None:
        await in_slices(list(self._marked), lambda node: self.recount(cache, node))

    def recount(self, cache: Cache, name: str) -> None:
        self._marked.discard(name)
        if (old := self._rows.pop(name, None)) is not None:
            self._sizes[old] -= 1
            self._nodes[old.driver][old.phase].remove(name)
        if (node := cache.get(Node, name)) and (new := self._row_of(cache, node)):
            self._rows[name] = new
            self._sizes[new] += 1
            self._nodes[new.driver].setdefault(new.phase, set()).add(name)

    def shares(self) -> defaultdict[str, Share]:
        """By driver. They hold until the next `recount`."""
        self._sizes = +self._sizes
        rows: defaultdict[str, list[tuple[Row, int]]] = defaultdict(list)
        for row, size in self._sizes.items():
            for driver in {row.driver, row.owner} - {""}:
                rows[driver].append((row, size))
        shares = {driver: self._share_of(driver, its) for driver, its in rows.items()}
        return defaultdict(lambda: Share({}), shares)

    def _share_of(self, driver: str, rows: list[tuple[Row, int]]) -> Share:
        versions = Counter[str]()
        for row, size in rows:
            versions[row.version] += size if row.owner == driver and row.version else 0
        outdated = {r.version for r, _ in rows if r.driver == driver and r.phase is Phase.DUE}
        return Share(
            nodes={phase: nodes for phase, nodes in self._nodes[driver].items() if nodes},
            leaving=sum(size for row, size in rows if row.driver != driver),
            versions=dict(sorted((+versions).items())),
            outdated_versions=tuple(sorted(outdated - {""})),
        )

    def _row_of(self, cache: Cache, node: Node) -> Row | None:
        observer = self._observer
        if not observer.manages(cache, node):
            return None
        driver = observer.driver(cache, node)
        if not (driver.pod or driver.expected):
            return None
        owner, version = running_driver(observer.accelerator, cache, node, driver)
        phase = phase_of(node, driver, observer.accelerator.keys)
        if phase is Phase.CURRENT and not self._is_validated(cache, node):
            phase = Phase.STARTING
        return Row(driver.lineage.driver or owner, phase, owner, version)

    def _is_validated(self, cache: Cache, node: Node) -> bool:
        """By its containers, which a node that has gone down leaves as they last were."""
        accelerator, pools = self._observer.accelerator, self._observer.pools
        sets = pools.selecting(cache, VALIDATORS, accelerator.unpaused(node))
        if not any(pools.validates(each.pod_labels, node) for each in sets):
            return True
        pods = cache.find(accelerator.pods_by_node, node.name)
        validators = (pod for pod in pods if pools.validates(pod.labels, node))
        return any(all(each.ready for each in pod.containers) for pod in validators)


def phase_of(node: Node, driver: NodeDriver, keys: Keys) -> Phase:
    """A skip or a failure counts only against the revision that it was noted for."""
    state, digest = keys.state_of(node), driver.lineage.digest
    if digest and keys.failed_digest(node) == digest:
        return Phase.FAILED
    if state is State.FAILED:
        return Phase.DUE
    if keys.holds_slot(node):
        return Phase.BUSY
    is_excused = node.labels.get(keys.skip) == "true"
    if driver.outdated or driver.unloaded:
        was_tried = state is State.SKIPPED and node.annotations.get(keys.attempted_revision)
        return Phase.SKIPPED if is_excused or was_tried == (digest or NO_REVISION) else Phase.DUE
    if state is State.QUEUED and not is_excused:
        return Phase.DUE
    if keys.is_on_trial(node) and state in (State.DONE, State.UNKNOWN):
        return Phase.BUSY
    return Phase.CURRENT if driver.serving else Phase.STARTING
