"""What can be found out before a node is cordoned, so that bad news costs no workload. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ..kinds import DaemonSet, Node
from ..kube import Manifest, owned_by
from ..nodes import Budget, Workload, blocks, pod_names, some
from . import _wording as wording
from ._facts import Facts
from ._states import Keys
from ._steps import Awaiting, Probe, Pull, Wait

_PULLING = ("", "ContainerCreating", "ErrImagePull", "RegistryUnavailable")
_CANNOT_PULL = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_ASK_AGAIN_SECONDS = 5
_PULL, _IMAGE = "pull", "rbln-operator/image"


class Hopeless(NamedTuple):
    """The node is to be skipped."""

    reason: str


def precheck(facts: Facts, pods: Sequence[Workload]) -> Hopeless | Wait | Probe | None:
    """Whether these pods could all be evicted now. None if they could."""
    rules, pods = facts.policy.eviction, [pod for pod in pods if not pod.terminating]
    if found := blocks(pods, force=rules.force, delete_empty_dir=rules.delete_empty_dir_data):
        return Hopeless(wording.blocked(found))
    if overlapping := [p for p in pods if sum(b.covers(p) for b in facts.budgets) > 1]:
        return Hopeless(f"pod eviction blocked: {wording.holdouts(facts, overlapping)}")

    # A dry run spends no budget, so it would let ten pods pass on a budget of one.
    needs = [(b, [p for p in pods if p.healthy and b.covers(p)]) for b in facts.budgets]
    known = [(budget, its) for budget, its in needs if budget.observed]
    if never := [_shortfall(b, b.capacity, its) for b, its in known if len(its) > b.capacity]:
        return Hopeless("pod eviction blocked: " + some(never, 3, joint="; "))
    if not_now := [_shortfall(b, b.allowed, its) for b, its in needs if len(its) > b.allowed]:
        return Wait(Awaiting.EVICTION, f"a budget to recover ({some(not_now, 3, joint='; ')})")

    if unasked := [pod for pod in pods if pod.uid not in facts.probed]:
        return Probe(tuple(unasked))
    refused = [pod for pod in pods if pod.uid in facts.refusals]
    if final := [pod for pod in refused if facts.refusals[pod.uid].final]:
        return Hopeless(f"pod eviction blocked: {wording.holdouts(facts, final)}")
    if refused or facts.suspects:
        what = f"a dry run of the evictions to pass ({wording.holdouts(facts, refused)})"
        return Wait(Awaiting.EVICTION, what, facts.now + _ASK_AGAIN_SECONDS)
    return None


def _shortfall(budget: Budget, allowed: int, pods: Sequence[Workload]) -> str:
    return (
        f"PodDisruptionBudget {budget.key} lets {allowed} pod(s) go, "
        f"and covers {len(pods)} here: {pod_names(pods)}"
    )


def prepull(facts: Facts) -> Hopeless | Wait | Pull | None:
    """None once the node has the new driver's image."""
    driver, pod = facts.driver, facts.puller
    if driver.source is None or driver.current:
        return None
    image = driver.source.containers[0].image
    if pod is None:
        return Pull(driver.source)
    # A webhook may have added containers, or pointed ours at a mirror.
    container = next((each for each in pod.containers if each.name == _PULL), pod.containers[0])
    if pod.annotations.get(_IMAGE, container.image) != image:
        return Pull(driver.source)
    if container.waiting in _CANNOT_PULL:
        return Hopeless(f"image pre-pull failed: {image} is in {container.waiting}")
    if container.terminated or pod.phase == "Running" or container.waiting not in _PULLING:
        return None
    if pod.phase == "Failed":
        return Hopeless(f"image pre-pull failed: the kubelet refused pod {pod.name}")
    return Wait(Awaiting.IMAGE, f"{image} to be pulled")


def puller(node: Node, source: DaemonSet, keys: Keys) -> Manifest:
    """A pod that makes the kubelet pull the driver's image, and does nothing with it."""
    container = {
        "name": _PULL,
        "image": source.containers[0].image,
        "command": ["/bin/sh", "-c", "true"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": source.namespace,
            "name": f"prepull-{node.uid}",
            "labels": {keys.prepull: "true"},
            "annotations": {_IMAGE: container["image"]},
        },
        "spec": {
            "nodeName": node.name,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": [{"name": name} for name in source.pull_secrets],
            "serviceAccountName": source.service_account or None,
            "containers": [container],
        },
    }
    return owned_by(pod, node, controller=False)
