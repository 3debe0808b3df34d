"""Kubernetes' protobuf messages, as far as this library's own kinds read them.

A field has its name in JSON, its number, and its type as in Go: `[]` is a list, `{}` a map with
text keys, and `*` a scalar whose zero JSON shows. A field without a name is inlined in JSON. The
numbers never change, and a test holds each to a real server.
"""

from collections.abc import Mapping

PROTOBUF_MAGIC = b"k8s\0"
"""What comes before each object, in its envelope."""
ROOTS = {("v1", "Pod"), ("v1", "Node")}
"""The kinds that fleets have many of. The metadata alone can be had of any kind."""
PARTICULAR = {
    "ObjectMeta": ("name", "uid", "resourceVersion", "creationTimestamp", "annotations"),
    "PodSpec": ("nodeName",),
}
"""The fields in which replicas differ. None of them is a message, or has a `*`."""

MESSAGES: Mapping[str, Mapping[str, tuple[int, str]]] = {
    "PartialObjectMetadata": {"metadata": (1, "ObjectMeta")},
    "ObjectMeta": {
        "name": (1, "string"),
        "generateName": (2, "string"),
        "namespace": (3, "string"),
        "uid": (5, "string"),
        "resourceVersion": (6, "string"),
        "generation": (7, "int"),
        "creationTimestamp": (8, "time"),
        "deletionTimestamp": (9, "time"),
        "deletionGracePeriodSeconds": (10, "*int"),
        "labels": (11, "{}string"),
        "annotations": (12, "{}string"),
        "ownerReferences": (13, "[]OwnerReference"),
        "finalizers": (14, "[]string"),
    },
    "OwnerReference": {
        "kind": (1, "*string"),
        "name": (3, "*string"),
        "uid": (4, "*string"),
        "apiVersion": (5, "*string"),
        "controller": (6, "*bool"),
        "blockOwnerDeletion": (7, "*bool"),
    },
    "ListMeta": {
        "resourceVersion": (2, "string"),
        "continue": (3, "string"),
        "remainingItemCount": (4, "*int"),
    },
    "Status": {
        "status": (2, "string"),
        "message": (3, "string"),
        "reason": (4, "string"),
        "details": (5, "StatusDetails"),
        "code": (6, "int"),
    },
    "StatusDetails": {
        "name": (1, "string"),
        "group": (2, "string"),
        "kind": (3, "string"),
        "causes": (4, "[]StatusCause"),
        "retryAfterSeconds": (5, "int"),
        "uid": (6, "string"),
    },
    "StatusCause": {"reason": (1, "string"), "message": (2, "string"), "field": (3, "string")},
    "Node": {"metadata": (1, "ObjectMeta"), "spec": (2, "NodeSpec"), "status": (3, "NodeStatus")},
    "NodeSpec": {"unschedulable": (4, "bool"), "taints": (5, "[]Taint")},
    "Taint": {
        "key": (1, "*string"),
        "value": (2, "string"),
        "effect": (3, "*string"),
        "timeAdded": (4, "time"),
    },
    "NodeStatus": {
        "allocatable": (2, "{}quantity"),
        "conditions": (4, "[]Condition"),
        "nodeInfo": (7, "NodeSystemInfo"),
    },
    "Condition": {"type": (1, "*string"), "status": (2, "*string")},
    "NodeSystemInfo": {"bootID": (3, "*string"), "containerRuntimeVersion": (6, "*string")},
    "Pod": {"metadata": (1, "ObjectMeta"), "spec": (2, "PodSpec"), "status": (3, "PodStatus")},
    "PodSpec": {
        "volumes": (1, "[]Volume"),
        "containers": (2, "[]Container"),
        "nodeSelector": (7, "{}string"),
        "nodeName": (10, "string"),
        "affinity": (18, "Affinity"),
        "initContainers": (20, "[]Container"),
        "tolerations": (22, "[]Toleration"),
        "resourceClaims": (39, "[]PodResourceClaim"),
    },
    "Volume": {"": (2, "VolumeSource")},
    "VolumeSource": {"emptyDir": (2, "EmptyDirVolumeSource")},
    "EmptyDirVolumeSource": {"medium": (1, "string")},
    "Container": {
        "name": (1, "*string"),
        "image": (2, "string"),
        "env": (7, "[]EnvVar"),
        "resources": (8, "ResourceRequirements"),
    },
    "EnvVar": {"name": (1, "*string"), "value": (2, "string"), "valueFrom": (3, "EnvVarSource")},
    "EnvVarSource": {},
    "ResourceRequirements": {"limits": (1, "{}quantity"), "requests": (2, "{}quantity")},
    "Affinity": {"nodeAffinity": (1, "NodeAffinity")},
    "NodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": (1, "NodeSelector")},
    "NodeSelector": {"nodeSelectorTerms": (1, "[]NodeSelectorTerm")},
    "NodeSelectorTerm": {"matchFields": (2, "[]NodeSelectorRequirement")},
    "NodeSelectorRequirement": {"operator": (2, "*string"), "values": (3, "[]string")},
    "Toleration": {"key": (1, "string"), "value": (3, "string"), "effect": (4, "string")},
    "PodResourceClaim": {"name": (1, "*string"), "resourceClaimName": (3, "*string")},
    "PodStatus": {
        "phase": (1, "string"),
        "conditions": (2, "[]Condition"),
        "containerStatuses": (8, "[]ContainerStatus"),
        "initContainerStatuses": (10, "[]ContainerStatus"),
        "resourceClaimStatuses": (15, "[]PodResourceClaimStatus"),
        "extendedResourceClaimStatus": (18, "PodExtendedResourceClaimStatus"),
    },
    "ContainerStatus": {
        "name": (1, "*string"),
        "state": (2, "ContainerState"),
        "ready": (4, "*bool"),
        "restartCount": (5, "*int"),
    },
    "ContainerState": {
        "waiting": (1, "ContainerStateWaiting"),
        "terminated": (3, "ContainerStateTerminated"),
    },
    "ContainerStateWaiting": {"reason": (1, "string"), "message": (2, "string")},
    "ContainerStateTerminated": {"reason": (3, "string")},
    "PodResourceClaimStatus": {"name": (1, "*string"), "resourceClaimName": (2, "*string")},
    "PodExtendedResourceClaimStatus": {"resourceClaimName": (2, "*string")},
}


def fields_in_json(message: str) -> dict[str, str]:
    """The type of each field, with those of an inlined message among them."""
    types = {name: kind for name, (_, kind) in MESSAGES[message].items()}
    return types | fields_in_json(types.pop("")) if "" in types else types
