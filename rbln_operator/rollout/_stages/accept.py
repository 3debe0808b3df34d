"""A validated node runs the user's own test, and returns to service only if that passes.

The write that enters the stage also names the attempt's pod. So whoever leads after a crash finds
that pod, or makes the same one, and every pod of another name is left over.
"""

import hashlib

from ...nodes import Edit, Reason, ReasonCode, State, pod_names
from .acceptance_pod import AcceptancePod
from .blame import for_a_test
from .facts import Facts
from .stage import Reads, Stage
from .steps import Accept, Awaiting, Cause, Dismiss, Step, Wait, Write
from .transitions import advance, enqueue, enter, fail, noting, starting, write_if_needed

_PAUSE_SECONDS = 5


def _decide(facts: Facts) -> Step:
    name = facts.note(facts.keys.acceptance) or ""
    if facts.procedure.acceptance is None:
        return advance(facts)
    pod = next((each for each in facts.acceptance_pods if each.name == name), None)
    step = _start(facts, name) if pod is None else _follow(facts, pod)
    is_failure = isinstance(step, Write) and step.reason
    if facts.driver.outdated and (pod is None or is_failure):
        return enqueue(facts, Cause.RETRY)  # or the new revision would be blamed for this one
    if not name.startswith(_stem(facts)) and facts.driver.installed:
        return enter(facts, State.VALIDATION)  # the node has got another driver meanwhile
    return step


def _start(facts: Facts, name: str) -> Step:
    if facts.untestable:
        return _unclocked(facts, Wait(Awaiting.REPLACEMENT, facts.untestable))
    return Accept(name) if name else enter(facts, State.VALIDATION)


def _follow(facts: Facts, pod: AcceptancePod) -> Step:
    # A pod that is being stopped may exit with any code.
    is_stopped, clock = pod.terminating or pod.is_disrupted, facts.keys.acceptance_clock
    if pod.has_passed and not (is_stopped or facts.unvalidated):
        return advance(facts)
    if not pod.is_scheduled and (jobs := [p for p in facts.occupants if not p.terminating]):
        # The node was back in service for a while. That is worth no eviction, and no failure.
        what = f"{pod_names(jobs)} to leave its acceptance pod a device"
        return _unclocked(facts, Wait(Awaiting.JOBS, what))
    if facts.stage.timeout(facts) and facts.time_of(clock) is None:
        return noting(starting(facts, clock))
    how = _how_it_is(facts, pod)
    if facts.is_overdue:
        text = f"acceptance timed out after {facts.stage.timeout(facts)}s: {how}"
        return fail(facts, Reason(ReasonCode.ACCEPTANCE_TIMEOUT, text), for_a_test(facts, pod))
    if pod.verdict and not is_stopped:
        reason = Reason(ReasonCode.ACCEPTANCE_FAILED, f"acceptance failed: {how}")
        return fail(facts, reason, for_a_test(facts, pod))
    until: float | None = facts.deadline
    is_void = pod.is_disrupted or (pod.phase == "Failed" and not pod.has_passed)
    if is_void and not pod.terminating:
        # A kubelet turns pods away until the device plugin has come back after the new driver.
        again = (pod.creation_time.timestamp() if pod.creation_time else 0) + _PAUSE_SECONDS
        if not facts.now < again <= facts.now + _PAUSE_SECONDS:
            return Dismiss(pod)
        until = min(again, until or again)
    return Wait(Awaiting.ACCEPTANCE, f"its acceptance ({how})", until)


def _unclocked(facts: Facts, wait: Wait) -> Step:
    return write_if_needed(facts, Edit(annotations={facts.keys.acceptance_clock: None})) or wait


def _how_it_is(facts: Facts, pod: AcceptancePod) -> str:
    if pod.has_passed and facts.unvalidated:
        return f"pod {pod.name} has passed, but {facts.unvalidated}"
    waiting = (each.waiting for each in (*pod.init_containers, *pod.containers))
    detail = pod.verdict or pod.trouble or next(filter(None, waiting), "")
    phase = "terminating" if pod.terminating else pod.phase
    return f"pod {pod.name}: {detail}" if detail else f"pod {pod.name} is {phase}"


def _stem(facts: Facts) -> str:
    installed = facts.driver.installed
    tested = f"{facts.keys.holder} {facts.node.uid} {installed.digest if installed else ''}"
    return f"acceptance-{hashlib.sha256(tested.encode()).hexdigest()[:12]}-"


def _name_pod(facts: Facts) -> Edit:
    return Edit(annotations={facts.keys.acceptance: _stem(facts) + facts.node.resource_version})


def _tidy(facts: Facts, state: State | None) -> Edit:
    """A failed node keeps its pod, for the logs."""
    return Edit() if state is State.FAILED else Edit(annotations={facts.keys.acceptance: None})


def _dismiss_leftovers(facts: Facts) -> Dismiss | None:
    name = facts.note(facts.keys.acceptance)
    leftovers = (pod for pod in facts.acceptance_pods if pod.name != name and not pod.terminating)
    return next(map(Dismiss, leftovers), None)


ACCEPT = Stage(
    state=State.VALIDATION,
    name="acceptance",
    purpose="runs the policy's acceptance pod",
    decide=_decide,
    reads=Reads.PODS,
    clock=lambda keys: keys.acceptance_clock,
    timeout=lambda facts: rules.timeout_seconds if (rules := facts.procedure.acceptance) else 0,
    starts_own_clock=True,
    is_left_out=lambda facts: facts.procedure.acceptance is None,
    on_entry=_name_pod,
    tidy=_tidy,
    interrupt=_dismiss_leftovers,
)
