"""Requests and the RBLN operator's driver upgrades, on the same nodes."""

import pytest

from rbln_controllers import rbln
from rbln_controllers.rbln import names
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kinds import Node
from rbln_operator.nodes import holders
from tests.maintenance.desk import desk_on
from tests.rbln.fleet import NAMESPACE, NEW, OLD, fleet_on


@pytest.fixture
async def both(cluster, kubelets, registry):
    """Each operator has a cache of its own, as if it ran in another process."""
    async with (
        fleet_on(cluster, kubelets, registry) as fleet,
        desk_on(cluster, kubelets) as desk,
        cluster.running(*rbln.controllers(Installation(namespace=NAMESPACE))),
        desk.operating(),
    ):
        yield fleet, desk


async def test_each_waits_for_the_other_and_counts_its_nodes_as_unavailable(both):
    fleet, desk = both
    await fleet.install(2, jobs=False, maxUnavailable=1)
    await desk.configure(maxUnavailable=1)
    await desk.ask("r", "n01", cordon=False)
    await desk.until_phase("r", "Ready")

    await fleet.set_version(NEW)
    await fleet.until_waiting("maintenance:default/r")
    await fleet.until_waiting("1 nodes are unavailable")
    assert [fleet.version(name) for name in fleet.names] == [OLD, OLD]

    with fleet.kubelets.never_ready(image=NEW):
        await desk.withdraw("r")
        upgrading = await fleet.until(
            lambda: next((n for n in fleet.names if fleet.state(n) == "pod-restart-required"), None)
        )
        [queued] = set(fleet.names) - {upgrading}
        await desk.ask("same", upgrading)
        await desk.until_phase("same", "Pending", f"the driver upgrade of {upgrading} to end")
        await desk.ask("other", queued)
        await desk.until_phase("other", "Pending", f"out of service (now {upgrading})")

        await desk.configure(maxUnavailable=2)
        await desk.until_phase("other", "Ready")
        await desk.withdraw("other")
    await desk.until_phase("same", "Ready")
    assert fleet.version(upgrading) == NEW
    await desk.withdraw("same")
    await fleet.until_on(NEW)
    await desk.until_given_back(*fleet.names)


async def test_a_failed_node_can_be_repaired_and_stays_cordoned_until_the_last_lets_go(both):
    fleet, desk = both
    await fleet.install(1, jobs=False)
    with fleet.kubelets.crash_loop(20, image=NEW):
        await fleet.set_version(NEW)
        await fleet.until_state("n01", "upgrade-failed")
        await desk.ask("brief", "n01")
        await desk.until_phase("brief", "Ready")
        await desk.withdraw("brief")
        assert await desk.is_cordoned("n01")
        await desk.ask("repair", "n01")
        await desk.until_phase("repair", "Ready")

    await fleet.until_on(NEW)
    node = fleet.node("n01")
    assert (node.unschedulable, node.annotations[KEYS.claims.key]) == (True, "operator")
    await desk.withdraw("repair")
    node = await desk.cluster.get(Node, "n01")
    assert (node.unschedulable, holders(node)) == (False, set())
    assert KEYS.claims.key not in node.annotations


async def test_an_npu_nodes_claim_is_kept_up_with_no_rbln_operator_running(desk):
    await desk.configure(maxParallelOperations=0)
    await desk.add_nodes("npu", "managers", labels={names.NPU_PRESENT: "true"})
    managers = {"annotations": {KEYS.claims.key: "driver"}}
    await desk.edit_node("managers", {"metadata": managers, "spec": {"unschedulable": True}})
    for name in ("npu", "managers"):
        await desk.ask(name, name)
        await desk.until_phase(name, "Ready")
        assert (await desk.cluster.get(Node, name)).annotations[KEYS.claims.key] == "operator"
        await desk.withdraw(name)
        node = await desk.cluster.get(Node, name)
        assert (node.unschedulable, node.annotations) == (False, {})
