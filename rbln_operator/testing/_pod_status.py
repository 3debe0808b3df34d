"""The status that a kubelet writes for a pod, in the steps that real ones take in `hack/real`."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeAlias

from ..kinds import Container, Pod

Status: TypeAlias = dict[str, Any]

_NOT_STARTED = {"waiting": {"reason": "PodInitializing"}}
_COMPLETED = {"terminated": {"exitCode": 0, "reason": "Completed"}}
_STOPPED = {"terminated": {"exitCode": 143, "reason": "Error"}}
_LOST = {"terminated": {"exitCode": 255, "reason": "Unknown"}}


class _ContainerStatus:
    def __init__(self, container: Container, state: Status) -> None:
        self._name, self._image = container.name, container.image
        self.state, self.restarts = state, container.restarts
        self.ran_before_the_boot = False

    def enter(self, state: Status) -> None:
        self.restarts += self.ran_before_the_boot
        self.state, self.ran_before_the_boot = state, False

    def written(self, *, ready: bool) -> Status:
        return {
            "name": self._name,
            "image": self._image,
            "imageID": "",
            "state": self.state,
            "ready": ready,
            "restartCount": self.restarts,
        }


class PodStatus:
    """Each method takes a step, and returns the status to write."""

    def __init__(self, pod: Pod) -> None:
        self._phase = pod.phase
        init, main = (_NOT_STARTED,) * 2 if pod.phase == "Pending" else (_COMPLETED, _running())
        self._init = [_ContainerStatus(each, init) for each in pod.init_containers]
        self._main = [_ContainerStatus(each, main) for each in pod.containers]

    @property
    def has_ended(self) -> bool:
        return self._phase in ("Succeeded", "Failed")

    def initialising(self, index: int) -> Status:
        """That init container runs. After a reboot the later ones still show their last run."""
        _enter(self._init[:index], _COMPLETED)
        self._init[index].enter(_running())
        return self._written("Pending")

    def running(self, *, ready: bool) -> Status:
        return self._initialised("Running", _running(), ready=ready)

    def stuck(self, reason: str, *, restarts: int = 0) -> Status:
        """The main containers cannot start, or have ended so many more times."""
        for each in self._main:
            each.restarts += restarts
        phase = "Running" if restarts else "Pending"
        return self._initialised(phase, {"waiting": {"reason": reason}})

    def exited(self, code: int, message: str) -> Status:
        end = {"exitCode": code, "reason": "Error" if code else "Completed", "message": message}
        return self._initialised("Failed" if code else "Succeeded", {"terminated": end})

    def stopped(self) -> Status:
        """The last word on a deleted pod, before it is removed."""
        return self._halted("Failed", _STOPPED)

    def lost(self, *, for_good: bool) -> Status:
        """The first word after a reboot. Init containers that had completed still say so."""
        for each in (*self._init, *self._main):
            each.ran_before_the_boot = each.state != _NOT_STARTED
        return self._halted("Failed" if for_good else self._phase, _LOST)

    def refused(self, reason: str) -> Status:
        self._phase = "Failed"
        nothing = dict.fromkeys(("conditions", "initContainerStatuses", "containerStatuses"))
        return {"phase": "Failed", "reason": reason, "message": "Pod was rejected", **nothing}

    def _initialised(self, phase: str, state: Status, *, ready: bool = False) -> Status:
        _enter(self._init, _COMPLETED)
        _enter(self._main, state)
        return self._written(phase, ready=ready)

    def _halted(self, phase: str, end: Status) -> Status:
        for each in (*self._init, *self._main):
            if "running" in each.state:
                each.state = end
        return self._written(phase)

    def _written(self, phase: str, *, ready: bool = False) -> Status:
        self._phase = phase
        condition = {"status": str(ready), "lastTransitionTime": datetime.now(UTC)}
        return {
            "phase": phase,
            "conditions": [{"type": name, **condition} for name in ("ContainersReady", "Ready")],
            "initContainerStatuses": [c.written(ready=c.state == _COMPLETED) for c in self._init],
            "containerStatuses": [each.written(ready=ready) for each in self._main],
        }


def _enter(containers: Iterable[_ContainerStatus], state: Status) -> None:
    for each in containers:
        each.enter(state)


def _running() -> Status:
    return {"running": {"startedAt": datetime.now(UTC)}}
