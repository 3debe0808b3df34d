"""What the engine would say of each node just now, for whoever has a cache and no operator."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from attrs import evolve, frozen

from ..kinds import Node
from ..kube import EMPTY, View
from ..nodes import BUDGETS_BY_NAMESPACE, WORKLOADS_BY_NODE, Ledger, Slot, Workload
from ..nodes._devices import SLICES_BY_NODE
from ..runtime import Cache, Index
from ._accelerator import Accelerator, Settings
from ._admission import Admission, admit
from ._decide import decide
from ._facts import Facts
from ._gates import Candidate
from ._moves import Moves
from ._observe import Observer
from ._progress import Progress
from ._report import Remark, Survey
from ._states import State
from ._steps import AWAIT_SLOT, Awaiting, Evict, Rest, Wait, Write

_OPERATOR = "the operator to take its next step"


@frozen(kw_only=True)
class Standing:
    """Where one node is, and why."""

    node: Node
    state: State
    """A node that the operator has yet to queue is `QUEUED` here already."""
    driver: str
    cause: str
    """Why it was queued."""
    reason: str
    """Why it was skipped, or failed its upgrade or its soak."""
    has_failed: bool
    waits_for: str
    """Empty if it is at rest."""
    awaiting: Awaiting | None
    """None if it is at rest, or if the next step is the operator's."""
    admitted: datetime | None
    """When it got its slot."""
    since: datetime | None
    """When its step began. Only a step with a timeout has a clock."""
    deadline: datetime | None
    """When its step times out, its soak ends or the next window opens."""

    @property
    def is_due(self) -> bool:
        """Whether a running operator would act on it at once."""
        return bool(self.waits_for) and self.awaiting is None


class Inspection(NamedTuple):
    nodes: Sequence[Standing]
    """Those that the engine manages, by name."""
    progress: Progress
    halts: Mapping[str, str]
    """By driver, why none of its nodes is started."""


class Inspector:
    """Asks the engine's own decisions, and writes nothing.

    Give it a cache that has `reads` and `optional_reads`. `claimed` is always what
    `Devices.claimed_by` says of the `claimants`.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self._keys = accelerator.keys
        self._observer = observer = Observer(accelerator)
        self._namespace = accelerator.daemon_sets.namespace
        self.reads: Sequence[View[Any] | Index[Any]] = (
            observer.nodes,
            observer.daemon_sets,
            observer.users,
            observer.pullers,
            *observer.rebooters,
            accelerator.pods_by_node,
            WORKLOADS_BY_NODE,
            BUDGETS_BY_NAMESPACE,
            Ledger.view(self._namespace),
            *(each.view for each in accelerator.inputs),
        )
        self.optional_reads: Sequence[Index[Any]] = (SLICES_BY_NODE,)

    def nodes(self, cache: Cache) -> list[Node]:
        """Those that the engine manages or has yet to let go of, by name."""
        keys, manages = self._keys, self.accelerator.manages
        ours = (n for n in cache.all(Node) if keys.has_state(n) or manages(n))
        return sorted(ours, key=lambda node: node.name)

    def claimants(self, cache: Cache, nodes: Iterable[Node]) -> list[Workload]:
        """The pods on these nodes that may hold an accelerator through DRA."""
        return [p for node in nodes for p in cache.find(WORKLOADS_BY_NODE, node.name) if p.claims]

    def _slots(self, cache: Cache) -> tuple[Slot, ...]:
        return Ledger.read(cache, self._namespace).slots

    def inspect(
        self, cache: Cache, settings: Settings, now: float, claimed: Mapping[str, bool] = EMPTY
    ) -> Inspection:
        slots = self._slots(cache)
        admitted = {slot.uid: slot.since for slot in slots if slot.holder == self._keys.holder}
        nodes, candidates = {}, []
        for node in self.nodes(cache):
            facts = self._facts(cache, node, settings, now, claimed)
            standing = self._standing(facts, admitted.get(node.uid))
            if self._keys.has_state(node) or standing.is_due:
                nodes[node.name] = standing
            if standing.waits_for == AWAIT_SLOT.what:
                candidates.append(self._observer.candidate(cache, node, settings))

        outcome = self._admit(cache, slots, candidates, settings, now)
        starting = {node.name for node in outcome.starting}
        for name in (each.name for each in candidates):
            wait = None if name in starting else outcome.gated.get(name, outcome.others)
            nodes[name] = _waiting(nodes[name], wait)
        standings = list(nodes.values())
        return Inspection(standings, self._progress(standings, now), outcome.halts)

    def _facts(
        self, cache: Cache, node: Node, settings: Settings, now: float, claimed: Mapping[str, bool]
    ) -> Facts:
        """Dry runs are requests of the operator's, so here they count as passed."""
        facts = self._observer.facts(cache, node, settings, now)
        return evolve(facts, claimed=claimed, probed={pod.uid for pod in facts.pods})

    def _admit(
        self,
        cache: Cache,
        slots: Sequence[Slot],
        candidates: Iterable[Candidate],
        settings: Settings,
        now: float,
    ) -> Admission:
        deleted = (slot.uid for slot in slots if not slot.is_for(cache.get(Node, slot.node)))
        fleet = self._observer.fleet(cache, settings, now, deleted)
        return admit(slots, fleet, candidates, settings.policy, self._keys, _moment(int(now)))

    def _standing(self, facts: Facts, admitted: datetime | None) -> Standing:
        keys, node, moves = self._keys, facts.node, Moves(facts, self._keys)
        state, step = moves.state, decide(facts, keys)
        after = step.edit.applied_to(node) if isinstance(step, Write) else node
        if keys.state_of(after) is State.QUEUED and not keys.is_mid_upgrade(node):
            state, node = State.QUEUED, after
        started = moves.started(state) if state in moves.clocks else None
        if state is State.CORDON:
            started = moves.read_clock(keys.preparation_clock)
        mark, noted = (
            moves.mark,
            {State.FAILED: keys.failure_reason, State.SKIPPED: keys.skip_reason},
        )
        reason = ""
        if state in noted:
            reason = node.annotations.get(noted[state], "no reason noted")
        elif state is State.DONE and mark:
            started = mark.since if mark.phase in ("settling", "soaking") else None
            reason = f"its soak failed: {mark.reason}" if mark.phase == "failed" else ""
        standing = Standing(
            node=facts.node,
            state=state,
            driver=facts.driver.lineage.driver,
            cause=node.annotations.get(keys.cause, ""),
            reason=reason,
            has_failed=bool(reason) and state is not State.SKIPPED,
            waits_for="",
            awaiting=None,
            admitted=admitted if keys.holds_slot(node) else None,
            since=None if started is None else _moment(started),
            deadline=None,
        )
        if isinstance(step, Rest):
            return standing
        wait = step.then if isinstance(step, Evict) else step
        return _waiting(standing, wait if isinstance(wait, Wait) else None)

    def _progress(self, nodes: Sequence[Standing], now: float) -> Progress:
        survey = Survey(
            now=_moment(now),
            counts=Counter(each.state for each in nodes),
            failed_soaks=[Remark(n.node.name, n.reason) for n in nodes if n.has_failed],
            request_key=self._keys.requested,
        )
        return evolve(survey.report(None, 0).progress, last_transition_time=None)


def _waiting(standing: Standing, wait: Wait | None) -> Standing:
    if wait is None:
        return evolve(standing, waits_for=_OPERATOR, awaiting=None)
    deadline = None if wait.until is None else _moment(wait.until)
    return evolve(standing, waits_for=wait.what, awaiting=wait.kind, deadline=deadline)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
