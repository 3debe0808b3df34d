"""Waiting for pods and draining, on a real control plane."""

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.api import DrainStatus
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import load_connection
from tests.kube.objects import budget_for
from tests.maintenance.requestor import filters
from tests.rbln.fleet import NAMESPACE

SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def long_ago(clock):
    return {"metadata": {"annotations": {clock: "2020-01-01T00:00:00Z"}}}


async def guard(requestor, app):
    return await requestor.cluster.create(budget_for(app))


async def test_the_wait_ends_when_the_pod_has_finished_though_its_object_stays(requestor):
    job = await requestor.add_pod("job", "a", restartPolicy="Never")
    await requestor.add_pod("web", "a")
    await requestor.ask("r", "a", waitForPodCompletion={"podSelector": "app=job"})
    request = await requestor.until_phase("r", "WaitForPodCompletion", "default/job to finish")
    assert request.status.wait_for_completion == ("default/job",)

    await requestor.kubelets.finish(job)
    assert (await requestor.until_phase("r", "Ready")).status.wait_for_completion == ()
    assert await requestor.is_alive(job)


async def test_the_waits_clock_survives_a_restart_and_is_reset_if_garbled(idle_requestor):
    requestor = idle_requestor
    await requestor.add_pod("job", "a")
    async with requestor.operating():
        garbled = {"annotations": {api.WAIT_CLOCK: "soon"}}
        await requestor.ask(
            "r", "a", waitForPodCompletion={"timeoutSeconds": 3600}, metadata=garbled
        )
        request = await requestor.until_phase("r", "WaitForPodCompletion", "default/job")
        assert request.annotations[api.WAIT_CLOCK].endswith("Z")
    await requestor.edit("r", long_ago(api.WAIT_CLOCK))

    async with requestor.operating():
        request = await requestor.until_phase("r", "Ready")
    assert request.status.wait_for_completion == ("default/job",)


async def test_a_full_drain_spares_daemons_static_pods_and_operators(requestor):
    nvidias = {"app.kubernetes.io/component": "maintenance-operator-controller-manager"}
    static = {"annotations": {"kubernetes.io/config.mirror": "x"}}
    spared = [
        await requestor.add_workload("agent", kind="DaemonSet"),
        await requestor.add_pod("static", "a", owned=False, metadata=static),
        await requestor.add_pod("theirs", "a", metadata={"labels": nvidias}),
        await requestor.add_pod("the-operator", "a", metadata={"namespace": NAMESPACE}),
    ]
    web = await requestor.add_pod("web", "a")
    own = {"podSelector": "app=the-operator"}
    await requestor.ask("r", "a", waitForPodCompletion=own, drainSpec={})

    request = await requestor.until_phase("r", "Ready")
    assert request.status.drain == DrainStatus(total_pods=5, eviction_pods=1, drain_progress=100)
    assert await requestor.cluster.get(Pod, web.key) is None
    assert all([await requestor.is_alive(pod) for pod in spared])


async def test_filters_and_the_selector_narrow_a_drain_before_blocking_is_judged(requestor):
    bystanders = [
        await requestor.add_pod("dashboard", "a", owned=False, volumes=SCRATCH),
        await requestor.add_pod("vip", "a", gpu=True),
        await requestor.add_workload("monitor", kind="DaemonSet", gpu=True),
    ]
    job = await requestor.add_pod("job", "a", gpu=True)
    drain = {"podSelector": "app!=vip", "podEvictionFilters": filters("rdma", "com/gpu-*")}
    await requestor.ask("r", "a", drainSpec=drain)

    request = await requestor.until_phase("r", "Ready")
    assert not await requestor.is_alive(job)
    assert all([await requestor.is_alive(pod) for pod in bystanders])
    [warning] = await requestor.until(lambda: requestor.events(request, "PodsNotEvicted"))
    assert bystanders[-1].name in warning


async def test_a_blocking_pod_is_named_and_nothing_is_evicted_until_the_spec_allows_it(requestor):
    pods = [
        await requestor.add_pod("bare", "a", owned=False),
        await requestor.add_pod("cache", "a", volumes=SCRATCH),
        await requestor.add_pod("web", "a"),
    ]
    await requestor.ask("r", "a", drainSpec={})
    await requestor.until_phase("r", "Draining", "default/bare (set drainSpec.force=true)")
    await requestor.edit("r", {"spec": {"drainSpec": {"force": True}}})
    await requestor.until(lambda: requestor.condition("r").observed_generation == 2)
    assert "default/cache (set drainSpec.deleteEmptyDir=true)" in requestor.condition("r").message
    assert all([await requestor.is_alive(pod) for pod in pods])

    await requestor.edit("r", {"spec": {"drainSpec": {"deleteEmptyDir": True}}})
    await requestor.until_phase("r", "Ready")
    assert not any([await requestor.is_alive(pod) for pod in pods])


async def test_a_budget_is_named_and_outlasts_the_timeout_and_progress_is_shown(requestor):
    guarded, _, _ = [await requestor.add_pod(name, "a") for name in ("db", "slow", "web")]
    budget = await guard(requestor, "db")
    with requestor.kubelets.slow_stop(labels="app=slow"):
        await requestor.ask("r", "a", drainSpec={"force": True})
        why = (
            "default/db is protected by PodDisruptionBudget default/keep-db; "
            "default/slow is still terminating"
        )
        await requestor.until_phase("r", "Draining", why)
        await requestor.until(lambda: requestor.request("r").status.drain.drain_progress == 33)
        assert requestor.request("r").status.drain.wait_for_eviction == (
            "default/db",
            "default/slow",
        )
    await requestor.until(lambda: requestor.request("r").status.drain.drain_progress == 66)

    await requestor.edit("r", long_ago(api.DRAIN_CLOCK))
    [failure] = await requestor.until(
        lambda: requestor.events(requestor.request("r"), "DrainAttemptFailed")
    )
    assert "default/keep-db" in failure
    await requestor.until(lambda: requestor.request("r").status.drain.eviction_pods == 1)
    assert await requestor.is_alive(guarded)

    await requestor.cluster.delete(budget)
    await requestor.until_phase("r", "Ready")


async def test_removing_the_drain_spec_or_the_request_ends_a_drain(requestor):
    guarded = await requestor.add_pod("db", "a")
    await guard(requestor, "db")
    await requestor.ask("r", "a", drainSpec={})
    await requestor.until_phase("r", "Draining", "keep-db")
    await requestor.withdraw("r")
    assert not await requestor.is_cordoned("a")

    await requestor.ask("r", "a", drainSpec={})
    await requestor.until_phase("r", "Draining", "keep-db")
    await requestor.edit("r", {"spec": {"drainSpec": None}})
    assert (await requestor.until_phase("r", "Ready")).status.drain is None
    assert await requestor.is_alive(guarded)


async def test_without_a_cordon_a_pod_that_comes_back_is_not_evicted_again(requestor):
    first = await requestor.add_workload("web")
    with requestor.kubelets.slow_stop():
        await requestor.ask("r", "a", cordon=False, drainSpec={})
        second = await requestor.until(
            lambda: next((p for p in requestor.pods("web") if p.uid != first.uid and p.ready), None)
        )
    await requestor.until_phase("r", "Ready")
    assert await requestor.is_alive(second)


async def test_a_pod_that_the_cache_has_not_seen_is_still_evicted(idle_requestor, proxy):
    requestor = idle_requestor
    async with requestor.operating(connection=load_connection(proxy.kubeconfig)):
        await proxy.seen(lambda request: request.watch and "/pods" in request.path)
        with proxy.hold_watches("/pods"):
            late = await requestor.add_pod("late", "a")
            await requestor.ask("r", "a", drainSpec={})
            await requestor.until_phase("r", "Ready")
            assert await requestor.cluster.get(Pod, late.key) is None


async def test_a_bad_selector_is_named_and_holds_nothing_until_it_is_corrected(requestor):
    await requestor.add_nodes("b")
    before = requestor.node("a")
    await requestor.ask(
        "bad", "a", waitForPodCompletion={"podSelector": "a/b/c", "timeoutSeconds": 1}
    )
    await requestor.until_phase(
        "bad", "Pending", "spec.waitForPodCompletion.podSelector is not a label"
    )
    await requestor.ask("good", "b")
    await requestor.until_phase("good", "Ready")
    await requestor.withdraw("good")
    assert (await requestor.cluster.get(Node, "a")).resource_version == before.resource_version

    await requestor.edit("bad", {"spec": {"waitForPodCompletion": {"podSelector": "a/b"}}})
    await requestor.until_phase("bad", "Ready")
