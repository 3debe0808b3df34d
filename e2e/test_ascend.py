"""RBLN and Ascend nodes in one cluster, served by one process under one Lease."""

from e2e.harness import LEASE
from e2e.release import NAME, release_on
from rbln_controllers import ascend
from rbln_controllers.rbln.keys import KEYS as RBLN
from rbln_operator import View
from rbln_operator.kinds import Node, Pod
from rbln_operator.nodes import Ledger, holders
from rbln_operator.runtime._election import Lease
from tests.ascend import fleet as huawei
from tests.rbln import fleet as rebellions
from tests.rbln.policy.world import withdraw

BOTH = "--controllers=rbln,ascend"


async def test_both_vendors_upgrade_side_by_side_through_an_approved_reboot(
    fleet, operators, cluster, kubelets, registry
):
    await cluster.install(*ascend.KINDS)
    first = operators.start(BOTH)
    async with huawei.site_on(cluster, kubelets, registry) as site:
        await site.install("a1", "a2")
        await fleet.install(2)
        job = await site.add_pod("training", "a2", limits={huawei.NPU: 8})

        async with cluster.history(Node, Pod) as history:
            await site.set_spec(driver={"version": huawei.NEW})
            await site.until_waiting(f"kubectl annotate node a1 {huawei.APPROVAL}=true")
            # The node that waits has Ascend's only slot, and none of RBLN's.
            await fleet.set_version(rebellions.NEW)
            await fleet.until_on(rebellions.NEW)
            assert holders(site.node("a1")) == {"ascend-upgrade"}
            assert (site.state("a2"), site.is_alive(job)) == ("upgrade-required", True)

            await site.approve("a1")
            await site.until(lambda: site.rebooter("a1"))
            await first.kill()
            await operators.void_lease()
            operators.start(BOTH, user="successor")
            await site.reboot("a1")
            await site.until_on(huawei.NEW, "a1")

            await site.until_waiting(f"kubectl annotate node a2 {huawei.APPROVAL}=true")
            await site.approve("a2")
            await site.reboot("a2")
            await site.until_on(huawei.NEW, "a1", "a2")
            await site.until(lambda: site.policy.status.driver_upgrade.progress == "2/2")
            changes = await history.so_far()

    nodes, reboots = {}, []
    for kind, what, manifest in changes:
        obj = (Node if kind == "Node" else Pod).from_manifest(manifest)
        if kind == "Node":
            nodes[obj.name] = obj
            assert sum(n.unschedulable for n in nodes.values() if n.name[0] == "a") <= 1
            assert (RBLN.state if obj.name[0] == "a" else huawei.STATE) not in obj.labels
        elif what == "ADDED" and obj.labels.get("app.kubernetes.io/component") == "node-reboot":
            reboots.append(obj.node)
    assert reboots == ["a1", "a2"]
    assert not any(huawei.APPROVAL in node.annotations for node in nodes.values())
    assert [each.key for each in await cluster.list(View(Lease, namespace=LEASE.namespace))] == [
        LEASE
    ]
    [ledger] = await cluster.list(Ledger.view(LEASE.namespace))
    await cluster.wait_for(type(ledger), ledger.key, lambda slots: not slots.data)


async def test_the_chart_runs_it_alone_under_its_own_rbac(cluster, kubelets, registry, tmp_path):
    mark = cluster.control_plane.audit.mark()
    await withdraw(cluster, "npuclusterpolicies.npu.openfuyao.com")
    alone = "--set=ascend.enabled=true,ascend.acpQuota.enabled=true,rbln.enabled=false"
    async with release_on(cluster, kubelets, registry, tmp_path) as release:
        await release.deploy("install", "--skip-crds", alone)
        async with huawei.site_on(cluster, kubelets, registry) as site:
            await site.install("a1")
            await site.until_condition("Ready", "Reconciled")
            await site.set_spec(driver={"version": huawei.NEW})
            await site.until_waiting("approval to reboot")

            await release.helm("uninstall", NAME, succeeds=False)
            assert "a1 (node-reboot-required)" in release.hooks[-1][1].output

            await site.approve("a1")
            await site.reboot("a1")
            await site.until_on(huawei.NEW, "a1")
        assert release.forbidden(mark) == []
        await release.helm("uninstall", NAME)
