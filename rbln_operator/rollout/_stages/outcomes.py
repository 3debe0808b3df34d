"""A node that was skipped or has failed: what gives it another try."""

from ...nodes import Edit, ReasonCode, State
from .blame import Blame
from .facts import Facts
from .queue import obstacle_to_start, queue_marks
from .stage import Stage
from .steps import Awaiting, Cause, Rest, Step
from .transitions import (
    attempt,
    enqueue,
    enter,
    finish,
    let_go,
    no_attempt,
    retrying,
    write_if_needed,
)

_LASTING = (
    *(Awaiting.SKIP_LABEL, Awaiting.NODE, Awaiting.OTHER_HOLDER),
    *(Awaiting.REPLACEMENT, Awaiting.DEFERRED, Awaiting.RING_APPROVAL),
)
_AT_ACCEPTANCE = (ReasonCode.ACCEPTANCE_FAILED, ReasonCode.ACCEPTANCE_TIMEOUT)


def _skipped(facts: Facts) -> Step:
    if facts.cause == Cause.RECOVERY and facts.driver.serving:
        return finish(facts)
    tidy = let_go(facts) | _first_attempt(facts) | queue_marks(facts, State.SKIPPED)
    if tidied := write_if_needed(facts, tidy):
        return tidied
    if facts.is_requested:
        # The retry is of an upgrade, and so lapses if the version is reverted.
        return enqueue(facts, Cause.OUTDATED if facts.driver.outdated else Cause.REQUESTED)
    if _has_new_digest(facts):
        return enqueue(facts, Cause.OUTDATED)
    if facts.driver.serving and facts.cause in (None, Cause.OUTDATED, Cause.IN_USE):
        return finish(facts)  # the driver pod was replaced by hand
    return Rest()


def _failed(facts: Facts) -> Step:
    keys, driver, is_new = facts.keys, facts.driver, _has_new_digest(facts)
    if noted := write_if_needed(facts, _first_attempt(facts)):
        return noted
    at_restart = facts.note(keys.failure_step) == State.RESTART
    # Only the validator was missing, or the node's own health.
    is_cleared = keys._blame_of(facts.node) is not Blame.DRIVER and not facts.unvalidated
    at_acceptance = facts.note(keys.reason_code) in _AT_ACCEPTANCE
    is_cleared &= not at_acceptance
    is_recovered = at_restart or (facts.note(keys.failure_step) == State.VALIDATION and is_cleared)
    if is_recovered and driver.current and driver.ready:
        return enter(facts, State.VALIDATION, notes=no_attempt(facts) | retrying(facts))
    has_old_template = driver.installed and driver.old_pod_remains
    if not (facts.is_requested or is_new or (at_restart and has_old_template)):
        return Rest()
    # A node that may be unable to start for long stays failed, where people and `Halt` see it.
    if (obstacle := obstacle_to_start(facts)) and obstacle.kind in _LASTING:
        return obstacle
    # The retry of a recovery is a recovery, and reboots unattended only if recoveries may.
    is_recovery = facts.cause == Cause.RECOVERY and not (is_new or at_acceptance)
    return enqueue(facts, Cause.RECOVERY if is_recovery else Cause.RETRY)


def _first_attempt(facts: Facts) -> Edit:
    """Another operator may have left the node here without noting what it tried."""
    is_noted = facts.note(facts.keys.attempted_revision) is not None
    return Edit() if is_noted else Edit(annotations=attempt(facts))


def _has_new_digest(facts: Facts) -> bool:
    target, pod = facts.driver.target, facts.driver.pod
    is_orphan = pod is not None and pod.controller is None
    attempted = facts.note(facts.keys.attempted_revision)
    return target is not None and not is_orphan and target.digest != attempted


SKIPPED = Stage(state=State.SKIPPED, decide=_skipped)
FAILED = Stage(state=State.FAILED, decide=_failed, needs_cordon=False)
