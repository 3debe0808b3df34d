"""A cordoned node loses the pods that use its accelerators."""

from collections.abc import Callable, Sequence

from ...nodes import Reason, ReasonCode, State, Workload
from .facts import Facts
from .precheck import BLOCKED
from .stage import Reads, Stage
from .steps import Awaiting, Evict, Step, Wait, Write
from .transitions import advance, skip

_FAILED = "pod eviction failed: "
_CLAIM_RETRY_SECONDS = 5


def evict(
    facts: Facts, pods: Sequence[Workload], give_up: Callable[[Facts, Reason], Write] = skip
) -> Step | None:
    """Evict these pods within the present stage's time. None once they are gone."""
    drain = facts.drain_of(pods)
    if not pods and not drain.unread:
        what = "an evicted pod that tolerates the cordon to stay away"
        seconds = facts.may_return_for
        return Wait(Awaiting.EVICTION, what, facts.now + seconds) if seconds else None
    # The pods of later stages count too, so that no job is lost for a reboot that cannot happen.
    if blocked := facts.why_blocked():
        return give_up(facts, Reason(ReasonCode.UNEVICTABLE_POD, BLOCKED + blocked))
    if refused := drain.refused_for_good:
        return give_up(facts, facts.drain_of(refused).holdouts().after(_FAILED))
    why = drain.holdouts()
    if facts.is_overdue:
        timeout = f"global timeout reached after {facts.stage.timeout(facts)}s: "
        return give_up(facts, why.after(_FAILED + timeout))
    what = f"pods to leave ({why.text})"
    if drain.unread:
        # A pod with an unread claim may block the drain, and then no pod should have been lost.
        return Wait(Awaiting.EVICTION, what, facts.now + _CLAIM_RETRY_SECONDS, code=why.code)
    return Evict(drain, Wait(Awaiting.EVICTION, what, facts.deadline, code=why.code))


EVICT = Stage(
    state=State.EVICTION,
    purpose="evicts the pods that use an accelerator",
    decide=lambda facts: evict(facts, facts.occupants) or advance(facts),
    can_turn_back=lambda _: True,
    reads=Reads.PODS | Reads.BUDGETS,
    clock=lambda keys: keys.eviction_clock,
    timeout=lambda facts: facts.procedure.eviction.timeout_seconds,
)
