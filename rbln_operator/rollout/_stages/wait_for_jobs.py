"""A cordoned node whose jobs may finish."""

from ...nodes import Reason, State, pod_names, some
from .facts import Facts
from .precheck import precheck
from .stage import Reads, Stage
from .steps import Awaiting, Probe, Step, Wait
from .transitions import advance, skip


def _decide(facts: Facts) -> Step:
    procedure = facts.procedure
    if (jobs := facts.awaited_jobs) and not facts.is_overdue:
        return Wait(Awaiting.JOBS, f"{pod_names(jobs)} to finish", facts.deadline)
    if mates := facts.open_mates:
        # The job's new pods would land there, and be evicted in their turn.
        return Wait(Awaiting.GANG, f"the other nodes of its gang to be cordoned ({some(mates, 3)})")
    if procedure.precheck_eviction and procedure.waiting.pod_selector:
        match precheck(facts):
            case Reason() as reason:
                return skip(facts, reason)
            case Probe() as probe:
                return probe
    return advance(facts)


WAIT_FOR_JOBS = Stage(
    state=State.WAIT_FOR_JOBS,
    purpose="lets the jobs of waitForCompletion finish",
    decide=_decide,
    reads=Reads.PODS | Reads.BUDGETS,
    can_turn_back=lambda _: True,
    clock=lambda keys: keys.wait_clock,
    timeout=lambda facts: facts.procedure.waiting.timeout_seconds,
)
