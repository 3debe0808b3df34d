"""What the policy's tests share: a policy, edits to it, and ways to look at the outcome."""

from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.simulation import policy_manifest
from rbln_operator import Key, View
from rbln_operator.kube import Unstructured, find_condition, metadata_of

POLICY = "rbln-cluster-policy"
NAMESPACE = "rbln-system"
DEPLOY = "rebellions.ai/npu.deploy."
PAUSED = "paused-for-driver-upgrade"
CONTAINER_LABELS = {
    "driver",
    "rbln-smd",
    "container-toolkit",
    "operator-validator",
    "device-plugin",
    "metrics-exporter",
    "npu-feature-discovery",
    "dra-kubelet-plugin",
}
VM_LABELS = {"dra-kubelet-plugin", "sandbox-device-plugin", "vfio-manager"}
ON, OFF = {"enabled": True}, {"enabled": False}
ALL_BUT_DRA = dict.fromkeys(
    (
        "devicePlugin",
        "metricsExporter",
        "npuFeatureDiscovery",
        "containerToolkit",
        "sandboxDevicePlugin",
        "vfioManager",
    ),
    ON,
)

Crd = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
Event = Unstructured.of("v1", "Event")
WholeDaemonSet = Unstructured.of("apps/v1", "DaemonSet")


def own(name):
    return Key(NAMESPACE, name)


def policy(registry, name=POLICY, **spec):
    """The smallest policy, with these parts of its spec laid over it."""
    manifest = policy_manifest(registry)
    manifest["metadata"]["name"] = name
    for field, value in spec.items():
        if isinstance(value, dict) and "enabled" in value:
            value = {"registry": registry.host, **value}
        manifest["spec"][field] = value
    return manifest


def deployed(labels):
    """The deploy labels, without their prefix."""
    return {
        key.removeprefix(DEPLOY): value
        for key, value in labels.items()
        if key.startswith(DEPLOY) and key != f"{DEPLOY}skip"
    }


def ready_of(found):
    return find_condition(found.status.conditions, "Ready") if found.status else None


def component(found, name):
    return next(each for each in found.status.components if each.name == name)


async def reaches(cluster, reason, saying="", *, name=POLICY):
    """The policy, once its present generation has this Ready reason and message."""

    def has_reached(found):
        ready = ready_of(found)
        if ready and ready.observed_generation == found.status.observed_generation:
            current = ready.observed_generation == found.generation
            return current and ready.reason == reason and saying in ready.message
        return False

    return await cluster.wait_for(RBLNClusterPolicy, name, has_reached)


async def ready(cluster, name=POLICY):
    return await reaches(cluster, "AllActiveWorkloadsReady", name=name)


async def edit(cluster, **spec):
    return await cluster.patch(await cluster.get(RBLNClusterPolicy, POLICY), {"spec": spec})


async def relabel(cluster, node, labels):
    return await cluster.patch(node, {"metadata": {"labels": labels}})


async def events_of(cluster, obj, last):
    """(type, reason, count) of the object's events, once there is one with the reason `last`."""
    view = View(Event, namespace="default", fields=f"involvedObject.uid={obj.uid}")
    async with cluster.mirror(view) as seen:
        await seen.until(lambda: any(e.to_manifest()["reason"] == last for e in seen.all(view)))
        events = [event.to_manifest() for event in seen.all(view)]
    return sorted((event["type"], event["reason"], event["count"]) for event in events)


def requests(cluster, since):
    """What the operator has asked for, watches aside."""
    made = cluster.control_plane.audit.requests(user="operator", since=since)
    return [request for request in made if request.verb != "watch"]


async def serve(cluster, group, kind, scope="Cluster", version="v1alpha1"):
    """Install a CRD that takes any content."""
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    crd = await cluster.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": plural},
                "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
            },
        }
    )
    async with cluster.mirror(metadata_of(f"{group}/{version}", kind)):
        return crd


async def withdraw(cluster, name):
    if crd := await cluster.get(Crd, name):
        await cluster.delete(crd)
        await cluster.wait_until_gone(crd)
