"""Stale caches, failing requests and restarts, each at the worst moment."""

import time

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.keys import KEYS
from rbln_operator.kube import load_connection
from tests.rbln.fleet import NEW, OLD


@pytest.mark.parametrize("server", ["small", "large", "large, with a cache that is behind"])
async def test_the_last_check_finds_a_pod_that_the_cache_has_not_heard_of(
    fleet, operating, proxy, monkeypatch, server
):
    def is_from_its_cache(query):
        return query.get("resourceVersionMatch") == "NotOlderThan" and "watch" not in query

    if server != "small":
        monkeypatch.setattr("rbln_operator.nodes._workloads._FEW_PODS", 0)
    if "behind" in server:
        status = {"reason": "Timeout", "message": "Timeout: Too large resource version: 9"}
        proxy.reject(504, retry_after=1, status=status, query=is_from_its_cache)
    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(1, jobs=False)
        await fleet.start_recording()
        with proxy.hold_watches("/api/v1/pods"):
            unseen = await fleet.add_pod("unseen", "n01")
            await fleet.set_version(NEW)
            await fleet.until_on(NEW)

    verdict = await fleet.findings(limit=1)
    assert verdict.evicted == [unseen.name]
    assert verdict.states["n01"][3:7] == ["pod-deletion-required", "pod-restart-required"] * 2
    of_the_node = [r for r in proxy.requests if "nodeName=n01" in r.query.get("fieldSelector", "")]
    ways = {is_from_its_cache(each.query) for each in of_the_node}
    assert ways == {"small": {False}, "large": {True}}.get(server, {True, False})


async def test_the_last_check_finds_an_uncordon_that_the_cache_has_not_heard_of(
    fleet, operating, proxy
):
    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(1, jobs=False)
        driver = fleet.operand("n01", names.DRIVER)
        refusal = proxy.reject(500, method="GET", path="/nodes/n01")
        await fleet.set_version(NEW)
        await refusal.hit()
        await fleet.until_state("n01", "pod-restart-required")

        with proxy.hold_watches("/api/v1/nodes"):
            await fleet.edit("n01", cordon=False)
            assert fleet.is_alive(driver)
            await fleet.start_recording()
            refusal.remove()
            await fleet.until(lambda: not fleet.is_alive(driver))
        await fleet.until_on(NEW)

    assert (await fleet.findings(limit=1)).states["n01"][0] == "pod-deletion-required"


async def test_one_node_that_cannot_be_written_stops_no_other(fleet, operating, proxy):
    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(3, jobs=False)
        refusal = proxy.reject(500, method="PATCH", path="/nodes/n01")
        await fleet.set_version(NEW)
        await fleet.until_on(NEW, "n02", "n03")

        refusal.remove()
        await fleet.until_on(NEW)


async def test_a_queued_node_that_cannot_be_written_gets_no_slot(fleet, operating, proxy):
    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(2, jobs=False, paused=True)
        await fleet.set_version(NEW)
        await fleet.until_waiting("resumed: n01, n02")

        proxy.reject(403, method="PATCH", path="/nodes/n01", status={"message": "hands off"})
        await fleet.set_policy(paused=False)

        await fleet.until_on(NEW, "n02")
        await fleet.until_waiting("Waiting for a request to succeed (hands off): n01")


async def test_a_pull_pod_that_cannot_be_made_is_named_and_timed(fleet, operating, proxy):
    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(1, jobs=False, prePullImage=True)
        proxy.reject(
            403,
            method="POST",
            path="/pods",
            query=lambda query: "dryRun" not in query,
            status={"message": "over quota"},
        )
        await fleet.set_version(NEW)
        await fleet.until_waiting("waits for a request to succeed (over quota)")

        await fleet.run_out("n01", KEYS.preparation_clock)

        await fleet.until_state("n01", "upgrade-skipped")


async def test_writes_whose_answers_are_lost_overspend_and_repeat_nothing(fleet, operating, proxy):
    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(4, maxParallelUpgrades=2)
        await fleet.start_recording()
        lost = [
            proxy.cut(after=True, method="PATCH", path="/nodes/", times=12),
            proxy.cut(after=True, method="PUT", path="rbln-operator-slots", times=2),
            proxy.cut(after=True, method="POST", path="/eviction", times=2),
            proxy.cut(after=True, method="DELETE", path="/pods/", times=2),
        ]
        proxy.reject(429, path="/eviction", retry_after=1, times=1)
        await fleet.set_version(NEW)
        await fleet.until_on(NEW)

    assert all(fault.hits for fault in lost)
    assert (await fleet.findings(limit=2)).driver_deletions == dict.fromkeys(fleet.names, 1)


async def test_a_restart_starts_no_clock_over_and_repeats_no_event(fleet, operating):
    async with operating():
        await fleet.install(1)
        await fleet.guard("job-n01")
        await fleet.set_version(NEW)
        await fleet.until_waiting("is protected by")
    await fleet.edit("n01", annotations={KEYS.eviction_clock: str(int(time.time()) - 299)})

    async with operating():
        await fleet.until_on(OLD, state="upgrade-skipped")
        await fleet.until(lambda: fleet.events("n01", "DriverUpgradeSkipped"))

    assert "PodDisruptionBudget default/keep-job-n01" in fleet.note("n01", KEYS.skip_reason)
    assert [event.count for event in fleet.events("n01", "DriverUpgradeStarted")] == [1]


async def test_nodes_left_in_flight_by_an_operator_without_claims_count_and_finish(
    fleet, operating
):
    async with operating():
        await fleet.install(3)
    await fleet.set_version(NEW)
    await fleet.edit("n02", cordon=True, labels={KEYS.state: "pod-deletion-required"})
    await fleet.edit("n03", cordon=True, labels={KEYS.state: "drain-required"})
    await fleet.start_recording()

    async with operating():
        await fleet.until_on(NEW, "n02")
        await fleet.until_on(NEW)

    assert [fleet.node(name).unschedulable for name in fleet.names] == [False, False, True]
    await fleet.findings(limit=2)


@pytest.mark.parametrize("in_mid_swap", [False, True])
async def test_a_node_that_reboots_comes_back_by_itself(fleet, operating, kubelets, in_mid_swap):
    async with operating():
        await fleet.install(1, jobs=False)
        # A manager waits for the operands to go, and they take their time.
        with kubelets.slow_stop(labels=f"{names.COMPONENT}={names.VALIDATOR}"):
            if in_mid_swap:
                await fleet.set_version(NEW)
                await fleet.until(lambda: fleet.operand("n01", names.VALIDATOR).terminating)
            await kubelets.reboot("n01")
            await fleet.until(
                lambda: fleet.operand("n01", names.DRIVER).init_containers[0].restarts
            )
            assert fleet.node("n01").labels[f"{names.DEPLOY}operator-validator"] == names.PAUSED
        await fleet.until_on(NEW if in_mid_swap else OLD)
