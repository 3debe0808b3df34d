"""Upgrades and recovery, on the real control plane."""

from rbln_controllers.ascend.names import KEYS, REBOOT
from rbln_operator.kinds import Node, Pod
from tests.ascend.fleet import APPROVAL, NEW, NPU, OLD, REQUIRED, STATE


async def test_one_approval_is_one_reboot_across_restarts_of_the_operator(site, operator, cluster):
    async with operator():
        await site.install("a1")
        job = await site.add_pod("job", "a1", limits={NPU: 1})
        web = await site.add_pod("web", "a1")
        await site.edit("a1", labels={APPROVAL: "true"})
        mark = cluster.control_plane.audit.mark()
        await site.set_spec(driver={"version": NEW})

        await site.until_waiting(f"kubectl annotate node a1 {APPROVAL}=true")
        [required] = await site.until(lambda: site.events("a1", "RebootRequired"))
        [ignored] = await site.until(lambda: site.events("a1", "IgnoredSetting"))
        await site.until(lambda: not site.is_alive(job) and not site.is_alive(web))
        node = site.node("a1")
        assert (node.labels[STATE], node.labels[REQUIRED]) == ("node-reboot-required", "true")
        assert node.unschedulable
        assert "reason=upgrade" in required.message
        assert ignored.type == "Warning"
        assert f"The label {APPROVAL} has no effect" in ignored.message
        assert site.rebooter("a1") is None

        await site.approve("a1")
        await site.until(lambda: site.rebooter("a1"))
    async with operator():
        await site.until_waiting("a new boot ID")
    await site.reboot("a1")
    async with operator():
        await site.until_on(NEW, "a1")
        await site.until(lambda: not site.rebooter("a1"))
        await site.until(lambda: site.policy.status.driver_upgrade.state == "Complete")
        assert site.policy.status.driver_upgrade.progress == "1/1"
        assert APPROVAL not in site.node("a1").annotations

        await site.set_spec(driver={"version": OLD})
        await site.until_waiting("approval to reboot")

    requests = cluster.control_plane.audit.requests(since=mark)
    ours = [r for r in requests if (r.user, r.verb) == ("operator", "create")]
    ours = [r for r in ours if "dryRun" not in r.uri]
    assert sum(r.resource == "pods" and not r.subresource for r in ours) == 1


async def test_a_budget_holds_a_reboot_up_even_with_the_drain_off(site, operator, cluster):
    async with operator():
        await site.install(
            "a1", upgradePolicy={"autoUpgrade": True, "drainSpec": {"enable": False}}
        )
        database, web = await site.add_pod("database", "a1"), await site.add_pod("web", "a1")
        budget, driver = await site.guard("database"), site.driver("a1")
        async with cluster.history(Node) as history:
            await site.set_spec(driver={"version": NEW})
            await site.until_waiting("protected by PodDisruptionBudget default/keep-database")
            assert site.state("a1") == "drain-required"
            assert all(map(site.is_alive, (database, driver)))

            await cluster.patch(budget, {"spec": {"minAvailable": 0}})
            await site.reboot("a1")
            await site.until_on(NEW, "a1")
            states = [h.object["metadata"]["labels"].get(STATE) for h in await history.so_far()]

        assert (site.is_alive(database), site.is_alive(web)) == (False, True)
        assert not site.events("a1", "RebootRequired")
        assert list(dict.fromkeys(filter(None, states))) == [
            "upgrade-required",
            "cordon-required",
            "wait-for-jobs-required",
            "pod-deletion-required",
            "drain-required",
            "node-reboot-required",
            "pod-restart-required",
            "validation-required",
            "uncordon-required",
        ]


async def test_a_pod_that_the_drain_may_not_evict_costs_no_job(site, operator):
    async with operator():
        await site.install("a1")
        job = await site.add_pod("job", "a1", limits={"huawei.com/Ascend310P-memory": 3072})
        await site.add_pod("shell", "a1", owned=False)
        await site.set_spec(driver={"version": NEW})

        await site.until_condition("UpgradeIncomplete", "NodesSkipped", "drainSpec.force=true")
        await site.until_state("a1", "upgrade-skipped")
        assert site.is_alive(job)
        assert not site.node("a1").unschedulable


async def test_a_reboot_that_times_out_is_withdrawn_and_a_late_one_still_counts(
    site, operator, kubelets
):
    async with operator():
        await site.install("a1")
        await site.approve("a1")
        await site.set_spec(driver={"version": NEW})
        await site.until(lambda: site.rebooter("a1"))

        await site.run_out("a1", REBOOT.clock)
        await site.until_condition("UpgradeDegraded", "FailedNodes", "reboot timeout")
        await site.until(lambda: not site.rebooter("a1") and site.state("a1") == "upgrade-failed")
        assert site.node("a1").unschedulable
        assert APPROVAL not in site.node("a1").annotations

        await kubelets.reboot("a1")
        await site.until_on(NEW, "a1")


async def test_a_driver_that_was_ready_only_before_the_boot_is_not_validated(
    site, operator, kubelets, cluster
):
    async with operator():
        await site.install("a1")
        await site.set_spec(driver={"version": NEW})
        await site.until_waiting("approval to reboot")

        status = {"status": {"nodeInfo": {"bootID": "after-a-reboot-by-hand"}}}
        await cluster.patch(site.node("a1"), status, subresource="status")
        await site.until_waiting("pod-restart-required")
        await site.until_waiting("and not Ready")
        assert site.driver("a1").ready

        await kubelets.reboot("a1")
        await site.until_on(NEW, "a1")


async def test_a_driver_that_cannot_be_pulled_reboots_nothing(site, operator, kubelets):
    async with operator():
        await site.install("a1", upgradePolicy={"autoUpgrade": True})
        kubelets.fail_pull(image=NEW)
        await site.set_spec(driver={"version": NEW})
        await site.until_waiting("ImagePullBackOff")

        await site.run_out("a1", KEYS.restart_clock)
        await site.until_condition("UpgradeDegraded", "FailedNodes", "was not staged")
        assert not site.events("a1", "RebootStarted")


async def test_a_driver_pod_replaced_by_hand_still_gets_its_reboot(site, operator, cluster):
    async with operator():
        await site.install("a1", upgradePolicy={"maxUnavailable": 0})
        await site.set_spec(driver={"version": NEW})
        await site.until_waiting("maxUnavailable is 0")
        old = site.driver("a1")
        await cluster.delete(old)
        await site.until(lambda: (pod := site.driver("a1")) and pod.uid != old.uid and pod.ready)

        await site.set_spec(driver={"upgradePolicy": {"maxUnavailable": 1}})
        await site.until_waiting("approval to reboot")


async def test_recovery_drains_first_and_has_a_switch_of_its_own(site, operator, cluster):
    async def fall_ill():
        status = {"conditions": [{"type": "Ready", "status": "False"}]}
        pod = await cluster.get(Pod, site.driver("a1").key)
        sick = [{"name": "health", "image": "x", "imageID": "", "ready": False, "restartCount": 0}]
        await cluster.patch(
            pod, {"status": status | {"containerStatuses": sick}}, subresource="status"
        )
        await site.run_out("a1", REBOOT.unhealthy_clock)

    async with operator():
        await site.install(
            "a1", upgradePolicy={"autoUpgrade": True, "drainSpec": {"enable": False}}
        )
        web, driver = await site.add_pod("web", "a1"), site.driver("a1")
        await fall_ill()

        await site.until_waiting("approval to reboot")
        [required] = await site.until(lambda: site.events("a1", "RebootRequired"))
        assert "reason=recovery" in required.message
        await site.until(lambda: not site.is_alive(web))

        await site.set_spec(driver={"recoveryPolicy": {"autoRecover": True}})
        await site.reboot("a1")
        await site.until_on(OLD, "a1")
        assert site.is_alive(driver)
