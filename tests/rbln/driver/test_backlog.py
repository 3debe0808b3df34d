"""The look at every node that tells whether routing has caught up."""

import asyncio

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


async def test_the_search_lets_others_run_and_goes_by_what_they_did(
    cluster, registry, installation
):
    await cluster.create(policy_manifest(registry))
    [policy] = await cluster.list(RBLNClusterPolicy)
    reads = StoredPolicy, *fleet.INDEXES, installation.pods_by_node, installation.driver_sets
    cache = Draft(await snapshot(cluster, *reads))
    cache.put(instance := Instance(Key("", "driver"), spec=DriverSpec(version="1")))
    nodes = [Node(Key("", f"n{number}")) for number in range(1000)]
    unrouted = [node.replace(labels={names.DEPLOY_DRIVER: "true"}) for node in nodes[-2:]]
    for node in (*nodes, *unrouted):
        cache.put(node)

    backlog = Backlog(installation)
    search = asyncio.create_task(backlog.unrouted(cache, instance, policy))
    await asyncio.sleep(0)
    cache.put(unrouted[0].replace(labels={**unrouted[0].labels, names.OWNER: "driver"}))
    assert await search == "n999"
    assert backlog.waiting == {instance.key: "n999"}
