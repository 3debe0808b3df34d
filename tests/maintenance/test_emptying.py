"""Waiting for pods and draining, on a real control plane."""

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.api import DrainStatus
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import load_connection
from tests.maintenance.desk import filters
from tests.rbln.fleet import NAMESPACE

SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def long_ago(clock):
    return {"metadata": {"annotations": {clock: "2020-01-01T00:00:00Z"}}}


async def guard(desk, app):
    return await desk.cluster.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"namespace": "default", "name": f"keep-{app}"},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
        }
    )


async def test_the_wait_ends_when_the_pod_has_finished_though_its_object_stays(desk):
    job = await desk.add_pod("job", "a", restartPolicy="Never")
    await desk.add_pod("web", "a")
    await desk.ask("r", "a", waitForPodCompletion={"podSelector": "app=job"})
    request = await desk.until_phase("r", "WaitForPodCompletion", "default/job to finish")
    assert request.status.wait_for_completion == ("default/job",)

    await desk.kubelets.finish(job)
    assert (await desk.until_phase("r", "Ready")).status.wait_for_completion == ()
    assert await desk.is_alive(job)


async def test_the_waits_clock_survives_a_restart_and_is_reset_if_garbled(idle_desk):
    desk = idle_desk
    await desk.add_pod("job", "a")
    async with desk.operating():
        garbled = {"annotations": {api.WAIT_CLOCK: "soon"}}
        await desk.ask("r", "a", waitForPodCompletion={"timeoutSeconds": 3600}, metadata=garbled)
        request = await desk.until_phase("r", "WaitForPodCompletion", "default/job")
        assert request.annotations[api.WAIT_CLOCK].endswith("Z")
    await desk.edit("r", long_ago(api.WAIT_CLOCK))

    async with desk.operating():
        request = await desk.until_phase("r", "Ready")
    assert request.status.wait_for_completion == ("default/job",)


async def test_a_full_drain_spares_daemons_static_pods_and_operators(desk):
    nvidias = {"app.kubernetes.io/component": "maintenance-operator-controller-manager"}
    static = {"annotations": {"kubernetes.io/config.mirror": "x"}}
    spared = [
        await desk.add_workload("agent", kind="DaemonSet"),
        await desk.add_pod("static", "a", owned=False, metadata=static),
        await desk.add_pod("theirs", "a", metadata={"labels": nvidias}),
        await desk.add_pod("the-operator", "a", metadata={"namespace": NAMESPACE}),
    ]
    web = await desk.add_pod("web", "a")
    own = {"podSelector": "app=the-operator"}
    await desk.ask("r", "a", waitForPodCompletion=own, drainSpec={})

    request = await desk.until_phase("r", "Ready")
    assert request.status.drain == DrainStatus(total_pods=5, eviction_pods=1, drain_progress=100)
    assert await desk.cluster.get(Pod, web.key) is None
    assert all([await desk.is_alive(pod) for pod in spared])


async def test_filters_and_the_selector_narrow_a_drain_before_blocking_is_judged(desk):
    bystanders = [
        await desk.add_pod("dashboard", "a", owned=False, volumes=SCRATCH),
        await desk.add_pod("vip", "a", gpu=True),
        await desk.add_workload("monitor", kind="DaemonSet", gpu=True),
    ]
    job = await desk.add_pod("job", "a", gpu=True)
    drain = {"podSelector": "app!=vip", "podEvictionFilters": filters("rdma", "com/gpu-*")}
    await desk.ask("r", "a", drainSpec=drain)

    request = await desk.until_phase("r", "Ready")
    assert not await desk.is_alive(job)
    assert all([await desk.is_alive(pod) for pod in bystanders])
    [warning] = await desk.until(lambda: desk.events(request, "PodsNotEvicted"))
    assert bystanders[-1].name in warning


async def test_a_blocking_pod_is_named_and_nothing_is_evicted_until_the_spec_allows_it(desk):
    pods = [
        await desk.add_pod("bare", "a", owned=False),
        await desk.add_pod("cache", "a", volumes=SCRATCH),
        await desk.add_pod("web", "a"),
    ]
    await desk.ask("r", "a", drainSpec={})
    await desk.until_phase("r", "Draining", "default/bare (set drainSpec.force=true)")
    await desk.edit("r", {"spec": {"drainSpec": {"force": True}}})
    await desk.until(lambda: desk.condition("r").observed_generation == 2)
    assert "default/cache (set drainSpec.deleteEmptyDir=true)" in desk.condition("r").message
    assert all([await desk.is_alive(pod) for pod in pods])

    await desk.edit("r", {"spec": {"drainSpec": {"deleteEmptyDir": True}}})
    await desk.until_phase("r", "Ready")
    assert not any([await desk.is_alive(pod) for pod in pods])


async def test_a_budget_is_named_and_outlasts_the_timeout_and_progress_is_shown(desk):
    guarded, _, _ = [await desk.add_pod(name, "a") for name in ("db", "slow", "web")]
    budget = await guard(desk, "db")
    with desk.kubelets.slow_stop(labels="app=slow"):
        await desk.ask("r", "a", drainSpec={"force": True})
        why = (
            "default/db is protected by PodDisruptionBudget default/keep-db; "
            "default/slow is still terminating"
        )
        await desk.until_phase("r", "Draining", why)
        await desk.until(lambda: desk.request("r").status.drain.drain_progress == 33)
        assert desk.request("r").status.drain.wait_for_eviction == ("default/db", "default/slow")
    await desk.until(lambda: desk.request("r").status.drain.drain_progress == 66)

    await desk.edit("r", long_ago(api.DRAIN_CLOCK))
    [failure] = await desk.until(lambda: desk.events(desk.request("r"), "DrainAttemptFailed"))
    assert "default/keep-db" in failure
    await desk.until(lambda: desk.request("r").status.drain.eviction_pods == 1)
    assert await desk.is_alive(guarded)

    await desk.cluster.delete(budget)
    await desk.until_phase("r", "Ready")


async def test_removing_the_drain_spec_or_the_request_ends_a_drain(desk):
    guarded = await desk.add_pod("db", "a")
    await guard(desk, "db")
    await desk.ask("r", "a", drainSpec={})
    await desk.until_phase("r", "Draining", "keep-db")
    await desk.withdraw("r")
    assert not await desk.is_cordoned("a")

    await desk.ask("r", "a", drainSpec={})
    await desk.until_phase("r", "Draining", "keep-db")
    await desk.edit("r", {"spec": {"drainSpec": None}})
    assert (await desk.until_phase("r", "Ready")).status.drain is None
    assert await desk.is_alive(guarded)


async def test_without_a_cordon_a_pod_that_comes_back_is_not_evicted_again(desk):
    first = await desk.add_workload("web")
    with desk.kubelets.slow_stop():
        await desk.ask("r", "a", cordon=False, drainSpec={})
        second = await desk.until(
            lambda: next((p for p in desk.pods("web") if p.uid != first.uid and p.ready), None)
        )
    await desk.until_phase("r", "Ready")
    assert await desk.is_alive(second)


async def test_a_pod_that_the_cache_has_not_seen_is_still_evicted(idle_desk, proxy):
    desk = idle_desk
    async with desk.operating(connection=load_connection(proxy.kubeconfig)):
        await proxy.seen(lambda request: request.watch and "/pods" in request.path)
        with proxy.hold_watches("/pods"):
            late = await desk.add_pod("late", "a")
            await desk.ask("r", "a", drainSpec={})
            await desk.until_phase("r", "Ready")
            assert await desk.cluster.get(Pod, late.key) is None


async def test_a_denied_eviction_is_named_and_tried_again_in_the_next_attempt(idle_desk, proxy):
    desk = idle_desk
    await desk.add_pod("web", "a")
    proxy.reject(403, path="/eviction", times=1)
    async with desk.operating(connection=load_connection(proxy.kubeconfig)):
        await desk.ask("r", "a", drainSpec={"timeoutSeconds": 0})
        await desk.until_phase("r", "Draining", "default/web was refused")
        await desk.edit("r", long_ago(api.DRAIN_CLOCK))
        await desk.until_phase("r", "Ready")


async def test_a_bad_selector_is_named_and_holds_nothing_until_it_is_corrected(desk):
    await desk.add_nodes("b")
    before = desk.node("a")
    await desk.ask("bad", "a", waitForPodCompletion={"podSelector": "a/b/c", "timeoutSeconds": 1})
    await desk.until_phase("bad", "Pending", "spec.waitForPodCompletion.podSelector is not a label")
    await desk.ask("good", "b")
    await desk.until_phase("good", "Ready")
    await desk.withdraw("good")
    assert (await desk.cluster.get(Node, "a")).resource_version == before.resource_version

    await desk.edit("bad", {"spec": {"waitForPodCompletion": {"podSelector": "a/b"}}})
    await desk.until_phase("bad", "Ready")
