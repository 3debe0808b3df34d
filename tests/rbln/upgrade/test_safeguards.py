"""The optional fields of `upgradePolicy` that limit what a bad rollout can cost."""

from datetime import UTC, datetime, timedelta

import pytest

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kinds import Pod
from rbln_operator.kube import Invalid
from rbln_operator.rollout._stages.canary import CanaryRecord
from tests.rbln.fleet import NEW, NEWER, OLD

NEW_DRIVER = f"rbln-driver:{NEW}"
ZONE = "topology.kubernetes.io/zone"


@pytest.fixture(autouse=True)
async def operator(fleet, operating):
    async with operating() as manager:
        yield manager


def mark(fleet, name):
    return CanaryRecord.read(fleet.node(name), KEYS.canary) or CanaryRecord(devices=0)


async def advertise(fleet, name, npus):
    patch = {"status": {"allocatable": {simulation.NPU: str(npus)}}}
    await fleet.cluster.patch(fleet.node(name), patch, subresource="status")


@pytest.mark.parametrize("by", ["spec", "annotation"])
async def test_a_pause_lets_the_node_in_flight_finish_and_starts_no_other(fleet, cluster, by):
    async def pause(on):
        if by == "spec":
            await fleet.set_policy(paused=on)
        else:
            note = {"rebellions.ai/npu-driver-upgrade-paused": "true" if on else None}
            await cluster.patch(fleet.policy, {"metadata": {"annotations": note}})

    await fleet.install(2, waitForCompletion={"podSelector": "app=job-n01"})
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")

    await pause(True)
    await fleet.until_waiting("the rollout to be resumed: n02")
    await fleet.set_policy(waitForCompletion=None)
    await fleet.until_on(NEW, "n01")
    await fleet.until_waiting("1 of 2 nodes done, 0 in progress, 1 pending")

    await pause(False)
    await fleet.until_on(NEW)


async def test_zones_take_turns_and_within_one_the_idlest_node_goes_first(fleet):
    await fleet.install(5, jobs=False, topologyKey=ZONE)
    for name, zone, pods in [("n01", "b", 0), ("n02", "a", 2), ("n03", "a", 1), ("n04", "a", 0)]:
        await fleet.edit(name, labels={ZONE: zone})
        for number in range(pods):
            await fleet.add_pod(f"{name}-{number}", name)
    await fleet.start_recording()

    await fleet.set_version(NEW)
    await fleet.until_on(NEW)

    assert list((await fleet.findings(limit=1)).driver_deletions) == [
        "n04",
        "n03",
        "n02",
        "n01",
        "n05",
    ]


async def test_free_slots_are_not_spent_on_the_next_zone(fleet):
    waiting = {"podSelector": "app=job-n01"}
    await fleet.install(2, topologyKey=ZONE, maxParallelUpgrades=2, waitForCompletion=waiting)
    await fleet.edit("n01", labels={ZONE: "a"})
    await fleet.edit("n02", labels={ZONE: "b"})
    await fleet.set_version(NEW)

    await fleet.until_waiting(f"the nodes with {ZONE}=a: n02")


async def test_outside_its_windows_a_rollout_waits_and_says_until_when(fleet):
    opening = (datetime.now(UTC) + timedelta(days=3)).replace(hour=1, minute=30, second=0)
    window = {"days": [f"{opening:%A}".upper()], "start": "01:30", "end": "02:00"}
    await fleet.install(1, jobs=False, windows=[window])
    await fleet.set_version(NEW)
    await fleet.until_waiting(f"the next window, at {opening:%Y-%m-%dT%H:%M:%S}Z: n01")

    await fleet.set_policy(windows=[window, {"start": "00:00", "end": "24:00"}])
    await fleet.until_on(NEW)


async def test_an_unknown_time_zone_is_named_and_the_node_in_flight_finishes(fleet):
    await fleet.install(2, waitForCompletion={"podSelector": "app=job-n01"})
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")

    window = {"start": "00:00", "end": "24:00", "timeZone": "Asia/Seol"}
    await fleet.set_policy(windows=[window], waitForCompletion=None)

    await fleet.until_condition(
        "UpgradeStalled", "InvalidPolicy", "timeZone 'Asia/Seol' is unknown"
    )
    await fleet.until_on(NEW, "n01")
    await fleet.until_waiting("0 in progress, 1 pending")
    await fleet.until_waiting("the policy to be corrected: n02")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"windows": [{"days": ["Funday"], "start": "01:00", "end": "02:00"}]}, "a day's name"),
        ({"windows": [{"days": [], "start": "01:00", "end": "02:00"}]}, "days"),
        ({"windows": [{"start": "01:00", "end": "01:00"}]}, "the window is empty"),
        ({"windows": [{"start": "25:00", "end": "01:00"}]}, "start"),
        ({"canary": {"nodes": 0}}, "canary.nodes"),
        ({"onFailure": "halt"}, '"Continue", "Halt", "Rollback"'),
    ],
)
async def test_a_bad_safeguard_is_refused(cluster, registry, fields, complaint):
    with pytest.raises(Invalid, match=complaint):
        await cluster.create(simulation.policy_manifest(registry, **fields))


async def test_each_pool_has_its_canary_and_a_skipped_one_is_replaced(fleet, kubelets, registry):
    for version in (OLD, NEW):
        simulation.publish_driver(registry, version, family="rebel100")
    await fleet.install(3, jobs=False, maxParallelUpgrades=0, canary={"soakSeconds": 3600})
    for name in ("other-1", "other-2"):
        await simulation.add_npu_node(kubelets, name, family="rebel100")
    await fleet.until_on(OLD, "other-1", "other-2")
    for name in fleet.names:
        await fleet.add_pod(f"on-{name}", name, owned=name != "n01")

    await fleet.set_version(NEW)

    await fleet.until_on(NEW, "n02", "other-1")
    await fleet.until_waiting("n02 (waits for its soak to end, at 20")
    await fleet.until_waiting("-generic to pass their soak: n03.")
    await fleet.until_waiting("-generic to pass their soak: other-2.")
    assert fleet.state("n01") == "upgrade-skipped"

    await fleet.set_policy(canary={"soakSeconds": 1})
    await fleet.until_on(NEW, "n03", "other-2")


async def test_a_canary_is_not_healthy_until_rsmd_is_and_every_npu_is_back(
    fleet, cluster, kubelets
):
    await fleet.install(2, jobs=False, canary={"soakSeconds": 0})
    spec = {"driver": "npu.rebellions.ai", "nodeName": "n01", "devices": [{"name": "npu-7"}]}
    spec["pool"] = {"name": "n01", "generation": 1, "resourceSliceCount": 1}
    with kubelets.never_ready(image=f"rbln-smd:{NEW}"):
        await fleet.set_version(NEW)
        await fleet.until_waiting("waits for good health (pod rbln-driver-smd-")
        await advertise(fleet, "n01", 7)
        await fleet.until(lambda: fleet.node("n01").extended_resources[simulation.NPU] == "7")

    await fleet.until_waiting("it advertises 7 devices, and had 8")
    assert fleet.state("n02") == "upgrade-required"

    metadata = {"name": "n01"}
    await cluster.create(
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": metadata,
            "spec": spec,
        }
    )
    await fleet.until_on(NEW)


async def test_a_failed_soak_halts_until_a_new_version(fleet, cluster):
    await fleet.install(2, jobs=False, onFailure="Halt", canary={"soakSeconds": 3600})
    await fleet.set_version(NEW)
    await fleet.until(lambda: mark(fleet, "n01").phase == "soaking")

    smd = fleet.operand("n01", names.SMD)
    restart = [{"op": "replace", "path": "/status/containerStatuses/0/restartCount", "value": 1}]
    await cluster.patch(smd, restart, style="json", subresource="status")

    await fleet.until_condition("UpgradeDegraded", "CanaryFailed", "n01 (a container of")
    await fleet.until_condition("UpgradeStalled", "Halted", "rbln-driver (n01 failed its soak)")
    await fleet.until(lambda: fleet.events("n01", "DriverCanaryFailed"))
    assert (fleet.progress.state, fleet.state("n02")) == ("Degraded", "upgrade-required")

    await fleet.set_version(NEWER)
    await fleet.until_on(NEWER, "n01")
    await fleet.set_policy(canary={"soakSeconds": 0})
    await fleet.until_on(NEWER)


async def test_a_zone_that_one_driver_has_begun_is_finished_by_the_other(fleet, cluster, registry):
    selector = {"kubernetes.io/hostname": "n01"}
    other = await cluster.create(
        simulation.driver_manifest(registry, OLD, "b", nodeSelector=selector)
    )
    await fleet.install(
        3, jobs=False, topologyKey=ZONE, waitForCompletion={"podSelector": "app=slow"}
    )
    for name, zone in zip(fleet.names, "bab", strict=True):
        await fleet.edit(name, labels={ZONE: zone})
    slow = await fleet.add_pod("slow", "n01")
    await fleet.start_recording()
    await cluster.patch(other, {"spec": {"version": NEW}})
    await fleet.until_state("n01", "wait-for-jobs-required")
    await fleet.set_version(NEW)
    await fleet.until_waiting("slots are taken): n02, n03")

    await cluster.evict(slow)

    await fleet.until_on(NEW)
    assert list((await fleet.findings(limit=1)).driver_deletions) == ["n01", "n03", "n02"]


async def test_a_failure_halts_its_own_driver_and_no_other(fleet, cluster, kubelets, registry):
    selector = {"kubernetes.io/hostname": "n03"}
    other = await cluster.create(
        simulation.driver_manifest(registry, OLD, "b", nodeSelector=selector)
    )
    await fleet.install(3, jobs=False, onFailure="Halt")
    with kubelets.crash_loop(11, image=NEW_DRIVER, node="n01"):
        await fleet.set_version(NEW)
        await fleet.until_state("n01", "upgrade-failed")

        await fleet.set_policy(maxParallelUpgrades=3)
        await cluster.patch(other, {"spec": {"version": NEW}})

        await fleet.until_on(NEW, "n03")
        await fleet.until_waiting("a retry or a new version, since n01 failed: n02")
    await fleet.until_on(NEW)


@pytest.mark.parametrize(
    ("trouble", "why"), [("fail_pull", "ImagePullBackOff"), ("refuse", "the kubelet refused pod")]
)
async def test_an_image_that_cannot_be_pulled_costs_no_workload(fleet, kubelets, trouble, why):
    await fleet.install(2, prePullImage=True)
    await fleet.start_recording()
    getattr(kubelets, trouble)(image=NEW_DRIVER, node="n01")

    await fleet.set_version(NEW)
    await fleet.until_waiting(why)
    await fleet.run_out("n01", KEYS.preparation_clock)

    await fleet.until_on(NEW, "n02")
    verdict = await fleet.findings(limit=1)
    assert verdict.states["n01"] == ["upgrade-required", "cordon-required", "upgrade-skipped"]
    assert [name[:7] for name in verdict.evicted] == ["job-n02"]
    assert fleet.note("n01", KEYS.skip_reason).startswith("image pre-pull failed: waited 1800s")
    await fleet.until(lambda: not any(KEYS.prepull in pod.labels for pod in fleet.seen.all(Pod)))


async def test_replicas_under_a_budget_of_one_leave_one_after_the_other(fleet, cluster, registry):
    await fleet.install(1, jobs=False, precheckEviction=True)
    manifest = simulation.job_manifest(registry, "shards", "n01")
    manifest["spec"]["replicas"] = 2
    del manifest["spec"]["template"]["spec"]["nodeSelector"]
    await cluster.create(manifest)
    await fleet.guard("shards")
    await cluster.kubectl(
        "wait", "pdb/keep-shards", "--for=jsonpath={.status.disruptionsAllowed}=1"
    )
    await fleet.kubelets.add_node("room", resources={simulation.NPU: 8})
    await fleet.start_recording()

    await fleet.set_version(NEW)

    await fleet.until_on(NEW)
    assert len((await fleet.findings(limit=1)).evicted) == 2


async def test_a_budget_that_is_only_spent_for_now_is_awaited_uncordoned(fleet, cluster, kubelets):
    await fleet.install(1, jobs=False, precheckEviction=True)
    await kubelets.add_node("plain")
    await fleet.add_pod("here", "n01", labels={"app": "shards"})
    container = {"name": "main", "image": fleet.image}
    with kubelets.never_ready(node="plain"):
        await cluster.create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"namespace": "default", "name": "there", "labels": {"app": "shards"}},
                "spec": {"nodeName": "plain", "containers": [container]},
            }
        )
        await fleet.guard("shards")
        await cluster.kubectl("wait", "pdb/keep-shards", "--for=jsonpath={.status.expectedPods}=2")
        await fleet.set_version(NEW)
        await fleet.until_waiting("waits for a budget to recover")
        assert not fleet.node("n01").unschedulable
        since = cluster.control_plane.audit.mark()

    await fleet.until_on(NEW)
    requests = cluster.control_plane.audit.requests(user="operator", since=since)
    assert ["dryRun" in r.uri for r in requests if r.subresource == "eviction"] == [True, False]
