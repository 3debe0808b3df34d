"""The status that a kubelet would write for a pod."""

from datetime import UTC, datetime
from typing import Any

from ..kinds import Container, Pod


def starting(pod: Pod, index: int, *, restarts: int = 0) -> dict[str, Any]:
    """The init containers before `index` are done, and that one runs."""
    states = [_terminated()] * index + [_running()]
    states += [_waiting("PodInitializing")] * len(pod.init_containers)
    return _status(pod, "Pending", states, _waiting("PodInitializing"), restarts=restarts)


def stuck(pod: Pod, reason: str, *, restarts: int = 0) -> dict[str, Any]:
    """The main containers cannot start, or keep ending."""
    phase = "Running" if restarts else "Pending"
    return _status(pod, phase, _initialised(pod), _waiting(reason), restarts=restarts)


def running(pod: Pod, *, ready: bool, restarts: int = 0) -> dict[str, Any]:
    return _status(pod, "Running", _initialised(pod), _running(), ready=ready, restarts=restarts)


def succeeded(pod: Pod) -> dict[str, Any]:
    return _status(pod, "Succeeded", _initialised(pod), _terminated())


def _status(
    pod: Pod,
    phase: str,
    init_states: list[dict[str, Any]],
    state: dict[str, Any],
    *,
    ready: bool = False,
    restarts: int = 0,
) -> dict[str, Any]:
    condition = {"status": str(ready), "lastTransitionTime": datetime.now(UTC)}
    return {
        "phase": phase,
        "conditions": [{"type": name, **condition} for name in ("ContainersReady", "Ready")],
        "initContainerStatuses": [
            _container(container, its_state, "terminated" in its_state, 0)
            for container, its_state in zip(pod.init_containers, init_states, strict=False)
        ],
        "containerStatuses": [_container(each, state, ready, restarts) for each in pod.containers],
    }


def _container(spec: Container, state: dict[str, Any], ready: bool, restarts: int) -> Any:
    return {
        "name": spec.name,
        "image": spec.image,
        "imageID": "",
        "state": state,
        "ready": ready,
        "restartCount": restarts,
    }


def _initialised(pod: Pod) -> list[dict[str, Any]]:
    return [_terminated()] * len(pod.init_containers)


def _waiting(reason: str) -> dict[str, Any]:
    return {"waiting": {"reason": reason}}


def _running() -> dict[str, Any]:
    return {"running": {"startedAt": datetime.now(UTC)}}


def _terminated() -> dict[str, Any]:
    return {"terminated": {"exitCode": 0, "reason": "Completed"}}
