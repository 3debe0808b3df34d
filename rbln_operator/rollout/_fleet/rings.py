"""What keeps a ring from starting nodes: earlier rings, an approval, a pause or a window. Pure."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import cache
from heapq import nsmallest
from typing import NamedTuple

from ...nodes import some
from .._policy import Limits, Ring
from .._stages.steps import Awaiting, Wait
from .._status.progress import RingProgress, RingState
from .census import HOLDING_UP, Census, Entry, Place
from .gates import await_window
from .lineup import Lane

_STATES: dict[Awaiting, RingState] = {
    Awaiting.RING_APPROVAL: "AwaitingApproval",
    Awaiting.PAUSE: "Paused",
}


def approves(annotation: str, revision: str) -> bool:
    """A revision is `version@id`. An annotation lists one for each driver, and the IDs decide."""
    listed = annotation.replace(",", " ").lower().split()
    return revision.rpartition("@")[2] in (each.strip("\"'").rpartition("@")[2] for each in listed)


def await_approval(ring: str, driver: str, revision: str, given: str) -> Wait | None:
    if not revision:
        return _await_spec(driver)
    if approves(given, revision):
        return None
    stale = f" (its approval is of {given[:80]!r})" if given else ""
    return Wait(Awaiting.RING_APPROVAL, f"approval of {revision} for ring {ring}{stale}")


def _await_spec(driver: str) -> Wait:
    """A pool that has yet to get the new revision would look as if it had finished."""
    return Wait(Awaiting.DAEMON_SET, f"every DaemonSet of {driver} to carry its spec")


class Lookups(NamedTuple):
    """What the rings ask of the cache."""

    revision_of: Callable[[str], str] = lambda _: ""
    """A driver's. It is empty while its DaemonSets lag behind its spec."""
    rejected_by: Callable[[str], str] = lambda _: ""
    """The version that a driver is rolled back from."""
    approval_of: Callable[[str], str] = lambda _: ""
    """A ring's annotation."""


class RingGates:
    """For one moment."""

    def __init__(self, limits: Limits, census: Census, lookups: Lookups, now: datetime) -> None:
        self._rings = {ring.name: ring for ring in limits.rings}
        self._rest = Ring(name="", after=tuple(self._rings))
        self._census, self._lookups, self._now = census, lookups, now
        self._revision_of = cache(lookups.revision_of)
        self._unfinished: dict[tuple[str, str], Wait | None] = {}
        self._closed = cache(self._closed_to)

    def closed_to(self, lane: Lane) -> Wait | None:
        return self._closed(lane.ring, lane.lineage.driver if lane.is_untried else None)

    def _closed_to(self, name: str, untried: str | None) -> Wait | None:
        """`untried` is the driver, if the nodes would get a revision of it that has not served."""
        ring = self._rings.get(name, self._rest)
        if ring.paused:
            return Wait(Awaiting.PAUSE, f"ring {name} to be resumed")
        if untried is not None and (
            wait := self._order(ring, untried) or self._approval(ring, untried)
        ):
            return wait
        return await_window(ring.windows, self._now, f"the next window of ring {name}")

    def _order(self, ring: Ring, driver: str) -> Wait | None:
        for name in ring.after:
            if (name, driver) not in self._unfinished:
                self._unfinished[name, driver] = None  # ends a cycle, which the policy refuses
                earlier = self._rings.get(name, Ring(name=name))
                wait = self._order(earlier, driver) or self._await_finish(name, driver)
                self._unfinished[name, driver] = wait
            if wait := self._unfinished[name, driver]:
                return wait
        return _await_spec(driver) if ring.after and not self._revision_of(driver) else None

    def _await_finish(self, name: str, driver: str) -> Wait | None:
        """A ring is judged by its nodes of this driver. If it has none, by all of them."""
        entries = [entry for entry, _ in self._census.groups(name)]
        entries = [each for each in entries if each.driver == driver] or entries
        if not _has_finished(entries):
            return Wait(Awaiting.RING, f"ring {name} to finish")
        version = self._revision_of(driver).rpartition("@")[0]
        for other in sorted({each.driver for each in entries if each.driver}):
            if not self._revision_of(other):
                return _await_spec(other)
            if other != driver and version and self._lookups.rejected_by(other) == version:
                return Wait(Awaiting.RING, f"ring {name} to pass {version}, which it rolled back")
        return None

    def _approval(self, ring: Ring, driver: str) -> Wait | None:
        if not ring.approval:
            return None
        given = self._lookups.approval_of(ring.name)
        return await_approval(ring.name, driver, self._revision_of(driver), given)

    def report(self) -> tuple[RingProgress, ...]:
        return tuple(map(self._progress, self._rings.values()))

    def _wait_of(self, ring: Ring, entry: Entry) -> Wait | None:
        if entry.place is Place.QUEUED:
            return self._closed(ring.name, entry.driver if entry.is_untried else None)
        has_slot = entry.place in (Place.IN_FLIGHT, Place.FAILED)
        return self._approval(ring, entry.driver) if has_slot and entry.is_untried else None

    def _progress(self, ring: Ring) -> RingProgress:
        groups, sizes = self._census.groups(ring.name), Counter[Place]()
        for entry, nodes in groups:
            sizes[entry.place] += len(nodes)
        untried = sorted({entry.driver for entry, _ in groups if entry.is_untried})
        waits = filter(None, (self._wait_of(ring, entry) for entry in sorted(e for e, _ in groups)))
        wait = min(waits, key=lambda each: each.kind is not Awaiting.RING_APPROVAL, default=None)
        state: RingState = "RollingOut"
        if _has_finished([entry for entry, _ in groups]):
            state = "Finished"
        elif wait and (wait.kind in _STATES or not sizes[Place.IN_FLIGHT]):
            state = _STATES.get(wait.kind, "Waiting")
        elif sizes[Place.FAILED] or sizes[Place.EXCUSED] == sizes.total():
            state = "Blocked"
        elif sizes.keys() <= {Place.SOAKING, Place.JOINED, Place.EXCUSED, Place.DONE}:
            state = "Soaking"
        holdouts = "" if state == "Finished" else "; ".join(_holdouts(groups))
        return RingProgress(
            name=ring.name,
            state=state,
            total=sizes.total(),
            done=sizes[Place.DONE] + sizes[Place.SOAKING] + sizes[Place.JOINED],
            waits_for=wait.what if wait else holdouts,
            revisions={d: revision for d in untried if (revision := self._revision_of(d))},
        )


def _has_finished(entries: Collection[Entry]) -> bool:
    places = {each.place for each in entries}
    return not places or (Place.DONE in places and places.isdisjoint(HOLDING_UP))


def _holdouts(groups: Collection[tuple[Entry, Collection[str]]]) -> Iterator[str]:
    places = {entry.place for entry, _ in groups}
    if places.isdisjoint(HOLDING_UP):
        yield "one node to pass"
    for place in [each for each in HOLDING_UP if each in places] or sorted(places):
        nodes = [name for entry, names in groups if entry.place is place for name in names]
        yield f"{some(nsmallest(3, nodes), 3, total=len(nodes))} ({place})"
