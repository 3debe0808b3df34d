"""A node that waits for its turn. Admission takes it from here, unless it has a slot already."""

from ...nodes import State, some
from .facts import Facts
from .stage import Stage
from .steps import AWAIT_SLOT, Awaiting, Cause, Step, Wait, Write
from .transitions import finish, let_go, noting


def _decide(facts: Facts) -> Step:
    keys = facts.keys
    if facts.is_requested:
        cause = Cause.RETRY if facts.cause == Cause.RETRY else Cause.REQUESTED
        return noting({keys.requested: None, keys.cause: cause})
    if is_no_longer_needed(facts):
        return finish(facts)
    has_slot = keys.holder in facts.cordon.holders
    if not (obstacle := obstacle_to_start(facts)):
        return Write(keys._admitting(facts.node)) if has_slot else AWAIT_SLOT
    if has_slot and not facts.cordon.closed:
        return Write(let_go(facts))  # somebody put the node back into service
    return obstacle


def is_no_longer_needed(facts: Facts) -> bool:
    """The version was reverted, or the pod replaced by hand, before we touched the node."""
    is_cordoned = facts.keys.holder in facts.cordon.holders and facts.cordon.ours
    is_touched = is_cordoned or facts.note(facts.keys.safe_load)
    return not is_touched and facts.cause == Cause.OUTDATED and facts.driver.serving


def obstacle_to_start(facts: Facts) -> Wait | None:
    """What keeps a queued node from starting, slots apart."""
    if facts.node.labels.get(facts.keys.skip) == "true":
        return Wait(Awaiting.SKIP_LABEL, f"the label {facts.keys.skip} to be removed")
    held_back = facts.driver.held_back
    return obstacle_to_disruption(facts) or (
        Wait(Awaiting.DAEMON_SET, held_back) if held_back else None
    )


def obstacle_to_disruption(facts: Facts) -> Wait | None:
    """What holds up both the start of an upgrade and a reboot."""
    if facts.procedure.selector_problem:
        return Wait(Awaiting.POLICY, "the policy to be corrected")
    if not facts.node.ready:
        # Such a node could only run into a timeout, and then keep its slot from the others.
        return Wait(Awaiting.NODE, "the node to be Ready")
    if others := sorted(facts.cordon.holders - {facts.keys.holder}):
        return Wait(Awaiting.OTHER_HOLDER, f"{some(others, 3)} to let go")
    return None


QUEUE = Stage(state=State.QUEUED, decide=_decide)
