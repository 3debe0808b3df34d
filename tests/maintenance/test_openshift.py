"""Pausing MachineConfigPools. The CRDs are stand-ins, and no controller of OpenShift runs."""

from collections.abc import Mapping
from typing import Any

import pytest
from attrs import evolve

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.pools import has_machine_config_pools
from rbln_operator import Key, Resource
from rbln_operator.kube import Definition
from tests.maintenance.desk import SITE

GROUP = "machineconfiguration.openshift.io"
CLUSTER = Definition(scope="Cluster")
ON_OPENSHIFT = evolve(SITE, has_pools=True)


class MachineConfigPool(Resource, api_version=f"{GROUP}/v1", definition=CLUSTER):
    spec: Mapping[str, Any]
    status: Mapping[str, Any] | None = None


class MachineConfig(Resource, api_version=f"{GROUP}/v1", definition=CLUSTER):
    pass


class Infrastructure(Resource, api_version="config.openshift.io/v1", definition=CLUSTER):
    status: Mapping[str, Any] | None = None


@pytest.fixture
async def pool(idle_desk):
    """The pool `worker`, up to date, with the nodes `a` and `b`."""
    desk, cluster = idle_desk, idle_desk.cluster
    await cluster.install(MachineConfigPool, MachineConfig, Infrastructure)
    current = {"configuration": {"name": "rendered-1"}}
    pool = await cluster.create(MachineConfigPool(Key("", "worker"), spec=current))
    await cluster.patch(pool, {"status": current}, subresource="status")
    owner = {"apiVersion": pool.api_version, "kind": pool.kind, "name": "worker", "uid": pool.uid}
    config = await cluster.create(MachineConfig(Key("", "rendered-1")))
    await cluster.patch(config, {"metadata": {"ownerReferences": [owner]}})
    await desk.add_nodes("b")
    for name in "ab":
        desired = {f"{GROUP}/desiredConfig": "rendered-1"}
        await desk.edit_node(name, {"metadata": {"annotations": desired}})
    await desk.configure(maxParallelOperations=0)
    return pool


async def pause_of(desk):
    pool = await desk.cluster.get(MachineConfigPool, "worker")
    return pool.spec.get("paused", False), pool.annotations.get(api.POOL_PAUSED)


async def test_a_pool_is_paused_from_its_first_request_to_its_last(idle_desk, pool):
    desk = idle_desk
    async with desk.operating(ON_OPENSHIFT):
        await desk.ask("a", "a")
        assert (await desk.until_phase("a", "Ready")).labels == {api.POOL_LABEL: "worker"}
        assert await pause_of(desk) == (True, "true")
        # What is rendered during our own pause does not keep the next request out.
        await desk.cluster.patch(pool, {"spec": {"configuration": {"name": "rendered-2"}}})
        await desk.ask("b", "b")
        await desk.until_phase("b", "Ready")

        await desk.withdraw("a")
        assert await pause_of(desk) == (True, "true")
        await desk.withdraw("b")
        assert await pause_of(desk) == (False, None)


async def test_a_request_waits_for_anothers_pause_and_for_an_update(idle_desk, pool):
    desk, newer = idle_desk, {"configuration": {"name": "rendered-2"}}
    await desk.cluster.patch(pool, {"spec": {"paused": True} | newer})
    async with desk.operating(ON_OPENSHIFT):
        await desk.ask("r", "a")
        await desk.until_phase("r", "Scheduled", "worker to be unpaused by whoever paused it")
        await desk.withdraw("r")
        assert await pause_of(desk) == (True, None)

        await desk.ask("r", "a")
        await desk.cluster.patch(pool, {"spec": {"paused": False}})
        await desk.until_phase("r", "Scheduled", "worker to finish its update")
        assert not await desk.is_cordoned("a")
        await desk.cluster.patch(pool, {"status": newer}, subresource="status")
        await desk.until_phase("r", "Ready")


async def test_a_pool_is_unpaused_when_its_request_has_vanished(idle_desk, pool):
    desk = idle_desk
    async with desk.operating(ON_OPENSHIFT):
        await desk.ask("r", "a")
        await desk.until_phase("r", "Ready")
    await desk.edit("r", {"metadata": {"finalizers": None}})
    await desk.withdraw("r")

    async with desk.operating(ON_OPENSHIFT):
        await desk.cluster.wait_for(MachineConfigPool, "worker", lambda p: not p.spec["paused"])


async def test_pools_are_left_alone_under_a_hosted_control_plane(cluster, pool):
    infrastructure = await cluster.create(Infrastructure(Key("", "cluster")))
    for topology, expected in (("HighlyAvailable", True), ("External", False)):
        status = {"status": {"controlPlaneTopology": topology}}
        await cluster.patch(infrastructure, status, subresource="status")
        assert await has_machine_config_pools(cluster) is expected
