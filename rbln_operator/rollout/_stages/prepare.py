"""An admitted node, before its cordon. Bad news that is found here costs no workload."""

from attrs import evolve

from ...kinds import DaemonSet, Pod
from ...kube import Manifest
from ...nodes import Reason, ReasonCode, State, node_pod
from .canary import CanaryRecord
from .facts import Facts
from .precheck import BLOCKED, precheck
from .stage import Reads, Stage
from .steps import Awaiting, Pull, Step, Wait
from .transitions import advance, noting, skip, starting

_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
# A kubelet comes to these only once it has the image.
_PULLED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NEVER_RAN = "ContainerStatusUnknown"
_LONGEST_PAUSE = 60
_PULL, _IMAGE = "pull", "rbln-operator/image"
_NOT_PULLED = Reason(ReasonCode.IMAGE_PULL, "image pre-pull failed: ")


def _decide(facts: Facts) -> Step:
    procedure = facts.procedure
    # The jobs that we wait for will be gone by themselves, or checked again afterwards.
    if procedure.precheck_eviction and (finding := precheck(facts, but=facts.awaited_jobs)):
        blocked = Reason(ReasonCode.EVICTION_REFUSED, BLOCKED)
        return _within(facts, procedure.eviction.timeout_seconds, finding, blocked)
    if procedure.pre_pull_image and (pulling := _prepull(facts)):
        # If no node can pull the image, this one waits on, and so keeps the rest in the queue.
        timeout = 0 if facts.pulls_are_failing else procedure.pod_restart_timeout_seconds
        return _within(facts, timeout, pulling, _NOT_PULLED)
    return advance(facts, {facts.keys.canary: _soak_ahead(facts)})


def _soak_ahead(facts: Facts) -> str | None:
    is_canary = facts.limits.canary and not facts.pool_is_proven
    if facts.driver.lineage.trusted or not (is_canary or facts.ring_soak):
        return None
    record = facts.canary or CanaryRecord(devices=facts.health.devices)
    return str(evolve(record, ring=None if is_canary else "upgraded"))


def _within(facts: Facts, timeout: int, finding: Reason | Step, failure: Reason) -> Step:
    """Act on what a check has found. The clock starts only once there is something to wait for."""
    if isinstance(finding, Reason):
        return skip(facts, finding)
    if not isinstance(finding, Wait | Pull):
        return finding
    if facts.time_of(clock := facts.keys.preparation_clock) is None:
        return noting(starting(facts, clock))
    if (deadline := facts.deadline_of(clock, timeout)) is None:
        return finding
    wait = finding if isinstance(finding, Wait) else Wait(Awaiting.IMAGE, "a pod to pull it with")
    if facts.now >= deadline:
        text = f"{failure.text}waited {timeout}s for {wait.what}"
        return skip(facts, Reason(wait.code or failure.code, text))
    return evolve(wait, until=min(deadline, wait.until or deadline)) if wait is finding else finding


def _prepull(facts: Facts) -> Reason | Wait | Pull | None:
    """None once the node has the new driver's image."""
    source, pod = facts.driver.source, facts.puller
    if source is None or facts.driver.current:
        return None
    image = source.containers[0].image
    if pod is None:
        return Pull(source)
    # A webhook may have added containers, or pointed ours at a mirror.
    container = next((each for each in pod.containers if each.name == _PULL), pod.containers[0])
    if pod.annotations.get(_IMAGE, container.image) != image:
        return Pull(source)
    if container.waiting in _NEVER_PULLED:
        return Reason(_NOT_PULLED.code, f"{_NOT_PULLED.text}{image} is in {container.waiting}")
    has_run = container.terminated and container.exit_reason != _NEVER_RAN
    is_running = pod.phase == "Running" and not (container.waiting or container.terminated)
    if has_run or is_running or container.waiting in _PULLED:
        return None
    if pod.phase == "Failed":
        if facts.now >= (again := _next_try(facts, pod)):
            return Pull(source)
        why = f"the kubelet refused pod {pod.name}, or evicted it"
        return Wait(Awaiting.IMAGE, f"{image} to be pulled ({why})", again)
    is_stuck = container.waiting not in ("", "ContainerCreating")
    why = f" (it is in {container.waiting})" if is_stuck else ""
    return Wait(Awaiting.IMAGE, f"{image} to be pulled{why}")


def _next_try(facts: Facts, failed: Pod) -> float:
    """Each pause is as long as all the tries before it took."""
    born = failed.creation_time.timestamp() if failed.creation_time else 0
    began = facts.time_of(facts.keys.preparation_clock) or born
    return min(born, facts.now) + min(max(born - began, 2), _LONGEST_PAUSE)


def puller(facts: Facts, source: DaemonSet) -> Manifest:
    """A pod that makes the kubelet pull the driver's image, and does nothing with it."""
    container = {
        "name": _PULL,
        "command": ["/bin/sh", "-c", "true"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    labels, notes = {facts.keys.prepull: "true"}, {_IMAGE: source.containers[0].image}
    metadata = {"name": f"prepull-{facts.node.uid}", "labels": labels, "annotations": notes}
    return node_pod(facts.node, source, metadata, container, {"terminationGracePeriodSeconds": 0})


PREPARE = Stage(
    state=State.CORDON,
    purpose="checks what can be checked, and cordons the node",
    decide=_decide,
    reads=Reads.PODS | Reads.BUDGETS,
    can_turn_back=lambda _: True,
    clock=lambda keys: keys.preparation_clock,
    starts_own_clock=True,
)
