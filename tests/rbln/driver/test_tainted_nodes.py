"""A selected node without a pod keeps its RBLNDriver and its policy from being Ready."""

from rbln_controllers.rbln import controllers, names
from rbln_controllers.rbln.driver.status import ready_condition
from rbln_controllers.rbln.installation import Installation
from tests.rbln.fleet import NAMESPACE
from tests.telemetry.test_series import read

TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
BECAUSE = "as it does not tolerate the taint team=a:NoSchedule"


async def test_nodes_that_a_taint_leaves_without_a_pod_are_counted_and_named(fleet, cluster):
    def driver_says(text):
        return fleet.until(lambda: text in ready_condition(fleet.driver.status).message)

    async with cluster.running(*controllers(Installation(namespace=NAMESPACE))) as manager:
        await fleet.install(3, jobs=False, autoUpgrade=False)
        await fleet.until(lambda: fleet.driver.status.state == "ready")
        for name in ("n02", "n03"):
            await cluster.patch(fleet.node(name), {"spec": {"taints": [TAINT]}})

        await cluster.delete(fleet.operand("n02", names.SMD))
        await driver_says(f"rbln-driver-smd(2/3): no Ready pod on n02, {BECAUSE}")
        await cluster.delete(fleet.operand("n02", names.VALIDATOR))
        gap = f"2/3 pods ready, 0 unavailable, and no Ready pod on 1 of n02, n03, {BECAUSE}"
        await fleet.until_condition("Ready", "WorkloadProgressing", gap)

        for name in ("n02", "n03"):
            await cluster.delete(fleet.operand(name, names.DRIVER))
        await driver_says(f"(1/3): no Ready pod on n02, n03, {BECAUSE}")
        status = fleet.driver.status
        assert (status.state, status.ready_nodes, status.desired_nodes) == ("notReady", 1, 3)
        assert list(read(manager, "driver_pool_ready_ratio").values()) == [1 / 3]

        for name in ("n02", "n03"):
            await cluster.patch(fleet.node(name), {"spec": {"taints": None}})
        await driver_says("The driver is ready on 3 of 3 nodes")
        await fleet.until_condition("Ready", "AllActiveWorkloadsReady")

        labels = {names.PCI_LABELS[0]: "true", names.FAMILY: "atom"}
        await fleet.kubelets.add_node("bare", labels=labels)
        await driver_says("1 node (bare) without NFD's labels for the OS and the kernel")
