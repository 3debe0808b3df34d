"""What keeps a node from starting although a slot is free: a pause, a window, a halt, a canary
that has yet to pass, or another zone's turn. Pure."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from ..kinds import Node
from ..kube import encode
from ._canary import Mark
from ._policy import UpgradePolicy
from ._states import Cause, Keys, State
from ._steps import Awaiting, Wait
from ._windows import next_opening


class Lineage(NamedTuple):
    """Where a node's driver comes from."""

    driver: str = ""
    pool: str = ""
    digest: str = ""
    trusted: bool = False
    """The revision has served before, and needs no canary."""


class Candidate(NamedTuple):
    """A node that waits only to be admitted."""

    name: str
    lineage: Lineage = Lineage()
    zone: str = ""
    outdated: bool = True


def closed_to_all(policy: UpgradePolicy, now: datetime) -> Wait | None:
    if policy.problem:
        return Wait(Awaiting.POLICY, "the policy to be corrected")
    if policy.paused:
        return Wait(Awaiting.PAUSE, "the rollout to be resumed")
    if opening := next_opening(policy.windows, now):
        return Wait(Awaiting.WINDOW, f"the next window, at {encode(opening)}", opening.timestamp())
    return None


class Gates:
    """For one pass of admission. `busy` nodes have a slot; `marked` ones are canaries."""

    def __init__(
        self,
        policy: UpgradePolicy,
        keys: Keys,
        busy: Iterable[tuple[Node, Lineage]] = (),
        marked: Iterable[tuple[Node, Lineage]] = (),
    ) -> None:
        self._policy = policy
        self._halts: dict[str, str] = {}
        self._passed: Counter[str] = Counter()
        self._trying: dict[str, set[str]] = {}
        self._retrying: set[str] = set()
        self._zones: set[str] = set()
        self._first_zone: str | None = None
        for node, lineage in busy:
            has_failed = keys.state_of(node) is State.FAILED
            if has_failed and keys.failed_digest(node) != lineage.digest:
                continue  # that was another revision, and this one has yet to reach the node
            self._trying.setdefault(lineage.pool, set()).add(node.name)
            if not has_failed:
                self._zones.add(policy.zone_of(node))
            # A retry lifts the halt only by succeeding.
            if has_failed or node.annotations.get(keys.cause) == Cause.RETRY:
                self._halts.setdefault(lineage.driver, f"{node.name} failed")
        for node, lineage in marked:
            mark = Mark.read(node, keys.canary)
            if mark is None or (mark.pool, mark.digest) != (lineage.pool, lineage.digest):
                continue
            if mark.phase == "passed":
                self._passed[lineage.pool] += 1
            else:
                self._trying.setdefault(lineage.pool, set()).add(node.name)
            if mark.reason:
                self._retrying.add(node.name)
                self._halts.setdefault(lineage.driver, f"{node.name} failed its soak")

    @property
    def halts(self) -> dict[str, str]:
        """By driver, why none of its nodes is started."""
        return self._halts if self._policy.halts else {}

    def closed_to(self, candidate: Candidate) -> Wait | None:
        """Ask in the order of admission, in which each zone's nodes come together."""
        lineage = candidate.lineage
        if (cause := self.halts.get(lineage.driver)) and candidate.name not in self._retrying:
            return Wait(Awaiting.HALT, f"a retry or a new version, since {cause}")
        if self._first_zone is None:
            self._first_zone = candidate.zone
        ahead = self._zones - {candidate.zone}
        canary, passed = self._policy.canary, self._passed[lineage.pool]
        if canary and candidate.outdated and not lineage.trusted and passed < canary.nodes:
            if passed + len(self._trying.get(lineage.pool, ())) >= canary.nodes:
                return Wait(Awaiting.CANARY, f"the canaries of {lineage.pool} to pass their soak")
        elif candidate.zone != self._first_zone:
            # Only a canary may go before its zone's turn, or a small pool could never begin.
            ahead = {self._first_zone}
        if ahead:
            return Wait(Awaiting.ZONE, f"the nodes with {self._policy.topology_key}={min(ahead)}")
        return None

    def let_in(self, candidate: Candidate) -> None:
        self._trying.setdefault(candidate.lineage.pool, set()).add(candidate.name)
        self._zones.add(candidate.zone)
