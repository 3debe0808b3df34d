"""What Ascend gets from the library, and its driver pod's way out, on the real control plane."""

import pytest
from prometheus_client import generate_latest

from rbln_controllers.ascend.names import KEYS
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet
from tests.ascend.fleet import APPROVAL, NEW, NPU, OLD
from tests.deploy.chart import policy_of_the_guide
from tests.rbln.fleet import NAMESPACE
from tests.telemetry.scraping import series

SAFEGUARDS = {
    "autoUpgrade": True,
    "maxParallelUpgrades": 2,
    "maxUnavailable": 2,
    "canary": {"soakSeconds": 0},
    "onFailure": "Rollback",
    "windows": [{"start": "00:00", "end": "24:00"}],
    "topologyKey": "zone",
    "prePullImage": True,
    "precheckEviction": True,
}


async def test_a_bad_version_costs_one_node_and_is_rolled_back_until_it_is_retried(
    site, operator, kubelets, rbln
):
    async with operator() as manager:
        await site.install("a1", "a2", upgradePolicy=SAFEGUARDS | {"paused": True})
        await site.until(lambda: site.policy.status.revisions.last_good)
        untouched = site.driver("a2")
        planned = (await rbln("plan", "cluster", "--version", NEW, "-ojson")).json
        waves = [(node["name"], node["wave"], node["canary"]) for node in planned["nodes"]]
        assert (planned["currentVersion"], waves) == (OLD, [("a1", 1, True), ("a2", 2, False)])

        assert "is not a version" in (await rbln("plan", "cluster", "--version", "a b")).err

        await site.set_spec(driver={"version": NEW})
        await site.until_waiting("the rollout to be resumed")
        with kubelets.never_ready(image=NEW, labels="app=npu-driver-daemonset"):
            await site.set_spec(driver={"upgradePolicy": {"paused": False}})
            await site.reboot("a1")
            await site.run_out("a1", KEYS.restart_clock)
            ready = await site.until_condition("Ready", "RolledBack")
        assert ready.message.startswith(f"Version {NEW} failed on node a1: pod-restart timeout")
        assert site.policy.status.revisions.rejected.failure.code == "driver-timeout"
        scraped = generate_latest(manager.metrics.registry).decode()
        labels = ("ascend-upgrade", "cluster", "pod-restart-required", NEW)
        assert series(scraped, "rbln_operator_driver_rolled_back") == {labels: 1}
        await site.until_state("a1", "node-reboot-required")
        await site.reboot("a1")
        await site.until_on(OLD, "a1", "a2")
        status, out, _ = await rbln("status", "--wait", "--timeout=1m")
        assert (status, out.splitlines()[0]) == (3, "Driver rollout: RolledBack")
        assert (site.policy.spec.driver.version, site.is_alive(untouched)) == (NEW, True)

        await site.set_spec(driver={"upgradePolicy": {"autoUpgrade": False}})
        assert (await rbln("retry", "--failed")).out == "npuclusterpolicy/cluster will be retried\n"
        await site.until_waiting("approval to reboot")
        told = (await rbln("explain", "a1", "-ojson")).json
        assert (told["awaiting"], told["driver"]) == ("approval", "cluster")
        assert told["advice"][0]["command"] == f"kubectl annotate node a1 {APPROVAL}=true"

        await site.set_spec(driver={"env": [{"name": "DRIVER_VERSION", "value": OLD}]})
        assert "overrides its version" in (await rbln("plan", "cluster", "--version", NEW)).err


async def test_a_ring_is_approved_and_its_node_is_tested_after_the_reboot(
    site, operator, cluster, kubelets, rbln
):
    container = {"name": "test", "image": f"{site.registry}/test:1"}
    metadata = {"namespace": NAMESPACE, "name": "test"}
    template = {"metadata": metadata, "template": {"spec": {"containers": [container]}}}
    await cluster.create({"apiVersion": "v1", "kind": "PodTemplate", **template})
    ring = {"name": "all", "approval": True, "acceptance": {"podTemplate": "test"}}
    async with operator():
        await site.install("a1", upgradePolicy=policy_of_the_guide() | {"rings": [ring]})
        await site.set_spec(driver={"version": NEW})
        await site.until_waiting(f"approval of {NEW}@")
        assert (await rbln("approve", "all")).status == 0
        await site.reboot("a1")

        def acceptance_pod():
            return next((p for p in kubelets.pods_on("a1") if KEYS.acceptance in p.labels), None)

        pod = await kubelets.until("a1", acceptance_pod)
        assert pod.containers[0].env == {"WANTED_DRIVER_VERSION": NEW}
        await kubelets.finish(pod)
        await site.until_on(NEW, "a1")


@pytest.mark.parametrize("how", ["unmanaged", "narrowed", "relabelled"])
async def test_a_deselected_node_keeps_its_driver_pod_until_its_job_ends(
    site, operator, cluster, how
):
    taint = {"key": "npu", "effect": "NoExecute"}
    async with operator():
        for name in ("busy", "idle"):
            await site.add_node(name, pool="a")
        await site.install(nodeSelector={"pool": "a"}, tolerations=[taint])
        await site.until_on(OLD, "busy", "idle")
        job, driver = await site.add_pod("job", "busy", limits={NPU: 1}), site.driver("busy")
        tolerate = {"op": "add", "path": "/spec/tolerations/-", "value": taint}
        await cluster.patch(job, [tolerate], style="json")
        await cluster.patch(site.node("busy"), {"spec": {"taints": [taint]}})

        if how == "unmanaged":
            await site.set_spec(driver={"managed": False, "tolerations": None})
        elif how == "narrowed":
            await site.set_spec(driver={"nodeSelector": {"pool": "b"}, "version": NEW})
        else:
            for name in ("busy", "idle"):
                await site.edit(name, labels={"pool": "b"})

        await site.until(lambda: site.driver("idle") is None)
        await site.until_condition("Ready", "DriverInUse", "leaves busy once")
        await site.until(lambda: KEYS.done not in site.node("busy").annotations)
        assert (site.is_alive(job), site.is_alive(driver)) == (True, True)
        assert (site.state("busy"), site.node("busy").unschedulable) == (None, False)

        await cluster.delete(job)
        await site.until(lambda: site.driver("busy") is None)
        if how == "unmanaged":
            await site.until(lambda: not site.seen.get(DaemonSet, Key(NAMESPACE, "npu-driver")))


async def test_a_driver_that_is_managed_again_returns_to_every_node(site, operator):
    async with operator():
        await site.install("busy", "idle")
        await site.add_pod("job", "busy", limits={NPU: 1})
        driver = site.driver("busy")
        await site.set_spec(driver={"managed": False})
        await site.until(lambda: site.driver("idle") is None)

        await site.set_spec(driver={"managed": True})

        await site.until_on(OLD, "busy", "idle")
        assert site.is_alive(driver)


async def test_a_failed_node_is_given_back_once_there_is_no_driver_to_retry(site, operator):
    async with operator():
        await site.install("a1")
        await site.approve("a1")
        await site.set_spec(driver={"version": NEW})
        await site.until(lambda: site.rebooter("a1"))
        await site.run_out("a1", KEYS.reboot.clock)
        await site.until_state("a1", "upgrade-failed")
        assert site.node("a1").unschedulable

        await site.set_spec(driver={"managed": False})

        await site.until(lambda: not site.node("a1").unschedulable)
        assert site.state("a1") is None


async def test_a_halt_outlives_its_node_and_binds_one_that_joins(site, operator, kubelets, rbln):
    async with operator():
        await site.install("a1", upgradePolicy={"autoUpgrade": True, "onFailure": "Halt"})
        await site.until(lambda: site.policy.status.revisions.last_good)
        with kubelets.never_ready(image=NEW, labels="app=npu-driver-daemonset"):
            await site.set_spec(driver={"version": NEW})
            await site.reboot("a1")
            await site.run_out("a1", KEYS.restart_clock)
            await site.until_state("a1", "upgrade-failed")
            await site.cluster.delete(site.node("a1"))
        await site.until_condition("UpgradeStalled", "Halted", "a1 failed and has left the rollout")

        await site.add_node("a2")
        await site.until(lambda: site.node("a2") and site.events("a2", "DriverHalted"))
        assert site.driver("a2") is None

        assert (await rbln("retry", "--failed")).status == 0
        await site.until_on(NEW, "a2")
