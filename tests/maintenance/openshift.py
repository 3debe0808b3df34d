"""Stand-ins for OpenShift's CRDs. None of its controllers runs."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from rbln_controllers.maintenance import api
from rbln_operator import Key, Resource
from rbln_operator.kube import Definition
from tests.maintenance.requestor import INSTALLATION

GROUP = "machineconfiguration.openshift.io"
CLUSTER = Definition(scope="Cluster")
ON_OPENSHIFT = evolve(INSTALLATION, has_pools=True)


class MachineConfigPool(Resource, api_version=f"{GROUP}/v1", definition=CLUSTER):
    spec: Mapping[str, Any]
    status: Mapping[str, Any] | None = None


class MachineConfig(Resource, api_version=f"{GROUP}/v1", definition=CLUSTER):
    pass


class Infrastructure(Resource, api_version="config.openshift.io/v1", definition=CLUSTER):
    status: Mapping[str, Any] | None = None


async def add_pool(requestor, *nodes):
    """The pool `worker`, up to date, with these nodes."""
    cluster = requestor.cluster
    await cluster.install(MachineConfigPool, MachineConfig, Infrastructure)
    current = {"configuration": {"name": "rendered-1"}}
    pool = await cluster.create(MachineConfigPool(Key("", "worker"), spec=current))
    await cluster.patch(pool, {"status": current}, subresource="status")
    owner = {"apiVersion": pool.api_version, "kind": pool.kind, "name": "worker", "uid": pool.uid}
    config = await cluster.create(MachineConfig(Key("", "rendered-1")))
    await cluster.patch(config, {"metadata": {"ownerReferences": [owner]}})
    for name in nodes:
        desired = {f"{GROUP}/desiredConfig": "rendered-1"}
        await requestor.edit_node(name, {"metadata": {"annotations": desired}})
    return pool


async def pause_of(requestor):
    pool = await requestor.cluster.get(MachineConfigPool, "worker")
    return pool.spec.get("paused", False), pool.annotations.get(api.POOL_PAUSED)
