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
async def pool(idle_requestor):
    await idle_requestor.add_nodes("b")
    await idle_requestor.configure(maxParallelOperations=0)
    return await add_pool(idle_requestor, "a", "b")


async def test_a_pool_is_paused_from_its_first_request_to_its_last(idle_requestor, pool):
    requestor = idle_requestor
    async with requestor.operating(ON_OPENSHIFT):
        await requestor.ask("a", "a")
        assert (await requestor.until_phase("a", "Ready")).labels == {api.POOL_LABEL: "worker"}
        assert await pause_of(requestor) == (True, "true")
        # What is rendered during our own pause does not keep the next request out.
        await requestor.cluster.patch(pool, {"spec": {"configuration": {"name": "rendered-2"}}})
        await requestor.ask("b", "b")
        await requestor.until_phase("b", "Ready")

        await requestor.withdraw("a")
        assert await pause_of(requestor) == (True, "true")
        await requestor.withdraw("b")
        assert await pause_of(requestor) == (False, None)


async def test_a_request_waits_for_anothers_pause_and_for_an_update(idle_requestor, pool):
    requestor, newer = idle_requestor, {"configuration": {"name": "rendered-2"}}
    await requestor.cluster.patch(pool, {"spec": {"paused": True} | newer})
    async with requestor.operating(ON_OPENSHIFT):
        await requestor.ask("r", "a")
        await requestor.until_phase("r", "Scheduled", "worker to be unpaused by whoever paused it")
        await requestor.withdraw("r")
        assert await pause_of(requestor) == (True, None)

        await requestor.ask("r", "a")
        await requestor.cluster.patch(pool, {"spec": {"paused": False}})
        await requestor.until_phase("r", "Scheduled", "worker to finish its update")
        assert not await requestor.is_cordoned("a")
        await requestor.cluster.patch(pool, {"status": newer}, subresource="status")
        await requestor.until_phase("r", "Ready")


async def test_a_pool_is_unpaused_when_its_request_has_vanished(idle_requestor, pool):
    requestor = idle_requestor
    async with requestor.operating(ON_OPENSHIFT):
        await requestor.ask("r", "a")
        await requestor.until_phase("r", "Ready")
    await requestor.edit("r", {"metadata": {"finalizers": None}})
    await requestor.withdraw("r")

    async with requestor.operating(ON_OPENSHIFT):
        await requestor.cluster.wait_for(
            MachineConfigPool, "worker", lambda p: not p.spec["paused"]
        )


async def test_pools_are_left_alone_under_a_hosted_control_plane(cluster, pool):
    infrastructure = await cluster.create(Infrastructure(Key("", "cluster")))
    for topology, expected in (("HighlyAvailable", True), ("External", False)):
        status = {"status": {"controlPlaneTopology": topology}}
        await cluster.patch(infrastructure, status, subresource="status")
        assert await has_machine_config_pools(cluster) is expected
