"""Whether a node's pods could all be evicted, found out before any of them is."""

from collections.abc import Collection, Sequence

from ...nodes import Budget, Reason, ReasonCode, Workload, pod_names, some
from .facts import Facts
from .steps import Awaiting, Probe, Wait

BLOCKED = "pod eviction blocked: "
_ASK_AGAIN_SECONDS = 5


def precheck(facts: Facts, but: Collection[Workload] = ()) -> Reason | Wait | Probe | None:
    """None if the pods could go now, and a reason if they never could."""
    if blocked := facts.why_blocked(but):
        return Reason(ReasonCode.UNEVICTABLE_POD, BLOCKED + blocked)
    pods = [pod for pod in facts.leavers if not pod.terminating and pod not in but]
    if overlapping := [p for p in pods if sum(b.covers(p) for b in facts.budgets) > 1]:
        return facts.drain_of(overlapping).holdouts().after(BLOCKED)

    # A dry run spends no budget, so it would let ten pods pass on a budget of one.
    needs = [(b, [p for p in pods if p.healthy and b.covers(p)]) for b in facts.budgets]
    known = [(budget, its) for budget, its in needs if budget.observed]
    if never := [_shortfall(b, b.capacity, its) for b, its in known if len(its) > b.capacity]:
        return Reason(ReasonCode.DISRUPTION_BUDGET, BLOCKED + some(never, 3, joint="; "))
    if not_now := [_shortfall(b, b.allowed, its) for b, its in needs if len(its) > b.allowed]:
        what = f"a budget to recover ({some(not_now, 3, joint='; ')})"
        return Wait(Awaiting.EVICTION, what, code=ReasonCode.DISRUPTION_BUDGET)

    if unasked := [pod for pod in pods if pod.uid not in facts.probed]:
        return Probe(tuple(unasked))
    refused = facts.drain_of([pod for pod in pods if pod.uid in facts.refusals])
    if final := refused.refused_for_good:
        return facts.drain_of(final).holdouts().after(BLOCKED)
    if refused.pods or refused.unread:
        code, why = refused.holdouts()
        what = f"a dry run of the evictions to pass ({why})"
        return Wait(Awaiting.EVICTION, what, facts.now + _ASK_AGAIN_SECONDS, code=code)
    return None


def _shortfall(budget: Budget, allowed: int, pods: Sequence[Workload]) -> str:
    return (
        f"PodDisruptionBudget {budget.key} lets {allowed} pod(s) go, "
        f"and covers {len(pods)} here: {pod_names(pods)}"
    )
