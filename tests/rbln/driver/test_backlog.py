"""The look at every node that tells whether routing has caught up."""

import asyncio

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.api.driver import DriverSpec
from rbln_controllers.rbln.driver import fleet
from rbln_controllers.rbln.driver.backlog import Backlog
from rbln_controllers.rbln.driver.instance import Instance
from rbln_controllers.rbln.simulation import policy_manifest
from rbln_controllers.rbln.stored import StoredPolicy
from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.runtime import Draft, snapshot


@pytest.fixture
async def routing(cluster, registry, installation):
    await cluster.create(policy_manifest(registry))
    [policy] = await cluster.list(RBLNClusterPolicy)
    reads = StoredPolicy, *fleet.INDEXES, installation.pods_by_node, installation.driver_sets
    cache = Draft(await snapshot(cluster, *reads))
    cache.put(instance := Instance(Key("", "driver"), spec=DriverSpec(version="1")))
    return cache, instance, policy


def unrouted(name):
    return Node(Key("", name), labels={names.DEPLOY_DRIVER: "true"})


def routed(name):
    return Node(Key("", name), labels={names.DEPLOY_DRIVER: "true", names.OWNER: "driver"})


async def test_the_search_lets_others_run_and_goes_by_what_they_did(
    routing, installation, monkeypatch
):
    monkeypatch.setattr("rbln_operator.runtime._slices.SLICE_SECONDS", 0)
    (cache, instance, _), backlog = routing, Backlog(installation)
    for node in (routed("a"), unrouted("b"), unrouted("c"), routed("d")):
        cache.put(node)

    search = asyncio.create_task(backlog.unrouted(*routing))
    await asyncio.sleep(0)
    cache.put(routed("b"))
    assert await search == "c"
    assert backlog.waiting == {instance.key: "c"}


async def test_the_search_goes_on_from_its_last_find_and_all_the_way_round(routing, installation):
    (cache, *_), backlog = routing, Backlog(installation)
    for node in (routed("a"), unrouted("b"), unrouted("c")):
        cache.put(node)
    assert await backlog.unrouted(*routing) == "b"

    cache.put(unrouted("a"))
    for done, then in (("b", "c"), ("c", "a"), ("a", "")):
        cache.put(routed(done))
        assert await backlog.unrouted(*routing) == then
