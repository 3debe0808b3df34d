"""Whose fault it is that a node has failed. Only the driver's own count against its version."""

import re
from enum import StrEnum

from ...kinds import Pod
from ...nodes import ReasonCode
from .acceptance_pod import AcceptancePod
from .facts import Facts

_PULLING = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
_NO_SUCH_IMAGE = re.compile("not found|manifest unknown")
_ABOUT_THE_DRIVER = (
    *(ReasonCode.DRIVER_TIMEOUT, ReasonCode.DRIVER_CRASH_LOOP),
    *(ReasonCode.VALIDATION_TIMEOUT, ReasonCode.REBOOT_TIMEOUT),
)


class Blame(StrEnum):
    DRIVER = "driver"
    NODE = "node"
    """It says nothing of how another node would fare."""
    NODE_DOWN = "node-down"
    """The node went down under the new driver. Once that is chance, and twice it is suspect."""
    CLUSTER = "cluster"
    REGISTRY = "registry"

    @property
    def is_of_the_node(self) -> bool:
        return self in (Blame.NODE, Blame.NODE_DOWN)


def blame_for(facts: Facts, code: ReasonCode) -> Blame:
    driver, pod, is_up = facts.driver, facts.driver.live_pod, facts.node.ready
    if code not in _ABOUT_THE_DRIVER:
        return Blame.REGISTRY if code is ReasonCode.IMAGE_PULL else Blame.NODE
    if code is ReasonCode.REBOOT_TIMEOUT:
        if facts.rebooter is None or is_up:
            return Blame.NODE
        # A node that went down before its reboot was seen to start may have done so by itself.
        return Blame.NODE_DOWN if facts.rebooter.phase == "Pending" else Blame.DRIVER
    if pod is None or driver.outdated:
        return Blame.NODE if facts.unplaceable or not is_up else Blame.CLUSTER
    if not is_up:
        return Blame.NODE_DOWN
    if not driver.ready:
        return _for_a_pod(pod, may_lack_image=True)
    if facts.unsettled or facts.unprepared:
        return Blame.NODE
    if not facts.fresh_validators:
        return Blame.NODE if facts.unplaceable else Blame.CLUSTER if facts.refused else Blame.DRIVER
    unready = (each for each in facts.fresh_validators if not each.ready)
    return next((_for_a_pod(each, may_lack_image=False) for each in unready), Blame.DRIVER)


def for_a_test(facts: Facts, pod: AcceptancePod) -> Blame:
    """For an acceptance pod that has failed or timed out. One that never ran has tested nothing."""
    waiting = {each.waiting for each in (*pod.init_containers, *pod.containers)}
    if not facts.node.ready:
        return Blame.NODE_DOWN
    if not pod.is_scheduled:
        return Blame.CLUSTER if facts.health.devices else Blame.DRIVER
    if not waiting.isdisjoint(_PULLING):
        return Blame.REGISTRY
    if pod.terminating or pod.is_disrupted:
        return Blame.NODE
    if pod.has_passed:
        return blame_for(facts, ReasonCode.VALIDATION_TIMEOUT)
    if pod.verdict:
        return Blame.CLUSTER if pod.could_not_start else Blame.DRIVER
    return {"Pending": Blame.CLUSTER, "Failed": Blame.NODE}.get(pod.phase, Blame.DRIVER)


def _for_a_pod(pod: Pod, *, may_lack_image: bool) -> Blame:
    """With `may_lack_image`, an image that was never published is the driver's fault."""
    containers = (*pod.init_containers, *pod.containers)
    if pulling := next((each for each in containers if each.waiting in _PULLING), None):
        is_missing = may_lack_image and _NO_SUCH_IMAGE.search(pulling.pull_error)
        return Blame.DRIVER if is_missing else Blame.REGISTRY
    was_started = any(each.waiting or each.terminated or each.restarts for each in containers)
    if pod.phase == "Failed" or (pod.phase == "Pending" and not was_started):
        return Blame.NODE  # it has no room there, or the kubelet has turned it away
    return Blame.DRIVER
