"""A simulated fleet of NPU nodes, for the demo and the tests. No device or vendor image is used."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from rbln_operator import Resource
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import EMPTY, Definition, Manifest
from rbln_operator.testing import Kubelets, Registry

from . import names

NPU = "rebellions.ai/npu"
KERNEL, OS_ID, OS_VERSION = "5.15.0-100-generic", "ubuntu", "22.04"


class NodeFeatureRule(
    Resource, api_version="nfd.k8s-sigs.io/v1alpha1", definition=Definition(scope="Cluster")
):
    """A stand-in for Node Feature Discovery's kind, without which no policy is ready."""

    spec: Manifest = EMPTY


async def add_npu_node(
    kubelets: Kubelets,
    name: str,
    *,
    family: str = "atom",
    kernel: str = KERNEL,
    labels: Mapping[str, str] = EMPTY,
) -> Node:
    """A node with eight NPUs, labelled as Node Feature Discovery would label it."""
    discovered = {
        names.PCI_LABELS[0]: "true",
        names.FAMILY: family,
        names.OS_ID: OS_ID,
        names.OS_VERSION: OS_VERSION,
        names.KERNEL: kernel,
    }
    return await kubelets.add_node(name, labels={**discovered, **labels}, resources={NPU: 8})


def publish_driver(
    registry: Registry, version: str, *, family: str = "atom", kernel: str = KERNEL
) -> str:
    return registry.push(f"rebellions/{family}/rbln-driver:{version}-{kernel}-{OS_ID}{OS_VERSION}")


def policy_manifest(registry: Registry, **upgrade_policy: Any) -> dict[str, Any]:
    """The smallest policy: of the operands, only the validator."""
    off = {"enabled": False, "registry": registry.host}
    optional = ("devicePlugin", "metricsExporter", "npuFeatureDiscovery", "containerToolkit")
    return {
        "apiVersion": "rebellions.ai/v1beta1",
        "kind": "RBLNClusterPolicy",
        "metadata": {"name": "rbln-cluster-policy"},
        "spec": {
            **{name: dict(off) for name in (*optional, "sandboxDevicePlugin", "vfioManager")},
            "validator": {"registry": registry.host},
            "driver": {"upgradePolicy": upgrade_policy},
        },
    }


def driver_manifest(
    registry: Registry, version: str, name: str = "rbln-driver", **spec: Any
) -> dict[str, Any]:
    local = {"registry": registry.host}
    return {
        "apiVersion": "rebellions.ai/v1alpha1",
        "kind": "RBLNDriver",
        "metadata": {"name": name},
        "spec": {**local, "version": version, "manager": dict(local), "smd": dict(local), **spec},
    }


def job_manifest(registry: Registry, name: str, node: str, *, npus: int = 1) -> Manifest:
    """A ReplicaSet whose one pod, labelled `app=<name>`, runs only on that node."""
    container = {
        "name": "main",
        "image": f"{registry.host}/job:1",
        "resources": {"limits": {NPU: npus} if npus else {}},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"namespace": "default", "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {
                    "nodeSelector": {"kubernetes.io/hostname": node},
                    "containers": [container],
                },
            },
        },
    }


def play_vendor_containers(kubelets: Kubelets, *, unpaused: Collection[str] = ()) -> None:
    """Make the init containers that order a node's start-up behave as the vendor's do.

    To save a large fleet work, the operands with the deploy labels `unpaused` are left running.
    """
    kubelets.init_steps[names.MANAGER_CONTAINER] = partial(_manage_driver, unpaused)
    kubelets.init_steps["driver-validation"] = _wait_for_driver
    kubelets.init_steps["component-gate"] = _wait_at_gate


async def _manage_driver(unpaused: Collection[str], pod: Pod, kubelets: Kubelets) -> None:
    """Pause the other operands' deploy labels, wait for their pods to go, and restore them."""

    def is_operand(label: str) -> bool:
        stays = (*pod.node_selector, *unpaused, names.DEPLOY_DRIVER, names.DEPLOY_SKIP)
        return label.startswith(names.DEPLOY) and label not in stays

    async def relabel(old: str, new: str) -> None:
        def change(node: Node) -> Manifest | None:
            labels = {
                key: new for key, now in node.labels.items() if is_operand(key) and now == old
            }
            return {"metadata": {"labels": labels}} if labels else None

        if node := await kubelets.client.get(Node, pod.node):
            await kubelets.client.modify(node, change)

    def operands_are_gone() -> bool:
        return not any(any(map(is_operand, p.node_selector)) for p in kubelets.pods_on(pod.node))

    await kubelets.insist(lambda: relabel("true", names.PAUSED))
    await kubelets.until(pod.node, operands_are_gone)
    await kubelets.insist(lambda: relabel(names.PAUSED, "true"))


def _driver_is_loaded(name: str, kubelets: Kubelets) -> bool:
    """A node without an RBLNDriver passes as one with a driver of its own."""
    node, pods = kubelets.node(name), kubelets.pods_on(name)
    owner = node.labels.get(names.OWNER) if node else None
    drivers = [p for p in pods if p.labels.get(names.COMPONENT) == names.DRIVER]
    if not drivers:
        return node is not None and owner is None
    return all(
        p.ready and not p.terminating and p.labels.get(names.INSTANCE) == owner for p in drivers
    )


async def _wait_for_driver(pod: Pod, kubelets: Kubelets) -> None:
    await kubelets.until(pod.node, lambda: _driver_is_loaded(pod.node, kubelets))


async def _wait_at_gate(pod: Pod, kubelets: Kubelets) -> None:
    """A Ready validator stands for `toolkit-ready`, and the condition for `partition-ready`."""

    def is_open() -> bool:
        if not ((node := kubelets.node(pod.node)) and _driver_is_loaded(pod.node, kubelets)):
            return False
        component, partition = pod.labels[names.COMPONENT], node.labels.get(names.PARTITION, "pf")
        if component == "device-config-manager":
            return True
        is_for_vms = names.DEPLOY_SANDBOX in node.labels
        is_managed = node.labels.get(names.DEPLOY_PARTITIONER) in ("true", names.PAUSED)
        needs_partitions = component.endswith("-plugin") and (
            is_for_vms or is_managed or partition != "pf"
        )
        ready = {p.labels.get(names.COMPONENT) for p in kubelets.pods_on(pod.node) if p.ready}
        return (
            partition in ("pf", "vf1", "vf4")
            and (is_for_vms or names.VALIDATOR in ready)
            and not (
                needs_partitions and node.extended_conditions.get(names.PARTITION_READY) != "True"
            )
        )

    await kubelets.until(pod.node, is_open)
