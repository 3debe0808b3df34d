"""The upgrade state machine: a pure function from one node's facts to its next step."""

from collections.abc import Mapping

from ..kube import EMPTY
from ..nodes import Cordon, Edit, blocks
from . import _wording as wording
from ._facts import Facts
from ._states import HOLDER, HOLDING, Cause, Keys, State
from ._steps import AWAIT_SLOT, Awaiting, Evict, Replace, Rest, Step, Wait, Write

VALIDATION_SECONDS = 600
_CLAIM_RETRY_SECONDS = 5
_NO_REVISION = "none"
_LONGEST_CLOCK = 11


def decide(facts: Facts, keys: Keys) -> Step:
    return _Machine(facts, keys).step()


def admission(keys: Keys) -> Edit:
    """The write that starts a node's upgrade, once it has a slot."""
    return Edit(labels={keys.state: State.CORDON.value})


class _Machine:
    """One method for each state. Within a method, the first rule that applies wins."""

    def __init__(self, facts: Facts, keys: Keys) -> None:
        self.facts, self.keys = facts, keys
        self.node, self.policy, self.driver = facts.node, facts.policy, facts.driver
        self.state = keys.state_of(self.node)
        self.cause = self.node.annotations.get(keys.cause)
        self.requested = self.node.annotations.get(keys.requested) == "true"
        self.safe_load = bool(self.node.annotations.get(keys.safe_load))
        self.has_requestor = keys.requestor_mode in self.node.annotations
        self.past_cordon = self.state in HOLDING and self.state is not State.CORDON
        self.cordon = Cordon.of(
            self.node,
            keys.claims,
            adopt=self.policy.auto_upgrade and facts.managed,
            inherit=self.past_cordon,
        )
        self.clocks = {
            State.WAIT_FOR_JOBS: (keys.wait_clock, self.policy.waiting.timeout_seconds),
            State.EVICTION: (keys.eviction_clock, self.policy.eviction.timeout_seconds),
            State.RESTART: (keys.restart_clock, self.policy.pod_restart_timeout_seconds),
            State.VALIDATION: (keys.validation_clock, VALIDATION_SECONDS),
        }

    def step(self) -> Step:
        if not self.policy.auto_upgrade:
            return Rest() if self.state is State.FAILED else self.release()
        if not self.facts.managed or not (self.driver.pod or self.driver.expected):
            return self.release()
        if self.past_cordon and (repair := self.repair()).changes(self.node):
            return Write(repair)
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
        }[self.state]()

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
        return self.write_if_needed(self.done().edit)

    def queued(self) -> Step:
        if self.requested:
            cause = Cause.RETRY if self.cause == Cause.RETRY else Cause.REQUESTED
            return Write(Edit(annotations={self.keys.requested: None, self.keys.cause: cause}))
        if self.no_longer_needed():
            return self.done()
        has_slot = HOLDER in self.cordon.holders
        if not (obstacle := self.obstacle()):
            return Write(admission(self.keys)) if has_slot else AWAIT_SLOT
        if has_slot and not self.cordon.closed:
            return Write(self.let_go().edit)  # somebody put it back into service
        return obstacle

    def cordoning(self) -> Step:
        if self.no_longer_needed():
            return self.done()
        if self.policy.problem:
            return self.give_back()
        return self.enter(State.WAIT_FOR_JOBS, self.held())

    def waiting_for_jobs(self) -> Step:
        if self.policy.problem:
            return self.give_back()
        if (jobs := self.facts.awaited_jobs) and not self.expired:
            return Wait(Awaiting.JOBS, f"{wording.pod_names(jobs)} to finish", self.deadline)
        return self.enter(State.EVICTION)

    def evicting(self) -> Step:
        if self.policy.problem:
            return self.give_back()
        facts, rules = self.facts, self.policy.eviction
        occupants = facts.occupants
        if not occupants and not facts.suspects:
            return self.enter(State.RESTART, notes={self.keys.replace_pod: self.hopeless_pod()})
        if found := blocks(
            occupants, force=rules.force, delete_empty_dir=rules.delete_empty_dir_data
        ):
            return self.skip(wording.blocked(found))
        if refused := [
            p for p in occupants if p.uid in facts.refusals and facts.refusals[p.uid].final
        ]:
            return self.skip(f"pod eviction failed: {wording.holdouts(facts, refused)}")
        holdouts = wording.holdouts(facts, occupants)
        if self.expired:
            timeout = f"global timeout reached after {rules.timeout_seconds}s"
            return self.skip(f"pod eviction failed: {timeout}: {holdouts}")
        what = f"pods to leave ({holdouts})"
        if facts.suspects:
            # One of them may block the drain, and then no pod should have been lost.
            return Wait(Awaiting.EVICTION, what, facts.now + _CLAIM_RETRY_SECONDS)
        return Evict(tuple(occupants), Wait(Awaiting.EVICTION, what, self.deadline))

    def restarting(self) -> Step:
        driver, pod = self.driver, self.driver.pod
        about = wording.driver_pod(driver)
        if driver.current and driver.ready:
            return self.enter(State.VALIDATION)
        if self.expired:
            seconds = self.policy.pod_restart_timeout_seconds
            return self.fail(f"pod-restart timeout after {seconds}s: {about}")
        if pod is not None and not pod.terminating:
            if not driver.current or pod.uid == self.node.annotations.get(self.keys.replace_pod):
                if self.policy.problem or self.facts.occupants or self.facts.suspects:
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
            obstacle = f"pod {wording.some(unready, 3)} is not Ready"
        elif not validators:
            obstacle = "the node has no validator pod"
        elif self.cordon.closed and not self.cordon.ours and not self.has_requestor:
            return self.done()
        else:
            return self.enter(State.UNCORDON)
        if self.expired:
            return self.fail(f"driver validation timed out after {VALIDATION_SECONDS}s: {obstacle}")
        return Wait(Awaiting.VALIDATOR, f"validation ({obstacle})", self.deadline)

    def uncordoning(self) -> Step:
        if self.has_requestor:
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
            return self.enter(State.VALIDATION, notes=self.no_attempt())
        old_template = driver.installed and not driver.current and pod and not pod.terminating
        if self.requested or self.has_new_digest() or (at_restart and old_template):
            return self.queue(Cause.RETRY)
        return Rest()

    # What the states ask.

    def obstacle(self) -> Wait | None:
        """What keeps a queued node from starting, slots apart."""
        if self.node.labels.get(self.keys.skip) == "true":
            return Wait(Awaiting.SKIP_LABEL, f"the label {self.keys.skip} to be removed")
        if self.policy.problem:
            return Wait(Awaiting.POLICY, "the policy to be corrected")
        if not self.node.ready:
            # It could only run into a timeout, and then keep its slot from the others.
            return Wait(Awaiting.NODE, "the node to be Ready")
        if others := sorted(self.cordon.holders - {HOLDER}):
            return Wait(Awaiting.OTHER_HOLDER, f"{wording.some(others, 3)} to let go")
        if self.driver.held_back:
            return Wait(Awaiting.DAEMON_SET, self.driver.held_back)
        return None

    def no_longer_needed(self) -> bool:
        """The version was reverted, or the pod replaced by hand, before we touched the node."""
        untouched = HOLDER not in self.cordon.holders and not self.safe_load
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

    def started(self, state: State) -> int | None:
        text = self.node.annotations.get(self.clocks[state][0], "")
        return int(text) if text.isdecimal() and len(text) <= _LONGEST_CLOCK else None

    @property
    def deadline(self) -> float | None:
        """The first second in which this state's clock has run out."""
        started, timeout = self.started(self.state), self.clocks[self.state][1]
        return None if started is None or not timeout else started + timeout + 1

    @property
    def expired(self) -> bool:
        return self.deadline is not None and self.facts.now >= self.deadline

    # The writes.

    def enter(
        self, state: State, cordon: Cordon | None = None, notes: Mapping[str, str | None] = EMPTY
    ) -> Write:
        """Change state, stop the old state's clock, and start the new one's."""
        stopped = self.no_clocks()
        if {self.state, state} == {State.EVICTION, State.RESTART}:
            # It runs on, or pods that keep coming back could send us to and fro for ever.
            del stopped[self.keys.eviction_clock]
        annotations = {**stopped, self.keys.replace_pod: None, **self.clock_for(state), **notes}
        edit = Edit(labels={self.keys.state: state.value}, annotations=annotations)
        return Write(cordon.edit | edit if cordon else edit)

    def repair(self) -> Edit:
        """What an inherited or hand-edited node lacks: our hold, its cordon, or its clock."""
        if self.state not in (State.WAIT_FOR_JOBS, State.EVICTION, State.RESTART):
            # From here on a person may put the node back into service.
            cordon = self.cordon.joined_by(HOLDER).edit
        elif self.state is State.RESTART and not self.cordon.closed and self.old_pod_remains():
            return self.enter(State.EVICTION, self.held()).edit
        else:
            cordon = self.held().edit
        return cordon | Edit(annotations=self.clock_for(self.state))

    def old_pod_remains(self) -> bool:
        pod = self.driver.pod
        return pod is not None and not pod.terminating and not self.driver.current

    def queue(self, cause: Cause) -> Write:
        notes = {**self.no_attempt(), self.keys.requested: None, self.keys.cause: cause.value}
        return self.enter(State.QUEUED, notes=notes)

    def give_back(self) -> Write:
        """Return to the queue. Only a node whose driver had failed stays out of service."""
        return self.enter(State.QUEUED, None if self.cause == Cause.RETRY else self.let_go())

    def done(self) -> Write:
        return self.enter(State.DONE, self.let_go(), {**self.no_attempt(), self.keys.cause: None})

    def skip(self, reason: str) -> Write:
        notes = {self.keys.skip_reason: wording.clipped(reason), **self.attempt()}
        return Write(self.enter(State.SKIPPED, self.let_go(), notes).edit, reason)

    def fail(self, reason: str) -> Write:
        keys = self.keys
        notes = {keys.failure_reason: wording.clipped(reason), keys.failure_step: self.state.value}
        return Write(self.enter(State.FAILED, notes=notes | self.attempt()).edit, reason)

    def release(self) -> Step:
        """Leave the node as if there were no rollout. What failed, and why, stays readable."""
        keys = self.keys
        ours = (keys.cause, keys.skip_reason, keys.attempted_revision, keys.replace_pod)
        notes = self.no_clocks() | dict.fromkeys(ours)
        return self.write_if_needed(
            self.let_go().edit | Edit(labels={keys.state: None}, annotations=notes)
        )

    def write_if_needed(self, edit: Edit) -> Step:
        return Write(edit) if edit.changes(self.node) else Rest()

    def held(self) -> Cordon:
        return self.cordon.held_by(HOLDER, prevent_scale_down=self.policy.prevent_scale_down)

    def let_go(self) -> Cordon:
        return (
            self.cordon.left_by(HOLDER) if self.has_requestor else self.cordon.released_by(HOLDER)
        )

    def clock_for(self, state: State) -> dict[str, str]:
        key, timeout = self.clocks.get(state, ("", 0))
        runs_on = state is self.state or (self.state, state) == (State.RESTART, State.EVICTION)
        if not timeout or (runs_on and self.started(state) is not None):
            return {}
        return {key: str(int(self.facts.now))}

    def no_clocks(self) -> dict[str, str | None]:
        return dict.fromkeys(key for key, _ in self.clocks.values())

    def attempt(self) -> dict[str, str]:
        target = self.driver.target
        return {self.keys.attempted_revision: target.digest if target else _NO_REVISION}

    def first_attempt_note(self) -> Edit:
        is_noted = self.keys.attempted_revision in self.node.annotations
        return Edit() if is_noted else Edit(annotations=self.attempt())

    def no_attempt(self) -> dict[str, None]:
        keys = self.keys
        return dict.fromkeys(
            (keys.failure_reason, keys.failure_step, keys.skip_reason, keys.attempted_revision)
        )
