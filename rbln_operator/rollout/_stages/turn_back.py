"""Being queued or cordoned is no reason to go on. These questions are asked at every step."""

from ...nodes import State, pod_names
from .._fleet.lineup import jobs_of
from .facts import Facts
from .steps import Awaiting, Cause, Step, Wait, Write
from .transitions import enter, finish, give_back, noting

_PASSING = (Cause.OUTDATED, Cause.IN_USE, Cause.SAFE_LOAD)


def turn_back(facts: Facts) -> Write | None:
    """Gives a node in flight back with whatever work it still has, if it should not go on."""
    if settled := settle_cause(facts):
        return settled
    is_spared = facts.is_halted and facts.driver.ready and facts.cause != Cause.RETRY
    is_unwanted = is_spared or facts.procedure.selector_problem or withdrawal(facts)
    is_early = facts.deferring_jobs or facts.unapproved or _has_lost_its_turn(facts)
    if is_unwanted or is_early or no_replacement(facts) or facts.awaited_of_devices:
        return give_back(facts)
    return None


def _has_lost_its_turn(facts: Facts) -> bool:
    """The rings' order and approval let the node in for another revision than it would now get."""
    ring, lineage = facts.ring, facts.driver.lineage
    is_gated = bool(ring.after or ring.approval if ring else facts.limits.rings)
    is_other = facts.note(facts.keys.queued_for) not in (None, lineage.digest)
    can_wait = facts.driver.ready and not facts.is_unfit
    return is_gated and is_other and can_wait and facts.driver.is_untried


def deferral(facts: Facts) -> Wait | None:
    if not (jobs := facts.deferring_jobs):
        return None
    what = f"{pod_names(jobs)} to finish, in service meanwhile"
    gangs = jobs_of(jobs, facts.limits.gang_labels)
    return Wait(Awaiting.DEFERRED, what, facts.deferral_deadline, jobs=gangs)


def unless_unsettled(step: Step, facts: Facts) -> Step:
    """A program at work on the devices may rely on the cordon that it found, so even ours stays."""
    uncordons = isinstance(step, Write) and step.edit.unschedulable is False
    if facts.unsettled and facts.node.unschedulable and uncordons:
        return Wait(Awaiting.DEVICES, facts.unsettled)
    return step


def settle_cause(facts: Facts) -> Write | None:
    """Ends the upgrade of a node whose version was reverted, or whose pod was replaced by hand."""
    driver, record = facts.driver, facts.canary
    if facts.cause is None and driver.outdated:  # another operator has queued it
        return noting({facts.keys.cause: Cause.OUTDATED.value})
    # A staged driver may be Ready on the modules of the last boot.
    may_be_staged = facts.keys.reboot and facts.is_past_cordon and not driver.loaded
    is_awaited = facts.note(facts.keys.safe_load)
    if facts.cause == Cause.RETRY and _has_come_right(facts) and not is_awaited:
        return enter(facts, State.VALIDATION, facts.cordon.joined_by(facts.keys.holder).edit)
    if facts.cause not in _PASSING or not driver.serving or may_be_staged or is_awaited:
        return None
    if facts.is_swapped and facts.procedure.acceptance:
        return enter(facts, State.VALIDATION)
    is_untried = record is not None and not record.digest
    return Write(finish(facts).edit | noting({facts.keys.canary: None} if is_untried else {}).edit)


def _has_come_right(facts: Facts) -> bool:
    """Whether a node that is to have another try lacks only its validation, which costs no work."""
    keys, driver, cordon = facts.keys, facts.driver, facts.cordon
    # The retry of a failed node is how a person asks for another reboot.
    may_need_reboot = keys.reboot is not None and (cordon.ours or not driver.loaded)
    is_ours_alone = keys.holds_slot(facts.node) and cordon.holders <= {keys.holder}
    # A newer template may be what mends a failed validation, but is worth no eviction otherwise.
    has_failed = keys._retries(facts.node, driver.lineage.digest) and facts.unvalidated
    is_right = driver.serving and (driver.current or not has_failed)
    return is_right and is_ours_alone and not may_need_reboot


def withdrawal(facts: Facts) -> Wait | None:
    if facts.node.labels.get(facts.keys.skip) == "true":
        return Wait(Awaiting.SKIP_LABEL, f"the label {facts.keys.skip} to be removed")
    return None


def no_replacement(facts: Facts) -> Wait | None:
    what = facts.unplaceable or facts.refused or facts.untestable
    return Wait(Awaiting.REPLACEMENT, what) if what else None
