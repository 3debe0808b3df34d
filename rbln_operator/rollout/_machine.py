"""The upgrade state machine. Pure."""

from collections.abc import Callable, Sequence

from attrs import evolve

from ..nodes import Edit, Workload, blocks, pod_names, some
from . import _wording as wording
from ._canary import SETTLING_SECONDS, Mark
from ._moves import VALIDATION_SECONDS, Moves
from ._preparation import Hopeless, precheck, prepull
from ._states import Cause, State
from ._steps import AWAIT_SLOT, Awaiting, Evict, Probe, Pull, Replace, Rest, Step, Wait, Write

_CLAIM_RETRY_SECONDS = 5
_LASTING = (Awaiting.SKIP_LABEL, Awaiting.NODE, Awaiting.OTHER_HOLDER)


class Machine(Moves):
    """One method for each state. Within a method, the first rule that applies wins."""

    def step(self) -> Step:
        if not self.policy.auto_upgrade:
            return Rest() if self.state is State.FAILED and self.facts.managed else self.release()
        if not self.facts.managed or not (self.driver.pod or self.driver.expected):
            return self.release()
        if self.past_cordon and (repair := self.repair()).changes(self.node):
            return Write(repair)
        return self.methods()[self.state]()

    def methods(self) -> dict[State, Callable[[], Step]]:
        return {
            State.UNKNOWN: self.idle,
            State.DONE: self.idle,
            State.QUEUED: self.queued,
            State.CORDON: self.cordoning,
            State.WAIT_FOR_JOBS: self.waiting_for_jobs,
            State.EVICTION: self.evicting,
            State.RESTART: self.restarting,
            State.VALIDATION: self.validating,
            State.UNCORDON: self.uncordoning,
            State.SKIPPED: self.skipped,
            State.FAILED: self.failed,
        }

    # The states.

    def idle(self) -> Step:
        if self.driver.pod is None and self.state is State.UNKNOWN:
            return self.write_if_needed(self.let_go().edit)
        if self.requested:
            return self.queue(Cause.REQUESTED)
        if self.safe_load:
            return self.queue(Cause.SAFE_LOAD)
        if self.driver.outdated:
            return self.queue(Cause.OUTDATED)
        if self.driver.cannot_prepare and self.facts.occupants:
            return self.queue(Cause.IN_USE)
        if (tidy := self.done().edit).changes(self.node):
            return Write(tidy)
        return self.soaking(self.mark) if self.mark else Rest()

    def soaking(self, mark: Mark) -> Step:
        canary, halts, now = self.policy.canary, self.policy.halts, int(self.facts.now)

        def note(mark: Mark | None, reason: str = "") -> Write:
            return Write(Edit(annotations={self.keys.canary: str(mark) if mark else None}), reason)

        if canary is None or mark.phase == "upgrading":
            return note(None)
        if mark.phase == "passed" or (mark.phase == "failed" and halts):
            return Rest()
        complaint = self.facts.health.complaint(mark)
        settled_by = mark.since + SETTLING_SECONDS
        if complaint and halts and (mark.phase == "soaking" or now >= settled_by):
            return note(evolve(mark, phase="failed", reason=wording.clipped(complaint)), complaint)
        if complaint and mark.phase == "settling":
            return Wait(Awaiting.SOAK, f"good health ({complaint})", settled_by if halts else None)
        if complaint:
            return note(evolve(mark, phase="settling", since=now))
        if mark.phase != "soaking":
            restarts = self.facts.health.restarts
            return note(evolve(mark, phase="soaking", since=now, restarts=restarts))
        # The start was rounded down to a second.
        if self.facts.now < (end := mark.since + canary.soak_seconds + bool(canary.soak_seconds)):
            return Wait(Awaiting.SOAK, f"its soak to end, at {wording.moment(end)}", end)
        return note(evolve(mark, phase="passed", reason=""))

    def queued(self) -> Step:
        if self.requested:
            cause = Cause.RETRY if self.cause == Cause.RETRY else Cause.REQUESTED
            return Write(Edit(annotations={self.keys.requested: None, self.keys.cause: cause}))
        if self.no_longer_needed():
            return self.done()
        has_slot = self.keys.holder in self.cordon.holders
        if not (obstacle := self.obstacle()):
            return Write(self.keys.entering(State.CORDON)) if has_slot else AWAIT_SLOT
        if has_slot and not self.cordon.closed:
            return Write(self.let_go().edit)  # somebody put it back into service
        return obstacle

    def cordoning(self) -> Step:
        if self.no_longer_needed():
            return self.done()
        if self.policy.selector_problem:
            return self.give_back()
        facts, policy = self.facts, self.policy
        # Jobs that we wait for will be gone by themselves, or checked again afterwards.
        pods = [pod for pod in facts.occupants if pod not in facts.awaited_jobs]
        if policy.precheck_eviction and (finding := precheck(facts, pods)):
            return self.preparing(finding, policy.eviction.timeout_seconds, "pod eviction blocked")
        if policy.pre_pull_image and (pulling := prepull(facts)):
            timeout = policy.pod_restart_timeout_seconds
            return self.preparing(pulling, timeout, "image pre-pull failed")
        notes = {self.keys.canary: self.mark_to_upgrade()}
        return self.enter(State.WAIT_FOR_JOBS, self.held(), notes)

    def preparing(self, finding: Hopeless | Step, timeout: int, failure: str) -> Step:
        if isinstance(finding, Hopeless):
            return self.skip(finding.reason)
        if not isinstance(finding, Wait | Pull) or not timeout:
            return finding
        clock = self.keys.preparation_clock
        if (started := self.read_clock(clock)) is None:
            return Write(Edit(annotations={clock: str(int(self.facts.now))}))
        if self.facts.now >= (deadline := started + timeout + 1):
            what = finding.what if isinstance(finding, Wait) else "a pod to pull it with"
            return self.skip(f"{failure}: waited {timeout}s for {what}")
        if isinstance(finding, Pull):
            return finding
        return evolve(finding, until=min(deadline, finding.until or deadline))

    def waiting_for_jobs(self) -> Step:
        if self.policy.selector_problem:
            return self.give_back()
        if (jobs := self.facts.awaited_jobs) and not self.expired:
            return Wait(Awaiting.JOBS, f"{pod_names(jobs)} to finish", self.deadline)
        if self.policy.precheck_eviction and self.policy.waiting.pod_selector:
            match precheck(self.facts, self.facts.occupants):
                case Hopeless(reason):
                    return self.skip(reason)
                case Probe() as probe:
                    return probe
        return self.enter(State.EVICTION)

    def evicting(self) -> Step:
        if self.policy.selector_problem:
            return self.give_back()
        return self.emptying(self.facts.occupants) or self.emptied()

    def emptied(self) -> Step:
        return self.enter(State.RESTART, notes={self.keys.replace_pod: self.hopeless_pod()})

    def emptying(self, pods: Sequence[Workload]) -> Step | None:
        """Evict these within the present state's time. None once they are gone."""
        facts = self.facts
        if not pods and not facts.suspects:
            return None
        if blocked := self.blocked():
            return self.skip(blocked)
        if refused := [p for p in pods if p.uid in facts.refusals and facts.refusals[p.uid].final]:
            return self.skip(f"pod eviction failed: {wording.holdouts(facts, refused)}")
        holdouts = wording.holdouts(facts, pods)
        if self.expired:
            timeout = f"global timeout reached after {self.clocks[self.state][1]}s"
            return self.skip(f"pod eviction failed: {timeout}: {holdouts}")
        what = f"pods to leave ({holdouts})"
        if facts.suspects:
            # One of them may block the drain, and then no pod should have been lost.
            return Wait(Awaiting.EVICTION, what, facts.now + _CLAIM_RETRY_SECONDS)
        return Evict(tuple(pods), Wait(Awaiting.EVICTION, what, self.deadline))

    def restarting(self) -> Step:
        driver, pod = self.driver, self.driver.pod
        about = wording.driver_pod(driver)
        if driver.current and driver.ready:
            return self.enter(State.VALIDATION)
        if self.expired:
            seconds = self.policy.pod_restart_timeout_seconds
            about += f", and we waited for {driver.held_back}" if driver.held_back else ""
            return self.fail(f"pod-restart timeout after {seconds}s: {about}")
        if pod is not None and not pod.terminating:
            if not driver.current or pod.uid == self.node.annotations.get(self.keys.replace_pod):
                if self.policy.selector_problem or self.facts.occupants or self.facts.suspects:
                    return self.enter(State.EVICTION)
                if driver.held_back:
                    return Wait(Awaiting.DAEMON_SET, driver.held_back, self.deadline)
                return Replace(pod, driver.move)
            if self.safe_load:
                return Write(Edit(annotations={self.keys.safe_load: None}))
            if driver.crash_looping:
                return self.fail(f"driver pod crash-looping: {about}")
        stuck = about if driver.stuck and pod and not pod.terminating else ""
        return Wait(Awaiting.DRIVER, f"its new driver ({about})", self.deadline, stuck)

    def validating(self) -> Step:
        if self.safe_load:
            return Write(Edit(annotations={self.keys.safe_load: None}))
        validators = self.facts.validators
        unready = [pod.name for pod in validators if pod.terminating or not pod.ready]
        if not self.driver.ready:
            obstacle = wording.driver_pod(self.driver)
        elif unready:
            obstacle = f"pod {some(unready, 3)} is not Ready"
        elif not validators:
            obstacle = "the node has no validator pod"
        elif self.cordon.closed and not self.cordon.ours and not self.has_requestor:
            return self.done()
        else:
            return self.enter(State.UNCORDON)
        if self.driver.outdated:
            return self.queue(Cause.RETRY)  # or the new revision would be blamed for this one
        if self.expired:
            return self.fail(f"driver validation timed out after {VALIDATION_SECONDS}s: {obstacle}")
        return Wait(Awaiting.VALIDATOR, f"validation ({obstacle})", self.deadline)

    def uncordoning(self) -> Step:
        if self.has_requestor and self.cordon.closed:
            return Wait(
                Awaiting.REQUESTOR, f"whoever set {self.keys.requestor_mode} to uncordon it"
            )
        return self.done()

    def skipped(self) -> Step:
        if (tidy := self.let_go().edit | self.first_attempt_note()).changes(self.node):
            return Write(tidy)
        if self.requested:
            return self.queue(Cause.REQUESTED)
        if self.has_new_digest():
            return self.queue(Cause.OUTDATED)
        if self.driver.serving and self.cause in (None, Cause.OUTDATED, Cause.IN_USE):
            return self.done()  # its pod was replaced by hand
        return Rest()

    def failed(self) -> Step:
        driver, pod = self.driver, self.driver.pod
        if (note := self.first_attempt_note()).changes(self.node):
            return Write(note)
        at_restart = self.node.annotations.get(self.keys.failure_step) == State.RESTART
        if at_restart and driver.current and driver.ready:
            notes = {**self.no_attempt(), self.keys.cause: Cause.RETRY.value}
            return self.enter(State.VALIDATION, notes=notes)
        old_template = driver.installed and not driver.current and pod and not pod.terminating
        if not (self.requested or self.has_new_digest() or (at_restart and old_template)):
            return Rest()
        # One that may be unable to start for long stays failed, where people and `Halt` see it.
        obstacle = self.obstacle()
        return obstacle if obstacle and obstacle.kind in _LASTING else self.queue(Cause.RETRY)

    # What the states ask.

    def obstacle(self) -> Wait | None:
        """What keeps a queued node from starting, slots apart."""
        if self.node.labels.get(self.keys.skip) == "true":
            return Wait(Awaiting.SKIP_LABEL, f"the label {self.keys.skip} to be removed")
        if obstacle := self.obstacle_to_disruption():
            return obstacle
        if self.driver.held_back:
            return Wait(Awaiting.DAEMON_SET, self.driver.held_back)
        return None

    def obstacle_to_disruption(self) -> Wait | None:
        """What holds up both the start of an upgrade and a reboot."""
        if self.policy.selector_problem:
            return Wait(Awaiting.POLICY, "the policy to be corrected")
        if not self.node.ready:
            # It could only run into a timeout, and then keep its slot from the others.
            return Wait(Awaiting.NODE, "the node to be Ready")
        if others := sorted(self.cordon.holders - {self.keys.holder}):
            return Wait(Awaiting.OTHER_HOLDER, f"{some(others, 3)} to let go")
        return None

    def blocked(self) -> str:
        """Why no pod is to be evicted: some that would have to be may not."""
        pods, rules = self.facts.occupants, self.policy.eviction
        found = blocks(pods, force=rules.force, delete_empty_dir=rules.delete_empty_dir_data)
        return wording.blocked(found) if found else ""

    def no_longer_needed(self) -> bool:
        """The version was reverted, or the pod replaced by hand, before we touched the node."""
        untouched = self.keys.holder not in self.cordon.holders and not self.safe_load
        return untouched and self.cause == Cause.OUTDATED and self.driver.serving

    def hopeless_pod(self) -> str | None:
        """The UID of a pod that is current, but would only fail the same way if it were kept."""
        driver = self.driver
        had_its_chance = self.cause == Cause.RETRY or driver.stuck or driver.crash_looping
        if (
            driver.pod
            and driver.current
            and had_its_chance
            and not (driver.ready or self.safe_load)
        ):
            return driver.pod.uid
        return None

    def has_new_digest(self) -> bool:
        target, pod = self.driver.target, self.driver.pod
        is_orphan = pod is not None and pod.controller is None
        attempted = self.node.annotations.get(self.keys.attempted_revision)
        return target is not None and not is_orphan and target.digest != attempted
