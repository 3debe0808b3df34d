"""A simulated NPU fleet, with what a test does to it and asks of it."""

import time
from contextlib import AsyncExitStack, asynccontextmanager

from rbln_controllers.rbln import KINDS, names, simulation
from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.keys import KEYS
from rbln_controllers.rbln.promises import check_rollout
from rbln_operator import Index, Resource
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import Manifest, find_condition
from tests.kube.objects import budget_for

NAMESPACE = "rbln-system"
VERSIONS = OLD, NEW, NEWER = ("3.0.0", "3.1.0", "3.2.0")
PODS_BY_NODE = Index(Pod, lambda pod: [pod.node])


class Event(Resource, api_version="v1"):
    involved_object: Manifest
    reason: str = ""
    message: str = ""
    type: str = ""
    count: int = 1


class Fleet:
    """The nodes are `n01`, `n02` and so on. Reads come from watches, so they lag a little."""

    def __init__(self, cluster, kubelets, registry, seen, stack):
        self.cluster, self.kubelets, self.registry, self.seen = cluster, kubelets, registry, seen
        self.names = []
        self._stack = stack
        self._history = None

    async def add_nodes(self, count, *, jobs=True):
        """With `jobs`, each runs `job-<node>` on an NPU and the bystander `web-<node>`."""
        for _ in range(count):
            name = f"n{len(self.names) + 1:02}"
            self.names.append(name)
            await simulation.add_npu_node(self.kubelets, name)
            for app, npus in (("job", 1), ("web", 0)) if jobs else ():
                manifest = simulation.job_manifest(self.registry, f"{app}-{name}", name, npus=npus)
                await self.cluster.create(manifest)
        if jobs:
            await self.until(lambda: all(self.job(name) for name in self.names[-count:]))

    async def install(self, count, *, jobs=True, **upgrade_policy):
        """Nodes, a policy with `autoUpgrade` and the driver OLD. An operator must be running."""
        await self.add_nodes(count, jobs=jobs)
        upgrade_policy = {"autoUpgrade": True} | upgrade_policy
        await self.cluster.create(simulation.policy_manifest(self.registry, **upgrade_policy))
        await self.cluster.create(simulation.driver_manifest(self.registry, OLD))
        await self.until_on(OLD, state="upgrade-done" if upgrade_policy["autoUpgrade"] else None)

    async def set_version(self, version):
        await self.set_driver(version=version)

    async def set_driver(self, **spec):
        await self.cluster.patch(await self.until(lambda: self.driver), {"spec": spec})

    async def set_policy(self, **upgrade_policy):
        patch = {"spec": {"driver": {"upgradePolicy": upgrade_policy}}}
        policy = await self.cluster.patch(await self.until(lambda: self.policy), patch)
        await self.until(lambda: self.policy.status.observed_generation >= policy.generation)

    async def edit(self, name, *, labels=None, annotations=None, cordon=None):
        metadata = {"labels": labels or {}, "annotations": annotations or {}}
        spec = {} if cordon is None else {"unschedulable": cordon}
        node = await self.until(lambda: self.node(name))
        node = await self.cluster.patch(node, {"metadata": metadata, "spec": spec})
        await self.until(
            lambda: int(self.node(name).resource_version) >= int(node.resource_version)
        )

    async def request(self, name):
        await self.edit(name, annotations={KEYS.requested: "true"})

    async def run_out(self, name, clock):
        """Set a running clock back by a day, in place of waiting."""
        await self.until(lambda: clock in self.node(name).annotations)
        await self.edit(name, annotations={clock: str(int(time.time()) - 86_400)})

    async def add_pod(self, name, node, *, npus=1, owned=True, labels=None, **spec):
        """A Ready pod that nothing brings back. With `owned`, it looks controlled all the same."""
        limits = {simulation.NPU: npus} if npus else {}
        container = {"name": "main", "image": self.image, "resources": {"limits": limits}}
        metadata = {"namespace": "default", "name": name, "labels": {"app": name} | (labels or {})}
        if owned:
            identity = {"namespace": "default", "name": f"owner-of-{name}"}
            owner = await self.cluster.apply(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": identity}
            )
            reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner.name}
            metadata["ownerReferences"] = [reference | {"uid": owner.uid, "controller": True}]
        spec = {"nodeName": node, "containers": [container]} | spec
        pod = await self.cluster.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        return await self.until(lambda: (p := self.seen.get(Pod, pod.key)) and p.ready and p)

    async def guard(self, app, name=None, **spec):
        return await self.cluster.create(budget_for(app, name, **spec))

    @property
    def image(self):
        return f"{self.registry.host}/job:1"

    @property
    def policy(self):
        return self.seen.get(RBLNClusterPolicy, "rbln-cluster-policy")

    @property
    def driver(self):
        return self.seen.get(RBLNDriver, "rbln-driver")

    @property
    def progress(self):
        return self.policy and self.policy.status and self.policy.status.driver_upgrade

    def condition(self, name):
        status = self.policy and self.policy.status
        return find_condition(status.conditions if status else (), name)

    def node(self, name):
        return self.seen.get(Node, name)

    def state(self, name):
        return self.node(name).labels.get(KEYS.state) if self.node(name) else None

    def note(self, name, key):
        return self.node(name).annotations.get(key)

    def operand(self, name, component):
        pods = self.seen.find(PODS_BY_NODE, name)
        return next((p for p in pods if p.labels.get(names.COMPONENT) == component), None)

    def job(self, name):
        pods = self.seen.find(PODS_BY_NODE, name)
        return next((p for p in pods if p.name.startswith("job-") and p.ready), None)

    def is_alive(self, pod):
        now = self.seen.get(Pod, pod.key)
        return now is not None and now.uid == pod.uid and not now.terminating

    def version(self, name):
        """Of the node's driver, if it and the validator are Ready."""
        pods = [self.operand(name, each) for each in (names.DRIVER, names.VALIDATOR)]
        if all(pod and pod.ready and not pod.terminating for pod in pods):
            return pods[0].containers[0].image.rpartition(":")[2].partition("-")[0]
        return None

    def events(self, name, reason):
        return self.events_of(self.node(name), reason)

    def events_of(self, obj, reason):
        return [
            event
            for event in self.seen.all(Event)
            if event.involved_object.get("uid") == obj.uid and event.reason == reason
        ]

    async def until(self, condition):
        try:
            return await self.seen.until(condition)
        except TimeoutError:
            nodes = {name: (self.state(name), self.version(name)) for name in self.names}
            message = getattr(self.condition("DriverUpgradeInProgress"), "message", "")
            raise TimeoutError(f"the fleet stands at {nodes}: {message}") from None

    async def until_state(self, name, state):
        await self.until(lambda: self.state(name) == state)

    async def until_on(self, version, *nodes, state="upgrade-done"):
        await self.until(
            lambda: all(
                (self.state(name), self.version(name)) == (state, version)
                for name in nodes or self.names
            )
        )

    async def until_condition(self, name, reason, saying=""):
        def fits():
            found = self.condition(name)
            return found and found.reason == reason and saying in found.message and found

        return await self.until(fits)

    async def until_waiting(self, saying):
        """The status says that something waits for this."""
        return await self.until_condition("DriverUpgradeInProgress", "UpgradeInProgress", saying)

    async def start_recording(self):
        self._history = await self._stack.enter_async_context(self.cluster.history(Node, Pod))

    async def findings(self, limit):
        """What the API server's record shows since `start_recording`. No promise may be broken."""
        verdict = check_rollout(await self._history.so_far(), limit=limit, namespace=NAMESPACE)
        assert verdict.violations == []
        return verdict


@asynccontextmanager
async def fleet_on(cluster, kubelets, registry):
    await cluster.install(*KINDS, simulation.NodeFeatureRule)
    await cluster.namespace(NAMESPACE)
    simulation.play_vendor_containers(kubelets)
    for version in VERSIONS:
        simulation.publish_driver(registry, version)
    async with AsyncExitStack() as stack:
        views = (Node, PODS_BY_NODE, DaemonSet, Event, *KINDS)
        seen = await stack.enter_async_context(cluster.mirror(*views))
        yield Fleet(cluster, kubelets, registry, seen, stack)
