"""A request's life: a pure function from its facts to its next step."""

from datetime import UTC, datetime

from attrs import evolve

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.kube import Condition, Selector, encode, with_conditions
from rbln_operator.nodes import Cordon, NodeDrain, pod_names, some

from . import api, drain
from .api import FINALIZER, NodeMaintenance, Phase, RequestStatus
from .installation import Installation
from .request import (
    has_failed,
    has_started,
    holder_of,
    holds_on,
    is_about,
    is_over,
    is_released,
    is_wanted,
    phase_of,
    problem_of,
)
from .steps import (
    AddOwner,
    BeginDrain,
    EditNode,
    Expire,
    Facts,
    PatchMetadata,
    Rest,
    SetStatus,
    Step,
)

_RETRY_SECONDS = 10


def decide(facts: Facts, installation: Installation) -> Step:
    request, node = facts.request, facts.node
    if is_over(request):
        if not has_started(request):
            return Rest()
        # Somebody else's finalizer keeps it, and it must not go on reading as Ready.
        return SetStatus(in_phase(request, Phase.PENDING, "It is deleted, and holds nothing"))
    if node is None or not is_about(request, node):
        if request.terminating:
            return _drop_finalizer(request)
        absence = "does not exist" if node is None else "was replaced; make a new request"
        return SetStatus(
            in_phase(request, Phase.PENDING, f"Node {request.spec.node_name} {absence}")
        )
    return _Machine(facts, node, installation).step()


def stamp(clock: str, now: float) -> PatchMetadata:
    return PatchMetadata({"annotations": {clock: encode(datetime.fromtimestamp(now, UTC))}})


def _cordon_of(request: NodeMaintenance, node: Node, installation: Installation) -> Cordon:
    """A cordon that NVIDIA's operator placed for this request is ours now.

    So is that of a driver's helper, which would otherwise lift it in mid-maintenance.
    """
    was_open = request.annotations.get(api.FOUND_CORDONED) == "false"
    cordons = request.spec.cordon and has_started(request)
    return installation.cordon(node, adopt=cordons, inherit=cordons and was_open)


def _has_run_before(request: NodeMaintenance) -> bool:
    """As a copy or a restored backup has. Its old clocks would end the wait and expire it."""
    notes = request.annotations
    has_marks = api.POOL_LABEL in request.labels or any(key in notes for key in api.PROGRESS_NOTES)
    return api.SERVED in notes and has_marks


class _Machine:
    """One method for each phase. Within a method, the first rule that applies wins."""

    def __init__(self, facts: Facts, node: Node, installation: Installation) -> None:
        self.facts, self.node, self.installation = facts, node, installation
        self.request, self.spec = facts.request, facts.request.spec
        self.status = self.request.status or RequestStatus()
        self.phase, self.holder = phase_of(self.request), holder_of(self.request)
        self.cordon = _cordon_of(self.request, node, installation)
        self.pods = [
            pod
            for pod in facts.pods
            if pod.key != Key(installation.namespace, installation.own_pod)
        ]

    def step(self) -> Step:
        request, started = self.request, has_started(self.request)
        if is_released(request):
            return self.giving_back()
        is_ours = FINALIZER in request.finalizers and api.SERVED in request.annotations
        if not is_ours and (started or self.spec.additional_requestors):
            finalizers = list(dict.fromkeys([*request.finalizers, FINALIZER]))
            return PatchMetadata({"finalizers": finalizers, "annotations": {api.SERVED: "true"}})
        # What an inherited or hand-edited node lacks: the hold, or its vendor's claim.
        if started and (repair := self.cordon.joined_by(self.holder).edit).changes(self.node):
            return EditNode(self.node, repair)
        if not is_wanted(request):
            # This write fails if somebody has just joined, and after it nobody can.
            return PatchMetadata({"annotations": {api.RELEASED: "true"}})
        if not started and _has_run_before(request):
            notes = dict.fromkeys(api.PROGRESS_NOTES)
            return PatchMetadata({"labels": {api.POOL_LABEL: None}, "annotations": notes})
        if not any(owner.uid == self.node.uid for owner in request.owners):
            return AddOwner(self.node)
        if self.phase in (Phase.READY, Phase.FAILED):
            return self.ready()
        if problem := problem_of(request):
            return self.report(self.phase or Phase.PENDING, problem)
        return {
            None: self.pending,
            Phase.PENDING: self.pending,
            Phase.SCHEDULED: self.scheduled,
            Phase.CORDON: self.cordoning,
            Phase.WAIT: self.waiting,
            Phase.DRAINING: self.draining,
        }[self.phase]()

    # The phases.

    def pending(self) -> Step:
        config, name = self.facts.config, self.node.name
        if self.holder in self.cordon.holders:
            return self.report(Phase.SCHEDULED if self.phase else Phase.PENDING)
        if config.problem:
            what = f"MaintenanceOperatorConfig default to be corrected: {config.problem}"
        elif state := self.installation.upgrade_of(self.node):
            what = f"the driver upgrade of {name} to end; it is in {state}"
        elif others := sorted(holds_on(self.node)):
            what = f"{some(others, 3)} to let go of {name}"
        elif self.phase and self.facts.in_the_way is None:
            return Rest()  # a restart is no reason to rewrite the message
        else:
            what = f"a slot: {self.facts.in_the_way or config.limits_in_words}"
        return self.report(Phase.PENDING, f"Waiting for {what}")

    def scheduled(self) -> Step:
        pool = self.facts.pool
        if pool.name and self.request.labels.get(api.POOL_LABEL) != pool.name:
            return PatchMetadata({"labels": {api.POOL_LABEL: pool.name}})
        if pool.obstacle:
            again = None if pool.watched else self.facts.now + _RETRY_SECONDS
            return self.report(Phase.SCHEDULED, f"Waiting for {pool.obstacle}", again)
        return self.report(Phase.CORDON)

    def cordoning(self) -> Step:
        if self.spec.cordon:
            if api.FOUND_CORDONED not in self.request.annotations:
                return PatchMetadata(
                    {"annotations": {api.FOUND_CORDONED: str(self.cordon.closed).lower()}}
                )
            if (edit := self.cordon.held_by(self.holder).edit).changes(self.node):
                return EditNode(self.node, edit)
        return self.report(Phase.WAIT)

    def waiting(self) -> Step:
        if (wait := self.spec.wait_for_pod_completion) is None:
            return SetStatus(evolve(self.entering(Phase.DRAINING), wait_for_completion=()))
        if self.time_of(api.WAIT_CLOCK) is None:
            return stamp(api.WAIT_CLOCK, self.facts.now)
        deadline = self.deadline(api.WAIT_CLOCK, wait.timeout_seconds or None)
        if self.has_passed(deadline):
            return self.report(Phase.DRAINING)
        selector = Selector.parse(wait.pod_selector)
        if not (awaited := [pod for pod in self.pods if selector.matches(pod.labels)]):
            status = evolve(self.entering(Phase.DRAINING), wait_for_completion=())
            return SetStatus(status, trusts_pods=True)
        status = self.entering(Phase.WAIT, f"Waiting for {pod_names(awaited)} to finish")
        return SetStatus(evolve(status, wait_for_completion=drain.listed(awaited)), deadline)

    def draining(self) -> Step:
        facts = self.facts
        if (spec := self.spec.drain_spec) is None:
            return SetStatus(evolve(self.entering(Phase.READY), drain=None))
        attempt = facts.attempt or drain.Attempt(spec)
        is_new = (
            attempt.spec != spec
            or self.status.drain is None
            or self.time_of(api.DRAIN_CLOCK) is None
        )
        selected = drain.selected(self.pods, spec)
        movable = [pod for pod in selected if not drain.stays(pod)]
        left = [pod for pod in movable if is_new or attempt.covers(pod)]
        progress = drain.progress(None if is_new else self.status.drain, len(facts.pods), left)
        if not left:
            staying = tuple(filter(drain.stays, selected)) if spec.pod_eviction_filters else ()
            status = evolve(self.entering(Phase.READY), drain=progress)
            return SetStatus(status, trusts_pods=True, staying=staying)

        eviction = NodeDrain(left, facts.budgets, facts.refusals)
        obstacle = drain.obstacle(eviction, spec)
        why = obstacle or f"Waiting for pods to leave: {eviction.holdouts(most=5).text}"
        status = evolve(self.entering(Phase.DRAINING, why), drain=progress)
        seconds = _RETRY_SECONDS if eviction.refused_for_good else spec.timeout_seconds or None
        deadline = self.deadline(api.DRAIN_CLOCK, seconds)
        if is_new or self.has_passed(deadline):
            afresh = evolve(status, drain=drain.progress(None, len(facts.pods), movable))
            return BeginDrain(afresh, drain.Attempt.begun(spec, movable), "" if is_new else why)
        return SetStatus(status, deadline, evict=None if obstacle else eviction)

    def ready(self) -> Step:
        request = self.request
        if has_failed(request):
            what = (
                f"the condition {api.REQUESTOR_FAILED} to be cleared; until then the node is held"
            )
            return self.report(Phase.FAILED, f"Waiting for {what}")
        if not request.annotations.get(api.READY_CLOCK):
            return stamp(api.READY_CLOCK, self.facts.now)
        if request.terminating:
            others = some([each[:63] for each in self.spec.additional_requestors], 3)
            return self.report(Phase.READY, f"Waiting for {others} to leave additionalRequestors")
        if request.annotations.get(api.NEVER_EXPIRE) == "true":
            return self.report(Phase.READY)
        lifetime = self.facts.config.spec.max_node_maintenance_time_seconds
        deadline = self.deadline(api.READY_CLOCK, lifetime)
        return Expire() if self.has_passed(deadline) else self.report(Phase.READY, "", deadline)

    def giving_back(self) -> Step:
        if self.holder in self.cordon.holders:
            return EditNode(self.node, self.cordon.released_by(self.holder).edit)
        return _drop_finalizer(self.request)

    # What the phases share.

    def entering(self, phase: Phase, message: str = "") -> RequestStatus:
        return in_phase(self.request, phase, message)

    def report(self, phase: Phase, message: str = "", until: float | None = None) -> SetStatus:
        return SetStatus(self.entering(phase, message), until)

    def time_of(self, clock: str) -> float | None:
        try:
            time = datetime.fromisoformat(self.request.annotations.get(clock, ""))
        except ValueError:
            return None
        return time.timestamp() if time.tzinfo else None

    def deadline(self, clock: str, seconds: int | None) -> float | None:
        """A clock shows whole seconds, so one more makes sure that it never runs out early."""
        started = self.time_of(clock)
        return None if started is None or seconds is None else started + seconds + 1

    def has_passed(self, deadline: float | None) -> bool:
        return deadline is not None and self.facts.now >= deadline


def in_phase(request: NodeMaintenance, phase: Phase, message: str) -> RequestStatus:
    status, is_ready = request.status or RequestStatus(), phase is Phase.READY
    ready = Condition.of(api.READY, is_ready, phase.value, message, generation=request.generation)
    return evolve(status, conditions=with_conditions(status.conditions, ready))


def _drop_finalizer(request: NodeMaintenance) -> PatchMetadata:
    return PatchMetadata({"finalizers": [each for each in request.finalizers if each != FINALIZER]})
