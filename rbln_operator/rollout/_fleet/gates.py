"""What keeps a node from starting although a slot is free: a pause, a window, a halt, a canary
that has yet to pass, or another zone's turn. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from ...kinds import Node
from ...kube import encode
from ...nodes import State
from .._keys import Keys
from .._policy import Limits
from .._stages.canary import CanaryRecord
from .._stages.driver import Lineage
from .._stages.steps import Awaiting, Wait
from .lineup import Lane
from .windows import Window, next_opening


def closed_to_all(limits: Limits, now: datetime) -> Wait | None:
    if limits.problem:
        return Wait(Awaiting.POLICY, "the policy to be corrected")
    if limits.paused:
        return Wait(Awaiting.PAUSE, "the rollout to be resumed")
    return await_window(limits.windows, now, "the next window")


def await_window(windows: Iterable[Window], now: datetime, what: str) -> Wait | None:
    if opening := next_opening(windows, now):
        return Wait(Awaiting.WINDOW, f"{what}, at {encode(opening)}", opening.timestamp())
    return None


class Gates:
    """For one pass of admission. `busy` nodes have a slot, and `halts` are those on record."""

    def __init__(
        self,
        limits: Limits,
        keys: Keys,
        lineage_of: Callable[[Node], Lineage],
        busy: Iterable[Node],
        canaries: Iterable[Node],
        halts: Mapping[str, str],
    ) -> None:
        self._limits = limits
        self._halts = dict(halts)
        self._passed: Counter[str] = Counter()
        self._trying: dict[str, set[str]] = {}
        self._zones: set[str] = set()
        self._first_zone: str | None = None
        self.begun: str | None = None
        """The zone whose turn it is, if this pass has let one of its nodes in."""
        if not (limits.canary or limits.halts or limits.topology_key):
            return
        for node in busy:
            lineage, has_failed = lineage_of(node), keys.state_of(node) is State.FAILED
            if has_failed and keys.failed_digest(node) != lineage.digest:
                continue  # that was another revision, and this one has yet to reach the node
            if has_failed and keys._blame_of(node).is_of_the_node:
                continue  # another node may well succeed, also as a canary
            self._trying.setdefault(lineage.pool, set()).add(node.name)
            if not has_failed:
                self._zones.add(limits.zone_of(node))
            # A retry lifts the halt only by succeeding.
            if has_failed or keys._retries(node, lineage.digest):
                self._halts.setdefault(lineage.driver, f"{node.name} failed")
        for node in canaries:
            lineage, record = lineage_of(node), CanaryRecord.read(node, keys.canary)
            if record is None or (record.pool, record.digest) != (lineage.pool, lineage.digest):
                continue
            if record.proves_pool:
                self._passed[lineage.pool] += 1
            else:
                self._trying.setdefault(lineage.pool, set()).add(node.name)
            if record.reason:
                self._halts.setdefault(lineage.driver, f"{node.name} failed its soak")

    @property
    def halts(self) -> dict[str, str]:
        """By driver, why none of its nodes is started."""
        return self._halts if self._limits.halts else {}

    def canary_places(self, lane: Lane) -> int | None:
        """How many more nodes of the lane's pool may start. None if they need no canary."""
        canary, pool = self._limits.canary, lane.lineage.pool
        if not canary or not lane.outdated or lane.lineage.trusted:
            return None
        lacking = canary.nodes - self._passed[pool]
        return max(lacking - len(self._trying.get(pool, ())), 0) if lacking > 0 else None

    def closed_to(self, lane: Lane) -> Wait | None:
        """Ask in the order of admission, in which each zone's nodes come together."""
        lineage, places = lane.lineage, self.canary_places(lane)
        if (cause := self.halts.get(lineage.driver)) and not lane.is_retry:
            return Wait(Awaiting.HALT, f"a retry or a new version, since {cause}")
        if self._first_zone is None:
            self._first_zone = lane.zone
        ahead = self._zones - {lane.zone}
        if places == 0:
            return Wait(Awaiting.CANARY, f"the canaries of {lineage.pool} to pass their soak")
        if places is None and lane.zone != self._first_zone:
            # Only a canary may go before its zone's turn, or a small pool could never begin.
            ahead = {self._first_zone}
        if ahead:
            return Wait(Awaiting.ZONE, f"the nodes with {self._limits.topology_key}={min(ahead)}")
        return None

    def let_in(self, node: str, lane: Lane) -> None:
        self._trying.setdefault(lane.lineage.pool, set()).add(node)
        self._zones.add(lane.zone)
        if self._limits.topology_key and lane.zone == self._first_zone:
            self.begun = lane.zone
