"""Requests and the RBLN operator's driver upgrades, on the same nodes."""

import pytest

from rbln_controllers import rbln
from rbln_controllers.rbln import names
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kinds import Node
from rbln_operator.nodes import holders
from tests.maintenance.requestor import requestor_on
from tests.rbln.fleet import NAMESPACE, NEW, OLD, fleet_on


@pytest.fixture
async def both(cluster, kubelets, registry):
    """Each operator has a cache of its own, as if it ran in another process."""
    async with (
        fleet_on(cluster, kubelets, registry) as fleet,
        requestor_on(cluster, kubelets) as requestor,
        cluster.running(*rbln.controllers(Installation(namespace=NAMESPACE))),
        requestor.operating(),
    ):
        yield fleet, requestor


async def test_each_waits_for_the_other_and_counts_its_nodes_as_unavailable(both):
    fleet, requestor = both
    await fleet.install(2, jobs=False, maxUnavailable=1)
    await requestor.configure(maxUnavailable=1)
    await requestor.ask("r", "n01", cordon=False)
    await requestor.until_phase("r", "Ready")

    await fleet.set_version(NEW)
    await fleet.until_waiting("maintenance:default/r")
    await fleet.until_waiting("1 nodes are unavailable")
    assert [fleet.version(name) for name in fleet.names] == [OLD, OLD]

    with fleet.kubelets.never_ready(image=NEW):
        await requestor.withdraw("r")
        upgrading = await fleet.until(
            lambda: next((n for n in fleet.names if fleet.state(n) == "pod-restart-required"), None)
        )
        [queued] = set(fleet.names) - {upgrading}
        await requestor.ask("same", upgrading)
        await requestor.until_phase("same", "Pending", f"the driver upgrade of {upgrading} to end")
        await requestor.ask("other", queued)
        await requestor.until_phase("other", "Pending", f"out of service (now {upgrading})")

        await requestor.configure(maxUnavailable=2)
        await requestor.until_phase("other", "Ready")
        await requestor.withdraw("other")
    await requestor.until_phase("same", "Ready")
    assert fleet.version(upgrading) == NEW
    await requestor.withdraw("same")
    await fleet.until_on(NEW)
    await requestor.until_given_back(*fleet.names)


async def test_a_failed_node_can_be_repaired_and_stays_cordoned_until_the_last_lets_go(both):
    fleet, requestor = both
    await fleet.install(1, jobs=False)
    with fleet.kubelets.crash_loop(20, image=NEW):
        await fleet.set_version(NEW)
        await fleet.until_state("n01", "upgrade-failed")
        await requestor.ask("brief", "n01")
        await requestor.until_phase("brief", "Ready")
        await requestor.withdraw("brief")
        assert await requestor.is_cordoned("n01")
        await requestor.ask("repair", "n01")
        await requestor.until_phase("repair", "Ready")

    await fleet.until_on(NEW)
    await fleet.until(lambda: fleet.note("n01", KEYS.claims.key) == "operator")
    assert fleet.node("n01").unschedulable
    await requestor.withdraw("repair")
    node = await requestor.cluster.get(Node, "n01")
    assert (node.unschedulable, holders(node)) == (False, set())
    assert KEYS.claims.key not in node.annotations


async def test_an_npu_nodes_claim_is_kept_up_with_no_rbln_operator_running(requestor):
    await requestor.configure(maxParallelOperations=0)
    await requestor.add_nodes("npu", "managers", labels={names.NPU_PRESENT: "true"})
    managers = {"annotations": {KEYS.claims.key: "driver"}}
    await requestor.edit_node("managers", {"metadata": managers, "spec": {"unschedulable": True}})
    for name in ("npu", "managers"):
        await requestor.ask(name, name)
        await requestor.until_phase(name, "Ready")
        assert (await requestor.cluster.get(Node, name)).annotations[KEYS.claims.key] == "operator"
        await requestor.withdraw(name)
        node = await requestor.cluster.get(Node, name)
        assert (node.unschedulable, node.annotations) == (False, {})
