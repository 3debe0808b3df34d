"""The writes that take a node from state to state, with its cordon, clocks and notes."""

from collections.abc import Mapping

from attrs import evolve

from ..kube import EMPTY
from ..nodes import Cordon, Edit
from . import _wording as wording
from ._canary import Mark
from ._facts import Facts
from ._states import HOLDING, Cause, Keys, State
from ._steps import Rest, Step, Write

VALIDATION_SECONDS = 600
_NO_REVISION = "none"
_LONGEST_CLOCK = 11


class Moves:
    def __init__(self, facts: Facts, keys: Keys) -> None:
        self.facts, self.keys = facts, keys
        self.node, self.policy, self.driver = facts.node, facts.policy, facts.driver
        self.state = keys.state_of(self.node)
        self.cause = self.node.annotations.get(keys.cause)
        self.requested = self.node.annotations.get(keys.requested) == "true"
        self.mark = Mark.read(self.node, keys.canary)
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

    def started(self, state: State) -> int | None:
        return self.read_clock(self.clocks[state][0])

    def read_clock(self, key: str) -> int | None:
        text = self.node.annotations.get(key, "")
        return int(text) if text.isdecimal() and len(text) <= _LONGEST_CLOCK else None

    @property
    def deadline(self) -> float | None:
        """The first second in which this state's clock has run out."""
        started, timeout = self.started(self.state), self.clocks[self.state][1]
        return None if started is None or not timeout else started + timeout + 1

    @property
    def expired(self) -> bool:
        return self.deadline is not None and self.facts.now >= self.deadline

    def enter(
        self, state: State, cordon: Cordon | None = None, notes: Mapping[str, str | None] = EMPTY
    ) -> Write:
        """Change state, stop the old state's clock, and start the new one's."""
        stopped = self.no_clocks()
        if {self.state, state} == {State.EVICTION, State.RESTART}:
            # It runs on, or pods that keep coming back could send us to and fro for ever.
            del stopped[self.keys.eviction_clock]
        if (self.state, state) == (State.RESTART, State.EVICTION) and not self.driver.ready:
            notes = {self.keys.cause: Cause.RETRY.value, **notes}  # it cannot serve as it is
        annotations = {**stopped, self.keys.replace_pod: None, **self.clock_for(state), **notes}
        edit = self.keys.entering(state) | Edit(annotations=annotations)
        return Write(cordon.edit | edit if cordon else edit)

    def repair(self) -> Edit:
        """What an inherited or hand-edited node lacks: our hold, its cordon, or its clock."""
        if self.state in (State.VALIDATION, State.UNCORDON, State.FAILED):
            # From here on a person may put the node back into service.
            cordon = self.cordon.joined_by(self.keys.holder).edit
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
        return self.enter(State.QUEUED, notes={**notes, self.keys.canary: self.mark_to_queue()})

    def give_back(self) -> Write:
        """Return to the queue. Only a node whose driver had failed stays out of service."""
        return self.enter(State.QUEUED, None if self.cause == Cause.RETRY else self.let_go())

    def done(self) -> Write:
        notes: dict[str, str | None] = {**self.no_attempt(), self.keys.cause: None}
        if self.state is not State.DONE:
            notes[self.keys.canary] = self.mark_to_soak()
        return self.enter(State.DONE, self.let_go(), notes)

    def mark_to_queue(self) -> str | None:
        """After a bad revision the node may advertise too few devices to be measured anew."""
        mark = self.mark
        if mark is None or mark.phase == "passed":
            return None
        if mark.digest == self.driver.lineage.digest:
            return str(evolve(mark, phase="upgrading"))  # a failure stands until a soak passes
        return str(Mark(devices=mark.devices))

    def mark_to_upgrade(self) -> str | None:
        if not self.policy.canary or self.facts.pool_is_proven or self.driver.lineage.trusted:
            return None
        return str(self.mark or Mark(devices=self.facts.health.devices))

    def mark_to_soak(self) -> str | None:
        if not (self.mark and self.past_cordon and self.driver.installed):
            return None
        pool, digest = self.driver.lineage.pool, self.driver.installed.digest
        mark = self.mark if self.mark.digest == digest else Mark(devices=self.mark.devices)
        now = int(self.facts.now)
        return str(evolve(mark, pool=pool, digest=digest, phase="settling", since=now))

    def skip(self, reason: str) -> Write:
        if self.cause == Cause.RETRY:
            return self.fail(reason)  # it has no proven driver to go back into service with
        keys, mark = self.keys, self.mark
        notes = {
            keys.skip_reason: wording.clipped(reason),
            keys.canary: str(evolve(mark, phase="failed")) if mark and mark.reason else None,
            keys.cause: Cause.OUTDATED.value if self.driver.outdated else self.cause,
            **self.attempt(),
        }
        return Write(self.enter(State.SKIPPED, self.let_go(), notes).edit, reason)

    def fail(self, reason: str) -> Write:
        keys = self.keys
        notes = {keys.failure_reason: wording.clipped(reason), keys.failure_step: self.state.value}
        return Write(self.enter(State.FAILED, notes=notes | self.attempt()).edit, reason)

    def release(self) -> Step:
        """Leave the node as if there were no rollout. What failed, and why, stays readable."""
        keys = self.keys
        ours = (
            keys.cause,
            keys.skip_reason,
            keys.attempted_revision,
            keys.replace_pod,
            keys.canary,
        )
        notes = self.no_clocks() | dict.fromkeys(ours)
        return self.write_if_needed(
            self.let_go().edit | keys.entering(None) | Edit(annotations=notes)
        )

    def write_if_needed(self, edit: Edit) -> Step:
        return Write(edit) if edit.changes(self.node) else Rest()

    def held(self) -> Cordon:
        return self.cordon.held_by(
            self.keys.holder, prevent_scale_down=self.policy.prevent_scale_down
        )

    def let_go(self) -> Cordon:
        leave = self.cordon.left_by if self.has_requestor else self.cordon.released_by
        return leave(self.keys.holder)

    def clock_for(self, state: State) -> dict[str, str]:
        key, timeout = self.clocks.get(state, ("", 0))
        if not timeout:
            return {}
        if (started := self.started(state)) is not None:
            is_return = (self.state, state) == (State.RESTART, State.EVICTION)
            if state is self.state or (is_return and self.facts.now < started + timeout):
                return {}
        return {key: str(int(self.facts.now))}

    def no_clocks(self) -> dict[str, str | None]:
        return dict.fromkeys([self.keys.preparation_clock, *(k for k, _ in self.clocks.values())])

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
