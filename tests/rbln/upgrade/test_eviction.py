"""Which pods go, which stay, and what a node that cannot be emptied says."""

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.keys import KEYS
from rbln_controllers.rbln.simulation import NPU
from rbln_operator import Key
from rbln_operator.kinds import Pod
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD

SCRATCH = [{"name": "scratch", "emptyDir": {}}]
DRA = "resource.k8s.io/v1"


@pytest.fixture(autouse=True)
async def operator(fleet, operating):
    async with operating(own_pod="the-operator") as manager:
        yield manager


def evictions(cluster, mark):
    requests = cluster.control_plane.audit.requests(user="operator", since=mark)
    return [(each.name, each.code) for each in requests if each.subresource == "eviction"]


async def test_only_pods_that_ask_for_an_npu_or_are_selected_are_evicted(fleet):
    await fleet.install(1, jobs=False, podDeletion={"podSelector": "opens-device"})

    def asking(amount, **more):
        return [{"name": "x", "image": fleet.image, "resources": {"limits": amount}, **more}]

    going = [
        await fleet.add_pod("plain", "n01"),
        await fleet.add_pod("init", "n01", npus=0, initContainers=asking({NPU: 1})),
        await fleet.add_pod(
            "sidecar", "n01", npus=0, initContainers=asking({NPU: 1}, restartPolicy="Always")
        ),
        await fleet.add_pod("product", "n01", containers=asking({"rebellions.ai/ATOM": 1})),
        await fleet.add_pod("selected", "n01", npus=0, labels={"opens-device": "yes"}),
    ]
    staying = [
        await fleet.add_pod("dashboard", "n01", npus=0, owned=False, volumes=SCRATCH),
        await fleet.add_pod("zero", "n01", containers=asking({NPU: 0})),
        await fleet.add_pod("gpu", "n01", containers=asking({"nvidia.com/gpu": 1})),
    ]

    await fleet.set_version(NEW)
    await fleet.until_on(NEW)

    assert [pod.name for pod in going + staying if fleet.is_alive(pod)] == [p.name for p in staying]


async def test_one_blocked_pod_saves_all_and_the_reason_names_each_remedy(fleet):
    await fleet.install(2)
    pods = [
        fleet.job("n01"),
        await fleet.add_pod("scratch", "n01", volumes=SCRATCH),
        *[await fleet.add_pod(f"bare-{n}", "n01", owned=False) for n in range(5)],
    ]
    await fleet.set_version(NEW)

    await fleet.until_on(NEW, "n02")
    await fleet.until_on(OLD, "n01", state="upgrade-skipped")
    reason = fleet.note("n01", KEYS.skip_reason)
    assert reason == (
        "pod eviction blocked: 1 pod(s) use emptyDir volumes: default/scratch "
        "(set upgradePolicy.podDeletion.deleteEmptyDirData=true); 5 pod(s) declare no controller: "
        "default/bare-0, default/bare-1, default/bare-2 and 2 more "
        "(set upgradePolicy.podDeletion.force=true)"
    )
    assert all(map(fleet.is_alive, pods))
    assert not fleet.node("n01").unschedulable
    await fleet.until_condition("UpgradeIncomplete", "NodesSkipped", f"n01 ({reason})")
    assert (fleet.progress.state, fleet.progress.progress) == (
        "PartiallyComplete",
        "1/2 (1 skipped)",
    )
    [event] = await fleet.until(lambda: fleet.events("n01", "DriverUpgradeSkipped"))
    assert (event.type, event.message) == ("Warning", f"Skipped in pod-deletion-required: {reason}")

    await fleet.start_recording()
    await fleet.set_policy(podDeletion={"force": True, "deleteEmptyDirData": True})
    await fleet.request("n02")
    await fleet.until(
        lambda: sum(e.count for e in fleet.events("n02", "DriverUpgradeCompleted")) > 1
    )
    assert "n01" not in (await fleet.findings(limit=1)).states, "a laxer policy is no retry"

    await fleet.request("n01")
    await fleet.until_on(NEW, "n01")
    assert not any(map(fleet.is_alive, pods))
    assert fleet.note("n01", KEYS.skip_reason) is None


async def test_a_foreign_daemon_set_blocks_and_our_own_pods_do_not(fleet, cluster):
    await fleet.install(2, jobs=False, podDeletion={"podSelector": "!nothing", "force": True})
    container = {"name": "main", "image": fleet.image, "resources": {"limits": {NPU: 1}}}
    own = await cluster.create(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": NAMESPACE, "name": "the-operator"},
            "spec": {"nodeName": "n02", "containers": [container]},
        }
    )
    template = {"nodeSelector": {"kubernetes.io/hostname": "n01"}, "containers": [container]}
    await cluster.create(
        {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"namespace": "default", "name": "job-monitor"},
            "spec": {
                "selector": {"matchLabels": {"app": "monitor"}},
                "template": {"metadata": {"labels": {"app": "monitor"}}, "spec": template},
            },
        }
    )
    monitor = await fleet.until(lambda: fleet.job("n01"))
    await fleet.set_version(NEW)

    await fleet.until_on(NEW, "n02")
    assert fleet.is_alive(own)
    assert f"1 pod(s) are DaemonSet-managed: {monitor.key}" in fleet.note("n01", KEYS.skip_reason)


async def test_a_budget_is_never_bypassed_and_the_skip_names_it(fleet, cluster):
    await fleet.install(2, podDeletion={"force": True})
    budget, job = await fleet.guard("job-n01"), fleet.job("n01")
    await fleet.start_recording()
    await fleet.set_version(NEW)
    protected = f"{job.key} is protected by PodDisruptionBudget default/keep-job-n01"
    await fleet.until_waiting(protected)

    await fleet.run_out("n01", KEYS.eviction_clock)

    await fleet.until_on(NEW, "n02")
    reason = fleet.note("n01", KEYS.skip_reason)
    assert reason == f"pod eviction failed: global timeout reached after 300s: {protected}"
    assert fleet.is_alive(job)
    assert not fleet.node("n01").unschedulable

    await cluster.delete(budget)
    await fleet.set_version(NEWER)
    await fleet.until_on(NEWER)
    await fleet.findings(limit=1)


async def test_a_cordon_put_on_a_skipped_node_is_not_lifted(fleet, cluster):
    await fleet.install(1, jobs=False)
    bare = await fleet.add_pod("bare", "n01", owned=False)
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "upgrade-skipped")

    await fleet.edit("n01", cordon=True)
    await cluster.delete(bare)
    await fleet.request("n01")

    await fleet.until_on(NEW)
    assert fleet.node("n01").unschedulable


async def test_a_skipped_node_whose_pod_is_replaced_by_hand_is_done(fleet, cluster):
    await fleet.install(1, jobs=False)
    await fleet.add_pod("bare", "n01", owned=False)
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "upgrade-skipped")

    await cluster.delete(fleet.operand("n01", names.DRIVER))

    await fleet.until_on(NEW)


async def test_eviction_goes_on_when_the_budget_allows_it(fleet, cluster):
    await fleet.install(1)
    budget = await fleet.guard("job-n01")
    await fleet.set_version(NEW)
    await fleet.until_waiting("is protected by")

    await cluster.patch(budget, {"spec": {"minAvailable": 0}})

    await fleet.until_on(NEW)


async def test_overlapping_budgets_are_named_as_such(fleet):
    await fleet.install(1)
    for name in ("first", "second"):
        await fleet.guard("job-n01", name, minAvailable=0)
    await fleet.set_version(NEW)

    await fleet.until_waiting("more than one PodDisruptionBudget: default/first and default/second")


async def test_a_slow_pod_is_evicted_once_and_awaited_and_a_slow_bystander_is_not(
    fleet, cluster, kubelets
):
    await fleet.install(1, jobs=False)
    saving = await fleet.add_pod("saving", "n01", terminationGracePeriodSeconds=77)
    bystander = await fleet.add_pod("bystander", "n01", npus=0)
    kubelets.slow_stop(labels="app=bystander")
    await cluster.delete(bystander)
    mark = cluster.control_plane.audit.mark()

    with kubelets.slow_stop(labels="app=saving"):
        await fleet.set_version(NEW)
        await fleet.until_waiting("default/saving is still terminating")
        grace = "jsonpath={.metadata.deletionGracePeriodSeconds}"
        assert await cluster.kubectl("get", "pod", saving.name, "-o", grace) == "77"
        assert fleet.version("n01") == OLD

    await fleet.until_on(NEW)
    assert evictions(cluster, mark) == [("saving", 201)]


async def offer_devices(cluster, driver, **device):
    spec = {
        "driver": driver,
        "nodeName": "n01",
        "pool": {"name": "n01", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"device-{number}", **device} for number in range(8)],
    }
    await cluster.create(
        {"apiVersion": DRA, "kind": "ResourceSlice", "metadata": {"name": driver}, "spec": spec}
    )


async def define_class(cluster, name, driver, **spec):
    spec["selectors"] = [{"cel": {"expression": f"device.driver == '{driver}'"}}]
    await cluster.create(
        {"apiVersion": DRA, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}
    )


async def claiming(fleet, name, device_class, *, template=False):
    """A pod that the real scheduler places, and whose claim it allocates."""
    spec = {
        "devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": device_class}}]}
    }
    await fleet.cluster.create(
        {
            "apiVersion": DRA,
            "kind": "ResourceClaimTemplate" if template else "ResourceClaim",
            "metadata": {"namespace": "default", "name": name},
            "spec": {"spec": spec} if template else spec,
        }
    )
    use = {"name": "npu", "resourceClaimTemplateName" if template else "resourceClaimName": name}
    return await fleet.add_pod(name, None, npus=0, resourceClaims=[use])


async def test_a_pod_with_a_container_mode_claim_is_evicted_and_other_claimants_stay(
    fleet, cluster
):
    await fleet.install(1, jobs=False)
    for driver in ("npu.rebellions.ai", "gpu.example.com", "bridge.example.com"):
        await offer_devices(cluster, driver)
    for name in ("npu.rebellions.ai", "vfio-npu.rebellions.ai", "my-npus"):
        await define_class(cluster, name, "npu.rebellions.ai")
    await define_class(cluster, "gpu", "gpu.example.com")
    await define_class(
        cluster, "bridged", "bridge.example.com", extendedResourceName="rebellions.ai/npu-vf4"
    )
    going = [
        await claiming(fleet, "direct", "npu.rebellions.ai"),
        await claiming(fleet, "templated", "npu.rebellions.ai", template=True),
        await claiming(fleet, "own-class", "my-npus"),
        await claiming(fleet, "bridged", "bridged"),
    ]
    staying = [
        await claiming(fleet, "vm", "vfio-npu.rebellions.ai"),
        await claiming(fleet, "other-vendor", "gpu", template=True),
    ]

    await fleet.set_version(NEW)
    await fleet.until_on(NEW)

    assert [pod.name for pod in going + staying if fleet.is_alive(pod)] == ["vm", "other-vendor"]


async def test_a_claim_that_cannot_be_read_holds_the_node_and_costs_no_pod(fleet):
    await fleet.install(1)
    use = {"name": "npu", "resourceClaimName": "missing"}
    await fleet.add_pod("unknown", "n01", npus=0, resourceClaims=[use])
    job = fleet.job("n01")
    await fleet.set_version(NEW)

    await fleet.until_waiting("default/unknown has a ResourceClaim that cannot be read")
    await fleet.run_out("n01", KEYS.eviction_clock)

    await fleet.until_on(OLD, state="upgrade-skipped")
    assert fleet.is_alive(job)


async def test_the_dra_plugin_outlasts_the_pods_that_need_it_to_stop(fleet, cluster, kubelets):
    await fleet.install(1)
    plugin = {"enabled": True, "registry": fleet.registry.host}
    await cluster.patch(fleet.policy, {"spec": {"draKubeletPlugin": plugin}})
    pod = await fleet.until(lambda: fleet.operand("n01", "dra-kubelet-plugin"))

    with kubelets.slow_stop(labels="app=job-n01"):
        await fleet.set_version(NEW)
        await fleet.until_waiting("is still terminating")
        assert not (await cluster.get(Pod, Key(NAMESPACE, pod.name))).terminating

    await fleet.until_on(NEW)
    await fleet.until(
        lambda: (new := fleet.operand("n01", "dra-kubelet-plugin")) and new.uid != pod.uid
    )
