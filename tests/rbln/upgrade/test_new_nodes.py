"""`startupTaint`: a new node takes no work before it has validated."""

import pytest

from rbln_controllers.rbln import names, simulation
from rbln_operator.kube import Invalid
from tests.rbln.fleet import OLD

STARTUP = {"key": "example.com/not-validated", "effect": "NoSchedule"}
OTHER = {"key": "example.com/other", "effect": "PreferNoSchedule"}


async def test_the_taint_goes_once_the_node_has_validated_and_not_before(
    fleet, cluster, kubelets, operating, rbln
):
    def taints(name):
        return {each.key for each in fleet.node(name).taints}

    async def taint(node):
        await cluster.patch(node, {"spec": {"taints": [OTHER, STARTUP]}})

    async with operating():
        await fleet.install(1, jobs=False, autoUpgrade=False)
        driver = fleet.operand("n01", names.DRIVER)
        for key in ("a=b:NoSchedule", "node.kubernetes.io/not-ready"):
            with pytest.raises(Invalid, match="startupTaint"):
                await cluster.patch(fleet.policy, {"spec": {"startupTaint": key}})
        await cluster.patch(fleet.policy, {"spec": {"startupTaint": STARTUP["key"]}})
        await fleet.until_condition("NodesAwaitingValidation", "NoTaintedNodes")

        await taint(await kubelets.add_node("new", resources={simulation.NPU: 8}))
        await fleet.until_condition("NodesAwaitingValidation", "NodesTainted", "new (waits for")
        found = {k: v for k, v in fleet.node("n01").labels.items() if k.startswith("feature.")}
        with kubelets.never_ready(image="validator", node="new"):
            await fleet.edit("new", labels=found | {names.FAMILY: "atom"})
            await fleet.until(lambda: (pod := fleet.operand("new", names.DRIVER)) and pod.ready)
            await fleet.until_condition("NodesAwaitingValidation", "NodesTainted", "to be Ready")
            assert "to be Ready" in (await rbln("status", "-ojson")).json["startupTainted"]["new"]
            assert "its removal waits for pod" in (await rbln("explain", "new")).out
            assert taints("new") == {STARTUP["key"], OTHER["key"]}
        await fleet.until(lambda: taints("new") == {OTHER["key"]})
        assert fleet.version("new") == OLD

        version = fleet.node("new").resource_version
        await taint(fleet.node("new"))
        await fleet.until(
            lambda: fleet.node("new").resource_version != version and len(taints("new")) == 1
        )
        await fleet.until_condition("NodesAwaitingValidation", "NoTaintedNodes")
    assert (fleet.is_alive(driver), taints("n01")) == (True, set())
