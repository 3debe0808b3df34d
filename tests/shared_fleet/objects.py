"""The fleet's objects as JSON, and how to read them without asking the product."""

from rbln_controllers.maintenance import api
from tests.shared_fleet.operators import CHIPS, MAINTENANCE, NAMESPACE, Driver

HELD_BY = "rbln-operator/held-by"
QUEUED, DONE = "upgrade-required", "upgrade-done"
SKIPPED, FAILED = "upgrade-skipped", "upgrade-failed"
UNKNOWN, ADMITTED, RESTARTING = "unknown", "cordon-required", "pod-restart-required"
VALIDATING, VALIDATED = "validation-required", "uncordon-required"
IDLE = (None, UNKNOWN, DONE)
IN_FLIGHT = (
    ADMITTED,
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "node-reboot-required",
    RESTARTING,
    VALIDATING,
    VALIDATED,
)
CRASHING, HANGING, INVALID, UNPULLABLE = BAD_VERSIONS = (
    "crashing",
    "hanging",
    "invalid",
    "unpullable",
)
SLOW = "slow"
"""A version that works, and that only an acceptance pod fails."""
SORTS = ("plain", "guarded", "bare", "scratch")
"""Of workloads: with nothing special, under the budget, without a controller, with an emptyDir."""
RETURNING = "returning"
NO_IMAGE = "ImagePullBackOff"
PODS, EVICTIONS, LEDGER, RECORDS, REGISTRY = "pods", "evictions", "ledger", "records", "registry"
"""What an outage can be of, besides the writes to one node. Records are the other ConfigMaps."""
NONSENSE = "nonsense"
ERASED = "erased"
"""A field of a node that only the model reads: the holders that a person took out of `HELD_BY`."""


def new(api_version, kind, name, namespace="", metadata=(), **rest):
    place = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **place, "labels": {}, "annotations": {}, **dict(metadata)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def readiness(ready):
    return {"conditions": [{"type": "Ready", "status": str(ready)}]}


def new_node(name, chips, zone):
    labels = {key: "true" for chip in chips for key in (chip.present, chip.validated)}
    metadata = {"labels": {"zone": zone} | labels}
    allocatable = {chip.resource: "8" for chip in chips}
    status = {**readiness(True), "nodeInfo": {"bootID": "boot"}, "allocatable": allocatable}
    return new("v1", "Node", name, metadata=metadata, spec={}, status=status)


def new_driver(chip, spec):
    return new(Driver.api_version, Driver.kind, chip.name, spec=spec)


def new_outage(what, since, code):
    return new("model", "Outage", what, since=since, code=code)


def refusal_of(what):
    return f"no {what} for now"


def new_operand(daemon_set, node, number):
    template = daemon_set["spec"]["template"]
    owner = _controlled_by("DaemonSet", name_of(daemon_set), uid_of(daemon_set))
    name, metadata = f"{labels_of(template)['app']}-{number}", template["metadata"] | owner
    spec = template["spec"] | {"nodeName": name_of(node)}
    return new("v1", "Pod", name, NAMESPACE, metadata, spec=spec, status={"phase": "Pending"})


def new_workload(name, node, sort, resource):
    owner = {} if sort == "bare" else _controlled_by("ReplicaSet", name, f"owner-of-{name}")
    spec = {
        "nodeName": node,
        "containers": [{"name": "main", "resources": {"limits": {resource: "1"}}}],
        "volumes": [{"name": "scratch", "emptyDir": {}}] if sort == "scratch" else [],
        "tolerations": [{"operator": "Exists"}] if sort == RETURNING else [],
    }
    metadata, status = {"labels": {"sort": sort}, **owner}, {"phase": "Running", **readiness(True)}
    return new("v1", "Pod", name, "default", metadata, spec=spec, status=status)


def replacement_of(pod, number):
    metadata = {field: pod["metadata"][field] for field in ("labels", "ownerReferences")}
    name = f"{owner_of(pod)['name']}-{number}"
    return new("v1", "Pod", name, "default", metadata, spec=pod["spec"], status=pod["status"])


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
    lacks_driver = chip.keys.no_driver in notes_of(node)
    return labels_of(node).get(chip.keys.state, UNKNOWN if lacks_driver else None)


def has_passed_its_checks(write, chip):
    """Whether this write takes an admitted node on to being emptied."""
    before, after = state_of(write.old, chip), state_of(write.new, chip)
    return before == ADMITTED != after and after in IN_FLIGHT


def reason_on(node, chip):
    key = chip.keys.skip_reason if state_of(node, chip) == SKIPPED else chip.keys.failure_reason
    return notes_of(node).get(key, "")


def has_failed(node, chip):
    """Its upgrade, or its soak."""
    canary = notes_of(node).get(chip.keys.canary, "")
    return state_of(node, chip) == FAILED or '"phase":"failed"' in canary


def keeping_off(daemon_set, node):
    """The key of a label or a taint by which the node gets no new pod of the DaemonSet, or None."""
    spec = daemon_set["spec"]["template"]["spec"]
    tolerated = [each["key"] for each in spec["tolerations"]]
    taints = [t["key"] for t in node["spec"].get("taints", ()) if t["effect"] == "NoSchedule"]
    missing = [key for key in spec["nodeSelector"] if key not in labels_of(node)]
    return next((key for key in (*missing, *taints) if key not in tolerated), None)


def listed_on(node):
    listed = notes_of(node).get(HELD_BY)
    return [*(listed.split(",") if listed else ()), *node.get(ERASED, ())]


def is_hold_of(request, listed):
    return listed.startswith("maintenance:") and listed.endswith(uid_of(request)[:8])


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


def is_validator(pod, chip):
    return labels_of(pod).get("app") == f"{chip.name}-validator"


def tested_chip(pod):
    return next((c for c in CHIPS.values() if c.keys.acceptance in labels_of(pod)), None)


def is_faulty(version, chip):
    """An image that cannot be pulled may be the registry's fault."""
    return version in (CRASHING, HANGING) or (version == INVALID and bool(chip.validator_labels))


def works(driver, chip):
    is_up = driver is not None and is_ready(driver) and not is_leaving(driver)
    return is_up and not is_faulty(version_of(driver), chip)


def has_started(pod):
    return pod is not None and not is_leaving(pod) and pod["status"]["phase"] == "Running"


def sort_of(pod):
    return labels_of(pod).get("sort")


def resources_of(pod):
    return pod["spec"]["containers"][0].get("resources", {}).get("limits", {})


def owner_of(pod):
    owners = pod["metadata"].get("ownerReferences", ())
    return next((each for each in owners if each.get("controller")), {})


def owner_kind(pod):
    return owner_of(pod).get("kind")


def phase_of(request):
    return ready_condition(request).get("reason")
