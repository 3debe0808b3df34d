"""The state machine for a driver that only a reboot can load. Pure.

The node is emptied, a new driver pod stages its modules, and the node waits at a gate with its
boot ID saved. Passing the gate starts a clock, which is the order to reboot. From then on there
are two ways out, a new boot ID and the timeout, and each uses the approval up.
"""

from collections.abc import Callable, Collection, Mapping

from attrs import evolve

from ..kinds import Pod
from ..kube import EMPTY
from ..nodes import Cordon, Edit, Workload, blocks
from ..nodes._reboot import boot_ended_by
from . import _wording as wording
from ._facts import Facts
from ._machine import Machine
from ._states import Cause, Keys, RebootKeys, State
from ._steps import Awaiting, Dismiss, Reboot, Replace, Step, Wait, Write

UNHEALTHY_SECONDS = 300
_MOST_OLD_PODS = 8
_AFTER_THE_GATE = (State.RESTART, State.VALIDATION, State.FAILED)


class RebootMachine(Machine):
    def __init__(self, facts: Facts, keys: Keys, names: RebootKeys) -> None:
        notes = facts.node.annotations
        self.old_pods = notes.get(names.old_pods, "").split()
        if keys.state_of(facts.node) in _AFTER_THE_GATE:
            facts = _doubting(facts, self.old_pods)
        super().__init__(facts, keys)
        self.names, self.rules = names, facts.reboot
        self.clocks[State.DRAIN] = names.drain_clock, self.rules.drain.timeout_seconds
        self.clocks[State.REBOOT] = names.clock, self.rules.timeout_seconds
        self.saved_boot = notes.get(names.boot_id, "")
        self.has_booted = bool(self.saved_boot) and self.node.boot_id not in ("", self.saved_boot)
        is_at_gate = self.state is State.REBOOT and bool(self.saved_boot)
        self.is_ordered = is_at_gate and self.started(State.REBOOT) is not None
        self.is_recovery = self.cause == Cause.RECOVERY and not self.driver.unloaded

    def step(self) -> Step:
        if self.state is State.REBOOT and self.has_booted:
            return self.rebooted()
        if (pod := self.facts.rebooter) and not pod.terminating and not self.may_go_on(pod):
            return Dismiss(pod)
        if self.is_ordered:
            # Whatever the policy says by now: the node may go down at any moment.
            return self.rebooting()
        if self.cause == Cause.RECOVERY and self.driver.serving and self.is_before_the_reboot():
            return self.done()  # it has come right by itself
        return super().step()

    def methods(self) -> dict[State, Callable[[], Step]]:
        return super().methods() | {State.DRAIN: self.draining, State.REBOOT: self.at_the_gate}

    # The states.

    def idle(self) -> Step:
        driver, clock = self.driver, self.names.unhealthy_clock
        if not driver.loaded and driver.ready and driver.installed:
            return Write(Edit(annotations={self.names.loaded: driver.installed.digest}))
        if isinstance(step := super().idle(), Write):
            return step
        # A driver that never worked here is not one that a reboot would bring back.
        if not (driver.loaded and self.node.ready and self.is_staged() and not driver.ready):
            return (
                Write(Edit(annotations={clock: None})) if clock in self.node.annotations else step
            )
        if (since := self.read_clock(clock)) is None:
            return Write(Edit(annotations={clock: str(int(self.facts.now))}))
        if self.facts.now >= (due := since + UNHEALTHY_SECONDS + 1):
            return self.queue(Cause.RECOVERY)
        return Wait(Awaiting.DRIVER, f"its driver to recover ({wording.driver_pod(driver)})", due)

    def emptied(self) -> Step:
        return self.enter(State.DRAIN) if self.drains_all() or self.others() else self.staging()

    def draining(self) -> Step:
        if self.policy.selector_problem:
            return self.give_back()
        return self.emptying(self.everyone()) or self.staging()

    def staging(self) -> Step:
        """The end of eviction or the drain: only now, so that a skip leaves the old driver."""
        keys, driver, pod = self.keys, self.driver, self.driver.pod
        if (started := self.read_clock(keys.restart_clock)) is None:
            now = str(int(self.facts.now))
            notes = {keys.restart_clock: now, keys.replace_pod: self.hopeless_pod()}
            return Write(Edit(annotations=notes))
        is_hopeless = pod is not None and pod.uid == self.node.annotations.get(keys.replace_pod)
        if driver.current and self.is_staged() and not is_hopeless:
            return self.to_the_gate()
        about, timeout = wording.driver_pod(driver), self.policy.pod_restart_timeout_seconds
        deadline = started + timeout + 1 if timeout else None
        if deadline and self.facts.now >= deadline:
            return self.fail(f"the driver was not staged after {timeout}s: {about}")
        if pod and not pod.terminating and (is_hopeless or not driver.current):
            if driver.held_back:
                return Wait(Awaiting.DAEMON_SET, driver.held_back, deadline)
            return Replace(pod, driver.move)
        stuck = about if driver.stuck and pod and not pod.terminating else ""
        return Wait(Awaiting.DRIVER, f"its new driver to be staged ({about})", deadline, stuck)

    def at_the_gate(self) -> Step:
        if not self.node.boot_id:
            return Wait(Awaiting.NODE, "the node to report its boot ID")
        if (notes := self.before_the_boot()).changes(self.node):
            return Write(notes)
        if self.old_pod_remains():
            return self.enter(State.EVICTION)  # the version has changed again
        if not self.is_allowed():
            return Wait(Awaiting.APPROVAL, f"approval to reboot ({self.approval_command()})")
        if not self.is_staged():
            return Wait(Awaiting.DRIVER, f"its driver ({wording.driver_pod(self.driver)})")
        if obstacle := self.obstacle_to_disruption():
            return obstacle
        order = Edit(annotations={self.names.clock: str(int(self.facts.now))})
        return Write(order, event=("RebootStarted", f"Rebooting the node, reason={self.reason()}"))

    def rebooting(self) -> Step:
        if (repair := self.repair() | self.before_the_boot()).changes(self.node):
            return Write(repair)
        pod, source = self.facts.rebooter, self.driver.source
        if pod is None and (latecomers := self.emptying(self.everyone())):
            return latecomers
        wait = self.obstacle_to_disruption()
        if pod is not None:
            wait = Wait(Awaiting.REBOOT, f"a new boot ID (pod {pod.name} is {pod.phase})")
        if wait is None and source and not self.expired:
            return Reboot(self.saved_boot, source)
        wait = wait or Wait(Awaiting.REBOOT, "a new boot ID")
        if self.expired:
            return self.fail(
                f"reboot timeout: waited {self.rules.timeout_seconds}s for {wait.what}"
            )
        return evolve(wait, until=self.deadline)

    def rebooted(self) -> Step:
        """By our pod or by anybody else: the staged driver is the one that loads."""
        staged = self.driver.installed or self.driver.target
        notes = {**self.no_attempt(), self.names.loaded: staged.digest if staged else None}
        edit = self.enter(State.RESTART, notes=notes).edit
        return Write(edit, event=("RebootCompleted", f"The new boot ID is {self.node.boot_id}"))

    def restarting(self) -> Step:
        driver = self.driver
        if driver.outdated or (self.old_pod_remains() and driver.installed is None):
            return self.queue(Cause.RETRY)  # by way of the queue, which minds other holders
        # A newer template is not worth a second reboot.
        self.driver = evolve(driver, target=driver.installed or driver.target)
        return super().restarting()

    def skipped(self) -> Step:
        if self.cause == Cause.RECOVERY and self.driver.serving:
            return self.done()
        return super().skipped()

    def failed(self) -> Step:
        return self.rebooted() if self.has_booted else super().failed()

    # What the states ask.

    def is_before_the_reboot(self) -> bool:
        return self.state not in (*_AFTER_THE_GATE, State.UNCORDON, State.SKIPPED)

    def is_staged(self) -> bool:
        """It may be unable to become Ready while the old modules are loaded."""
        pod = self.driver.pod
        return pod is not None and not pod.terminating and pod.phase == "Running"

    def is_half_done(self) -> bool:
        """The node has no whole driver to go back into service with."""
        pod = self.driver.pod
        return self.past_cordon and (pod is None or pod.terminating or self.driver.unloaded)

    def is_allowed(self) -> bool:
        rules = self.rules
        unattended = rules.unattended_recovery if self.is_recovery else rules.unattended_upgrade
        return unattended or self.node.annotations.get(self.names.approval) == "true"

    def may_go_on(self, rebooter: Pod) -> bool:
        """One that has yet to start is withdrawn if the node is in use again."""
        is_in_use = bool(self.everyone() or self.facts.suspects) or not self.cordon.closed
        is_ordered = self.is_ordered and boot_ended_by(rebooter) == self.saved_boot
        return is_ordered and not (is_in_use and rebooter.phase == "Pending")

    def drains_all(self) -> bool:
        return self.rules.drain.enable or self.is_recovery

    def others(self) -> list[Workload]:
        """The pods that must be gone before a reboot, besides the occupants.

        Even with the drain off, those under a budget must: a reboot would go around it.
        """
        occupants, budgets = {pod.uid for pod in self.facts.occupants}, self.facts.budgets
        return [
            pod
            for pod in self.facts.pods
            if not (pod.uid in occupants or pod.is_daemon or pod.is_mirror)
            if self.drains_all() or any(budget.covers(pod) for budget in budgets)
        ]

    def everyone(self) -> list[Workload]:
        return [*self.facts.occupants, *self.others()]

    def blocked(self) -> str:
        """Also by the drain to come, so that no job is lost for a reboot that cannot happen."""
        drain = self.rules.drain
        found = blocks(self.others(), force=drain.force, delete_empty_dir=drain.delete_empty_dir)
        return super().blocked() or (
            wording.blocked(found, wording.DRAIN_REMEDIES) if found else ""
        )

    def reason(self) -> str:
        return "recovery" if self.is_recovery else "upgrade"

    def approval_command(self) -> str:
        return f"`kubectl annotate node {self.node.name} {self.names.approval}=true`"

    # The writes.

    def to_the_gate(self) -> Write:
        edit = self.enter(State.REBOOT).edit | self.before_the_boot()
        message = f"A reboot is required, reason={self.reason()}. Approve it with "
        event = ("RebootRequired", message + self.approval_command())
        return Write(edit, event=None if self.is_allowed() else event)

    def before_the_boot(self) -> Edit:
        """Notes the boot, and the containers whose being Ready will prove nothing after it."""
        pods, old = filter(None, [self.driver.pod, *self.facts.validators]), self.old_pods
        # One that is new and not Ready may be the first sign of the next boot.
        runs = {_run(pod) for pod in pods if pod.ready or not old} - set(old)
        notes = {
            self.names.boot_id: self.node.boot_id or self.saved_boot or None,
            self.names.old_pods: " ".join([*old, *sorted(runs)][-_MOST_OLD_PODS:]) or None,
        }
        return Edit(labels={self.names.required: "true"}, annotations=notes)

    def enter(
        self, state: State, cordon: Cordon | None = None, notes: Mapping[str, str | None] = EMPTY
    ) -> Write:
        return Write(self.tidied_for(state) | super().enter(state, cordon, notes).edit)

    def tidied_for(self, state: State | None) -> Edit:
        names = self.names
        is_over = {
            names.approval: self.state is State.REBOOT and (self.is_ordered or self.has_booted),
            names.boot_id: state is not State.FAILED,  # the node may yet come back
            names.old_pods: state not in _AFTER_THE_GATE,
            names.unhealthy_clock: state is not State.DONE,
        }
        notes = {key: None for key, over in is_over.items() if over}
        return Edit(labels={names.required: None}, annotations=notes)

    def clock_for(self, state: State) -> dict[str, str]:
        return {} if state is State.REBOOT else super().clock_for(state)

    def queue(self, cause: Cause) -> Write:
        """The retry of a recovery is a recovery, and reboots unattended only if those may."""
        is_same = self.state is State.FAILED and not self.has_new_digest()
        return super().queue(Cause.RECOVERY if self.cause == Cause.RECOVERY and is_same else cause)

    def give_back(self) -> Write:
        if self.is_half_done():
            return self.enter(State.QUEUED, notes={self.keys.cause: Cause.RETRY.value})
        return super().give_back()

    def skip(self, reason: str) -> Write:
        return self.fail(reason) if self.is_ordered or self.is_half_done() else super().skip(reason)

    def release(self) -> Step:
        """What is loaded stays noted, as it stays loaded."""
        step = super().release()
        edit = step.edit if isinstance(step, Write) else Edit()
        return self.write_if_needed(edit | self.tidied_for(None))


def _run(pod: Pod) -> str:
    """Names one run of the pod's containers. Times would not do: a node's clock is its own."""
    return f"{pod.uid}/{sum(each.restarts for each in pod.containers)}"


def _doubting(facts: Facts, old_pods: Collection[str]) -> Facts:
    """A pod's status outlasts a reboot, until the kubelet gets round to it."""

    def seen(pod: Pod) -> Pod:
        if _run(pod) not in old_pods:
            return pod
        containers = tuple(evolve(each, ready=False) for each in pod.containers)
        return pod.replace(ready=False, containers=containers)

    driver = evolve(facts.driver, pod=facts.driver.pod and seen(facts.driver.pod))
    return evolve(facts, driver=driver, validators=tuple(map(seen, facts.validators)))
