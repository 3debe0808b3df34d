"""A node at rest whose driver has worked, and now stays unhealthy, is queued for a reboot."""

from attrs import evolve

from .facts import Facts
from .stage import Stage
from .steps import Awaiting, Cause, Step, Wait, Write
from .transitions import enqueue, noting, starting

UNHEALTHY_SECONDS = 300


def with_recovery(stage: Stage) -> Stage:
    def decide(facts: Facts) -> Step:
        driver, names = facts.driver, facts.keys._reboot
        if not driver.loaded and driver.ready and driver.installed:
            return noting({names.loaded: driver.installed.digest})
        if isinstance(step := stage.decide(facts), Write):
            return step
        # A driver that never worked here is not one that a reboot would bring back.
        clock = names.unhealthy_clock
        if not (driver.loaded and facts.node.ready and driver.staged and not driver.ready):
            return step if facts.note(clock) is None else noting({clock: None})
        if (due := facts.deadline_of(clock, UNHEALTHY_SECONDS)) is None:
            return noting(starting(facts, clock))
        if facts.now >= due:
            return enqueue(facts, Cause.RECOVERY)
        return Wait(Awaiting.DRIVER, f"its driver to recover ({driver})", due)

    return evolve(stage, decide=decide)
