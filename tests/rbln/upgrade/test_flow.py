"""A rollout from end to end: states, slots, cordons, switches and status."""

import asyncio
from unittest.mock import ANY

import pytest

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key
from rbln_operator.kinds import ConfigMap
from rbln_operator.kube import Invalid
from tests.rbln.fleet import NAMESPACE, NEW, OLD, Event

ALL_STEPS = [
    "upgrade-required",
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "pod-restart-required",
    "validation-required",
    "uncordon-required",
    "upgrade-done",
]
CLAIM = "rebellions.ai/npu-driver-upgrade-cordon"
FOUND_CORDONED = "rebellions.ai/npu-driver-upgrade.node-initial-state.unschedulable"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
WAIT_FOR_JOBS = {"podSelector": "app"}


@pytest.fixture(autouse=True)
async def operator(fleet, operating):
    async with operating() as manager:
        yield manager


async def test_every_node_takes_every_step_within_the_limit(fleet, cluster):
    await fleet.install(5, maxParallelUpgrades=2)
    before = {name: fleet.node(name).annotations for name in fleet.names}
    await fleet.start_recording()

    await fleet.set_version(NEW)
    await fleet.until_on(NEW)

    verdict = await fleet.findings(limit=2)
    assert verdict.most_out == 2
    assert verdict.states == dict.fromkeys(fleet.names, ALL_STEPS)
    assert verdict.driver_deletions == dict.fromkeys(fleet.names, 1)
    assert sorted(name[:7] for name in verdict.evicted) == [f"job-{n}" for n in fleet.names]
    for name in fleet.names:
        assert not fleet.node(name).unschedulable
        assert fleet.node(name).annotations == {**before[name], KEYS.attempts: ANY}
        await fleet.until(lambda name=name: fleet.events(name, "DriverUpgradeCompleted"))
        for reason in ("DriverUpgradeStarted", "DriverUpgradeCompleted"):
            assert [(e.type, e.count) for e in fleet.events(name, reason)] == [("Normal", 1)]
        smd = await fleet.until(lambda name=name: fleet.operand(name, names.SMD))
        assert smd.containers[0].image.endswith(f":{NEW}")
    await fleet.until(lambda: fleet.progress.progress == "5/5")
    assert fleet.progress.state == "Complete"
    await cluster.wait_for(ConfigMap, Key(NAMESPACE, "rbln-operator-slots"), lambda c: not c.data)


async def test_status_says_who_has_the_slots_and_what_the_rest_wait_for(fleet):
    await fleet.install(3, waitForCompletion={"podSelector": "app in (job-n01, job-n02)"})
    await fleet.edit("n03", labels={KEYS.skip: "true"})
    await fleet.set_version(NEW)

    await fleet.until_waiting(f"waits for {fleet.job('n01').key} to finish")
    await fleet.until_waiting("n01 (wait-for-jobs-required, started 20")
    await fleet.until_waiting("a free slot (1 of 1 slots are taken): n02")
    condition = await fleet.until_waiting(f"the label {KEYS.skip} to be removed: n03")
    assert condition.observed_generation == fleet.policy.generation
    progress = fleet.progress
    assert (progress.total, progress.in_progress, progress.pending) == (3, 1, 2)
    assert (progress.state, progress.progress) == ("InProgress", "0/3")


async def test_a_node_waits_for_its_job_until_it_ends_or_the_time_is_up(fleet, kubelets):
    await fleet.install(
        2,
        jobs=False,
        maxParallelUpgrades=0,
        waitForCompletion={"podSelector": "batch", "timeoutSeconds": 3600},
    )
    short = await fleet.add_pod("short", "n01", labels={"batch": "yes"})
    long = await fleet.add_pod("long", "n02", labels={"batch": "yes"})
    await fleet.set_version(NEW)
    await fleet.until_waiting("default/short to finish")
    await fleet.until_waiting("default/long to finish")

    await kubelets.finish(short)
    await fleet.until_on(NEW, "n01")
    assert fleet.is_alive(short), "a finished pod holds no device, and is not evicted"
    assert fleet.is_alive(long)

    await fleet.run_out("n02", KEYS.wait_clock)
    await fleet.until_on(NEW, "n02")
    assert not fleet.is_alive(long)


async def test_a_change_to_the_template_alone_starts_nothing_until_it_is_requested(fleet):
    await fleet.install(2, jobs=False)
    pods = [fleet.operand(name, names.DRIVER) for name in fleet.names]
    await fleet.start_recording()

    await fleet.set_driver(tolerations=[{"key": "new", "operator": "Exists"}])
    await fleet.until(lambda: fleet.driver.status.conditions[0].observed_generation == 2)
    await fleet.request("n01")
    await fleet.until(lambda: not fleet.is_alive(pods[0]))
    await fleet.until_on(OLD)

    assert (await fleet.findings(limit=1)).states == {"n01": ALL_STEPS}
    assert fleet.is_alive(pods[1])


async def test_a_request_on_a_current_node_empties_it_and_keeps_the_driver(fleet):
    await fleet.install(1)
    job, driver = fleet.job("n01"), fleet.operand("n01", names.DRIVER)

    await fleet.request("n01")
    await fleet.until(lambda: fleet.events("n01", "DriverUpgradeCompleted"))

    await fleet.until(lambda: not fleet.is_alive(job))
    assert fleet.is_alive(driver)
    assert fleet.note("n01", KEYS.requested) is None


async def test_a_revert_leaves_untouched_nodes_untouched(fleet):
    await fleet.install(3, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.start_recording()
    await fleet.set_version(NEW)
    await fleet.until_waiting("slots are taken): n02, n03")
    await fleet.request("n03")

    await fleet.set_version(OLD)
    await fleet.until_state("n02", "upgrade-done")
    await fleet.set_policy(waitForCompletion=None)
    await fleet.until_on(OLD)

    verdict = await fleet.findings(limit=1)
    assert verdict.states["n02"] == ["upgrade-required", "upgrade-done"]
    assert verdict.states["n03"] == ALL_STEPS, "it was asked for, and not only outdated"
    assert not verdict.driver_deletions


async def test_an_administrators_cordon_outlasts_the_upgrade(fleet):
    await fleet.install(1, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.edit("n01", cordon=True)
    await fleet.start_recording()
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")
    assert (fleet.note("n01", FOUND_CORDONED), fleet.note("n01", CLAIM)) == ("true", None)

    await fleet.set_policy(waitForCompletion=None)
    await fleet.until_on(NEW)

    verdict = await fleet.findings(limit=1)
    assert len(verdict.evicted) == 1, "cordoned is not empty"
    assert "uncordon-required" not in verdict.states["n01"]
    assert fleet.node("n01").unschedulable
    assert fleet.note("n01", FOUND_CORDONED) is None


async def test_the_driver_managers_cordon_is_ours_only_while_auto_upgrade_is_on(fleet):
    await fleet.install(2, jobs=False, autoUpgrade=False)
    blocked = "rebellions.ai/npu-pod-eviction-blocked"
    await fleet.edit("n01", cordon=True, annotations={CLAIM: "driver", blocked: "a pod"})
    await fleet.edit("n02", cordon=True, annotations={CLAIM: "operator"})
    await fleet.until(lambda: not fleet.node("n02").unschedulable)
    assert fleet.node("n01").unschedulable

    await fleet.set_policy(autoUpgrade=True)

    await fleet.until(lambda: not fleet.node("n01").unschedulable)
    assert (fleet.note("n01", CLAIM), fleet.note("n01", blocked)) == (None, None)


async def test_a_node_that_somebody_uncordons_too_early_is_cordoned_again(fleet):
    await fleet.install(1, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")

    await fleet.edit("n01", cordon=False)

    await fleet.until(lambda: fleet.node("n01").unschedulable)
    assert fleet.note("n01", CLAIM) == "operator"


async def test_in_requestor_mode_somebody_else_uncordons(fleet):
    await fleet.install(1, jobs=False)
    await fleet.edit("n01", annotations={KEYS.requestor_mode: ""})
    await fleet.set_version(NEW)

    await fleet.until_waiting(f"whoever set {KEYS.requestor_mode}")
    await fleet.until_on(NEW, state="uncordon-required")
    assert fleet.node("n01").unschedulable

    await fleet.edit("n01", cordon=False)
    await fleet.until_on(NEW)


async def test_the_safe_load_annotation_asks_for_an_upgrade_and_is_then_removed(fleet):
    await fleet.install(1)
    await fleet.start_recording()

    await fleet.edit("n01", annotations={KEYS.safe_load: "yes"})
    await fleet.until(lambda: fleet.events("n01", "DriverUpgradeCompleted"))
    await fleet.until_on(OLD)

    assert (await fleet.findings(limit=1)).states["n01"] == ALL_STEPS
    assert fleet.note("n01", KEYS.safe_load) is None


async def test_only_our_own_scale_down_mark_is_removed(fleet):
    await fleet.install(
        2, maxParallelUpgrades=2, preventScaleDown=True, waitForCompletion=WAIT_FOR_JOBS
    )
    await fleet.edit("n02", annotations={NO_SCALE_DOWN: "true"})
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")
    assert fleet.note("n01", NO_SCALE_DOWN) == "true"

    await fleet.set_policy(waitForCompletion=None)
    await fleet.until_on(NEW)

    assert [fleet.note(name, NO_SCALE_DOWN) for name in fleet.names] == [None, "true"]


async def test_a_node_keeps_its_slot_and_its_count_while_it_has_no_driver_pod(
    fleet, cluster, kubelets
):
    await fleet.install(2, jobs=False)
    with kubelets.slow_stop(labels=f"{names.COMPONENT}={names.DRIVER}"):
        await fleet.set_version(NEW)
        await fleet.until_waiting("is still terminating")
        # The DaemonSet controller then makes no pod for this node.
        taint = {"key": "example.com/away", "effect": "NoSchedule"}
        await cluster.patch(fleet.node("n01"), {"spec": {"taints": [taint]}})

    await fleet.until_waiting("the node has no driver pod")
    assert (fleet.progress.total, fleet.progress.in_progress) == (2, 1)
    assert fleet.state("n02") == "upgrade-required"

    await fleet.run_out("n01", KEYS.restart_clock)
    await fleet.until_state("n01", "upgrade-failed")


async def test_deleting_the_node_that_has_the_slot_lets_the_next_one_start(fleet, cluster):
    await fleet.install(2, waitForCompletion={"podSelector": "app=job-n01"})
    await fleet.set_version(NEW)
    await fleet.until_waiting("slots are taken): n02")

    await cluster.delete(fleet.node("n01"))

    await fleet.until_on(NEW, "n02")
    await fleet.until(lambda: fleet.progress.progress == "1/1")


async def test_a_node_that_is_not_ready_is_named_and_holds_up_nobody(fleet, cluster, kubelets):
    await fleet.install(2, jobs=False)
    await kubelets.set_ready("n01", False)
    await cluster.delete(fleet.operand("n01", names.DRIVER), grace_seconds=0)
    await fleet.until(lambda: (pod := fleet.operand("n01", names.DRIVER)) and not pod.ready)
    await fleet.set_version(NEW)

    await fleet.until_on(NEW, "n02")
    await fleet.until_waiting("the node to be Ready: n01")

    await kubelets.set_ready("n01", True)
    await fleet.until_on(NEW, "n01")


async def test_max_unavailable_counts_sick_nodes_and_those_just_picked(fleet, kubelets):
    await fleet.install(5, maxParallelUpgrades=0, maxUnavailable=3, waitForCompletion=WAIT_FOR_JOBS)
    await kubelets.set_ready("n01", False)
    await fleet.set_version(NEW)

    await fleet.until_waiting("3 nodes are unavailable, and maxUnavailable is 3): n04, n05")
    await fleet.until_waiting("2 in progress, 3 pending")


@pytest.mark.parametrize("value", [-1, "10", "101%", "ten%"])
async def test_a_bad_max_unavailable_is_refused(cluster, registry, value):
    with pytest.raises(Invalid, match=r"maxUnavailable.*a percentage such as 10%"):
        await cluster.create(simulation.policy_manifest(registry, maxUnavailable=value))


async def test_a_malformed_selector_is_reported_and_no_node_stays_cordoned(fleet):
    await fleet.install(2, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")
    await fleet.start_recording()

    await fleet.set_policy(waitForCompletion={"podSelector": "app in (a"})

    condition = await fleet.until_condition("UpgradeStalled", "InvalidPolicy")
    assert "waitForCompletion.podSelector" in condition.message
    await fleet.until_waiting("the policy to be corrected: n01, n02")
    assert not any(fleet.node(name).unschedulable for name in fleet.names)
    assert (await fleet.findings(limit=1)).evicted == []

    await fleet.set_policy(waitForCompletion=None)
    await fleet.until_on(NEW)


async def test_switching_off_releases_all_but_failed_nodes_and_on_again_resumes(fleet, kubelets):
    await fleet.install(3, maxParallelUpgrades=2, waitForCompletion={"podSelector": "app=job-n02"})
    untouched = dict(fleet.node("n02").annotations)
    del untouched[names.UPGRADE_ENABLED]
    kubelets.crash_loop(11, node="n01", image=f"rbln-driver:{NEW}")
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "upgrade-failed")
    await fleet.until_state("n02", "wait-for-jobs-required")

    await fleet.set_policy(autoUpgrade=False)

    await fleet.until(lambda: fleet.state("n02") is fleet.state("n03") is fleet.progress is None)
    kept = {c.type for c in fleet.policy.status.conditions}
    assert kept == {"Ready", "ReadyForNextRelease", "Stalled"}
    await fleet.until(lambda: fleet.node("n02").annotations == untouched)
    assert not fleet.node("n02").unschedulable
    assert (fleet.state("n01"), fleet.node("n01").unschedulable) == ("upgrade-failed", True)

    await fleet.set_policy(autoUpgrade=True, maxParallelUpgrades=1, waitForCompletion=None)
    await fleet.until_waiting("1 of 1 slots are taken): n02, n03")
    await fleet.set_policy(maxParallelUpgrades=2)
    await fleet.until_on(NEW, "n02", "n03")


async def test_switching_on_over_outdated_nodes_never_reads_as_complete(fleet):
    await fleet.install(3, autoUpgrade=False, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.set_version(NEW)
    await fleet.until(lambda: "autoUpgrade" in fleet.driver.status.conditions[0].message)
    states = set()
    fleet.seen.on_change(
        type(fleet.policy), lambda _: states.add(fleet.progress and fleet.progress.state)
    )

    await fleet.set_policy(autoUpgrade=True)

    await fleet.until_waiting("0 of 3 nodes done, 1 in progress")
    assert states == {None, "InProgress"}


async def test_deleting_the_policy_releases_a_node_in_flight(fleet, cluster):
    await fleet.install(1, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")

    await cluster.delete(fleet.policy)

    await fleet.until_state("n01", None)
    assert not fleet.node("n01").unschedulable


async def test_with_no_node_the_status_is_complete(fleet, cluster, registry):
    await cluster.create(simulation.policy_manifest(registry, autoUpgrade=True))
    progress = await fleet.until(lambda: fleet.progress)
    assert (progress.progress, progress.state) == ("0/0", "Complete")


async def test_a_rollout_with_no_transition_for_half_an_hour_is_stalled(fleet, cluster):
    await fleet.install(1, waitForCompletion=WAIT_FOR_JOBS)
    await fleet.set_version(NEW)
    await fleet.until_waiting("to finish")

    long_ago = {"driverUpgrade": {"lastTransitionTime": "2020-01-01T00:00:00Z"}}
    await cluster.patch(fleet.policy, {"status": long_ago}, subresource="status")

    await fleet.until_condition("UpgradeStalled", "NoRecentTransition", "2020-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("edit", "fix"),
    [
        ({"annotations": {KEYS.requested: "True"}}, f"annotate node n01 {KEYS.requested}=true"),
        ({"labels": {KEYS.requested: "true"}}, f"annotate node n01 {KEYS.requested}=true"),
        ({"labels": {KEYS.skip: "yes"}}, f"label node n01 {KEYS.skip}=true"),
        ({"annotations": {KEYS.skip: "true"}}, f"label node n01 {KEYS.skip}=true"),
    ],
)
async def test_a_near_miss_does_not_act_and_is_pointed_out_once(fleet, edit, fix):
    await fleet.install(1, jobs=False)
    await fleet.start_recording()
    await fleet.edit("n01", **edit)
    await fleet.until(lambda: fleet.events("n01", "IgnoredSetting"))

    await fleet.set_version(NEW)
    await fleet.until_on(NEW)

    assert (await fleet.findings(limit=1)).states["n01"] == ALL_STEPS
    [event] = fleet.events("n01", "IgnoredSetting")
    assert (event.type, event.count) == ("Warning", 1)
    assert fix in event.message


async def test_a_near_miss_on_the_policy_or_a_driver_is_pointed_out(fleet, cluster):
    await fleet.install(1, jobs=False)
    driver = await fleet.until(lambda: fleet.driver)
    await cluster.patch(fleet.policy, {"metadata": {"annotations": {KEYS.paused: "True"}}})
    await cluster.patch(driver, {"metadata": {"labels": {KEYS.requested: "true"}}})

    def warnings():
        return [e.message for e in fleet.seen.all(Event) if e.reason == "IgnoredSetting"]

    await fleet.until(lambda: len(warnings()) == 2)
    pause, retry = sorted(warnings())
    assert f"annotate rblnclusterpolicy rbln-cluster-policy {KEYS.paused}=true" in pause
    assert f"annotate rblndriver rbln-driver {KEYS.requested}=true" in retry


async def test_a_busy_node_moves_to_another_driver_only_once_it_is_empty(fleet, cluster, registry):
    await fleet.install(3)
    selector = {"env": "canary"}
    await cluster.create(simulation.driver_manifest(registry, NEW, "canary", nodeSelector=selector))
    await fleet.start_recording()

    await asyncio.gather(*(fleet.edit(name, labels=selector) for name in ("n01", "n02")))
    await fleet.until_on(NEW, "n01", "n02")

    verdict = await fleet.findings(limit=1)
    assert verdict.states == {"n01": ALL_STEPS, "n02": ALL_STEPS}
    assert fleet.node("n01").labels[names.OWNER] == "canary"
    await fleet.until(
        lambda: any("canary" in e.message for e in fleet.events("n01", "DriverOwnerChanged"))
    )


async def test_a_node_that_no_driver_wants_any_more_is_emptied_and_then_released(fleet):
    await fleet.install(2)
    await fleet.start_recording()

    await fleet.set_driver(nodeSelector={"kubernetes.io/hostname": "n02"})

    await fleet.until(lambda: not fleet.operand("n01", names.DRIVER) and not fleet.state("n01"))
    assert not fleet.node("n01").unschedulable
    assert (await fleet.findings(limit=1)).driver_deletions == {"n01": 1}


async def test_no_node_starts_for_a_version_whose_image_is_missing(fleet):
    await fleet.install(2, waitForCompletion={"podSelector": "app=job-n01"})
    await fleet.set_version(NEW)
    await fleet.until_waiting("slots are taken): n02")

    await fleet.set_version("9.9.9")

    await fleet.until_waiting("RBLNDriver rbln-driver to put version 9.9.9 into")
    assert fleet.state("n02") == "upgrade-required"
