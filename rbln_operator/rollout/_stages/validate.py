"""A node proves its new driver."""

from ...nodes import Reason, ReasonCode, State, some
from .facts import Facts
from .stage import Reads, Stage
from .steps import Awaiting, Cause, Step, Wait
from .transitions import advance, enqueue, fail, noting

VALIDATION_SECONDS = 600


def _decide(facts: Facts) -> Step:
    if facts.note(facts.keys.safe_load):
        return noting({facts.keys.safe_load: None})
    if not facts.driver.ready:
        obstacle = str(facts.driver)
    elif unready := [pod.name for pod in facts.validators if pod.terminating or not pod.ready]:
        obstacle = f"pod {some(unready, 3)} is not Ready"
    elif not facts.validators:
        obstacle = "the node has no validator pod"
    else:
        return advance(facts)
    if facts.driver.outdated:
        return enqueue(facts, Cause.RETRY)  # or the new revision would be blamed for this one
    if facts.is_overdue:
        text = f"driver validation timed out after {VALIDATION_SECONDS}s: {obstacle}"
        return fail(facts, Reason(ReasonCode.VALIDATION_TIMEOUT, text))
    return Wait(Awaiting.VALIDATOR, f"validation ({obstacle})", facts.deadline)


VALIDATE = Stage(
    state=State.VALIDATION,
    purpose="waits for the validator to pass the new driver",
    decide=_decide,
    reads=Reads.VALIDATORS,
    clock=lambda keys: keys.validation_clock,
    timeout=lambda _: VALIDATION_SECONDS,
    needs_cordon=False,
)
