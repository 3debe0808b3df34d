"""A node that waits for its turn. Admission takes it from here, unless it has a slot already."""

from ...nodes import Edit, State, some
from .facts import Facts
from .precheck import refused_evictions
from .stage import Stage
from .steps import AWAIT_SLOT, Awaiting, Cause, Step, Wait, Write
from .transitions import let_go, noting, slot_if_driverless, write_if_needed
from .turn_back import deferral, no_replacement, settle_cause, withdrawal

_ASK_AGAIN_SECONDS = 60


def _decide(facts: Facts) -> Step:
    keys = facts.keys
    if facts.is_requested:
        cause = Cause.RETRY if facts.cause == Cause.RETRY else Cause.REQUESTED
        return noting({keys.requested: None, keys.cause: cause})
    if settled := settle_cause(facts):
        return settled
    if marked := write_if_needed(facts, queue_marks(facts, State.QUEUED)):
        return marked
    if obstacle := obstacle_to_start(facts):
        if keys.holder in facts.cordon.holders and not facts.cordon.closed:
            # Somebody has put the node back into service.
            return Write(let_go(facts) | slot_if_driverless(facts))
        return obstacle
    if keys.holds_slot(facts.node):
        return Write(keys._admitting(facts.node))
    if facts.evictions_are_refused:
        return refused_evictions(facts, facts.leavers, _ASK_AGAIN_SECONDS) or AWAIT_SLOT
    return AWAIT_SLOT


def obstacle_to_start(facts: Facts) -> Wait | None:
    """What keeps a queued node from starting, slots apart."""
    held_back = facts.driver.held_back
    return (
        withdrawal(facts)
        or obstacle_to_disruption(facts)
        or (Wait(Awaiting.DAEMON_SET, held_back) if held_back else no_replacement(facts))
        or facts.unapproved
        or deferral(facts)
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
    return Wait(Awaiting.DEVICES, what) if (what := facts.awaited_of_devices) else None


def queue_marks(facts: Facts, state: State | None) -> Edit:
    """The taint and notes that a node gets in the queue, as they should be in that state."""
    keys, limits, waiting = facts.keys, facts.limits, facts.procedure.waiting
    is_queued = state is State.QUEUED
    steers = is_queued and limits.steer_workloads and not withdrawal(facts)
    notes: dict[str, str | None] = {}
    if not (is_queued and facts.state is State.QUEUED and limits.gang_labels):
        notes[keys.gang_turn] = None
    if state is None or not state.is_in_flight:
        digest = facts.driver.lineage.digest if is_queued and limits.rings else ""
        # A node that is given back keeps its clock, or jobs that keep landing would reset it.
        has_clock = is_queued and waiting.defers and waiting.timeout_seconds
        since = str(facts.time_of(keys.queue_clock) or int(facts.now)) if has_clock else None
        notes |= {keys.queued_for: digest or None, keys.queue_clock: since}
    return Edit(annotations=notes, taints={keys.queued: keys.steering_taint if steers else None})


QUEUE = Stage(state=State.QUEUED, decide=_decide, tidy=queue_marks)
