"""Nodes and pods that weigh as much as real ones. The server adds their managedFields."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from rbln_operator.kube import Manifest

REPLICAS = 10
"""So many pods belong to one app, and have its labels and owner."""
_NODE_LABELS, _IMAGES, _VARIABLES = 90, 50, 20
_LABELS_OF_AN_NPU_NODE = 6


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def node_labels(number: int) -> dict[str, str]:
    """With those that make an NPU node, 90. The operator's own come on top."""
    own = {
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
        "example.com/rack": f"rack-{number // 20}",
        "example.com/serial": digest(str(number))[:16],
    }
    features = range(_NODE_LABELS - _LABELS_OF_AN_NPU_NODE - len(own))
    return own | {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n:02}": "true" for n in features}


def node_annotations(labels: Mapping[str, str]) -> dict[str, str]:
    """Node Feature Discovery lists the labels that it owns."""
    owned = (key.partition("/")[2] for key in labels if key.startswith("feature."))
    return {
        "nfd.node.kubernetes.io/feature-labels": ",".join(owned),
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }


def node_images(registry: str) -> list[Manifest]:
    names = (f"{registry}/team-{n % 7}/service-{n}" for n in range(_IMAGES))
    return [
        {"names": [f"{name}@sha256:{digest(name)}", f"{name}:v1.2.3"], "sizeBytes": 123_456_789}
        for name in names
    ]


def pod_spec(app: str, registry: str, limits: Mapping[str, object]) -> dict[str, Any]:
    variables = [
        {"name": f"SERVICE_SETTING_{n:02}", "value": f"{app}-{digest(f'{app}/{n}')[:24]}"}
        for n in range(_VARIABLES)
    ]
    container = {
        "name": "main",
        "image": f"{registry}/{app}:1",
        "env": variables,
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": limits},
    }
    return {"containers": [container]}


def app_of(number: int) -> str:
    return f"app-{number // REPLICAS:05}"


def bystander(number: int, namespace: str, node: str, registry: str, owner_uid: str) -> Manifest:
    """Its owner is a ConfigMap, so that no controller brings it back."""
    app = app_of(number)
    labels = {
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/instance": f"{app}-production",
        "app.kubernetes.io/version": "1.2.3",
        "app.kubernetes.io/managed-by": "Helm",
        "pod-template-hash": digest(app)[:10],
    }
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": app, "uid": owner_uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": namespace,
            "name": f"{app}-{digest(app)[:10]}-{number:06}",
            "labels": labels,
            "annotations": {"checksum/config": digest(app), "prometheus.io/scrape": "true"},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"nodeName": node, **pod_spec(app, registry, {"memory": "256Mi"})},
    }
