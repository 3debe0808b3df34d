"""Simulated Ascend nodes, with what a test does to them and asks of them."""

import time
from contextlib import asynccontextmanager

from rbln_controllers.ascend.api import NPUClusterPolicy
from rbln_controllers.ascend.names import KEYS, REBOOT
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import find_condition
from tests.kube.objects import budget_for
from tests.rbln.fleet import NAMESPACE, PODS_BY_NODE, Event

OLD, NEW = "25.5.0", "26.0.0"
NPU = "huawei.com/Ascend910"
NFD = "feature.node.kubernetes.io/"
DISCOVERED = {f"{NFD}pci-1200_19e5_d802.present": "true", "kubernetes.io/arch": "arm64"}
STATE = "npu.openfuyao.com/driver-upgrade-state"
REQUIRED = "npu.openfuyao.com/reboot-required"
APPROVAL = "npu.openfuyao.com/approve-reboot"


class AscendFleet:
    """No host runs here, so a reboot pod only starts: `reboot` plays what it would bring about."""

    def __init__(self, cluster, kubelets, registry, seen):
        self.cluster, self.kubelets, self.seen = cluster, kubelets, seen
        self.registry = registry.host

    async def add_node(self, name, resources=None, **labels):
        await self.kubelets.add_node(
            name, labels=DISCOVERED | labels, resources=resources or {NPU: 8}
        )

    async def create_policy(self, **spec):
        await self.cluster.create(
            {
                "apiVersion": "npu.openfuyao.com/v1",
                "kind": "NPUClusterPolicy",
                "metadata": {"name": "cluster"},
                "spec": {"daemonsets": {"imageSpec": {"registry": self.registry}}} | spec,
            }
        )

    async def install(self, *names, **driver):
        for name in names:
            await self.add_node(name)
        await self.create_policy(driver=driver)
        await self.until_on(OLD, *names)
        # The engine's part of the status may come first, and the commands need this one.
        await self.until(lambda: self.policy and self.policy.status.namespace)

    async def set_spec(self, **spec):
        await self.cluster.patch(await self.until(lambda: self.policy), {"spec": spec})

    async def edit(self, name, **metadata):
        await self.cluster.patch(self.node(name), {"metadata": metadata})

    async def approve(self, name):
        await self.edit(name, annotations={APPROVAL: "true"})

    async def run_out(self, name, clock):
        """Set a running clock back by a day, in place of waiting."""
        await self.until(lambda: clock in self.node(name).annotations)
        await self.edit(name, annotations={clock: str(int(time.time()) - 86_400)})

    async def reboot(self, name):
        pod = await self.until(lambda: (p := self.rebooter(name)) and p.ready and p)
        assert pod.containers[0].env == {"BOOT_ID": self.node(name).boot_id}
        await self.kubelets.reboot(name)

    async def add_pod(self, name, node, *, limits=None, owned=True, namespace="default", **labels):
        """A Ready pod that nothing brings back. With `owned`, it looks controlled all the same."""
        container = {
            "name": "main",
            "image": f"{self.registry}/job",
            "resources": {"limits": limits},
        }
        metadata = {"namespace": namespace, "name": name, "labels": {"app": name} | labels}
        if owned:
            owner = {"apiVersion": "v1", "kind": "Node", "name": node, "controller": True}
            uid = (await self.until(lambda: self.node(node))).uid
            metadata["ownerReferences"] = [owner | {"uid": uid}]
        spec = {"nodeName": node, "containers": [container]}
        pod = await self.cluster.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        return await self.until(lambda: (p := self.seen.get(Pod, pod.key)) and p.ready and p)

    async def guard(self, app):
        return await self.cluster.create(budget_for(app))

    @property
    def policy(self):
        return self.seen.get(NPUClusterPolicy, "cluster")

    def component(self, name):
        statuses = self.policy.status.component_statuses if self.policy else ()
        return next((each for each in statuses if each.name == name), None)

    def node(self, name):
        return self.seen.get(Node, name)

    def state(self, name):
        return self.node(name).labels.get(STATE)

    def pod(self, node, key, value):
        pods = self.seen.find(PODS_BY_NODE, node)
        return next((pod for pod in pods if pod.labels.get(key) == value), None)

    def driver(self, node):
        return self.pod(node, "app", "npu-driver-daemonset")

    def rebooter(self, node):
        return self.pod(node, "app.kubernetes.io/component", "node-reboot")

    def is_alive(self, pod):
        now = self.seen.get(Pod, pod.key)
        return now is not None and now.uid == pod.uid and not now.terminating

    def events(self, name, reason):
        about = (e for e in self.seen.all(Event) if e.reason == reason)
        return [e for e in about if e.involved_object.get("uid") == self.node(name).uid]

    async def until(self, condition):
        try:
            return await self.seen.until(condition)
        except TimeoutError:
            nodes = [(n.name, dict(n.labels), dict(n.annotations)) for n in self.seen.all(Node)]
            raise TimeoutError(f"{nodes}\n{self.policy and self.policy.status}") from None

    async def until_state(self, name, state):
        await self.until(lambda: self.state(name) == state)

    async def until_on(self, version, *names):
        def is_done(name):
            node, pod = self.node(name), self.driver(name)
            return (
                node
                and KEYS.done in node.annotations
                and REBOOT.loaded in node.annotations
                and not (node.unschedulable or {STATE, REQUIRED} & node.labels.keys())
                and pod
                and pod.ready
                and pod.init_containers[0].env["DRIVER_VERSION"] == version
            )

        await self.until(lambda: all(map(is_done, names)))

    async def until_condition(self, name, reason, saying=""):
        def fits():
            found = self.policy and find_condition(self.policy.status.conditions, name)
            return found and found.reason == reason and saying in found.message and found

        return await self.until(fits)

    async def until_waiting(self, saying):
        await self.until_condition("DriverUpgradeInProgress", "UpgradeInProgress", saying)


@asynccontextmanager
async def site_on(cluster, kubelets, registry):
    await cluster.namespace(NAMESPACE)
    async with cluster.mirror(Node, PODS_BY_NODE, DaemonSet, Event, NPUClusterPolicy) as seen:
        yield AscendFleet(cluster, kubelets, registry, seen)
