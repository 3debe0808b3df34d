"""The pod that is made from a user's template to test a node, and what is read back of it."""

from typing import Any

from ...kinds import Node, Pod
from ...kube import EMPTY, Key, Manifest, Resource, encode, owned_by

VERSION_VARIABLE = "WANTED_DRIVER_VERSION"
_GRACE_SECONDS = 10
_TESTS = "rbln-operator/test-containers"
# A kubelet gives these reasons for a container that it has lost track of, as in a reboot.
_LOST = ("ContainerStatusUnknown", "Unknown")
_NOT_STARTED = ("StartError", "ContainerCannotRun")


class PodTemplate(Resource, api_version="v1"):
    template: Manifest = EMPTY


class AcceptancePod(Pod):
    has_passed: bool = False
    verdict: str = ""
    """How a container has failed, in its own last words."""
    could_not_start: bool = False
    """That container never ran, as with a misspelt command."""
    trouble: str = ""
    """What the scheduler or the kubelet has against the pod."""
    is_scheduled: bool = True
    is_disrupted: bool = False
    """Something else has stopped it, so how it ended says nothing of the node."""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        status = raw.get("status") or EMPTY
        conditions = {each["type"]: each for each in status.get("conditions") or ()}
        ends = _ends(status, "containerStatuses")
        # A webhook may have added a sidecar, which never ends.
        tests = (raw["metadata"].get("annotations") or EMPTY).get(_TESTS, "").split() or list(ends)
        ends = {name: ends.get(name, EMPTY) for name in tests}
        # A test that is stopped at its deadline may well exit with 0.
        is_cut_short = status.get("reason") == "DeadlineExceeded"
        failing = {n: end for n, end in ends.items() if is_cut_short or end.get("exitCode") != 0}
        has_passed = bool(ends) and not failing
        if status.get("phase") == "Failed" and not has_passed:  # else it may be a stopped sidecar
            inits = _ends(status, "initContainerStatuses").items()
            failing |= {name: end for name, end in inits if end.get("exitCode")}
        ran = (
            (name, end) for name, end in failing.items() if end and end.get("reason") not in _LOST
        )
        (name, end), verdict = next(ran, ("", EMPTY)), ""
        if end:
            words = (
                status.get("message") if is_cut_short else end.get("message") or end.get("reason")
            )
            verdict = f"container {name} exited with {end['exitCode']}"
            verdict += f": {words}" if words else ""
        trouble = status.get("message") or conditions.get("PodScheduled", EMPTY).get("message", "")
        return Pod.project(raw) | {
            "has_passed": has_passed,
            "verdict": " ".join(verdict.split()),
            "could_not_start": end.get("reason") in _NOT_STARTED,
            "trouble": " ".join(trouble.split()),
            "is_scheduled": bool(raw["spec"].get("nodeName")),
            "is_disrupted": conditions.get("DisruptionTarget", EMPTY).get("status") == "True",
        }


def _ends(status: Manifest, which: str) -> dict[str, Manifest]:
    return {
        c["name"]: c.get("state", EMPTY).get("terminated", EMPTY) for c in status.get(which, ())
    }


def acceptance_pod(
    template: PodTemplate, name: str, node: Node, *, label: str, version: str = "", seconds: int = 0
) -> Manifest:
    """It is pinned as a DaemonSet's pods are, since only the scheduler allocates DRA claims."""
    given = encode(template.template)
    metadata, spec = given.get("metadata", {}), given.get("spec", {})
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}
    variable = {"name": VERSION_VARIABLE, "value": version.replace("$", "$$")}
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        container["env"] = [variable, *container.get("env", ())]
    # The kubelet stops a pod that has run out of time, which then keeps its logs but no device.
    deadlines = filter(
        None, (seconds and seconds + _GRACE_SECONDS, spec.get("activeDeadlineSeconds"))
    )
    spec |= {
        "nodeName": None,
        "nodeSelector": None,
        "affinity": spec.get("affinity", {}) | {"nodeAffinity": required},
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": min(deadlines, default=None),
    }
    tests = " ".join(each["name"] for each in spec.get("containers", ()))
    metadata = {
        **Key(template.namespace, name)._asdict(),
        "labels": metadata.get("labels", {}) | {label: "true"},
        "annotations": metadata.get("annotations", {}) | {_TESTS: tests},
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    return owned_by(pod, node, controller=False)
