"""Pausing MachineConfigPools, on stand-ins for OpenShift's CRDs."""

import pytest

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.pools import has_machine_config_pools
from rbln_operator import Key
from tests.maintenance.openshift import (
    ON_OPENSHIFT,
    Infrastructure,
    MachineConfigPool,
    add_pool,
    pause_of,
)


@pytest.fixture
async def pool(idle_desk):
    await idle_desk.add_nodes("b")
    await idle_desk.configure(maxParallelOperations=0)
    return await add_pool(idle_desk, "a", "b")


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
