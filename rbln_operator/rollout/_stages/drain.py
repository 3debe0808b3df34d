"""Before a reboot, a node loses its other pods, and then a new driver pod stages its modules."""

from attrs import evolve

from ...nodes import Reason, ReasonCode, State
from .evict import EVICT, evict
from .facts import Facts
from .reboot import to_the_gate
from .restart import await_pod, hopeless_pod, replace_pod
from .stage import Reads, Stage
from .steps import Step
from .transitions import advance, fail, give_back, noting, starting


def _decide(facts: Facts) -> Step:
    if facts.procedure.selector_problem:
        return give_back(facts)
    return evict(facts, facts.leavers) or _stage_driver(facts)


def _evict_first(facts: Facts) -> Step:
    if facts.procedure.selector_problem:
        return give_back(facts)
    if evicting := evict(facts, facts.occupants):
        return evicting
    return advance(facts) if facts.drains_all or facts.bystanders else _stage_driver(facts)


def _is_unstaged(facts: Facts) -> bool:
    """The node has its old driver pod, or has one again and so needs no reboot."""
    driver, is_staging = facts.driver, facts.note(facts.keys.restart_clock) is not None
    if driver.unloaded:
        return False
    return not is_staging or driver.old_pod_remains or bool(driver.loaded and driver.serving)


def _stage_driver(facts: Facts) -> Step:
    """The driver pod is replaced only on the empty node, so that a skip leaves the old driver."""
    clock, timeout = facts.keys.restart_clock, facts.procedure.pod_restart_timeout_seconds
    if facts.time_of(clock) is None:
        return noting(hopeless_pod(facts) | starting(facts, clock))
    replacing = replace_pod(facts, deadline := facts.deadline_of(clock, timeout))
    if facts.driver.staged and not replacing:
        return to_the_gate(facts)
    if deadline and facts.now >= deadline:
        text = f"the driver was not staged after {timeout}s: {facts.driver}"
        return fail(facts, Reason(ReasonCode.DRIVER_TIMEOUT, text))
    return replacing or await_pod(facts, "its new driver to be staged", deadline)


EVICT_BEFORE_DRAIN = evolve(EVICT, decide=_evict_first, can_turn_back=_is_unstaged)
DRAIN = Stage(
    state=State.DRAIN,
    purpose="evicts the other pods, and installs the new driver",
    decide=_decide,
    reads=Reads.PODS | Reads.BUDGETS,
    can_turn_back=_is_unstaged,
    clock=lambda keys: keys._reboot.drain_clock,
    timeout=lambda facts: facts.reboot.drain.timeout_seconds,
)
