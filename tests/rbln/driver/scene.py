"""A cluster with the driver's and RSMD's controllers, and short ways to poke and question it."""

from contextlib import asynccontextmanager

from rbln_controllers.rbln import driver, names, rsmd
from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.driver.status import ready_condition
from rbln_controllers.rbln.simulation import (
    add_npu_node,
    driver_manifest,
    policy_manifest,
    publish_driver,
)
from rbln_operator import Key, View
from rbln_operator.kinds import Node
from rbln_operator.kube import Unstructured

POOL = "atom-ubuntu22.04-5.15.0-100-generic"
DRIVERS, SMD = f"rbln-driver-{POOL}", "rbln-driver-smd"
DEPLOYED = {names.DEPLOY_DRIVER: "true", names.DEPLOY_SMD: "true"}
READY = "AllDriverPoolsReady"

Event = Unstructured.of("v1", "Event")
EVENTS = View(Event, namespace="default")


class Scene:
    def __init__(self, cluster, kubelets, registry, installation, seen):
        self.cluster, self.kubelets, self.registry = cluster, kubelets, registry
        self.installation, self.seen, self.until = installation, seen, seen.until
        self._pods_by_node = installation.pods_by_node
        self._views, self._versions = (Node, installation.daemon_sets, installation.pods), {}
        for view in self._views:
            seen.on_change(view, self._note_version)

    def _note_version(self, change):
        self._versions[change.objects[-1].uid] = int(change.objects[-1].resource_version)

    async def _catch_up(self):
        """Each kind has its own watch, and a status must not be ahead of what it speaks of."""
        listed = [obj for view in self._views for obj in await self.cluster.list(view)]
        await self.until(
            lambda: all(self._versions.get(o.uid, 0) >= int(o.resource_version) for o in listed)
        )

    @staticmethod
    @asynccontextmanager
    async def of(cluster, kubelets, registry, installation):
        views = Node, RBLNDriver, installation.daemon_sets, installation.pods_by_node, EVENTS
        async with cluster.mirror(*views) as seen:
            yield Scene(cluster, kubelets, registry, installation, seen)

    def operator(self, **options):
        controllers = driver.controllers(self.installation) + rsmd.controllers(self.installation)
        return self.cluster.running(*controllers, **options)

    async def add_node(self, name, labels=None, **platform):
        labels = DEPLOYED | (labels or {})
        return await add_npu_node(self.kubelets, name, labels=labels, **platform)

    async def add_policy(self, **upgrade_policy):
        return await self.cluster.create(policy_manifest(self.registry, **upgrade_policy))

    async def add_driver(self, name="rbln-driver", version="3.0.0", **spec):
        if version:
            publish_driver(self.registry, version)
        return await self.cluster.create(driver_manifest(self.registry, version, name, **spec))

    async def edit(self, name="rbln-driver", **spec):
        return await self.cluster.patch(RBLNDriver(Key("", name)), {"spec": spec})

    async def edit_policy(self, **spec):
        policy = await self.cluster.get(RBLNClusterPolicy, "rbln-cluster-policy")
        await self.cluster.patch(policy, {"spec": spec})

    async def label(self, node, labels):
        await self.cluster.patch(Node(Key("", node)), {"metadata": {"labels": labels}})

    async def reason(self, reason, name="rbln-driver", saying=""):
        """Wait until the Ready condition of the present spec is so, and return the status."""
        generation = (await self.cluster.get(RBLNDriver, name)).generation

        def reached():
            found = self.seen.get(RBLNDriver, name)
            ready = found and ready_condition(found.status)
            is_so = ready and (ready.reason, ready.observed_generation) == (reason, generation)
            return is_so and saying in ready.message and found.status

        try:
            status = await self.until(reached, timeout=60)
        except TimeoutError:
            raise AssertionError(self.seen.get(RBLNDriver, name).status) from None
        await self._catch_up()
        return status

    def key(self, name):
        return Key(self.installation.namespace, name)

    def node(self, name):
        return self.seen.get(Node, name)

    def daemon_set(self, name=DRIVERS):
        return self.seen.get(self.installation.daemon_sets, self.key(name))

    def pod(self, node, component=names.DRIVER):
        pods = self.seen.find(self._pods_by_node, node)
        mine = (pod for pod in pods if pod.labels.get(names.COMPONENT) == component)
        return next((pod for pod in mine if not pod.terminating), None)

    async def whole(self, kind, name, api_version="v1"):
        key = name if kind.startswith("Cluster") else self.key(name)
        found = await self.cluster.get(Unstructured.of(api_version, kind), key)
        return found and found.to_manifest()

    def events(self, obj):
        """The reasons recorded for the object, each as often as it was."""
        events = sorted(self.seen.all(EVENTS), key=lambda event: event.name)
        mine = (e.to_manifest() for e in events)
        mine = (event for event in mine if event["involvedObject"].get("uid") == obj.uid)
        return [event["reason"] for event in mine for _ in range(event["count"])]
