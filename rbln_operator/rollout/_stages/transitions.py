"""The writes that take a node from stage to stage, with its cordon, clocks and notes."""

from collections.abc import Mapping

from attrs import evolve

from ...kube import EMPTY
from ...nodes import HOLDS_SLOT, Edit, Reason, State
from .blame import Blame, blame_for
from .canary import CanaryRecord
from .facts import Facts, is_past_cordon
from .stage import Stage
from .steps import Cause, Rest, Step, Write

NO_REVISION = "none"
_LONGEST_REASON_BYTES = 400


def clipped(text: str) -> str:
    encoded = text.encode()
    if len(encoded) <= _LONGEST_REASON_BYTES:
        return text
    return encoded[:_LONGEST_REASON_BYTES].decode(errors="ignore") + "..."


def noting(notes: Mapping[str, str | None]) -> Write:
    return Write(Edit(annotations=notes))


def starting(facts: Facts, clock: str) -> dict[str, str]:
    return {clock: str(int(facts.now))}


def write_if_needed(facts: Facts, edit: Edit) -> Write | None:
    return Write(edit) if edit.changes(facts.node) else None


def advance(facts: Facts, notes: Mapping[str, str | None] = EMPTY) -> Write:
    """Go on to the next stage of the workflow."""
    later = facts.keys._workflow[facts.keys._workflow.index(facts.stage) + 1 :]
    stage = next(each for each in later if not each.is_left_out(facts))
    return finish(facts) if stage.state is State.DONE else _enter(facts, stage, None, notes)


def enter(
    facts: Facts,
    state: State,
    cordon: Edit | None = None,
    notes: Mapping[str, str | None] = EMPTY,
) -> Write:
    """Go to the first stage that has this state."""
    stage = next(each for each in facts.keys._workflow if each.state is state)
    return _enter(facts, stage, cordon, notes)


def _enter(
    facts: Facts, stage: Stage, cordon: Edit | None, notes: Mapping[str, str | None]
) -> Write:
    keys, here = facts.keys, facts.stage
    if is_past_cordon(stage.state) and stage.needs_cordon and not facts.is_past_cordon:
        cordon = held(facts)
    stopped: dict[str, str | None] = dict.fromkeys(keys._stage_notes)
    for earlier, later in ((here, stage), (stage, here)):
        # Keep the earlier stage's clock running. If it restarted here, a pod that keeps coming
        # back would bounce the node between the two stages with no timeout.
        if later.returns_to is earlier.state and earlier.clock:
            del stopped[earlier.clock(keys)]
    entry = {**stopped, keys.stage: stage.name or None, **_clock_for(facts, stage)}
    edit = _tidied(facts, stage.state) | keys.entering(stage.state) | Edit(annotations=entry)
    edit |= stage.on_entry(facts) | Edit(annotations=notes)
    return Write(cordon | edit if cordon else edit)


def repair(facts: Facts) -> Edit:
    """What an inherited or hand-edited node lacks: our hold, its cordon, or its clock."""
    stage, holder = facts.stage, facts.keys.holder
    cordon = held(facts) if stage.needs_cordon else facts.cordon.joined_by(holder).edit
    return cordon | Edit(annotations=_clock_for(facts, stage))


def enqueue(facts: Facts, cause: Cause) -> Write:
    keys, record = facts.keys, facts.canary
    if record is None or record.phase == "passed" or record.ring == "joined":
        record = None
    elif record.digest == facts.driver.lineage.digest:
        record = evolve(record, phase="upgrading")  # a failed soak stands until one passes
    else:
        # After a bad revision the node may advertise too few devices to be measured anew.
        record = CanaryRecord(devices=record.devices)
    notes = {keys.requested: None, keys.cause: cause.value}
    notes[keys.canary] = str(record) if record else None
    notes[keys.no_driver] = HOLDS_SLOT if facts.is_left_driverless else None
    notes |= retrying(facts) if cause is Cause.RETRY else {}
    return enter(facts, State.QUEUED, notes=no_attempt(facts) | notes)


def retrying(facts: Facts) -> dict[str, str | None]:
    """Notes a retry, and the revision that it is to clear, if one has failed and not the node."""
    keys = facts.keys
    failed = facts.note(keys.attempted_revision) if facts.cause == Cause.RETRY else NO_REVISION
    if facts.state is State.FAILED:
        is_local = keys._blame_of(facts.node).is_of_the_node
        failed = NO_REVISION if is_local else keys.failed_digest(facts.node)
    return {keys.cause: Cause.RETRY.value, keys.attempted_revision: failed}


def give_back(facts: Facts) -> Write:
    """Return to the queue. Only a node that has no driver to serve with stays out of service."""
    if _cannot_serve(facts):
        return enter(facts, State.QUEUED, notes=retrying(facts))
    return enter(facts, State.QUEUED, let_go(facts))


def finish(facts: Facts) -> Write:
    """Put the node back into service. A canary's soak begins."""
    keys, record, driver = facts.keys, facts.canary, facts.driver
    notes = no_attempt(facts) | {keys.cause: None}
    if facts.state not in (State.DONE, State.UNKNOWN):
        notes[keys.canary] = None
    if record and facts.is_past_cordon and driver.installed:
        pool, digest = driver.lineage.pool, driver.installed.digest
        if record.digest != digest:
            record = CanaryRecord(devices=record.devices, ring=record.ring)
        record = evolve(record, pool=pool, digest=digest, phase="settling", since=int(facts.now))
        notes[keys.canary] = str(record)
    return enter(facts, State.DONE, let_go(facts), notes)


def skip(facts: Facts, reason: Reason) -> Write:
    """Put the node back into service with its old driver. Without one, the node has failed."""
    if _cannot_serve(facts):
        return fail(facts, reason)
    keys, record = facts.keys, facts.canary
    notes = {
        keys.skip_reason: clipped(reason.text),
        keys.reason_code: reason.code.value,
        keys.canary: str(evolve(record, phase="failed")) if record and record.reason else None,
        keys.cause: Cause.OUTDATED.value if facts.driver.outdated else facts.cause,
    }
    return Write(enter(facts, State.SKIPPED, let_go(facts), notes | attempt(facts)).edit, reason)


def fail(facts: Facts, reason: Reason, blame: Blame | None = None) -> Write:
    blame = blame or blame_for(facts, reason.code)
    notes = {
        facts.keys.blame: None if blame is Blame.DRIVER else blame.value,
        facts.keys.failure_reason: clipped(reason.text),
        facts.keys.reason_code: reason.code.value,
        facts.keys.failure_step: facts.state.value,
    }
    return Write(enter(facts, State.FAILED, notes=notes | attempt(facts)).edit, reason)


def release(facts: Facts, *, minding_the_driver: bool = False) -> Step:
    """Leave the node as if there were no rollout. What failed, and why, stays readable.

    With `minding_the_driver` the rollout may come back, and must then know what it left undone.
    """
    keys = facts.keys
    readable = (keys.failure_reason, keys.failure_step, keys.trace)
    gone = Edit(annotations={key: None for key in keys._own_notes if key not in readable})
    edit = let_go(facts) | keys.entering(None) | gone | _tidied(facts, None)
    if minding_the_driver:
        soak = facts.note(keys.canary) if keys.soak_failure(facts.node) else None
        edit |= slot_if_driverless(facts) | Edit(annotations={keys.canary: soak})
    return write_if_needed(facts, edit) or Rest()


def slot_if_driverless(facts: Facts) -> Edit:
    """A node that we let go after taking its driver is out of service until another one works."""
    is_swapped = facts.is_past_cordon and not facts.can_turn_back
    is_ours = is_swapped or facts.is_unfit or facts.is_left_driverless
    note = HOLDS_SLOT if is_ours and facts.is_unproven else None
    return Edit(annotations={facts.keys.no_driver: note})


def held(facts: Facts) -> Edit:
    pin = facts.procedure.prevent_scale_down
    return facts.cordon.held_by(facts.keys.holder, prevent_scale_down=pin).edit


def let_go(facts: Facts) -> Edit:
    return facts.keys._releasing(facts.cordon, facts.node)


def attempt(facts: Facts) -> dict[str, str]:
    target = facts.driver.target
    return {facts.keys.attempted_revision: target.digest if target else NO_REVISION}


def no_attempt(facts: Facts) -> dict[str, str | None]:
    keys = facts.keys
    reasons = (keys.failure_reason, keys.failure_step, keys.skip_reason, keys.reason_code)
    return dict.fromkeys((*reasons, keys.blame, keys.attempted_revision))


def _cannot_serve(facts: Facts) -> bool:
    """The node's driver has failed, or is half-way between the installer and the reboot."""
    is_half_done = facts.driver.live_pod is None or facts.driver.unloaded
    awaits_reboot = facts.keys.reboot is not None and facts.is_past_cordon and is_half_done
    return facts.is_unfit or awaits_reboot


def _clock_for(facts: Facts, stage: Stage) -> dict[str, str]:
    if stage.clock is None or stage.starts_own_clock or not (timeout := stage.timeout(facts)):
        return {}
    if (started := facts.time_of(clock := stage.clock(facts.keys))) is not None:
        is_return = facts.stage.returns_to is stage.state
        if stage is facts.stage or (is_return and facts.now < started + timeout):
            return {}
    return starting(facts, clock)


def _tidied(facts: Facts, state: State | None) -> Edit:
    edit = Edit()
    for stage in facts.keys._workflow:
        if stage.tidy:
            edit |= stage.tidy(facts, state)
    return edit
