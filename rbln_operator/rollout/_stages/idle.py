"""A node that is not in the rollout: why it would be queued."""

from ...nodes import State
from .facts import Facts
from .stage import Stage
from .steps import Cause, Rest, Step, Write
from .transitions import enqueue, finish, let_go, write_if_needed


def queue_or_tidy(facts: Facts) -> Write | None:
    if facts.is_requested:
        return enqueue(facts, Cause.REQUESTED)
    if facts.note(facts.keys.safe_load):
        return enqueue(facts, Cause.SAFE_LOAD)
    if facts.driver.outdated:
        return enqueue(facts, Cause.OUTDATED)
    if facts.driver.cannot_prepare and facts.occupants:
        return enqueue(facts, Cause.IN_USE)
    return write_if_needed(facts, finish(facts).edit)


def _decide(facts: Facts) -> Step:
    if facts.driver.pod is None:
        return write_if_needed(facts, let_go(facts)) or Rest()
    return queue_or_tidy(facts) or Rest()


IDLE = Stage(state=State.UNKNOWN, decide=_decide)
