"""What keeps a node from starting although a slot is free: a pause, a window, a halt, a canary
that has yet to pass, or another zone's turn. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from ...kinds import Node
from ...kube import encode
from ...nodes import State
from .._keys import Keys
from .._policy import Limits
from .._stages.canary import CanaryRecord
from .._stages.driver import Lineage
from .._stages.steps import Awaiting, Wait
from .windows import next_opening


class Candidate(NamedTuple):
    """Nodes that wait only to be admitted, together or not at all."""

    nodes: tuple[str, ...]
    lineage: Lineage = Lineage()
    zone: str = ""
    outdated: bool = True


def closed_to_all(limits: Limits, now: datetime) -> Wait | None:
    if limits.problem:
        return Wait(Awaiting.POLICY, "the policy to be corrected")
    if limits.paused:
        return Wait(Awaiting.PAUSE, "the rollout to be resumed")
    if opening := next_opening(limits.windows, now):
        return Wait(Awaiting.WINDOW, f"the next window, at {encode(opening)}", opening.timestamp())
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
        self._retrying: set[str] = set()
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
            if record.phase == "passed":
                self._passed[lineage.pool] += 1
            else:
                self._trying.setdefault(lineage.pool, set()).add(node.name)
            if record.reason:
                self._retrying.add(node.name)
                self._halts.setdefault(lineage.driver, f"{node.name} failed its soak")

    @property
    def halts(self) -> dict[str, str]:
        """By driver, why none of its nodes is started."""
        return self._halts if self._limits.halts else {}

    def closed_to(self, candidate: Candidate) -> Wait | None:
        """Ask in the order of admission, in which each zone's nodes come together."""
        lineage, is_retry = candidate.lineage, self._retrying.issuperset(candidate.nodes)
        if (cause := self.halts.get(lineage.driver)) and not is_retry:
            return Wait(Awaiting.HALT, f"a retry or a new version, since {cause}")
        if self._first_zone is None:
            self._first_zone = candidate.zone
        ahead = self._zones - {candidate.zone}
        canary, passed = self._limits.canary, self._passed[lineage.pool]
        if canary and candidate.outdated and not lineage.trusted and passed < canary.nodes:
            if passed + len(self._trying.get(lineage.pool, ())) >= canary.nodes:
                return Wait(Awaiting.CANARY, f"the canaries of {lineage.pool} to pass their soak")
        elif candidate.zone != self._first_zone:
            # Only a canary may go before its zone's turn, or a small pool could never begin.
            ahead = {self._first_zone}
        if ahead:
            return Wait(Awaiting.ZONE, f"the nodes with {self._limits.topology_key}={min(ahead)}")
        return None

    def let_in(self, candidate: Candidate) -> None:
        self._trying.setdefault(candidate.lineage.pool, set()).update(candidate.nodes)
        self._zones.add(candidate.zone)
        if self._limits.topology_key and candidate.zone == self._first_zone:
            self.begun = candidate.zone
