"""How the nodes of each ring stand with their revision. A change to one node costs one entry."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from ...kinds import Node
from ...nodes import State
from .._keys import Keys
from .._policy import Ring
from .._stages.canary import CanaryRecord
from .._stages.driver import NodeDriver


class Place(StrEnum):
    """The values complete "the node is"."""

    FAILED = "failed"
    UNHEALTHY = "without a Ready driver"
    IN_FLIGHT = "in flight"
    QUEUED = "queued"
    SOAKING = "soaking"
    JOINED = "new, and soaking"
    EXCUSED = "skipped or not Ready"
    DONE = "done"


_AT_REST = (State.DONE, State.UNKNOWN)
HOLDING_UP = tuple(Place)[: tuple(Place).index(Place.JOINED)]


class Entry(NamedTuple):
    ring: str
    """Empty for a node that is in none."""
    driver: str
    place: Place
    is_untried: bool = False
    """As in `NodeDriver`."""


def entry_for(node: Node, driver: NodeDriver, ring: Ring | None, keys: Keys) -> Entry:
    place = _place_of(node, driver, bool(ring and ring.soak_seconds), keys)
    return Entry(ring.name if ring else "", driver.lineage.driver, place, driver.is_untried)


def _place_of(node: Node, driver: NodeDriver, soaks: bool, keys: Keys) -> Place:
    state, record = keys.state_of(node), CanaryRecord.read(node, keys.canary)
    if state is State.FAILED or (record and record.phase == "failed" and state in _AT_REST):
        return Place.FAILED
    if keys.holds_slot(node):
        return Place.IN_FLIGHT
    is_skipped = state is State.SKIPPED or node.labels.get(keys.skip) == "true"
    if not node.ready or (is_skipped and not driver.serving):
        return Place.EXCUSED
    if driver.outdated or driver.unloaded:
        return Place.QUEUED
    if not driver.serving:
        return Place.UNHEALTHY
    if record and record.digest == driver.lineage.digest and record.phase == "passed":
        return Place.DONE
    if keys.is_on_trial(node) and state is State.DONE:
        return Place.SOAKING
    return Place.JOINED if soaks and not driver.lineage.trusted else Place.DONE


class Census:
    def __init__(self, entries: Iterable[tuple[str, Entry | None]] = ()) -> None:
        self._entries: dict[str, Entry] = {}
        self._rings: defaultdict[str, dict[Entry, set[str]]] = defaultdict(dict)
        for node, entry in entries:
            self.note(node, entry)

    def note(self, node: str, entry: Entry | None) -> bool:
        """Returns whether that is news."""
        if (before := self._entries.pop(node, None)) is not None:
            groups = self._rings[before.ring]
            groups[before].remove(node)
            if not groups[before]:
                del groups[before]
        if entry is not None:
            self._entries[node] = entry
            self._rings[entry.ring].setdefault(entry, set()).add(node)
        return before != entry

    def groups(self, ring: str) -> Collection[tuple[Entry, Collection[str]]]:
        """The ring's nodes, grouped by their entry. No group is empty."""
        return self._rings[ring].items()

    def size(self, ring: str) -> int:
        return sum(map(len, self._rings[ring].values()))
