"""The present operators finish what each release left behind. See hack/capture_objects.py."""

import math
from collections import defaultdict
from contextlib import AsyncExitStack

import pytest

from rbln_controllers.rbln.promises import check_rollout
from rbln_operator import Key
from rbln_operator.kinds import ConfigMap, DaemonSet, Node, Pod
from rbln_operator.kube import find_condition
from rbln_operator.rollout import stored_verdicts
from rbln_operator.testing import Kubelets
from tests.ascend import fleet as ascend
from tests.compatibility import scenes
from tests.rbln.fleet import NAMESPACE, NEW, OLD

REQUESTED = "rebellions.ai/npu-driver-upgrade-requested"


@pytest.fixture(params=sorted(each.name for each in scenes.STORED.iterdir()))
async def resume(request, control_plane, cluster):
    """Loads a scene of each release in turn, and starts the kubelets and the operators on it."""

    async def start(scene, **upgrade_policy):
        kubelets = Kubelets(control_plane)
        fleet, requestor, site = await stack.enter_async_context(scenes.helpers(cluster, kubelets))
        await scenes.load(cluster, scenes.STORED / request.param / f"{scene}.jsonl")
        fleet.names = [node.name for node in await cluster.list(Node)]
        await fleet.until(lambda: all(map(fleet.node, fleet.names)))
        if upgrade_policy:
            patch = {"spec": {"driver": {"upgradePolicy": upgrade_policy}}}
            await cluster.patch(await fleet.until(lambda: fleet.policy), patch)
        history = await stack.enter_async_context(cluster.history(Node, Pod, DaemonSet))
        await stack.enter_async_context(kubelets)
        await stack.enter_async_context(scenes.operating(requestor))
        return fleet, requestor, site, history

    async with AsyncExitStack() as stack:
        yield start


async def verdict_of(history, limit=math.inf):
    happenings = [each for each in await history.so_far() if each.kind != "DaemonSet"]
    return check_rollout(happenings, limit=limit, namespace=NAMESPACE)


async def count_pods(history, key, value):
    """By node, how many pods with that label it has had, the stored one included."""
    uids = defaultdict(set)
    for kind, _, pod in await history.so_far():
        has_label = pod["metadata"].get("labels", {}).get(key) == value
        if kind == "Pod" and has_label and "nodeName" in pod["spec"]:
            uids[pod["spec"]["nodeName"]].add(pod["metadata"]["uid"])
    return {node: len(each) for node, each in uids.items()}


async def until_only_held(fleet, *held):
    """Only these nodes have a cordon, a holder or a slot, and each has all three."""

    def fits(node):
        is_held = node.name in held
        return node.unschedulable == ("rbln-operator/held-by" in node.annotations) == is_held

    await fleet.until(lambda: all(map(fits, fleet.seen.all(Node))))
    uids = sorted(fleet.node(name).uid for name in held)
    await fleet.cluster.wait_for(
        ConfigMap,
        Key(NAMESPACE, scenes.LEDGER),
        lambda ledger: sorted(key.partition(".")[0] for key in ledger.data) == uids,
    )


async def test_a_rollout_goes_on_from_every_state_and_around_a_request(resume, cluster):
    fleet, requestor, _, history = await resume("rollout")
    parked = {
        "upgrade-failed": "upgrade-failed",
        "upgrade-skipped": "upgrade-skipped",
        "in-maintenance": "upgrade-required",
    }

    await fleet.until_on(NEW, *(name for name in fleet.names if name not in parked))
    await fleet.until_waiting("maintenance:default/firmware")
    await until_only_held(fleet, "upgrade-failed", "in-maintenance")
    verdict = await verdict_of(history)
    assert verdict.violations == []
    assert {name: fleet.state(name) for name in parked} == parked
    assert verdict.states.keys().isdisjoint([*parked, "upgrade-done"])
    assert sorted(verdict.evicted) == [
        "job-cordon-required",
        "job-pod-deletion-required",
        "job-upgrade-required",
    ]
    assert requestor.condition("firmware").reason == "Ready"

    await requestor.withdraw("firmware")
    await cluster.delete(requestor.pods("bare")[0])
    await fleet.until(lambda: not requestor.pods("bare"))
    for name in ("upgrade-failed", "upgrade-skipped"):
        await fleet.edit(name, annotations={REQUESTED: "true"})
    await fleet.until_on(NEW)
    await until_only_held(fleet)
    await fleet.until(lambda: fleet.progress.state == "Complete")
    assert (await verdict_of(history)).versions == {
        **{name: [OLD, NEW] for name in fleet.names},
        **{name: [NEW] for name in (*scenes.SWAPPED, "upgrade-done")},
        "upgrade-failed": [NEW, NEW],
    }


async def test_a_halt_that_only_a_node_knew_of_is_put_on_record(resume, cluster):
    fleet, _, _, history = await resume("rollout", onFailure="Halt")
    await fleet.until_condition("UpgradeStalled", "Halted", "upgrade-failed failed")

    await cluster.delete(fleet.node("upgrade-failed"))

    await fleet.until_condition("UpgradeStalled", "Halted", "has left the rollout")
    assert (await verdict_of(history)).versions["upgrade-required"] == [OLD]


async def test_a_rollback_ends_and_a_soak_keeps_its_clock(resume):
    fleet, _, _, history = await resume("rollback")

    await fleet.until_on(OLD, "upgrade-failed", "waiting-in-vain")
    await fleet.until_waiting("canary (waits for its soak to end")
    assert "waiting-for-canary" not in (await verdict_of(history, limit=1)).states

    # A soak that had started over would outlast the wait below.
    await fleet.set_policy(canary={"soakSeconds": scenes.AGE_SECONDS})
    await fleet.until_on(NEW, "canary", "waiting-for-canary")
    await until_only_held(fleet)
    await fleet.until(lambda: fleet.progress.state == "Complete")
    verdict = await verdict_of(history, limit=1)
    assert verdict.violations == []
    assert verdict.versions == {
        "upgrade-failed": [NEW, OLD],
        "waiting-in-vain": [OLD],
        "canary": [NEW],
        "waiting-for-canary": [OLD, NEW],
    }
    status = fleet.driver.to_manifest()["status"]
    assert status["revisions"]["rejected"]["version"] == fleet.driver.spec.version == NEW
    assert find_condition(fleet.driver.status.conditions, "Ready").reason == "RolledBack"
    records = {each.driver: each for each in await stored_verdicts(fleet.cluster, "driver-upgrade")}
    assert records[fleet.driver.name].revisions.rejected.version == NEW
    offered = {
        obj["spec"]["template"]["spec"]["containers"][0]["image"]
        for kind, _, obj in await history.so_far()
        if kind == "DaemonSet" and obj["metadata"]["name"].startswith("rbln-driver-atom")
    }
    assert [f":{OLD}-" in image for image in offered] == [True]


async def test_each_ascend_node_is_rebooted_once_and_only_when_approved(resume):
    fleet, _, site, history = await resume("reboots")
    rebooter = "app.kubernetes.io/component", "node-reboot"

    await site.until_state("draining", "node-reboot-required")
    await site.reboot("ordered")
    await site.until_on(ascend.NEW, "ordered", "done")
    await until_only_held(fleet, "draining", "at-the-gate")
    assert await count_pods(history, *rebooter) == {"ordered": 1}

    for name in ("draining", "at-the-gate"):
        await site.approve(name)
        await site.reboot(name)
    await site.until_on(ascend.NEW, *fleet.names)
    await until_only_held(fleet)
    await site.until(lambda: not any(map(site.rebooter, fleet.names)))
    assert await count_pods(history, *rebooter) == {"ordered": 1, "draining": 1, "at-the-gate": 1}
    drivers = await count_pods(history, "app", "npu-driver-daemonset")
    assert drivers == {"done": 1, "ordered": 1, "at-the-gate": 1, "draining": 2}
