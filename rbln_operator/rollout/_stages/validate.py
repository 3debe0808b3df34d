"""A node proves its new driver."""

from ...nodes import Reason, ReasonCode, State
from .facts import Facts
from .stage import Stage
from .steps import Awaiting, Cause, Dismiss, Step, Wait
from .transitions import advance, enqueue, fail, noting

VALIDATION_SECONDS = 600


def _decide(facts: Facts) -> Step:
    if facts.note(facts.keys.safe_load):
        return noting({facts.keys.safe_load: None})
    if not (obstacle := facts.unvalidated):
        return advance(facts)
    if facts.driver.outdated:
        return enqueue(facts, Cause.RETRY)  # or the new revision would be blamed for this one
    if facts.unplaceable and not facts.fresh_validators:
        obstacle += f", and we wait for {facts.unplaceable}"
    if facts.is_overdue:
        text = f"driver validation timed out after {VALIDATION_SECONDS}s: {obstacle}"
        return fail(facts, Reason(ReasonCode.VALIDATION_TIMEOUT, text))
    stale = [pod for pod in facts.stale_validators if not pod.terminating]
    if stale and facts.driver.ready:
        return Dismiss(stale[0])  # its controller makes one that sees the new driver
    return Wait(Awaiting.VALIDATOR, f"validation ({obstacle})", facts.deadline)


VALIDATE = Stage(
    state=State.VALIDATION,
    purpose="waits for the validator to pass the new driver",
    decide=_decide,
    clock=lambda keys: keys.validation_clock,
    timeout=lambda _: VALIDATION_SECONDS,
    needs_cordon=False,
)
