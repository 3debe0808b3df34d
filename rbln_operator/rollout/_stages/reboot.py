"""An empty node waits at a gate with its boot ID saved, and is then rebooted.

Passing the gate starts the stage's clock, which is the order to reboot. From then on there are two
ways out, a new boot ID and the timeout, and each uses the approval up.
"""

from collections.abc import Collection

from attrs import evolve

from ...kinds import Pod
from ...nodes import Edit, Reason, ReasonCode, State, boot_ended_by
from .evict import evict
from .facts import Facts
from .outcomes import FAILED
from .queue import obstacle_to_disruption
from .restart import RESTART
from .stage import Reads, Stage
from .steps import Awaiting, Cause, Dismiss, Reboot, Step, Wait, Write
from .transitions import (
    enqueue,
    enter,
    fail,
    finish,
    no_attempt,
    repair,
    retrying,
    starting,
    write_if_needed,
)

AFTER_THE_GATE = (State.RESTART, State.VALIDATION, State.FAILED)
_MOST_OLD_PODS = 8


def to_the_gate(facts: Facts) -> Write:
    message = f"A reboot is required, reason={_purpose(facts)}. Approve it with {_command(facts)}"
    event = None if _is_allowed(facts) else ("RebootRequired", message)
    return Write(enter(facts, State.REBOOT).edit, event=event)


def _at_the_gate(facts: Facts) -> Step:
    if not facts.node.boot_id:
        return Wait(Awaiting.NODE, "the node to report its boot ID")
    if noted := write_if_needed(facts, _before_the_boot(facts)):
        return noted
    if facts.unapproved:
        return facts.unapproved
    if facts.driver.old_pod_remains:
        return enter(facts, State.EVICTION)  # the version has changed again
    if not _is_allowed(facts):
        return Wait(Awaiting.APPROVAL, f"approval to reboot ({_command(facts)})")
    if not facts.driver.staged:
        return Wait(Awaiting.DRIVER, f"its driver ({facts.driver})")
    order = Edit(annotations=starting(facts, facts.keys._reboot.clock))
    event = "RebootStarted", f"Rebooting the node, reason={_purpose(facts)}"
    return obstacle_to_disruption(facts) or Write(order, event=event)


def _interrupt(facts: Facts) -> Step | None:
    if facts.state is State.REBOOT and _has_booted(facts):
        return _rebooted(facts)
    if (pod := facts.rebooter) and not pod.terminating and not _may_go_on(facts, pod):
        return Dismiss(pod)
    if _is_ordered(facts):
        return _rebooting(facts)  # whatever the policy says by now: the node may go down any moment
    is_before = facts.state not in (*AFTER_THE_GATE, State.UNCORDON, State.SKIPPED)
    if facts.cause == Cause.RECOVERY and facts.driver.serving and is_before:
        return finish(facts)  # the driver has come right by itself
    return None


def _rebooting(facts: Facts) -> Step:
    if repaired := write_if_needed(facts, repair(facts) | _before_the_boot(facts)):
        return repaired
    pod, source = facts.rebooter, facts.driver.source
    if pod is None and (latecomers := evict(facts, facts.leavers, give_up=fail)):
        return latecomers
    wait = obstacle_to_disruption(facts)
    if pod is not None:
        wait = Wait(Awaiting.REBOOT, f"a new boot ID (pod {pod.name} is {pod.phase})")
    if wait is None and source and not facts.is_overdue:
        return Reboot(_saved_boot(facts), source)
    wait = wait or Wait(Awaiting.REBOOT, "a new boot ID")
    if facts.is_overdue:
        text = f"reboot timeout: waited {facts.reboot.timeout_seconds}s for {wait.what}"
        return fail(facts, Reason(ReasonCode.REBOOT_TIMEOUT, text))
    return evolve(wait, until=facts.deadline)


def _rebooted(facts: Facts) -> Write:
    """Whether our pod or anybody else rebooted the node, the staged driver is the one to load."""
    staged = facts.driver.installed or facts.driver.target
    notes = no_attempt(facts) | {facts.keys._reboot.loaded: staged.digest if staged else None}
    notes |= retrying(facts) if facts.cause == Cause.RETRY else {}
    event = "RebootCompleted", f"The new boot ID is {facts.node.boot_id}"
    return Write(enter(facts, State.RESTART, notes=notes).edit, event=event)


def _restart(facts: Facts) -> Step:
    driver = facts.driver
    if driver.outdated or (driver.old_pod_remains and driver.installed is None):
        return enqueue(facts, Cause.RETRY)  # by way of the queue, which minds other holders
    # A newer template is not worth a second reboot.
    driver = evolve(driver, target=driver.installed or driver.target)
    return RESTART.decide(evolve(facts, driver=driver))


def _saved_boot(facts: Facts) -> str:
    return facts.note(facts.keys._reboot.boot_id) or ""


def _has_booted(facts: Facts) -> bool:
    return bool(saved := _saved_boot(facts)) and facts.node.boot_id not in ("", saved)


def _is_ordered(facts: Facts) -> bool:
    is_at_gate = facts.state is State.REBOOT and bool(_saved_boot(facts))
    return is_at_gate and facts.time_of(facts.keys._reboot.clock) is not None


def _is_allowed(facts: Facts) -> bool:
    rules = facts.reboot
    is_unattended = rules.unattended_recovery if facts.is_recovery else rules.unattended_upgrade
    return is_unattended or facts.note(facts.keys._reboot.approval) == "true"


def _may_go_on(facts: Facts, rebooter: Pod) -> bool:
    """A reboot pod that has yet to start is withdrawn if the node is in use again."""
    is_in_use = bool(facts.leavers or facts.suspects) or not facts.cordon.closed
    is_ordered = _is_ordered(facts) and boot_ended_by(rebooter) == _saved_boot(facts)
    return is_ordered and not (is_in_use and rebooter.phase == "Pending")


def _purpose(facts: Facts) -> str:
    return "recovery" if facts.is_recovery else "upgrade"


def _command(facts: Facts) -> str:
    return f"`kubectl annotate node {facts.node.name} {facts.keys._reboot.approval}=true`"


def _before_the_boot(facts: Facts) -> Edit:
    """Notes the boot, and the containers whose being Ready will prove nothing after it."""
    names, pods = facts.keys._reboot, filter(None, [facts.driver.pod, *facts.validators])
    old = (facts.note(names.old_pods) or "").split()
    # A container that is new and not Ready may be the first sign of the next boot.
    runs = {_run(pod) for pod in pods if pod.ready or not old} - set(old)
    notes = {
        names.boot_id: facts.node.boot_id or _saved_boot(facts) or None,
        names.old_pods: " ".join([*old, *sorted(runs)][-_MOST_OLD_PODS:]) or None,
    }
    return Edit(labels={names.required: "true"}, annotations=notes)


def _tidy(facts: Facts, state: State | None) -> Edit:
    """The note of what is loaded stays, as the driver stays loaded."""
    names = facts.keys._reboot
    is_over = {
        names.approval: facts.state is State.REBOOT and (_is_ordered(facts) or _has_booted(facts)),
        names.boot_id: state is not State.FAILED,  # the node may yet come back
        names.old_pods: state not in AFTER_THE_GATE,
        names.unhealthy_clock: state is not State.DONE,
    }
    notes = {key: None for key, over in is_over.items() if over}
    return Edit(labels={names.required: None}, annotations=notes)


def _run(pod: Pod) -> str:
    """Names one run of the pod's containers. Times would not do: a node's clock is its own."""
    return f"{pod.uid}/{sum(each.restarts for each in pod.containers)}"


def doubted(pod: Pod, old_pods: Collection[str]) -> Pod:
    """A pod's Ready outlasts a reboot, until the kubelet gets round to the pod."""
    if _run(pod) not in old_pods:
        return pod
    containers = tuple(evolve(each, ready=False) for each in pod.containers)
    return pod.replace(ready=False, containers=containers)


REBOOT = Stage(
    state=State.REBOOT,
    purpose="reboots the node, once that is approved",
    decide=_at_the_gate,
    reads=Reads.PODS | Reads.BUDGETS,
    clock=lambda keys: keys._reboot.clock,
    timeout=lambda facts: facts.reboot.timeout_seconds,
    starts_own_clock=True,
    on_entry=_before_the_boot,
    tidy=_tidy,
    interrupt=_interrupt,
)
RESTART_AFTER_REBOOT = evolve(
    RESTART,
    purpose="waits for the driver to load",
    decide=_restart,
    on_entry=lambda _: Edit(),
    can_turn_back=lambda _: False,
)
FAILED_UNTIL_REBOOT = evolve(
    FAILED, decide=lambda facts: _rebooted(facts) if _has_booted(facts) else FAILED.decide(facts)
)
