"""The history, through restarts, a lost status, refused writes and nodes that leave."""

import pytest

from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kube import Unstructured, View
from rbln_operator.rollout import past_rollouts
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD
from tests.rbln.refusing import refusing

STORED = View(
    Unstructured.of("v1", "ConfigMap"), namespace=NAMESPACE, labels="rbln-operator/history"
)


async def until_stored(cluster, *words):
    async with cluster.mirror(STORED) as seen:
        await seen.until(
            lambda: any(all(w.encode() in s.json for w in words) for s in seen.all(STORED))
        )


async def test_it_outlasts_the_operator_the_statuses_and_the_nodes(
    fleet, cluster, kubelets, operating, rbln
):
    rings = [{"name": "all", "approval": True}]
    async with operating():
        await fleet.install(3, rings=rings, onFailure="Rollback")
        assert (await rbln("history")).out == "No rollout is on record.\n"
        await fleet.add_pod("bare", "n03", owned=False)
        job = fleet.job("n01")
        with kubelets.never_ready(image=f"rbln-driver:{NEW}", node="n02"):
            await fleet.set_version(NEW)
            await fleet.until_condition("Stalled", "AwaitingApproval")
            await rbln("approve", "all")
            await fleet.until_state("n02", "pod-restart-required")
            [event] = await fleet.until(lambda: fleet.events_of(job, "EvictedForDriverUpgrade"))
            await fleet.set_policy(paused=True)
    assert event.message == f"Evicted from node n01, whose driver is changed from {OLD} to {NEW}"

    for each in (fleet.driver, fleet.policy):
        await cluster.patch(each, {"status": None}, subresource="status")
    await fleet.until(lambda: fleet.driver.status is fleet.policy.status is None)
    async with operating():
        await fleet.until(lambda: fleet.progress and fleet.policy.status.observed_generation)
        await fleet.until(lambda: fleet.driver.status and fleet.driver.status.revisions)
        await fleet.set_policy(paused=False)
        await until_stored(cluster, "Incomplete")
        await cluster.delete(fleet.node("n03"))
        await fleet.until(lambda: fleet.driver.status.revisions.last_good.version == NEW)
        await until_stored(cluster, "Succeeded")
        kubelets.crash_loop(11, image=f"rbln-driver:{NEWER}")
        await fleet.set_policy(rings=None)
        await fleet.set_version(NEWER)
        await until_stored(cluster, "RolledBack")
        await fleet.until_on(NEW, "n01", "n02")
        assert (await rbln("status", "--wait")).status == 3
    await cluster.delete(fleet.node("n02"))

    first, failed, back = (await rbln("history", "rbln-driver", "-ojson")).json["rollouts"]
    assert rbln.verbs == {"list"}
    assert (first["formerVersions"], first["version"], first["outcome"]) == (
        [OLD],
        NEW,
        "Succeeded",
    )
    assert [each["ring"] for each in first["approvals"]] == ["all"]
    assert first["evicted"] == {f"default/ReplicaSet/job-{n}": 1 for n in ("n01", "n02")}
    assert [(s["node"], "default/bare" in s["reason"]) for s in first["skips"]] == [("n03", True)]
    assert (failed["version"], failed["outcome"]) == (NEWER, "RolledBack")
    assert [each["reasonCode"] for each in failed["failures"]] == ["driver-crash-loop"]
    assert (back["version"], back["isRollback"]) == (NEW, True)

    of_node = (await rbln("history", "--node", "N03 ")).out
    assert ("n03 skipped" in of_node, "n01" in of_node) == (True, False)
    assert "no node n0l; did you mean n01?" in (await rbln("history", "--node=n0l")).err
    assert "no driver other; choose from rbln-driver" in (await rbln("history", "other")).err


async def test_refused_writes_hold_up_no_rollout_and_lose_nothing(fleet, cluster, operating):
    metadata = {"namespace": NAMESPACE, "name": "rbln-operator-history-probe"}
    probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    is_history = "object.metadata.name.startsWith('rbln-operator-history')"
    async with (
        refusing(cluster, "configmaps", is_history, lambda: cluster.create(probe, dry_run=True)),
        operating(),
    ):
        await fleet.install(2)
        await fleet.set_version(NEW)
        await fleet.until_on(NEW)
        await fleet.until(lambda: fleet.events_of(fleet.policy, "HistoryNotStored"))
    [noted] = await past_rollouts(cluster, KEYS, NAMESPACE)

    since = cluster.control_plane.audit.mark()
    async with operating():
        await until_stored(cluster, "Succeeded")
    [stored] = await past_rollouts(cluster, KEYS, NAMESPACE)
    assert (stored.attempts, sum(stored.evicted.values())) == (noted.attempts, 2)
    requests = cluster.control_plane.audit.requests(user="operator", since=since)
    assert [r.verb for r in requests if r.name.startswith("rbln-operator-history")] == ["create"]


async def test_evictions_count_though_the_node_is_deleted_or_released_during_them(
    fleet, cluster, kubelets, operating
):
    async with operating():
        await fleet.install(2, maxParallelUpgrades=2)
        jobs = list(map(fleet.job, fleet.names))
        kubelets.slow_stop(labels="app in (job-n01,job-n02)")
        await fleet.set_version(NEW)
        await fleet.until(lambda: all(fleet.events_of(j, "EvictedForDriverUpgrade") for j in jobs))
        await cluster.delete(fleet.node("n01"))
        await fleet.set_policy(autoUpgrade=False)
        await until_stored(cluster, "Stopped", "job-n01", "job-n02")
    [stopped] = await past_rollouts(cluster, KEYS, NAMESPACE)
    assert (stopped.nodes, sum(stopped.evicted.values())) == ({"returned": 2}, 2)


@pytest.mark.parametrize("has_note", [True, False], ids=["noted", "begun by the former release"])
async def test_a_failure_is_told_of_the_version_that_failed(
    fleet, cluster, kubelets, operating, has_note
):
    kubelets.never_ready(image=f"rbln-driver:{NEW}")
    kubelets.crash_loop(11, image=f"rbln-driver:{NEWER}")
    async with operating():
        await fleet.install(1)
        await fleet.set_version(NEW)
        await fleet.until(
            lambda: (p := fleet.operand("n01", "rbln-driver")) and NEW in p.containers[0].image
        )
    if not has_note:
        await fleet.edit("n01", annotations={KEYS.attempts: None})
    async with operating():
        await fleet.set_version(NEWER)
        await until_stored(cluster, "Incomplete")
    first, second = await past_rollouts(cluster, KEYS, NAMESPACE)
    assert (first.version, first.outcome, first.failures) == (NEW, "Superseded", ())
    assert [(each.node, each.version) for each in second.failures] == [("n01", NEWER)]
    assert (sum(first.evicted.values()), second.evicted) == (int(has_note), {})
