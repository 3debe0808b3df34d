"""What is known of a version outlives nodes, statuses and objects, on the real control plane."""

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kube import find_condition
from rbln_operator.rollout import stored_verdicts
from tests.rbln.fleet import NEW, OLD
from tests.rbln.upgrade.test_rollback import carried, until_driver_says

BAD = f"rbln-driver:{NEW}"
ORPHANED = "n01 failed and has left the rollout"


async def recreate_policy(fleet, **upgrade_policy):
    manifest = simulation.policy_manifest(fleet.registry, autoUpgrade=True, **upgrade_policy)
    made = await fleet.cluster.create(manifest)
    await fleet.until(lambda: fleet.policy and fleet.policy.uid == made.uid and fleet.progress)


async def test_a_halt_outlives_its_node_the_operator_and_the_policy(
    fleet, operating, cluster, kubelets, rbln
):
    async with operating():
        await fleet.install(3, jobs=False, onFailure="Halt")
        with kubelets.crash_loop(11, image=BAD):
            await fleet.set_version(NEW)
            await fleet.until_state("n01", "upgrade-failed")
            await cluster.delete(fleet.node(fleet.names.pop(0)))
    await fleet.start_recording()
    await cluster.delete(fleet.policy)
    async with operating():
        await recreate_policy(fleet, onFailure="Halt")
        await fleet.until_condition("UpgradeStalled", "Halted", ORPHANED)
        assert not (await fleet.findings(limit=0)).driver_deletions
        fleet.names.append((await simulation.add_npu_node(kubelets, "new")).name)
        await fleet.until_waiting("before it gets its first driver: new")
        assert fleet.operand("new", names.DRIVER) is None
        assert "retry --failed" in (await rbln("explain", "n02", "-ojson")).out

        assert (await rbln("retry", "--failed")).out == "rblndriver/rbln-driver will be retried\n"

        await fleet.until_on(NEW)


async def test_a_rejection_outlives_the_status_and_the_record_each(
    fleet, operating, cluster, kubelets
):
    async with operating():
        await fleet.install(2, jobs=False, onFailure="Rollback")
        await fleet.until(lambda: fleet.driver.status.revisions.last_good)
        with kubelets.crash_loop(11, image=BAD):
            await fleet.set_version(NEW)
            await until_driver_says(fleet, "RolledBack")
            await fleet.until_on(OLD)
    await fleet.start_recording()
    await cluster.patch(fleet.driver, {"status": None}, subresource="status")
    await fleet.until(lambda: not fleet.driver.status)

    async with operating():
        await until_driver_says(fleet, "RolledBack", f"Version {NEW} failed on node n01")
        (record,) = await stored_verdicts(cluster, KEYS.holder)
        await cluster.delete(record)
        await cluster.wait_for(type(record), record.key, lambda new: new.uid != record.uid)

        await cluster.patch(record, {"metadata": {"labels": None}})
        await cluster.wait_for(type(record), record.key, lambda again: again.labels)

    assert (await cluster.get(type(record), record.key)).revisions.rejected.version == NEW
    assert (carried(fleet), dict((await fleet.findings(limit=0)).states)) == ({OLD}, {})


async def test_a_registry_that_is_down_gets_no_version_rejected(fleet, operating, kubelets):
    async with operating():
        await fleet.install(2, jobs=False, onFailure="Rollback", maxParallelUpgrades=1)
        await fleet.until(lambda: fleet.driver.status.revisions.last_good)
        with kubelets.fail_pull(image=BAD):
            await fleet.set_version(NEW)
            await fleet.until_waiting("ImagePullBackOff")
            await fleet.run_out("n01", KEYS.restart_clock)
            await fleet.until_condition("UpgradeStalled", "Halted", "n01 failed")
            assert fleet.note("n01", KEYS.blame) == "registry"
        await fleet.until_on(NEW)
    assert find_condition(fleet.driver.status.conditions, "RolledBack") is None


async def test_the_way_back_to_the_last_good_version_needs_no_canary(fleet, operating):
    async with operating():
        await fleet.install(3, jobs=False)
        await fleet.until(lambda: fleet.driver.status.revisions.last_good)
        await fleet.edit("n03", labels={KEYS.skip: "true"})
        await fleet.set_version(NEW)
        await fleet.until_on(NEW, "n01", "n02")
        await fleet.set_policy(canary={"soakSeconds": 3600})

        await fleet.set_version(OLD)

        await fleet.until_on(OLD)


async def test_a_node_left_without_a_driver_keeps_its_slot(fleet, operating, cluster, kubelets):
    async def until_it_has_the_slot_again():
        await fleet.until_waiting("n01 (pod-restart-required")
        await fleet.until_waiting("slots are taken): n02")

    async with operating():
        await fleet.install(2, jobs=False)
        with kubelets.never_ready(image=BAD):
            await fleet.set_version(NEW)
            await fleet.until_waiting("is Running and not Ready")

            await fleet.set_policy(autoUpgrade=False)
            await fleet.until(lambda: not fleet.node("n01").unschedulable and not fleet.progress)
            await fleet.set_policy(autoUpgrade=True)
            await until_it_has_the_slot_again()

            await cluster.delete(fleet.policy)
            await fleet.until(lambda: not fleet.node("n01").unschedulable)
            await recreate_policy(fleet)
            await until_it_has_the_slot_again()
            assert OLD in fleet.operand("n02", names.DRIVER).containers[0].image

            await fleet.run_out("n01", KEYS.restart_clock)
            await fleet.until_state("n01", "upgrade-failed")
            for each in (fleet.policy, fleet.driver):
                await cluster.delete(each)
            await fleet.until(lambda: not fleet.node("n01").unschedulable)
