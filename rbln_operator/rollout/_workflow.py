"""The two ways to load a new driver, and the one function that takes a node through either.

A node goes through a workflow from left to right, up to `SOAK`. Which states an accelerator has,
which clocks are cleared, what wakes a node and what the metrics are labelled by all follow from
these tuples. To add a stage, write its file in `_stages` and name it here.
"""

from ..nodes import State
from ._stages.accept import ACCEPT
from ._stages.drain import DRAIN, EVICT_BEFORE_DRAIN
from ._stages.evict import EVICT
from ._stages.facts import Facts
from ._stages.idle import IDLE
from ._stages.outcomes import FAILED, SKIPPED
from ._stages.prepare import PREPARE
from ._stages.queue import QUEUE
from ._stages.reboot import FAILED_UNTIL_REBOOT, RESTART_AFTER_REBOOT
from ._stages.reboot import REBOOT as REBOOT_NODE
from ._stages.recover import with_recovery
from ._stages.restart import RESTART
from ._stages.soak import SOAK, with_ring_soak
from ._stages.steps import Rest, Step
from ._stages.transitions import release, repair, write_if_needed
from ._stages.turn_back import turn_back, unless_unsettled
from ._stages.uncordon import UNCORDON
from ._stages.validate import VALIDATE
from ._stages.wait_for_jobs import WAIT_FOR_JOBS

RELOAD = (
    *(with_ring_soak(IDLE), QUEUE),
    *(PREPARE, WAIT_FOR_JOBS, EVICT, RESTART, VALIDATE, ACCEPT, UNCORDON),
    *(SOAK, SKIPPED, FAILED),
)
REBOOT = (
    *(with_recovery(with_ring_soak(IDLE)), QUEUE),
    *(PREPARE, WAIT_FOR_JOBS, EVICT_BEFORE_DRAIN, DRAIN, REBOOT_NODE, RESTART_AFTER_REBOOT),
    *(VALIDATE, ACCEPT, UNCORDON),
    *(with_recovery(SOAK), SKIPPED, FAILED_UNTIL_REBOOT),
)


def decide(facts: Facts) -> Step:
    """The node's next step. It is pure."""
    return unless_unsettled(_next_step(facts), facts)


def _next_step(facts: Facts) -> Step:
    for stage in facts.keys._workflow:
        if stage.interrupt and (step := stage.interrupt(facts)):
            return step
    if not facts.managed or not (facts.driver.pod or facts.driver.expected):
        return release(facts)
    if not facts.limits.auto_upgrade:
        awaits_retry = facts.state is State.FAILED and facts.driver.expected
        return Rest() if awaits_retry else release(facts, minding_the_driver=facts.driver.expected)
    if facts.is_past_cordon and (repaired := write_if_needed(facts, repair(facts))):
        return repaired
    if facts.can_turn_back and (turned := turn_back(facts)):
        return turned
    return facts.stage.decide(facts)
