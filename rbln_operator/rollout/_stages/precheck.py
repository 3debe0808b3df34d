"""Whether a node's pods could all be evicted, found out before any of them is."""

from collections.abc import Collection, Sequence

from ...nodes import Budget, NodeDrain, Reason, ReasonCode, Workload, pod_names, some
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

    # Pods under one budget leave one after the other, so it need only ever let one go.
    needs = [(b, its) for b in facts.budgets if (its := [p for p in pods if _spends(p, b)])]
    if never := [
        _shortfall(b, its) for b, its in needs if b.observed and not b.capacity + b.allowed
    ]:
        return Reason(ReasonCode.DISRUPTION_BUDGET, BLOCKED + some(never, 3, joint="; "))
    if not_now := [_shortfall(budget, its) for budget, its in needs if not budget.allowed]:
        what = f"a budget to recover ({some(not_now, 3, joint='; ')})"
        return Wait(Awaiting.EVICTION, what, code=ReasonCode.DISRUPTION_BUDGET)
    return _dry_run(facts, pods, facts.drain_of(_refused(facts, pods)), _ASK_AGAIN_SECONDS)


def refused_evictions(facts: Facts, pods: Sequence[Workload], pause: int) -> Wait | Probe | None:
    """None unless the server would refuse to evict one of the pods, whatever their budgets."""
    pods = [pod for pod in pods if not pod.terminating]
    refused = [
        pod
        for pod in _refused(facts, pods)
        if not facts.refusals[pod.uid].by_budget and sum(b.covers(pod) for b in facts.budgets) < 2
    ]
    return _dry_run(facts, pods, NodeDrain(refused, refusals=facts.refusals), pause)


def _dry_run(
    facts: Facts, pods: Sequence[Workload], refused: NodeDrain, pause: int
) -> Wait | Probe | None:
    if unasked := [pod for pod in pods if pod.uid not in facts.probed]:
        return Probe(tuple(unasked))
    if not (refused.pods or refused.unread):
        return None
    code, why = refused.holdouts()
    what = f"a dry run of the evictions to pass ({why})"
    return Wait(Awaiting.EVICTION, what, facts.now + pause, code=code)


def _refused(facts: Facts, pods: Sequence[Workload]) -> list[Workload]:
    return [pod for pod in pods if pod.uid in facts.refusals]


def _spends(pod: Workload, budget: Budget) -> bool:
    return pod.healthy and budget.covers(pod)


def _shortfall(budget: Budget, pods: Sequence[Workload]) -> str:
    return (
        f"PodDisruptionBudget {budget.key} lets 0 pod(s) go, "
        f"and covers {len(pods)} here: {pod_names(pods)}"
    )
