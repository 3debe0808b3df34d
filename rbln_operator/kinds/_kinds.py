"""Flat, read-only projections of the kinds that fleets have many of, and two plain kinds."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import orjson
from attrs import field, frozen

from ..kube import EMPTY, Manifest, Resource, Selector, decode
from ..kube._frozen import RECENT, frozen_labels, shared
from ..kube._paths import under
from ..kube._selectors import node_selector
from ._parts import Taint, Toleration

_OF_EVERY_NODE = frozenset(
    {"Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"}
)


READINESS = under("status.conditions", "type status")
"""What `is_ready` reads."""


class ConfigMap(Resource, api_version="v1"):
    data: Mapping[str, str] = EMPTY
    binary_data: Mapping[str, str] = EMPTY
    immutable: bool | None = None


class Secret(Resource, api_version="v1"):
    type: str = "Opaque"
    data: Mapping[str, str] = field(default=EMPTY, repr=False)
    """In base64."""
    immutable: bool | None = None


class Node(Resource, api_version="v1"):
    unschedulable: bool = False
    ready: bool = True
    boot_id: str = ""
    container_runtime: str = ""
    """Such as `containerd://1.7.2`."""
    extended_resources: Mapping[str, str] = EMPTY
    """What is allocatable of the resources that have a vendor's domain."""
    taints: tuple[Taint, ...] = ()
    extended_conditions: Mapping[str, str] = EMPTY
    """By type, the status of each condition that is not one of Kubernetes' own."""

    _paths = (
        "spec.unschedulable status.allocatable",
        *under("spec.taints", "key value effect timeAdded"),
        *under("status.nodeInfo", "bootID containerRuntimeVersion"),
        *READINESS,
    )

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        status = raw.get("status") or EMPTY
        info, allocatable = status.get("nodeInfo") or EMPTY, status.get("allocatable") or EMPTY
        spec, conditions = raw.get("spec", EMPTY), status.get("conditions") or ()
        further = {c["type"]: c["status"] for c in conditions if c["type"] not in _OF_EVERY_NODE}
        return {
            "unschedulable": bool(spec.get("unschedulable")),
            "taints": tuple(
                _shared_taint(t["key"], t.get("value", ""), t["effect"], t.get("timeAdded") or "")
                for t in spec.get("taints") or ()
            ),
            "ready": is_ready(status),
            "boot_id": info.get("bootID", ""),
            "container_runtime": shared(info.get("containerRuntimeVersion", "")),
            "extended_resources": frozen_labels({k: v for k, v in allocatable.items() if "/" in k}),
            "extended_conditions": frozen_labels(further),
        }


@frozen
class Container:
    """A container's spec and, in a pod, its status."""

    name: str
    image: str = ""
    env: Mapping[str, str] = EMPTY
    """The variables that have a literal value."""
    ready: bool = False
    restarts: int = 0
    waiting: str = ""
    """Why it is not running, such as `ImagePullBackOff`."""
    terminated: bool = False
    exit_reason: str = ""
    """Why it has terminated, such as `Completed`."""
    pull_error: str = ""
    """What the kubelet says of an image that it cannot pull."""


class Pod(Resource, api_version="v1"):
    node: str = ""
    """Where it runs; for a DaemonSet's pod that is not scheduled yet, where it is meant to."""
    node_selector: Mapping[str, str] = EMPTY
    phase: str = "Pending"
    ready: bool = False
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()

    _paths = (
        "spec.nodeName spec.nodeSelector status.phase",
        *under(
            "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            *under("nodeSelectorTerms.matchFields", "operator values"),
        ),
        *under(
            "spec.containers spec.initContainers", "name image env.name env.value env.valueFrom."
        ),
        *under(
            "status.containerStatuses status.initContainerStatuses",
            "name ready restartCount",
            *under("state", "waiting.reason waiting.message terminated.reason"),
        ),
        *READINESS,
    )

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        spec, status = raw["spec"], raw.get("status") or EMPTY
        return {
            "node": shared(spec.get("nodeName") or _pinned_node(spec)),
            "phase": shared(status.get("phase", "Pending")),
            "ready": is_ready(status),
            **_pod_spec(spec, status),
        }


class DaemonSet(Resource, api_version="apps/v1"):
    node_selector: Mapping[str, str] = EMPTY
    pod_annotations: Mapping[str, str] = EMPTY
    pull_secrets: tuple[str, ...] = ()
    service_account: str = ""
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    observed_generation: int = 0
    desired: int = 0
    ready: int = 0
    updated: int = 0
    unavailable: int = 0
    misscheduled: int = 0
    """Nodes that have a pod but would get no new one. The counts above leave them out."""
    pod_labels: Mapping[str, str] = EMPTY
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    node_affinity: tuple[tuple[Selector, Selector], ...] | None = None
    """Its required terms, if it has any: each as a selector of labels and one of fields."""
    update_strategy: str = "OnDelete"
    pod_template: bytes = field(default=b"{}", repr=False)
    """The whole template, in JSON."""
    rolling_update: Mapping[str, str] = EMPTY
    """The strategy's `maxUnavailable` and `maxSurge`, as text."""

    @property
    def observed(self) -> bool:
        """Whether new pods are made from the present template, and the counts are about it."""
        return self.observed_generation >= self.generation

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        template, status = raw["spec"]["template"], raw.get("status") or EMPTY
        spec, strategy = template["spec"], raw["spec"].get("updateStrategy", EMPTY)
        rolling = strategy.get("rollingUpdate") or EMPTY
        return {
            "pod_annotations": frozen_labels(template["metadata"].get("annotations")),
            "pull_secrets": tuple(s["name"] for s in spec.get("imagePullSecrets") or () if s),
            "service_account": spec.get("serviceAccountName", ""),
            "observed_generation": status.get("observedGeneration", 0),
            "desired": status.get("desiredNumberScheduled", 0),
            "ready": status.get("numberReady", 0),
            "updated": status.get("updatedNumberScheduled", 0),
            "unavailable": status.get("numberUnavailable", 0),
            "misscheduled": status.get("numberMisscheduled", 0),
            "pod_labels": frozen_labels(template["metadata"].get("labels")),
            "tolerations": tuple(decode(t, Toleration) for t in spec.get("tolerations") or ()),
            "host_network": bool(spec.get("hostNetwork")),
            "node_affinity": _node_affinity(spec),
            "update_strategy": strategy.get("type", "RollingUpdate"),
            "rolling_update": frozen_labels({name: str(most) for name, most in rolling.items()}),
            "pod_template": orjson.dumps(template, option=orjson.OPT_SORT_KEYS, default=dict),
            **_pod_spec(spec, EMPTY),
        }


def is_ready(status: Manifest) -> bool:
    conditions = status.get("conditions") or ()
    return any(c["type"] == "Ready" and c.get("status") == "True" for c in conditions)


@lru_cache(maxsize=RECENT)
def _shared_taint(key: str, value: str, effect: str, time_added: str) -> Taint:
    return Taint(key=key, value=value, effect=effect, time_added=time_added)


def _required_nodes(spec: Manifest) -> Any:
    affinity = spec.get("affinity", EMPTY).get("nodeAffinity", EMPTY)
    return affinity.get("requiredDuringSchedulingIgnoredDuringExecution")


def _node_affinity(spec: Manifest) -> tuple[tuple[Selector, Selector], ...] | None:
    if (required := _required_nodes(spec)) is None:
        return None
    return tuple(
        (node_selector(labels), node_selector(fields))
        for term in required.get("nodeSelectorTerms") or ()
        for labels, fields in [(term.get("matchExpressions", ()), term.get("matchFields", ()))]
        if labels or fields  # an empty term selects no node
    )


def _pinned_node(spec: Manifest) -> str:
    match _required_nodes(spec):
        case {
            "nodeSelectorTerms": [{"matchFields": [{"operator": "In", "values": [str(name)]}]}, *_]
        }:
            return name
    return ""


def _pod_spec(spec: Manifest, status: Manifest) -> dict[str, Any]:
    return {
        "node_selector": frozen_labels(spec.get("nodeSelector")),
        "init_containers": _containers(spec, status, "initContainer"),
        "containers": _containers(spec, status, "container"),
    }


def _containers(spec: Manifest, status: Manifest, which: str) -> tuple[Container, ...]:
    statuses = {each["name"]: each for each in status.get(f"{which}Statuses") or ()}
    containers = spec.get(f"{which}s") or ()
    return tuple([_container(each, statuses.get(each["name"], EMPTY)) for each in containers])


def _container(spec: Manifest, status: Manifest) -> Container:
    state = status.get("state") or EMPTY
    literal = [
        (e["name"], e.get("value", "")) for e in spec.get("env") or () if "valueFrom" not in e
    ]
    waiting = state.get("waiting", EMPTY)
    is_pulling = waiting.get("reason") in ("ErrImagePull", "ImagePullBackOff")
    return _shared_container(
        tuple(literal),
        name=spec["name"],
        image=spec.get("image", ""),
        ready=status.get("ready", False),
        restarts=status.get("restartCount", 0),
        waiting=waiting.get("reason", ""),
        pull_error=waiting.get("message", "") if is_pulling else "",
        terminated="terminated" in state,
        exit_reason=state.get("terminated", EMPTY).get("reason", ""),
    )


@lru_cache(maxsize=RECENT)
def _shared_container(env: tuple[tuple[str, str], ...], **fields: Any) -> Container:
    """The pods of a DaemonSet have the same containers, and mostly in the same state."""
    return Container(env=frozen_labels(dict(env)), **fields)
