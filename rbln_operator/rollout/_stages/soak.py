"""A node that is done. If it is a canary, it must now stay healthy for a while."""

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
    record = facts.canary
    if record is None or (record.phase == "passed" and facts.limits.canary):
        return say_whether_done(facts) or Rest()
    return write_if_needed(facts, finish(facts).edit) or _soak(facts, record)


def _soak(facts: Facts, record: CanaryRecord) -> Step:
    canary, halts, now = facts.limits.canary, facts.limits.halts, int(facts.now)

    def note(record: CanaryRecord | None) -> Write:
        return noting({facts.keys.canary: str(record) if record else None})

    if canary is None or record.phase == "upgrading":
        return note(None)
    if record.phase == "failed" and halts:
        return Rest()
    if not facts.node.ready:
        # A node that is down tells nothing of its driver. Its time starts again when it is back.
        unclocked = note(evolve(record, phase="settling", since=0))
        return write_if_needed(facts, unclocked.edit) or Wait(Awaiting.NODE, "the node to be Ready")
    if record.phase == "settling" and not record.since:
        return note(evolve(record, since=now))
    complaint, settled_by = facts.health.complaint(record), record.since + SETTLING_SECONDS
    if complaint and halts and (record.phase == "soaking" or now >= settled_by):
        failed = note(evolve(record, phase="failed", reason=clipped(complaint)))
        return Write(failed.edit, Reason(ReasonCode.SOAK_FAILED, complaint))
    if complaint and record.phase == "settling":
        return Wait(Awaiting.SOAK, f"good health ({complaint})", settled_by if halts else None)
    if complaint:
        return note(evolve(record, phase="settling", since=now))
    if record.phase != "soaking":
        return note(evolve(record, phase="soaking", since=now, restarts=facts.health.restarts))
    # The soak's start was rounded down to a second.
    end = record.since + canary.soak_seconds + (1 if canary.soak_seconds else 0)
    if facts.now < end:
        moment = encode(datetime.fromtimestamp(end, UTC))
        return Wait(Awaiting.SOAK, f"its soak to end, at {moment}", end)
    return note(evolve(record, phase="passed", reason=""))


SOAK = Stage(state=State.DONE, decide=_decide)
