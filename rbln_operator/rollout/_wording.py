"""The sentences in reasons and conditions. Each is bounded, whatever the fleet's size."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from ..kube import encode
from ..nodes import Block, Workload, pod_names, some, why_present
from ._facts import Driver, Facts

LONGEST_REASON_BYTES = 400

_REMEDIES = {
    Block.EMPTY_DIR: "set upgradePolicy.podDeletion.deleteEmptyDirData=true",
    Block.NO_CONTROLLER: "set upgradePolicy.podDeletion.force=true",
    Block.DAEMON_SET: "take the DaemonSet off this node",
    Block.MIRROR: "remove the static pod from this node",
}
DRAIN_REMEDIES = {
    Block.EMPTY_DIR: "set upgradePolicy.drainSpec.deleteEmptyDir=true",
    Block.NO_CONTROLLER: "set upgradePolicy.drainSpec.force=true",
}


def clipped(text: str) -> str:
    encoded = text.encode()
    if len(encoded) <= LONGEST_REASON_BYTES:
        return text
    return encoded[:LONGEST_REASON_BYTES].decode(errors="ignore") + "..."


def moment(seconds: float) -> str:
    return str(encode(datetime.fromtimestamp(seconds, UTC)))


def blocked(
    blocks: Mapping[Block, Sequence[Workload]], remedies: Mapping[Block, str] = _REMEDIES
) -> str:
    clauses = (
        f"{len(pods)} pod(s) {block.value}: {pod_names(pods)} ({remedies[block]})"
        for block, pods in blocks.items()
    )
    return "pod eviction blocked: " + "; ".join(clauses)


def holdouts(facts: Facts, pods: Iterable[Workload]) -> str:
    """Why each of these pods, and each suspect, is still there. Refused ones come first."""
    ordered = sorted(
        pods, key=lambda pod: (pod.uid not in facts.refusals, pod.terminating, pod.key)
    )
    reasons = [why_present(pod, facts.budgets, facts.refusals.get(pod.uid)) for pod in ordered]
    unread = [f"{pod.key} has a ResourceClaim that cannot be read" for pod in facts.suspects]
    return some(unread + reasons, 3, joint="; ")


def driver_pod(driver: Driver) -> str:
    if driver.pod is None:
        return "the node has no driver pod"
    name = f"pod {driver.pod.name}"
    if driver.pod.terminating:
        return f"{name} is still terminating"
    if container := driver.stuck:
        return f"{name}: container {container.name} is waiting in {container.waiting}"
    return f"{name} is {driver.pod.phase}" + ("" if driver.ready else " and not Ready")
