"""An empty node's driver pod is replaced, and the new one comes up."""

from ...nodes import Edit, Reason, ReasonCode, State
from .facts import Facts
from .stage import Reads, Stage
from .steps import Awaiting, Cause, Replace, Step, Wait, Write
from .transitions import advance, enter, fail, held, noting, retrying


def _decide(facts: Facts) -> Step:
    keys, driver, pod = facts.keys, facts.driver, facts.driver.live_pod
    if driver.current and driver.ready:
        return advance(facts)
    if facts.is_overdue:
        text = f"pod-restart timeout after {facts.stage.timeout(facts)}s: {driver}"
        text += f", and we waited for {driver.held_back}" if driver.held_back else ""
        return fail(facts, Reason(ReasonCode.DRIVER_TIMEOUT, text))
    if replacing := replace_pod(facts, facts.deadline):
        is_in_use = facts.occupants or facts.suspects
        return _back_to_eviction(facts) if is_in_use else replacing
    if pod and facts.note(keys.safe_load):
        return noting({keys.safe_load: None})
    if pod and driver.crash_looping:
        text = f"driver pod crash-looping: {driver}"
        return fail(facts, Reason(ReasonCode.DRIVER_CRASH_LOOP, text))
    return await_pod(facts, "its new driver", facts.deadline)


def replace_pod(facts: Facts, deadline: int | None) -> Step | None:
    """None unless the node has a driver pod that must go."""
    driver, pod = facts.driver, facts.driver.live_pod
    if pod is None or (driver.current and pod.uid != facts.note(facts.keys.replace_pod)):
        return None
    if driver.held_back:
        return Wait(Awaiting.DAEMON_SET, driver.held_back, deadline)
    return Replace(pod, driver.move)


def await_pod(facts: Facts, what: str, deadline: int | None) -> Wait:
    stuck = str(facts.driver) if facts.driver.live_pod and facts.driver.stuck else ""
    return Wait(Awaiting.DRIVER, f"{what} ({facts.driver})", deadline, stuck)


def _if_reopened(facts: Facts) -> Write | None:
    """Pods may have landed since somebody uncordoned the node, and its old driver still runs."""
    is_open = facts.state is State.RESTART and not facts.cordon.closed
    if is_open and facts.limits.auto_upgrade and facts.managed and facts.driver.old_pod_remains:
        return _back_to_eviction(facts, held(facts))
    return None


def _back_to_eviction(facts: Facts, cordon: Edit | None = None) -> Write:
    # As a retry, a node whose driver does not work is never skipped back into service.
    can_serve = facts.driver.ready and not facts.is_unfit
    notes = {} if can_serve else retrying(facts)
    return enter(facts, State.EVICTION, cordon, notes)


def hopeless_pod(facts: Facts) -> dict[str, str | None]:
    """Notes a driver pod that is current, but would only fail the same way if it were kept."""
    driver, pod = facts.driver, facts.driver.pod
    had_its_chance = facts.cause == Cause.RETRY or driver.stuck or driver.crash_looping
    may_work = driver.ready or facts.note(facts.keys.safe_load)
    is_hopeless = driver.current and had_its_chance and not may_work
    return {facts.keys.replace_pod: pod.uid if pod and is_hopeless else None}


def _note_pod(facts: Facts) -> Edit:
    pod = facts.driver.pod
    return Edit(annotations=hopeless_pod(facts) | {facts.keys.found_pod: pod.uid if pod else None})


RESTART = Stage(
    state=State.RESTART,
    purpose="replaces the driver's pod",
    decide=_decide,
    reads=Reads.PODS,
    clock=lambda keys: keys.restart_clock,
    timeout=lambda facts: facts.procedure.pod_restart_timeout_seconds,
    can_turn_back=lambda facts: replace_pod(facts, None) is not None,
    returns_to=State.EVICTION,
    on_entry=_note_pod,
    interrupt=_if_reopened,
)
