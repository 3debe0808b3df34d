"""What a test does with maintenance requests on a real control plane, and asks of them."""

import asyncio
from contextlib import asynccontextmanager

from rbln_controllers import maintenance
from rbln_controllers.catalog import vendors
from rbln_controllers.maintenance.api import API_VERSION, MaintenanceOperatorConfig, NodeMaintenance
from rbln_controllers.maintenance.config import config_view
from rbln_operator import Controller, Key
from rbln_operator.kinds import ConfigMap, Node, Pod
from rbln_operator.kube import find_condition
from rbln_operator.nodes import holders
from tests.rbln.fleet import NAMESPACE, Event

GPU = "nvidia.com/gpu"
INSTALLATION = maintenance.Installation(
    namespace=NAMESPACE, vendors=tuple(vendors()), own_pod="the-operator"
)


def request_manifest(name, node, *, by="firmware.example.com", metadata=None, **spec):
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeMaintenance",
        "metadata": {"namespace": "default", "name": name} | (metadata or {}),
        "spec": {"requestorID": by, "nodeName": node} | spec,
    }


def config_manifest(name="default", namespace=NAMESPACE, **spec):
    return {
        "apiVersion": API_VERSION,
        "kind": "MaintenanceOperatorConfig",
        "metadata": {"namespace": namespace, "name": name},
        "spec": spec,
    }


def filters(*patterns):
    return [{"byResourceNameRegex": pattern} for pattern in patterns]


class Requestor:
    """Requests and pods are in `default`. Reads come from watches, so they lag a little."""

    def __init__(self, cluster, kubelets, seen):
        self.cluster, self.kubelets, self.seen = cluster, kubelets, seen
        self._configs = None
        """Those that reach the operator's cache, while one runs."""

    @asynccontextmanager
    async def operating(self, site=INSTALLATION, **options):
        configs = self._configs = asyncio.Queue()

        async def note(config, _):
            configs.put_nowait(config)

        witness = Controller(config_view(site.namespace), note, name="witness")
        controllers = maintenance.controllers(site)
        try:
            async with self.cluster.running(*controllers, witness, **options) as manager:
                yield manager
        finally:
            self._configs = None

    async def add_nodes(self, *names, labels=None):
        for name in names:
            await self.kubelets.add_node(name, labels=labels or {}, resources={GPU: 8})
        await self.until(lambda: all(map(self.node, names)))

    async def add_pod(self, name, node, *, gpu=False, owned=True, metadata=None, **spec):
        """A Ready pod that nothing brings back. With `owned`, it looks controlled all the same."""
        limits = {GPU: 1} if gpu else {}
        container = {"name": "main", "image": "localhost/job:1", "resources": {"limits": limits}}
        metadata = {"namespace": "default", "name": name, "labels": {"app": name}} | (
            metadata or {}
        )
        if owned:
            owner = await self.cluster.create(ConfigMap(Key(metadata["namespace"], name)))
            reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner.uid}
            metadata["ownerReferences"] = [reference | {"controller": True}]
        spec = {"nodeName": node, "containers": [container]} | spec
        pod = await self.cluster.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        return await self.until(lambda: (p := self.seen.get(Pod, pod.key)) and p.ready and p)

    async def add_workload(self, name, *, kind="Deployment", gpu=False, **spec):
        limits = {GPU: 1} if gpu else {}
        container = {"name": "main", "image": "localhost/job:1", "resources": {"limits": limits}}
        spec = {"containers": [container]} | spec
        template = {"metadata": {"labels": {"app": name}}, "spec": spec}
        await self.cluster.create(
            {
                "apiVersion": "apps/v1",
                "kind": kind,
                "metadata": {"namespace": "default", "name": name},
                "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
            }
        )
        return await self.until(lambda: next((p for p in self.pods(name) if p.ready), None))

    async def configure(self, **spec):
        """Returns once a running operator has seen it, or a request could overtake it."""
        config = await self.cluster.apply(config_manifest(**spec))
        while self._configs is not None:
            seen = await self._configs.get()
            if int(seen.resource_version) >= int(config.resource_version):
                break
        return config

    async def ask(self, name, node, **options):
        created = await self.cluster.create(request_manifest(name, node, **options))
        return await self.until(lambda: (r := self.request(name)) and r.uid == created.uid and r)

    async def edit(self, name, patch, **options):
        """Returns once the watch has shown it."""
        return await self._patch(self.request(name), patch, **options)

    async def edit_node(self, name, patch):
        return await self._patch(self.node(name), patch)

    async def _patch(self, obj, patch, **options):
        version = int((await self.cluster.patch(obj, patch, **options)).resource_version)

        def is_shown():
            now = self.seen.get(type(obj), obj.key)
            return now is None or int(now.resource_version) >= version

        await self.until(is_shown)

    async def report_failure(self, name, status="True"):
        condition = {
            "type": "RequestorFailed",
            "status": status,
            "reason": "FailedMaintenance",
            "message": "",
            "lastTransitionTime": "2025-01-01T00:00:00Z",
        }
        manifest = request_manifest(name, "") | {"status": {"conditions": [condition]}}
        del manifest["spec"]
        await self.cluster.apply(manifest, subresource="status")

    async def withdraw(self, name):
        await self.cluster.delete(self.request(name))
        await self.until(lambda: self.request(name) is None)

    def request(self, name):
        return self.seen.get(NodeMaintenance, Key("default", name))

    def condition(self, name):
        status = self.request(name) and self.request(name).status
        return find_condition(status.conditions if status else (), "Ready")

    def node(self, name):
        return self.seen.get(Node, name)

    def pods(self, app):
        return [pod for pod in self.seen.all(Pod) if pod.labels.get("app") == app]

    def events(self, request, reason):
        ours = (e for e in self.seen.all(Event) if e.involved_object.get("uid") == request.uid)
        return [
            event.message for event in sorted(ours, key=lambda e: e.name) if event.reason == reason
        ]

    async def is_alive(self, pod):
        now = await self.cluster.get(Pod, pod.key)
        return now is not None and now.uid == pod.uid and not now.terminating

    async def is_cordoned(self, node):
        return (await self.cluster.get(Node, node)).unschedulable

    async def until(self, condition):
        try:
            return await self.seen.until(condition)
        except TimeoutError:
            requests = {r.name: self.condition(r.name) for r in self.seen.all(NodeMaintenance)[:9]}
            raise TimeoutError(f"the requests stand at {requests}") from None

    async def until_phase(self, name, phase, saying=""):
        def fits():
            ready = self.condition(name)
            return ready and ready.reason == phase and saying in ready.message

        await self.until(fits)
        return self.request(name)

    async def until_given_back(self, *nodes):
        def is_free(node):
            return not node.unschedulable and not holders(node)

        await self.until(lambda: all(is_free(self.node(name)) for name in nodes))
        ledger = Key(NAMESPACE, "rbln-operator-slots")
        await self.cluster.wait_for(
            ConfigMap, ledger, lambda c: not any(f'"{n}"' in str(c.data) for n in nodes)
        )


@asynccontextmanager
async def requestor_on(cluster, kubelets):
    await cluster.install(*maintenance.KINDS)
    await cluster.namespace(NAMESPACE)
    views = (Node, Pod, Event, NodeMaintenance, MaintenanceOperatorConfig)
    async with cluster.mirror(*views) as seen:
        yield Requestor(cluster, kubelets, seen)
