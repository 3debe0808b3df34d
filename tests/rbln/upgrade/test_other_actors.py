"""Taints, admission policies, reverts and returning pods, on the real control plane."""

from functools import partial

import pytest

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key
from rbln_operator.kinds import ConfigMap, Pod
from rbln_operator.nodes import Ledger
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD
from tests.rbln.refusing import MESSAGE, refusing

TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
VALIDATOR = names.DEPLOY + names.VALIDATOR
WAITING = {"podSelector": "app=job-n01"}


@pytest.fixture(autouse=True)
async def operator(fleet, operating):
    async with operating():
        yield


async def taint(fleet, name, *taints):
    await fleet.cluster.patch(fleet.node(name), {"spec": {"taints": taints}})


def refusing_our_pods(fleet):
    spec = {"containers": [{"name": "main", "image": fleet.image}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": NAMESPACE, "name": "a"}}
    attempt = partial(fleet.cluster.create, pod | {"spec": spec}, dry_run=True)
    condition = f"request.namespace == '{NAMESPACE}' && request.operation == 'CREATE'"
    return refusing(fleet.cluster, "pods", condition, attempt)


async def waits_in_plan(rbln):
    planned = await rbln("plan", "rbln-driver", "--version", NEW, "-ojson")
    assert planned.status == 3
    return {n["name"]: n["reason"] for n in planned.json["nodes"] if n["outcome"] == "waiting"}


async def test_a_node_that_would_get_no_driver_or_no_validator_is_left_alone(fleet, rbln):
    await fleet.install(3)
    await taint(fleet, "n01", TAINT)
    await fleet.edit("n02", labels={VALIDATOR: "false"})
    causes = {"n01": "the taint team=a:NoSchedule", "n02": f"the label {VALIDATOR}=true"}
    foreseen = await waits_in_plan(rbln)
    assert {name: causes[name] in why for name, why in foreseen.items()} == {
        "n01": True,
        "n02": True,
    }
    await fleet.start_recording()

    await fleet.set_version(NEW)

    await fleet.until_on(NEW, "n03")
    for name, cause in causes.items():
        await fleet.until_waiting(f"{cause}): {name}")
    assert causes["n01"] in (await rbln("explain", "n01", "-ojson")).out
    verdict = await fleet.findings(limit=1)
    assert verdict.states["n01"] == verdict.states["n02"] == ["upgrade-required"]
    assert list(verdict.driver_deletions) == ["n03"]

    await fleet.cluster.delete(fleet.operand("n01", names.DRIVER))
    await taint(fleet, "n01")
    await fleet.edit("n02", labels={VALIDATOR: "true"})
    await fleet.until_on(NEW)


async def test_no_node_starts_while_our_pods_are_refused(fleet, rbln):
    await fleet.install(2)
    await fleet.start_recording()
    async with refusing_our_pods(fleet):
        assert [MESSAGE in why for why in (await waits_in_plan(rbln)).values()] == [True, True]

        await fleet.set_version(NEW)

        await fleet.until_condition("UpgradeStalled", "Refused", MESSAGE)
        assert MESSAGE in (await rbln("explain", "n02", "-ojson")).out
        states = (await fleet.findings(limit=0)).states
        assert states["n01"] == states["n02"] == ["upgrade-required"]
    await fleet.until_on(NEW)
    await fleet.until_condition("UpgradeStalled", "Progressing")


async def test_a_missing_priority_class_or_a_spent_quota_starts_no_node(fleet, cluster):
    await fleet.install(1)
    job = fleet.job("n01")
    await fleet.set_driver(version=NEW, priorityClassName="unheard-of")
    await fleet.until_condition("UpgradeStalled", "Refused", "no PriorityClass with name unheard")

    amounts, metadata = {"pods": "3"}, {"namespace": NAMESPACE, "name": "few"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
    quota = await cluster.create(quota | {"spec": {"hard": amounts}})
    await cluster.patch(quota, {"status": {"hard": amounts, "used": amounts}}, subresource="status")
    await fleet.set_driver(priorityClassName=None)
    await fleet.until_condition("UpgradeStalled", "Refused", "exceeded quota: few")
    assert (fleet.is_alive(job), fleet.version("n01")) == (True, OLD)

    await cluster.delete(quota)
    await fleet.until_on(NEW)


async def test_a_cordoned_node_is_given_back_with_its_job_when_it_should_not_go_on(
    fleet, monkeypatch
):
    # The refusal below comes so soon that the dry run before the cordon could still be relied on.
    monkeypatch.setattr("rbln_operator.rollout._engine.dry_runs._FRESH_SECONDS", 0)
    await fleet.install(1, waitForCompletion=WAITING)
    job, driver = fleet.job("n01"), fleet.operand("n01", names.DRIVER)

    async def is_given_back_in(state):
        await fleet.until(
            lambda: fleet.state("n01") == state and not fleet.node("n01").unschedulable
        )
        return fleet.is_alive(job) and fleet.is_alive(driver)

    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")
    await fleet.set_version(OLD)
    assert await is_given_back_in("upgrade-done")

    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")
    await fleet.edit("n01", labels={KEYS.skip: "true"})
    assert await is_given_back_in("upgrade-required")

    await fleet.edit("n01", labels={KEYS.skip: None})
    await fleet.until_state("n01", "wait-for-jobs-required")
    async with refusing_our_pods(fleet):
        await fleet.set_policy(waitForCompletion=None)
        assert await is_given_back_in("upgrade-required")


async def test_a_pod_that_keeps_coming_back_has_its_node_skipped(fleet, cluster, registry):
    await fleet.install(2, jobs=False)
    manifest = simulation.job_manifest(registry, "job-n01", "n01")
    manifest["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    await cluster.create(manifest)
    await fleet.until(lambda: fleet.job("n01"))
    await fleet.start_recording()

    await fleet.set_version(NEW)

    await fleet.until_state("n01", "upgrade-skipped")
    await fleet.until_on(NEW, "n02")
    verdict, reason = await fleet.findings(limit=1), fleet.note("n01", KEYS.skip_reason)
    assert (len(verdict.evicted), fleet.version("n01")) == (2, OLD)
    assert "default/job-n01-" in reason
    assert "its toleration `operator: Exists` ignores the cordon" in reason


async def test_refused_evictions_use_up_no_queue(fleet, cluster):
    await fleet.install(3)
    attempt = partial(cluster.evict, fleet.job("n03"), dry_run=True)
    await fleet.start_recording()
    async with refusing(cluster, "pods/eviction", "true", attempt):
        await fleet.set_version(NEW)
        await fleet.until_waiting(MESSAGE)
    await fleet.until_on(NEW)
    assert all(
        "upgrade-skipped" not in states for states in (await fleet.findings(1)).states.values()
    )

    await fleet.until(lambda: all(map(fleet.job, fleet.names)))
    attempt = partial(cluster.evict, fleet.job("n03"), dry_run=True)
    async with refusing(cluster, "pods/eviction", "true", attempt):
        await fleet.set_version(NEWER)
        await fleet.until_waiting(MESSAGE)
        await fleet.start_recording()
        await fleet.run_out("n01", KEYS.eviction_clock)
        for name in ("n02", "n03"):
            await fleet.until_waiting(f"evictions to pass (default/job-{name}")
        assert MESSAGE in fleet.note("n01", KEYS.skip_reason)
        assert dict((await fleet.findings(limit=1)).states) == {"n01": ["upgrade-skipped"]}


async def test_a_ledger_that_cannot_be_written_is_quoted(fleet, cluster, rbln):
    await fleet.install(1, jobs=False)
    attempt = partial(cluster.create, ConfigMap(Key("default", Ledger.NAME)), dry_run=True)
    async with refusing(cluster, "configmaps", f"object.metadata.name == '{Ledger.NAME}'", attempt):
        await fleet.set_version(NEW)
        await fleet.until_condition("UpgradeStalled", "Refused", MESSAGE)
        assert MESSAGE in (await rbln("explain", "n01", "-ojson")).out
    await fleet.until_on(NEW)


async def test_an_overwritten_list_of_holders_is_rebuilt(fleet):
    await fleet.install(2, waitForCompletion=WAITING)
    await fleet.cluster.create(simulation.job_manifest(fleet.registry, "more", "n02"))
    await fleet.until(
        lambda: any(p.name.startswith("more") and p.ready for p in fleet.seen.all(Pod))
    )
    await fleet.start_recording()
    await fleet.set_version(NEW)
    await fleet.until_state("n01", "wait-for-jobs-required")

    await fleet.edit("n01", annotations={"rbln-operator/held-by": "nonsense"})
    await fleet.set_policy(waitForCompletion=None)

    await fleet.until_on(NEW)
    await fleet.findings(limit=1)
    assert not fleet.node("n01").unschedulable


async def test_only_what_was_seen_to_work_is_done(fleet, kubelets):
    simulation.play_vendor_containers(kubelets, unpaused=[VALIDATOR])
    await fleet.install(1, jobs=False)
    old = fleet.operand("n01", names.VALIDATOR)
    # Creation times have whole seconds.
    while (
        await fleet.cluster.create(ConfigMap(Key("default", "a")), dry_run=True)
    ).creation_time <= old.creation_time:
        pass
    with kubelets.never_ready(labels=f"{names.COMPONENT}={names.VALIDATOR}"):
        await fleet.set_version(NEW)
        await fleet.until(lambda: not fleet.is_alive(old))
        await fleet.until_waiting("waits for validation (pod")
    await fleet.until_on(NEW)

    await taint(fleet, "n01", TAINT)
    await fleet.until(lambda: fleet.node("n01").taints)
    await fleet.cluster.delete(fleet.operand("n01", names.DRIVER))
    await fleet.until_waiting("the taint team=a:NoSchedule): n01")
    assert (fleet.state("n01"), fleet.progress.done, fleet.progress.total) == (None, 0, 1)
