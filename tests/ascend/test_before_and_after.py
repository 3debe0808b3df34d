"""Ascend has the library's plan from files, health, history and startup taint."""

import json

from rbln_controllers.ascend.api import NPUClusterPolicy
from tests.ascend.fleet import DISCOVERED, NEW, NPU, OLD
from tests.health_checks import argo_cd, course, flux

TAINT = {"key": "example.com/not-validated", "effect": "NoExecute"}


async def test_a_change_is_planned_followed_and_remembered(site, cluster, operator, rbln, tmp_path):
    async def until_healthy():
        await site.until_condition("UpToDate", "Settled")
        await site.until_condition("Ready", "Reconciled")

    file = tmp_path / "policy.json"
    async with operator():
        await site.install("a1")
        await site.add_pod("train", "a1", limits={NPU: 1})
        await until_healthy()
        policy = json.loads(await cluster.kubectl("get", "npuclusterpolicy/cluster", "-ojson"))
        policy["spec"]["driver"]["version"] = NEW
        file.write_text(json.dumps(policy))
        planned = await rbln("plan", "-f", str(file), "-ojson")
        assert (planned.status, planned.json["plans"][0]["changes"][0]["version"]) == (5, NEW)
        assert "same for every kernel" in (await rbln("plan", "cluster", "--kernel=6.8.0")).out

        async with cluster.history(NPUClusterPolicy) as record:
            await site.set_spec(driver={"version": NEW})
            await site.until_condition("UpToDate", "AwaitingApproval")
            assert site.policy.status.versions == {OLD: 1}
            await site.approve("a1")
            await site.reboot("a1")
            await site.until_on(NEW, "a1")
            await until_healthy()
            statuses = [policy | each.object for each in await record.so_far()]
        assert site.policy.status.versions == {NEW: 1}

    assert course(argo_cd(statuses)) == ["Healthy", "Progressing", "Healthy"]
    assert course(flux(statuses)) == ["current", "inProgress", "current"]
    [past] = (await rbln("history", "-ojson")).json["rollouts"]
    assert (past["accelerator"], past["formerVersions"], past["version"]) == ("ascend", [OLD], NEW)
    assert (past["nodes"], past["evicted"]) == ({"upgraded": 1}, {"default/Node/a1": 1})


async def test_a_new_node_keeps_its_taint_until_its_driver_is_ready(
    site, cluster, kubelets, operator
):
    await cluster.patch(await kubelets.add_node("a1"), {"spec": {"taints": [TAINT]}})
    async with operator():
        with kubelets.never_ready(node="a1"):
            await site.create_policy(startupTaint=TAINT["key"])
            await site.until_condition("NodesAwaitingValidation", "NodesTainted", "a1 (waits for")
            await site.edit("a1", labels=DISCOVERED)
            await site.until_condition("NodesAwaitingValidation", "NodesTainted", "and not Ready")
            assert site.node("a1").taints
        await site.until(lambda: not site.node("a1").taints)
        await site.until_on(OLD, "a1")
