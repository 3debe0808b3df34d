"""A node that is done. As a canary, or for its ring, it may now have to stay healthy a while."""

from datetime import UTC, datetime

from attrs import evolve

from ...kube import encode
from ...nodes import Reason, ReasonCode, State
from .canary import CanaryRecord
from .facts import Facts
from .idle import queue_or_resume, say_whether_done
from .stage import Stage
from .steps import Awaiting, Rest, Step, Wait, Write
from .transitions import clipped, finish, noting, write_if_needed

# A canary's other pods start only after its upgrade, and take a while to advertise devices.
SETTLING_SECONDS = 600


def _decide(facts: Facts) -> Step:
    if step := queue_or_resume(facts):
        return step
    record, driver = facts.canary, facts.driver
    if record and record.ring == "joined" and (driver.lineage.trusted or not driver.serving):
        return noting({facts.keys.canary: None})
    if record is None or (record.phase == "passed" and (facts.limits.canary or facts.ring_soak)):
        return say_whether_done(facts) or _join(facts) or Rest()
    if record.ring is None:
        return write_if_needed(facts, finish(facts).edit) or _soak(facts, record)
    if isinstance(undone := say_whether_done(facts), Write):
        return undone
    step = _soak(facts, record)
    if undone is None or isinstance(step, Write):
        return step
    return evolve(undone, until=step.until if isinstance(step, Wait) else None)


def with_ring_soak(stage: Stage) -> Stage:
    """A node whose driver is not Ready is no longer done, but its lapse still counts."""

    def decide(facts: Facts) -> Step:
        return _decide(facts) if facts.canary and facts.canary.ring else stage.decide(facts)

    return evolve(stage, decide=decide)


def _join(facts: Facts) -> Write | None:
    """A node that got its revision without an upgrade may be the only one of its ring with it."""
    driver, known = facts.driver, facts.canary
    _, pool, digest, trusted = driver.lineage
    if trusted or not (facts.ring_soak and driver.serving) or (known and known.digest == digest):
        return None
    record = CanaryRecord(devices=0, pool=pool, digest=digest, phase="settling", ring="joined")
    return noting({facts.keys.canary: str(evolve(record, since=int(facts.now)))})


def _soak(facts: Facts, record: CanaryRecord) -> Step:
    canary, now = None if record.ring else facts.limits.canary, int(facts.now)
    halts = facts.limits.halts and record.ring != "joined"
    seconds = canary.soak_seconds if canary else facts.ring_soak

    def note(record: CanaryRecord | None) -> Write:
        return noting({facts.keys.canary: str(record) if record else None})

    if record.phase == "upgrading" or not (canary or seconds):
        has_proved = record.phase != "upgrading" and record.proves_pool and facts.limits.canary
        return note(evolve(record, phase="passed", reason="") if has_proved else None)
    if record.phase == "failed" and halts:
        return Rest()
    if not facts.node.ready:
        # A node that is down tells nothing of its driver. Its time starts again when it is back.
        unclocked = note(evolve(record, phase="settling", since=0))
        return write_if_needed(facts, unclocked.edit) or Wait(Awaiting.NODE, "the node to be Ready")
    if record.phase == "settling" and not record.since:
        return note(evolve(record, since=now))
    complaint, settled_by = facts.health.complaint(record), record.since + SETTLING_SECONDS
    # Over a whole ring and many hours, pods are restarted for reasons that are not the driver's.
    is_fatal = canary is not None if record.phase == "soaking" else now >= settled_by
    if complaint and halts and is_fatal:
        failed = note(evolve(record, phase="failed", reason=clipped(complaint)))
        return Write(failed.edit, Reason(ReasonCode.SOAK_FAILED, complaint))
    if complaint and record.phase == "settling":
        return Wait(Awaiting.SOAK, f"good health ({complaint})", settled_by if halts else None)
    if complaint:
        return note(evolve(record, phase="settling", since=now))
    if record.phase != "soaking":
        return note(evolve(record, phase="soaking", since=now, restarts=facts.health.restarts))
    # The soak's start was rounded down to a second.
    end = record.since + seconds + (1 if seconds else 0)
    if facts.now < end:
        moment = encode(datetime.fromtimestamp(end, UTC))
        return Wait(Awaiting.SOAK, f"its soak to end, at {moment}", end)
    if facts.ring_soak > seconds:
        return note(evolve(record, ring="canary-passed", reason=""))
    return note(evolve(record, phase="passed", reason=""))


SOAK = Stage(state=State.DONE, decide=_decide)
