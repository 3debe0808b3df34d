"""A scene is a cluster in mid-work, stored in a file: its time, and then an object to a line."""

import asyncio
import json
import re
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from rbln_controllers import ascend, rbln
from rbln_controllers.catalog import OPERATORS, kinds_of
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.simulation import NodeFeatureRule
from rbln_operator.kinds import DaemonSet, Pod
from rbln_operator.kube import Unstructured
from tests.ascend.fleet import site_on
from tests.maintenance.requestor import requestor_on
from tests.rbln.fleet import NAMESPACE, fleet_on

STORED = Path(__file__).with_name("stored")
STATE = "rebellions.ai/npu-driver-upgrade-state"
LEDGER = "rbln-operator-slots"

# In the scene `rollout`, these nodes are named for their states.
SWAPPED = ["pod-restart-required", "validation-required", "uncordon-required"]
UNDER_WAY = [
    *("upgrade-required", "cordon-required", "wait-for-jobs-required", "pod-deletion-required"),
    *SWAPPED,
]

# Stored digests cover the image's name, so it cannot hold a test registry's changing port.
# Nothing contacts this host: the registry check is off, and simulated kubelets pull nothing.
REGISTRY = SimpleNamespace(host="localhost", push=lambda reference: reference)

AGE_SECONDS = 120
"""How long ago a loaded scene seems to have been stored. No default timeout is as short."""

# In the order of loading, which puts an owner before what it owns.
_BEFORE_NODES = {
    "RBLNClusterPolicy": "rebellions.ai/v1beta1",
    "RBLNDriver": "rebellions.ai/v1alpha1",
    "NPUClusterPolicy": "npu.openfuyao.com/v1",
    "ServiceAccount": "v1",
    "DaemonSet": "apps/v1",
}
_WITH_NODES = {
    "Node": "v1",
    "ConfigMap": "v1",
    "Pod": "v1",
    "NodeMaintenance": "maintenance.nvidia.com/v1alpha1",
}


@asynccontextmanager
async def helpers(cluster, kubelets):
    await cluster.install(*kinds_of(OPERATORS), NodeFeatureRule)
    async with (
        fleet_on(cluster, kubelets, REGISTRY) as fleet,
        requestor_on(cluster, kubelets) as requestor,
        site_on(cluster, kubelets, REGISTRY) as site,
    ):
        yield fleet, requestor, site


@asynccontextmanager
async def operating(requestor, **options):
    drivers = rbln.controllers(Installation(namespace=NAMESPACE, image_check=False))
    async with (
        requestor.cluster.running(*drivers, *ascend.controllers(NAMESPACE), **options),
        requestor.operating(**options),
    ):
        yield


async def store(fleet, path):
    """No operator may be running. Budgets are left out, as if they had been lifted since."""

    def is_at_rest():
        pods = fleet.seen.all(Pod)
        daemons = [pod for pod in pods if any(each.kind == "DaemonSet" for each in pod.owners)]
        return len(daemons) == sum(each.desired for each in fleet.seen.all(DaemonSet)) and not any(
            pod.terminating or (pod.phase == "Pending" and pod.node != "upgrade-failed")
            for pod in pods
        )

    # A pod that is being replaced could not be loaded as it was.
    await fleet.until(is_at_rest)
    lines = [{"time": int(time.time())}]
    for kind, api_version in (_BEFORE_NODES | _WITH_NODES).items():
        for obj in await fleet.cluster.list(Unstructured.of(api_version, kind)):
            is_builtin = obj.name in ("default", "kube-root-ca.crt")
            if obj.namespace in ("", "default", NAMESPACE) and not is_builtin:
                lines.append(obj.to_manifest())
    path.write_text("".join(json.dumps(x, separators=(",", ":")) + "\n" for x in lines))


async def load(cluster, path):
    """Create the stored objects. No kubelet or operator may be running yet."""
    head, *lines = path.read_text().splitlines()
    loader = _Loader(cluster, json.loads(head)["time"])
    stored = defaultdict(list)
    for obj in map(json.loads, lines):
        stored[_group_of(obj)].append(obj)

    for kind in _BEFORE_NODES:
        await loader.create(stored[kind])
    async with cluster.mirror(Pod) as seen:
        # A DaemonSet that saw a node before that node's pod would start a second pod. So the pods
        # come first, as orphans, and their adoption shows that the DaemonSets have seen them.
        daemons = stored["daemon"]
        await loader.create(
            pod | {"metadata": pod["metadata"] | {"ownerReferences": []}} for pod in daemons
        )
        await seen.until(lambda: sum(bool(pod.owners) for pod in seen.all(Pod)) == len(daemons))
    for kind in _WITH_NODES:
        await loader.create(stored[kind])
    # Nodes and requests name each other's UIDs, so a node's annotations are written twice.
    for node in stored["Node"]:
        await loader.annotate(node)
    await loader.create(each | {"data": loader.slots(each["data"])} for each in stored["ledger"])
    # The DaemonSets have counted no node meanwhile, and a node that has its pod does not wake them.
    for daemon_set in stored["DaemonSet"]:
        await loader.write_status(daemon_set)


def _group_of(obj):
    if any(owner["kind"] == "DaemonSet" for owner in obj["metadata"].get("ownerReferences", ())):
        return "daemon"
    return "ledger" if obj["metadata"]["name"] == LEDGER else obj["kind"]


class _Loader:
    """The server chooses UIDs, versions and generations, so what refers to them is rewritten."""

    def __init__(self, cluster, stored_at):
        self._cluster = cluster
        self._stored_at = stored_at
        self._shift = int(time.time()) - AGE_SECONDS - stored_at
        self._created = {}
        self._stored_versions = {}

    async def create(self, objects):
        await asyncio.gather(*map(self._create, objects))

    async def _create(self, stored):
        manifest = self._rewritten(stored)
        metadata, uid = manifest["metadata"], stored["metadata"]["uid"]
        del metadata["uid"]
        metadata.pop("generation", None)
        self._stored_versions[uid] = metadata.pop("resourceVersion")
        self._created[uid] = await self._cluster.create(manifest)
        if stored.get("status") and stored["kind"] != "Node":  # a node is created with its status
            await self.write_status(stored)

    async def write_status(self, stored):
        """Every loaded object has generation 1, so what was about an earlier one is about 0."""
        status = re.sub(
            r'(?<="observedGeneration": )\d+',
            lambda found: "1" if int(found[0]) == stored["metadata"]["generation"] else "0",
            json.dumps(self._rewritten(stored["status"])),
        )
        created = self._created[stored["metadata"]["uid"]]
        await self._cluster.patch(created, {"status": json.loads(status)}, subresource="status")

    async def annotate(self, stored):
        uid, annotations = stored["metadata"]["uid"], stored["metadata"].get("annotations", {})
        patch = {"metadata": {"annotations": self._rewritten(annotations)}}
        self._created[uid] = await self._cluster.patch(self._created[uid], patch)

    def slots(self, data):
        """A slot has its node's version while it is unused, and an earlier one afterwards."""

        def renumbered(slot):
            is_used = slot["version"] != self._stored_versions[slot["uid"]]
            version = int(self._created[slot["uid"]].resource_version) - is_used
            return json.dumps(slot | {"version": str(version)}, separators=(",", ":"))

        return {key: renumbered(json.loads(text)) for key, text in data.items()}

    def _rewritten(self, value):
        text = re.sub(r"\b\d{10}\b", self._later_seconds, json.dumps(value))
        text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", self._later_date, text)
        for old, created in self._created.items():
            # A node's holder names its request by the start of the UID.
            text = text.replace(old, created.uid).replace(f"@{old[:8]}", f"@{created.uid[:8]}")
        return json.loads(text)

    def _later_seconds(self, found):
        is_a_clock = abs(int(found[0]) - self._stored_at) < 86_400
        return str(int(found[0]) + self._shift) if is_a_clock else found[0]

    def _later_date(self, found):
        moment = datetime.fromisoformat(found[0]) + timedelta(seconds=self._shift)
        return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
