"""The fleet's objects as JSON, and how to read them without asking the product."""

from rbln_controllers.maintenance import api
from rbln_operator.rollout import Revision
from tests.shared_fleet.operators import CHIPS, MAINTENANCE, NAMESPACE

HELD_BY = "rbln-operator/held-by"
QUEUED, DONE = "upgrade-required", "upgrade-done"
SKIPPED, FAILED = "upgrade-skipped", "upgrade-failed"
IN_FLIGHT = (
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "node-reboot-required",
    "pod-restart-required",
    "validation-required",
    "uncordon-required",
)
CRASHING, HANGING, INVALID, UNPULLABLE = BAD_VERSIONS = (
    "crashing",
    "hanging",
    "invalid",
    "unpullable",
)
SORTS = ("plain", "guarded", "bare", "scratch")
"""Of workloads: with nothing special, under the budget, without a controller, with an emptyDir."""


def new(api_version, kind, name, namespace="", metadata=(), **rest):
    place = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **place, "labels": {}, "annotations": {}, **dict(metadata)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def readiness(ready):
    return {"conditions": [{"type": "Ready", "status": str(ready)}]}


def new_node(name, chips, zone):
    metadata = {"labels": {"zone": zone} | {chip.present: "true" for chip in chips}}
    allocatable = {chip.resource: "8" for chip in chips}
    status = {**readiness(True), "nodeInfo": {"bootID": "boot"}, "allocatable": allocatable}
    return new("v1", "Node", name, metadata=metadata, spec={}, status=status)


def driver_template(chip, version, release):
    """`release` stands for all in a pod that the driver does not load."""
    metadata = {
        "labels": {"app": f"{chip.name}-driver"},
        "annotations": Revision(version, release).annotations,
    }
    containers = [{"name": "main", "image": version}]
    spec = {"nodeSelector": {chip.present: "true"}, "containers": containers}
    return {"metadata": metadata, "spec": spec}


def new_daemon_set(chip):
    template = driver_template(chip, "v1", "r1")
    metadata = {"labels": template["metadata"]["labels"]}
    spec = {"updateStrategy": {"type": "OnDelete"}, "template": template}
    status = {"observedGeneration": 1}
    return new("apps/v1", "DaemonSet", chip.name, NAMESPACE, metadata, spec=spec, status=status)


def new_operand(name, node, template, owner_name, owner_uid):
    metadata = template["metadata"] | _controlled_by("DaemonSet", owner_name, owner_uid)
    spec = template["spec"] | {"nodeName": node}
    return new("v1", "Pod", name, NAMESPACE, metadata, spec=spec, status={"phase": "Pending"})


def new_workload(name, node, sort, resource):
    owner = {} if sort == "bare" else _controlled_by("ReplicaSet", name, f"owner-of-{name}")
    spec = {
        "nodeName": node,
        "containers": [{"name": "main", "resources": {"limits": {resource: "1"}}}],
        "volumes": [{"name": "scratch", "emptyDir": {}}] if sort == "scratch" else [],
    }
    metadata, status = {"labels": {"sort": sort}, **owner}, {"phase": "Running", **readiness(True)}
    return new("v1", "Pod", name, "default", metadata, spec=spec, status=status)


def new_budget(allowed):
    spec = {"selector": {"matchLabels": {"sort": "guarded"}}}
    status = {"disruptionsAllowed": allowed, "expectedPods": 9, "desiredHealthy": 7}
    status["observedGeneration"] = 1
    return new("policy/v1", "PodDisruptionBudget", "guard", "default", spec=spec, status=status)


def new_request(name, node, **spec):
    spec = {"requestorID": "ops.example", "nodeName": node, **spec}
    return new(api.API_VERSION, "NodeMaintenance", name, "default", spec=spec)


def _controlled_by(kind, name, uid):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}
    return {"ownerReferences": [owner]}


# Any object.


def name_of(obj):
    return obj["metadata"]["name"]


def uid_of(obj):
    return obj["metadata"]["uid"]


def labels_of(obj):
    return obj["metadata"].get("labels", {})


def notes_of(obj):
    return obj["metadata"].get("annotations", {})


def is_leaving(obj):
    return "deletionTimestamp" in obj["metadata"]


def conditions_of(obj):
    return obj.get("status", {}).get("conditions", ())


def ready_condition(obj):
    return next((each for each in conditions_of(obj) if each["type"] == "Ready"), {})


def is_ready(obj):
    return ready_condition(obj).get("status") == "True"


# Nodes.


def is_cordoned(node):
    return node["spec"].get("unschedulable", False)


def is_down(node):
    return is_cordoned(node) or not is_ready(node)


def state_of(node, chip):
    return labels_of(node).get(chip.keys.state)


def listed_on(node):
    return [each for each in notes_of(node).get(HELD_BY, "").split(",") if each]


def holders_of(node):
    """Who has been admitted to the node and has not let go, whether it is cordoned or not."""
    listed = listed_on(node)
    found = [
        chip.name
        for chip in CHIPS.values()
        if chip.keys.holder in listed or state_of(node, chip) in (*IN_FLIGHT, FAILED)
    ]
    return found + ([MAINTENANCE] if any(e.startswith("maintenance:") for e in listed) else [])


# Pods, and their templates.


def node_of(pod_or_request):
    return pod_or_request["spec"]["nodeName"]


def version_of(pod):
    return pod["spec"]["containers"][0]["image"]


def is_finished(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_driver(pod, chip):
    return labels_of(pod).get("app") == f"{chip.name}-driver"


def resources_of(pod):
    return pod["spec"]["containers"][0].get("resources", {}).get("limits", {})


def owner_kind(pod):
    owners = pod["metadata"].get("ownerReferences", ())
    return next((each["kind"] for each in owners if each.get("controller")), None)


def phase_of(request):
    return ready_condition(request).get("reason")
