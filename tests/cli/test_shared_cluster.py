"""The commands in a cluster that has two accelerators and maintenance."""

from rbln_controllers import ascend, rbln
from rbln_controllers.rbln.installation import Installation
from tests.ascend.fleet import NEW, site_on
from tests.cli.commands import Commands
from tests.maintenance.requestor import requestor_on
from tests.rbln.fleet import NAMESPACE

POLICIES = ["npuclusterpolicy/cluster", "rblnclusterpolicy/rbln-cluster-policy"]


async def test_every_accelerator_is_shown_and_paused_unless_one_is_named(
    fleet, cluster, kubelets, registry, proxy, capsys, monkeypatch
):
    run = Commands(cluster, capsys, monkeypatch)
    await cluster.install(*ascend.KINDS)
    controllers = rbln.controllers(Installation(namespace=NAMESPACE)) + ascend.controllers(
        NAMESPACE
    )
    async with (
        site_on(cluster, kubelets, registry) as site,
        requestor_on(cluster, kubelets) as requestor,
        cluster.running(*controllers),
        requestor.operating(),
    ):
        await fleet.install(1, jobs=False)
        await site.install("a1")
        await requestor.ask("repair", "a1")
        await requestor.until_phase("repair", "Ready")

        assert (await run("pause", "-ojson")).json["changed"] == POLICIES
        await site.set_spec(driver={"version": NEW})
        await site.until_waiting("maintenance:default/repair")
        seen = (await run("status", "-ojson")).json
        [other], [request] = seen["others"], seen["maintenance"]
        assert (seen["accelerator"], seen["paused"], seen["counts"]["done"]) == ("rbln", True, 1)
        assert (other["accelerator"], other["paused"]) == ("ascend", True)
        assert [queue["awaiting"] for queue in other["waiting"]] == ["other-holder"]
        assert (request["name"], request["node"], request["phase"]) == (
            "default/repair",
            "a1",
            "Ready",
        )
        shown = (await run("status")).out
        assert "Driver rollout of ascend: InProgress (paused)" in shown
        assert "default/repair" in shown.partition("Maintenance")[2]
        told = (await run("explain", "a1")).out
        assert told.startswith("a1: upgrade-required (ascend)")
        assert "default/repair" in told.partition("Maintenance\n")[2]
        status, _, err = await run("status", "--wait", "--timeout=1m")
        assert (status, "Waiting for rbln only" in err) == (0, True)

        await requestor.withdraw("repair")
        await site.until_waiting("the rollout to be resumed")
        assert site.policy.status.driver_upgrade.waiting == {"pause": 1}
        assert (await run("resume", "--accelerator", "RBLN", "-ojson")).json["changed"] == POLICIES[
            1:
        ]
        advice = (await run("explain", "a1", "-ojson")).json["advice"]
        assert advice[0]["command"] == "kubectl rbln resume --accelerator=ascend"

        through_proxy = f"--kubeconfig={proxy.kubeconfig}"
        with_no_right = proxy.reject(403, method="GET", path="/npuclusterpolicies")
        status, out, _ = await run("status", through_proxy)
        assert (status, "ascend is left out" in out) == (0, True)
        with_no_right.remove()
        with_no_right = proxy.reject(403, method="GET", path="/rblnclusterpolicies")
        assert (await run("pause", through_proxy))[:2] == (1, "")
        with_no_right.remove()
        await run("resume")
        await site.until_waiting("approval to reboot")
        proxy.reject(403, method="PATCH", path="/rblnclusterpolicies")
        status, out, err = await run("pause", through_proxy)
        assert (status, out.splitlines()[0]) == (1, f"{POLICIES[0]} paused")
        assert f"cannot write {POLICIES[1]}" in err
