"""A request's life: a pure function from its facts to its next step.

Within a function, the first rule that applies wins.
"""

from attrs import evolve

from rbln_operator.nodes import some

from . import api, emptying
from .api import FINALIZER, NodeMaintenance, Phase
from .installation import Installation
from .request import (
    HOLDER,
    has_failed,
    has_run_before,
    has_started,
    holds_on,
    is_about,
    is_over,
    is_released,
    is_wanted,
    lacks_its_cordon,
    problem_of,
    was_handed_over,
)
from .situation import Situation, in_phase
from .steps import AddOwner, EditNode, Expire, Facts, PatchMetadata, Rest, SetStatus, Step

PAST_THE_CORDON = (Phase.WAIT, Phase.DRAINING, Phase.READY, Phase.FAILED)
_RETRY_SECONDS = 10


def decide(facts: Facts, installation: Installation) -> Step:
    request, node = facts.request, facts.node
    if is_over(request):
        # Somebody else's finalizer keeps it, and it must not go on reading as Ready.
        return SetStatus(in_phase(request, Phase.PENDING, "It is deleted, and holds nothing"))
    if node is None or not is_about(request, node):
        if request.terminating:
            return _drop_finalizer(request)
        absence = "does not exist" if node is None else "was replaced; make a new request"
        return SetStatus(
            in_phase(request, Phase.PENDING, f"Node {request.spec.node_name} {absence}")
        )
    return _step(Situation(facts, node, installation))


def _step(here: Situation) -> Step:
    if step := _keeping_the_node(here):
        return step
    request = here.request
    if not is_wanted(request):
        return _giving_back(here)
    if not (has_started(request) or here.is_placed) and has_run_before(request):
        # The clocks of a copy would end its wait, spare its pods and expire it.
        notes = dict.fromkeys(api.PROGRESS_NOTES)
        return PatchMetadata({"labels": {api.POOL_LABEL: None}, "annotations": notes})
    if not any(owner.uid == here.node.uid for owner in request.owners):
        return AddOwner(here.node)
    if has_failed(request):
        what = f"the condition {api.REQUESTOR_FAILED} to be cleared"
        return here.report(Phase.FAILED, f"Waiting for {what}; until then the node is held")
    if here.has_passed(expiry := _expiry(here)):
        return Expire()
    step = _in_its_phase(here)
    if isinstance(step, SetStatus) and expiry is not None:
        return evolve(step, until=min(expiry, step.until or expiry))
    return step


def _keeping_the_node(here: Situation) -> Step | None:
    """Bring the node's record and the request's into agreement, after anybody's edit."""
    request, started = here.request, has_started(here.request)
    if is_released(request):
        return None
    if started and _has_lost_its_place(here):
        return here.report(Phase.PENDING, f"It does not hold {here.node.name}, and starts anew")
    is_ready = here.phase is Phase.READY and not has_failed(request)
    if is_ready and lacks_its_cordon(request, here.node):
        return emptying.reopened(here)  # at once, as the node's repair may be refused
    # What an inherited or hand-edited node lacks: the hold, or its vendor's claim.
    if started and (repair := here.cordon.joined_by(here.holder).edit).changes(here.node):
        return EditNode(here.node, repair)
    is_ours = FINALIZER in request.finalizers and api.SERVED in request.annotations
    if not is_ours and (started or here.spec.additional_requestors):
        finalizers = list(dict.fromkeys([*request.finalizers, FINALIZER]))
        return PatchMetadata({"finalizers": finalizers, "annotations": {api.SERVED: "true"}})
    return None


def _has_lost_its_place(here: Situation) -> bool:
    """True of a request restored with its status: its phase alone must not get it a node."""
    if here.is_placed or api.SERVED not in here.request.annotations:
        return False
    slots = here.facts.ledger.slots if here.facts.ledger else ()
    has_slot = any(slot.holder == HOLDER and slot.is_for(here.node) for slot in slots)
    return here.facts.rivals or not (has_slot or here.cordon.closed)


def _expiry(here: Situation) -> float | None:
    """A request expires also while Ready is withdrawn, or a forgotten one could keep its slot."""
    request, config = here.request, here.facts.config.spec
    is_exempt = request.terminating or request.annotations.get(api.NEVER_EXPIRE) == "true"
    if is_exempt or not was_handed_over(request):
        return None
    return here.deadline(api.READY_CLOCK, config.max_node_maintenance_time_seconds)


def _in_its_phase(here: Situation) -> Step:
    if here.phase in PAST_THE_CORDON and lacks_its_cordon(here.request, here.node):
        return emptying.reopened(here)
    if here.phase in (Phase.READY, Phase.FAILED):
        return emptying.ready(here)
    if problem := problem_of(here.request):
        return here.report(here.phase or Phase.PENDING, problem)
    return {
        None: _pending,
        Phase.PENDING: _pending,
        Phase.SCHEDULED: _scheduled,
        Phase.CORDON: _cordoning,
        Phase.WAIT: emptying.waiting,
        Phase.DRAINING: emptying.draining,
    }[here.phase](here)


def _pending(here: Situation) -> Step:
    config, name = here.facts.config, here.node.name
    if here.is_placed:
        # One that has only lost its status skips Pending, which would unpause its pool.
        is_new = here.phase is None and not has_run_before(here.request)
        return here.report(Phase.PENDING if is_new else Phase.SCHEDULED)
    if config.problem:
        what = f"MaintenanceOperatorConfig default to be corrected: {config.problem}"
    elif here.facts.is_crowded and not here.facts.in_the_way:
        what = f"its turn among the many requests for {name}"
    elif state := here.installation.upgrade_of(here.node):
        what = f"the driver upgrade of {name} to end; it is in {state}"
    elif others := sorted(holds_on(here.node)):
        what = f"{some(others, 3)} to let go of {name}"
    elif here.phase and here.facts.in_the_way is None:
        return Rest()  # a restart is no reason to rewrite the message
    else:
        what = f"a slot: {here.facts.in_the_way or config.limits_in_words}"
    return here.report(Phase.PENDING, f"Waiting for {what}")


def _scheduled(here: Situation) -> Step:
    pool = here.facts.pool
    if pool.name and here.request.labels.get(api.POOL_LABEL) != pool.name:
        return PatchMetadata({"labels": {api.POOL_LABEL: pool.name}})
    if pool.obstacle:
        again = None if pool.watched else here.facts.now + _RETRY_SECONDS
        return here.report(Phase.SCHEDULED, f"Waiting for {pool.obstacle}", again)
    return here.report(Phase.CORDON)


def _cordoning(here: Situation) -> Step:
    if here.spec.cordon:
        if api.FOUND_CORDONED not in here.request.annotations:
            return PatchMetadata(
                {"annotations": {api.FOUND_CORDONED: str(here.cordon.closed).lower()}}
            )
        if (edit := here.cordon.held_by(here.holder).edit).changes(here.node):
            return EditNode(here.node, edit)
    return here.report(Phase.WAIT)


def _giving_back(here: Situation) -> Step:
    """Each of the first two writes fails if somebody has just joined, who is then served.

    So whoever joins while it reads as Ready keeps the node.
    """
    if here.phase in (Phase.READY, Phase.FAILED):
        return here.report(Phase.PENDING, "It is deleted, and is giving its node back")
    if not is_released(here.request):
        return PatchMetadata({"annotations": {api.RELEASED: "true"}})
    if here.is_placed:
        return EditNode(here.node, here.cordon.released_by(here.holder).edit)
    return _drop_finalizer(here.request)


def _drop_finalizer(request: NodeMaintenance) -> PatchMetadata:
    return PatchMetadata({"finalizers": [each for each in request.finalizers if each != FINALIZER]})
