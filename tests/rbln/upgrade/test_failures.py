"""Drivers that do not come up, and every way back."""

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kube import Unstructured
from tests.rbln.fleet import NEW, NEWER, OLD

NEW_DRIVER = f"rbln-driver:{NEW}"
VALIDATORS = f"{names.COMPONENT}={names.VALIDATOR}"


@pytest.fixture(autouse=True)
async def operator(fleet, operating):
    async with operating() as manager:
        yield manager


async def test_a_stuck_pod_is_reported_then_fails_its_node_and_heals_through_validation(
    fleet, kubelets
):
    await fleet.install(2, jobs=False)
    await fleet.start_recording()
    with kubelets.fail_pull(image=NEW_DRIVER):
        await fleet.set_version(NEW)
        [stuck] = await fleet.until(lambda: fleet.events("n01", "DriverUpgradePodStuck"))
        assert "container rbln-driver-container is waiting in ImagePullBackOff" in stuck.message
        assert fleet.state("n01") == "pod-restart-required"

        await fleet.run_out("n01", KEYS.restart_clock)

        await fleet.until_state("n01", "upgrade-failed")
        reason = fleet.note("n01", KEYS.failure_reason)
        assert reason.startswith("pod-restart timeout after 1800s: pod rbln-driver-atom-")
        assert fleet.note("n01", KEYS.failure_step) == "pod-restart-required"
        assert fleet.node("n01").unschedulable
        await fleet.until_condition("UpgradeDegraded", "FailedNodes", f"n01 ({reason})")
        assert (fleet.progress.state, fleet.state("n02")) == ("Degraded", "upgrade-required")

    await fleet.until_on(NEW)
    assert (await fleet.findings(limit=1)).states["n01"][-4:] == [
        "upgrade-failed",
        "validation-required",
        "uncordon-required",
        "upgrade-done",
    ]
    [failed] = fleet.events("n01", "DriverUpgradeFailed")
    assert (failed.count, failed.message) == (1, f"Failed in pod-restart-required: {reason}")
    assert fleet.note("n01", KEYS.failure_reason) is None


async def test_ten_restarts_are_borne_and_eleven_are_not(fleet, kubelets):
    await fleet.install(2, jobs=False, maxParallelUpgrades=2)
    kubelets.crash_loop(10, image=NEW_DRIVER, node="n01")
    kubelets.crash_loop(11, image=NEW_DRIVER, node="n02")
    await fleet.set_version(NEW)

    await fleet.until_state("n02", "upgrade-failed")
    await fleet.until(lambda: fleet.events("n01", "DriverUpgradePodStuck"))

    assert fleet.note("n02", KEYS.failure_reason).startswith("driver pod crash-looping: ")
    assert fleet.state("n01") == "pod-restart-required"


async def test_a_revert_revives_failed_nodes_that_fill_every_slot(fleet, kubelets):
    await fleet.install(4, maxParallelUpgrades=2)
    kubelets.crash_loop(11, image=NEW_DRIVER)
    await fleet.start_recording()
    await fleet.set_version(NEW)
    await fleet.until(lambda: fleet.progress.failed == 2)
    await fleet.set_policy(maxParallelUpgrades=1)

    await fleet.set_version(OLD)
    await fleet.until_on(OLD)

    verdict = await fleet.findings(limit=2)
    assert verdict.driver_deletions == {"n01": 2, "n02": 2}
    assert verdict.states["n03"] == verdict.states["n04"] == ["upgrade-required", "upgrade-done"]
    assert not any(fleet.node(name).unschedulable for name in fleet.names)


@pytest.mark.parametrize("trigger", ["request", "template"])
async def test_a_retry_gives_a_crash_looping_node_a_new_pod(fleet, kubelets, trigger):
    await fleet.install(2, jobs=False)
    await fleet.start_recording()
    with kubelets.crash_loop(11, image=NEW_DRIVER, node="n01"):
        await fleet.set_version(NEW)
        await fleet.until_state("n01", "upgrade-failed")
        broken = fleet.operand("n01", names.DRIVER)
        with kubelets.slow_stop(image=NEW_DRIVER):
            if trigger == "request":
                await fleet.request("n01")
            else:
                await fleet.set_driver(tolerations=[{"key": "new", "operator": "Exists"}])
            await fleet.until_waiting(f"pod {broken.name} is still terminating")
        await fleet.until(lambda: (p := fleet.operand("n01", names.DRIVER)) and p.uid != broken.uid)

    await fleet.until_on(NEW)
    assert (await fleet.findings(limit=1)).driver_deletions["n01"] == 2


@pytest.mark.parametrize("trigger", ["request", "version"])
async def test_a_node_that_failed_validation_heals_only_when_asked(fleet, kubelets, trigger):
    await fleet.install(2, jobs=False, maxParallelUpgrades=2)
    with kubelets.never_ready(labels=VALIDATORS, node="n01"):
        await fleet.set_version(NEW)
        await fleet.until_waiting("waits for validation (pod rbln-operator-validator-")
        # A validator that has yet to start is the node's fault, and such a failure heals by itself.
        await fleet.until_state("n01", "validation-required")
        await fleet.until(
            lambda: (
                (p := fleet.operand("n01", names.VALIDATOR))
                and p.phase == "Running"
                and not p.ready
            )
        )
        await fleet.run_out("n01", KEYS.validation_clock)
        await fleet.until_state("n01", "upgrade-failed")
        await fleet.until_on(NEW, "n02")
    assert fleet.note("n01", KEYS.failure_reason).startswith(
        "driver validation timed out after 600s"
    )

    await fleet.until_on(NEW, "n01", state="upgrade-failed")
    await fleet.start_recording()
    await fleet.set_driver(tolerations=[{"key": "new", "operator": "Exists"}])
    # Once the other node has been through with the new template, this one has seen it too.
    old_pod = fleet.operand("n02", names.DRIVER)
    await fleet.until(lambda: fleet.driver.status.conditions[0].observed_generation == 3)
    await fleet.request("n02")
    await fleet.until(lambda: not fleet.is_alive(old_pod))
    await fleet.until_on(NEW, "n02")
    assert "n01" not in (await fleet.findings(limit=2)).states

    await (fleet.request("n01") if trigger == "request" else fleet.set_version(NEWER))
    await fleet.until_on(NEW if trigger == "request" else NEWER, "n01")
    assert not fleet.node("n01").unschedulable


async def test_a_failed_node_that_leaves_the_scope_is_released_with_its_slot(fleet, kubelets):
    await fleet.install(2, jobs=False)
    kubelets.crash_loop(11, image=NEW_DRIVER, node="n01")
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "upgrade-failed")

    await fleet.edit("n01", labels={names.DEPLOY_DRIVER: "false"})

    await fleet.until_on(NEW, "n02")
    assert (fleet.state("n01"), fleet.node("n01").unschedulable) == (None, False)
    assert fleet.note("n01", KEYS.failure_reason)


async def test_a_cordon_placed_after_a_person_freed_a_failed_node_is_theirs(fleet, kubelets):
    await fleet.install(1, jobs=False)
    with kubelets.crash_loop(11, image=NEW_DRIVER):
        await fleet.set_version(NEW)
        await fleet.until_state("n01", "upgrade-failed")
        await fleet.edit("n01", cordon=False)
        await fleet.until(lambda: not fleet.note("n01", KEYS.claims.key))
        await fleet.edit("n01", cordon=True)

    await fleet.until_on(NEW)
    assert fleet.node("n01").unschedulable


async def test_a_driver_that_cannot_start_under_a_job_is_cleared_by_the_normal_flow(
    fleet, cluster, kubelets
):
    await fleet.install(1, waitForCompletion={"podSelector": "app=job-n01"})
    job, manage = fleet.job("n01"), kubelets.init_steps[names.MANAGER_CONTAINER]

    async def cannot_unload(pod, kubelets):
        [status] = (await cluster.get(Unstructured.of("v1", "Pod"), pod.key)).to_manifest()[
            "status"
        ]["initContainerStatuses"]
        status |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "restartCount": 2}
        patch = {"status": {"initContainerStatuses": [status]}}
        await cluster.patch(pod, patch, subresource="status")
        kubelets.init_steps[names.MANAGER_CONTAINER] = manage
        await kubelets.until(pod.node, lambda: False)

    kubelets.init_steps[names.MANAGER_CONTAINER] = cannot_unload
    await cluster.delete(fleet.operand("n01", names.DRIVER))

    await fleet.until_state("n01", "wait-for-jobs-required")
    assert fleet.note("n01", KEYS.cause) == "driver-in-use"
    await fleet.until_waiting("wait-for-jobs-required, because its driver cannot start")
    await fleet.set_policy(waitForCompletion=None)
    await fleet.until_on(OLD)
    assert not fleet.is_alive(job)
