"""How long the rest of a rollout takes, by the nodes that have lately been through it. Pure."""

from collections.abc import Iterable, Sequence
from statistics import median

from attrs import frozen

from ..rollout import Awaiting, Standing, State
from ._events import Event
from ._output import counted, duration

_MOST_SAMPLES = 20
_IN_TURN = (None, Awaiting.SLOT, Awaiting.ZONE, Awaiting.GANG)


@frozen
class Estimate:
    seconds: int | None
    """None if that cannot be told."""
    basis: str


def durations(starts: Iterable[Event], ends: Iterable[Event]) -> list[float]:
    """How long the latest upgrades took, in seconds."""
    began = {event.subject: event.time for event in sorted(starts, key=lambda e: e.time)}
    spans = (
        (end.time - began[end.subject]).total_seconds()
        for end in sorted(ends, key=lambda e: e.time)
        if end.subject in began
    )
    return [span for span in spans if span >= 0][-_MOST_SAMPLES:]


def estimate(
    nodes: Sequence[Standing], in_flight: int, samples: Sequence[float], obstacle: str = ""
) -> Estimate:
    """It goes by how many are in flight now, so whatever limits that number is allowed for."""
    queued = [each for each in nodes if each.state is State.QUEUED]
    in_turn = sum(each.awaiting in _IN_TURN for each in queued)
    if obstacle:
        return Estimate(None, obstacle)
    if any(each.awaiting is Awaiting.CANARY for each in queued):
        return Estimate(None, "the canaries have yet to pass")
    if not in_flight:
        return Estimate(None, "no node is in flight")
    if (with_jobs := sum(each.awaiting is Awaiting.JOBS for each in nodes)) == in_flight:
        return Estimate(None, "it depends on when jobs end")
    if not samples:
        return Estimate(None, "no recent event shows how long a node takes")
    each = max(median(samples), 1)
    basis = f"{in_flight} at a time, {duration(each)} each by the last {len(samples)}"
    if with_jobs:
        basis += f"; longer if the jobs on {counted(with_jobs, 'node')} run long"
    if held := len(queued) - in_turn:
        basis += f"; without {counted(held, 'node')} held up by something else"
    # A node in flight is half-way, on average.
    return Estimate(round(each * (0.5 + in_turn / in_flight)), basis)
