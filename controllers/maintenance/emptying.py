"""The phases after the cordon: getting the node empty, and saying Ready only while it is."""

from attrs import evolve

from rbln_operator.kube import Selector
from rbln_operator.nodes import NodeDrain, pod_names, some

from . import api, drain
from .api import Phase
from .request import problem_of, was_handed_over
from .situation import Situation, stamp
from .steps import BeginDrain, PatchMetadata, SetStatus, Step


def reopened(here: Situation) -> Step:
    """A person's uncordon stands. Nothing is evicted from an open node, nor is it Ready."""
    notes = here.request.annotations
    if api.FOUND_CORDONED not in notes:
        return here.report(Phase.CORDON)  # `cordon` was turned on later
    if here.phase is Phase.WAIT and api.WAIT_CLOCK in notes:
        # The jobs that land meanwhile get the whole timeout.
        return PatchMetadata({"annotations": {api.WAIT_CLOCK: None}})
    what = f"{here.node.name} to be cordoned again: somebody has uncordoned it"
    return here.report(Phase.WAIT, f"Waiting for {what}. Cordon it, or delete this request")


def waiting(here: Situation) -> Step:
    if (wait := here.spec.wait_for_pod_completion) is None:
        return SetStatus(evolve(here.entering(Phase.DRAINING), wait_for_completion=()))
    if here.time_of(api.WAIT_CLOCK) is None:
        return stamp(api.WAIT_CLOCK, here.facts.now)
    if here.has_passed(here.deadline(api.WAIT_CLOCK, wait.timeout_seconds or None)):
        return here.report(Phase.DRAINING)
    status = evolve(here.entering(Phase.DRAINING), wait_for_completion=())
    return _awaiting_pods(here) or SetStatus(status, trusts_pods=True)


def draining(here: Situation) -> Step:
    facts = here.facts
    if step := _awaiting_pods(here):
        return step
    if (spec := here.spec.drain_spec) is None:
        return SetStatus(evolve(here.entering(Phase.READY), drain=None))
    if was_handed_over(here.request):
        return _awaiting_latecomers(here) or _report_ready(here)
    attempt = facts.attempt or drain.Attempt(spec)
    is_new = (
        attempt.spec != spec or here.status.drain is None or here.time_of(api.DRAIN_CLOCK) is None
    )
    selected = drain.selected(here.pods, spec)
    movable = [pod for pod in selected if not drain.stays(pod)]
    left = [pod for pod in movable if attempt.spec != spec or attempt.covers(pod)]
    # On an open node replacements are to be expected. On a cordoned one they go last.
    due = movable if here.spec.cordon else left
    left = left or due
    progress = drain.progress(None if is_new else here.status.drain, len(facts.pods), left)
    if not left and here.spec.cordon and facts.awaits_return:
        why = "Waiting to see whether an evicted pod that tolerates the cordon comes back"
        status = evolve(here.entering(Phase.DRAINING, why), drain=progress)
        return SetStatus(status, facts.now + facts.awaits_return)
    if not left:
        staying = tuple(filter(drain.stays, selected)) if spec.pod_eviction_filters else ()
        status = evolve(here.entering(Phase.READY), drain=progress)
        return SetStatus(status, trusts_pods=True, staying=staying)

    eviction = NodeDrain(left, facts.budgets, facts.refusals)
    obstacle = drain.obstacle(eviction, spec)
    why = obstacle or f"Waiting for pods to leave: {eviction.holdouts(most=5).text}"
    status = evolve(here.entering(Phase.DRAINING, why), drain=progress)
    deadline = here.deadline(api.DRAIN_CLOCK, spec.timeout_seconds or None)
    if is_new or here.has_passed(deadline):
        afresh = evolve(status, drain=drain.progress(None, len(facts.pods), due))
        return BeginDrain(afresh, attempt.followed_by(spec, due), "" if is_new else why)
    return SetStatus(status, deadline, evict=None if obstacle else eviction)


def ready(here: Situation) -> Step:
    if not here.request.annotations.get(api.READY_CLOCK):
        return stamp(api.READY_CLOCK, here.facts.now)
    if problem := problem_of(here.request):
        return here.report(Phase.READY, problem)
    # With no cordon, the requestor has chosen to let pods come.
    step = (_awaiting_pods(here) or _awaiting_latecomers(here)) if here.spec.cordon else None
    return step or _report_ready(here)


def _awaiting_pods(here: Situation) -> Step | None:
    """Later phases ask this too, as a pod may land or the wait be edited."""
    if (wait := here.spec.wait_for_pod_completion) is None:
        return None
    deadline = here.deadline(api.WAIT_CLOCK, wait.timeout_seconds or None)
    selector = Selector.parse(wait.pod_selector)
    awaited = [pod for pod in here.pods if selector.matches(pod.labels)]
    if not awaited or here.has_passed(deadline):
        return None
    status = here.entering(Phase.WAIT, f"Waiting for {pod_names(awaited)} to finish")
    status = evolve(status, wait_for_completion=drain.listed(awaited))
    return SetStatus(status, deadline, trusts_pods=here.phase is not Phase.WAIT)


def _awaiting_latecomers(here: Situation) -> Step | None:
    """Once the node has been handed over nothing is evicted: a pod may be the work itself."""
    spec = here.spec.drain_spec
    selected = drain.selected(here.pods, spec) if spec and here.spec.cordon else ()
    if not (late := [pod for pod in selected if not drain.stays(pod)]):
        return None
    toleration = next((pod.tolerates_cordon for pod in late if pod.tolerates_cordon), "")
    how = f" (the toleration `{toleration}` ignores the cordon)" if toleration else ""
    message = (
        f"Waiting for {pod_names(late)} to leave{how}. Nothing is evicted once a request has been "
        "Ready, as a pod may be the requestor's own; to drain again, remove the annotation "
        f"{api.READY_CLOCK}"
    )
    progress = drain.progress(None, len(here.facts.pods), late)
    status = evolve(here.entering(Phase.DRAINING, message), drain=progress)
    return SetStatus(status, trusts_pods=here.phase is not Phase.DRAINING)


def _report_ready(here: Situation) -> SetStatus:
    message = ""
    if here.request.terminating:
        others = some([each[:63] for each in here.spec.additional_requestors], 3)
        message = f"Waiting for {others} to leave additionalRequestors"
    elif here.time_of(api.READY_CLOCK) is None:
        message = f"It will not expire, as {api.READY_CLOCK} is not an RFC 3339 time"
    progress = here.status.drain and drain.progress(here.status.drain, 0, ())
    status = evolve(here.entering(Phase.READY, message), drain=progress)
    return SetStatus(status, trusts_pods=here.phase is not Phase.READY)
