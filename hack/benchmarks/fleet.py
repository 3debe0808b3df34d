"""A control plane with a heavy fleet on it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from rbln_controllers.rbln import KINDS, names, simulation
from rbln_controllers.rbln.api import RBLNDriver
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key, Resource
from rbln_operator.kinds import ConfigMap, Pod
from rbln_operator.rollout import State
from rbln_operator.testing import Cluster, ControlPlane, Kubelets, Registry

from . import objects
from .measuring import for_each

NAMESPACE, BYSTANDERS = "rbln-system", "apps"
FIRST_VERSION = "3.0.0"
_OPERANDS = {
    "devicePlugin": "device-plugin",
    "metricsExporter": "metrics-exporter",
    "npuFeatureDiscovery": "npu-feature-discovery",
    "containerToolkit": "container-toolkit",
}


class BenchCluster:
    def __init__(self, cluster: Cluster, kubelets: Kubelets, registry: Registry) -> None:
        self.cluster, self.kubelets, self.registry = cluster, kubelets, registry
        self.plane = cluster.control_plane
        self.nodes: list[str] = []
        self._numbered = 0
        self._owners: dict[tuple[str, str], asyncio.Task[ConfigMap]] = {}

    async def add_nodes(self, count: int, *, jobs: bool = True) -> None:
        """With `jobs`, each runs one pod that uses an NPU, and that comes back when evicted."""

        async def add(number: int) -> None:
            name, host = f"node-{number:05}", self.registry.host
            labels = objects.node_labels(number)
            node = await simulation.add_npu_node(self.kubelets, name, labels=labels)
            more = {
                "metadata": {"annotations": objects.node_annotations(node.labels)},
                "status": {"images": objects.node_images(host)},
            }
            await self.kubelets.client.patch(node, more, subresource="status")
            if jobs:
                job = simulation.job_manifest(self.registry, f"job-{name}", name)
                job["spec"]["template"]["spec"] |= objects.pod_spec(
                    "job", host, {simulation.NPU: 1}
                )
                await self.cluster.create(job)
            self.nodes.append(name)

        first, self._numbered = self._numbered, self._numbered + count
        await for_each(range(first, self._numbered), add)
        self.nodes.sort()

    async def add_bystanders(self, numbers: range, namespace: str = BYSTANDERS) -> list[Resource]:
        """Running pods that have nothing to do with NPUs, spread evenly."""
        pods: list[Resource] = []

        async def add(number: int) -> None:
            app, node = objects.app_of(number), self.nodes[number % len(self.nodes)]
            if (namespace, app) not in self._owners:
                creation = self.cluster.create(ConfigMap(Key(namespace, app)))
                self._owners[namespace, app] = asyncio.create_task(creation)
            owner = await self._owners[namespace, app]
            manifest = objects.bystander(number, namespace, node, self.registry.host, owner.uid)
            pod = await self.cluster.create(manifest)
            pods.append(Pod(pod.key, uid=pod.uid))
            await self.kubelets.until(
                node, lambda: any(p.ready for p in self.kubelets.pods_on(node) if p.uid == pod.uid)
            )

        await self.cluster.namespace(namespace)
        await for_each(numbers, add, at_once=16)
        return pods

    async def install(self, at_once: int) -> None:
        """A driver, and the five operands that the chart enables. An operator must be running."""
        policy = simulation.policy_manifest(
            self.registry, autoUpgrade=True, maxParallelUpgrades=at_once
        )
        for operand in _OPERANDS:
            policy["spec"][operand]["enabled"] = True
        simulation.publish_driver(self.registry, FIRST_VERSION)
        await self.cluster.create(policy)
        await self.cluster.create(simulation.driver_manifest(self.registry, FIRST_VERSION))
        await self.until_on(FIRST_VERSION)
        await self.until_settled()

    async def set_version(self, version: str) -> None:
        simulation.publish_driver(self.registry, version)
        await self.cluster.patch(RBLNDriver(Key("", "rbln-driver")), {"spec": {"version": version}})

    async def until_on(self, version: str, nodes: Iterable[str] = ()) -> None:
        """Each node is back in service with that driver, or is gone."""

        def is_done(name: str) -> bool:
            node, driver = self.kubelets.node(name), self.operand(name, names.DRIVER)
            if node is None:
                return name not in self.nodes
            has_it = driver is not None and f":{version}-" in driver.containers[0].image
            return has_it and KEYS.state_of(node) is State.DONE and not node.unschedulable

        for name in list(nodes or self.nodes):
            await self.kubelets.until(name, lambda name=name: is_done(name))

    async def until_settled(self) -> None:
        """Every operand runs, and the policy and the driver say so."""
        for kind, name in zip(KINDS, ("rbln-cluster-policy", "rbln-driver"), strict=True):
            await self.cluster.wait_for(kind, name, _is_settled, timeout=3600)

    def operand(self, node: str, component: str) -> Pod | None:
        """The node's pod of that component, if it is Ready."""
        pods = (p for p in self.kubelets.pods_on(node) if p.ready and not p.terminating)
        return next((p for p in pods if p.labels.get(names.COMPONENT) == component), None)

    async def heartbeat(self, name: str) -> None:
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": datetime.now(UTC)}
        if node := self.kubelets.node(name):
            status = {"status": {"conditions": [beat]}}
            await self.kubelets.client.patch(node, status, style="strategic", subresource="status")


def _is_settled(obj: Resource) -> bool:
    conditions = {c.type: c.status for c in obj.status.conditions} if obj.status else {}
    return conditions.get("Ready") == "True" and conditions.get("DriverUpgradeInProgress") != "True"


@asynccontextmanager
async def new_cluster(*, thinned: bool = False) -> AsyncIterator[BenchCluster]:
    """With `thinned`, the driver manager restarts only the validator and RSMD."""
    unpaused = [names.DEPLOY + each for each in _OPERANDS.values() if thinned]
    with ControlPlane() as plane:
        async with Cluster(plane) as cluster, Kubelets(plane) as kubelets, Registry() as registry:
            await cluster.install(*KINDS, simulation.NodeFeatureRule)
            await cluster.namespace(NAMESPACE)
            simulation.play_vendor_containers(kubelets, unpaused=unpaused)
            yield BenchCluster(cluster, kubelets, registry)
