"""A node that is not in the rollout: why it would be queued, and whether it is done."""

from ...nodes import Edit, State
from .facts import WAITING, Facts
from .queue import obstacle_to_disruption, queue_marks
from .stage import Stage
from .steps import Awaiting, Cause, Rest, Step, Wait, Write
from .transitions import enqueue, enter, finish, let_go, write_if_needed
from .turn_back import no_replacement


def queue_or_resume(facts: Facts) -> Step | None:
    driver, has_slot = facts.driver, facts.keys.holds_slot(facts.node)
    if has_slot and not driver.ready:
        return enqueue(facts, Cause.RETRY)
    if driver.pod is None and facts.state is State.UNKNOWN:
        return None
    if facts.is_requested:
        return enqueue(facts, Cause.REQUESTED)
    if facts.note(facts.keys.safe_load):
        return enqueue(facts, Cause.SAFE_LOAD)
    if driver.outdated:
        return enqueue(facts, Cause.RETRY if facts.is_left_driverless else Cause.OUTDATED)
    if driver.cannot_prepare and facts.occupants:
        return enqueue(facts, Cause.IN_USE)
    if has_slot and facts.is_unproven:  # its upgrade was cut short, or its label edited
        joined = facts.cordon.joined_by(facts.keys.holder).edit
        return obstacle_to_disruption(facts) or enter(facts, State.VALIDATION, joined)
    return None


def say_whether_done(facts: Facts) -> Write | Wait | None:
    """A node that has gone down keeps the word, since it says nothing new of its driver."""
    keys, driver = facts.keys, facts.driver
    was_seen = facts.state is State.DONE and driver.pod is not None and not facts.node.ready
    if driver.ready or was_seen:
        return write_if_needed(facts, finish(facts).edit)
    undone = let_go(facts) | keys.entering(None) | Edit(annotations={keys.no_driver: WAITING})
    wait = None if driver.pod else no_replacement(facts)
    if facts.is_halted and driver.move and not driver.pod:
        wait = Wait(Awaiting.HALT, "a retry or a new version, before it gets its first driver")
    undone |= queue_marks(facts, None)
    return write_if_needed(facts, undone) or wait or Wait(Awaiting.DRIVER, f"its driver ({driver})")


IDLE = Stage(
    state=State.UNKNOWN,
    decide=lambda facts: queue_or_resume(facts) or say_whether_done(facts) or Rest(),
)
