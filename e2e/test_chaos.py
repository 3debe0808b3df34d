"""Rollouts through kills, restarts and frozen leaders, judged from the API server's record."""

import asyncio
import signal
from random import Random

import pytest

from e2e.harness import LEASE, Lease, Operators
from rbln_operator.kinds import Node
from rbln_operator.testing import Cluster, ControlPlane, Kubelets
from tests.rbln.fleet import NEW, fleet_on

LIMIT = 2


async def begin_rollout(fleet, nodes):
    await fleet.install(nodes, maxParallelUpgrades=LIMIT)
    await fleet.start_recording()
    await fleet.set_version(NEW)


async def assert_it_ends_well(fleet):
    await fleet.until_on(NEW)
    verdict = await fleet.findings(limit=LIMIT)
    assert verdict.driver_deletions == dict.fromkeys(fleet.names, 1)
    assert len(verdict.evicted) == len(fleet.names)
    for name, states in verdict.states.items():
        assert len(states) == len(set(states)) == 8, f"{name} repeated or missed a step"
        assert not fleet.node(name).unschedulable


async def node_writes(fleet, count):
    """Wait for so many further changes to nodes, or for the end of the rollout."""
    seen = []
    fleet.seen.on_change(Node, lambda change: change.replayed or seen.append(change))
    await fleet.until(lambda: len(seen) >= count or is_over(fleet))


def is_over(fleet):
    return all((fleet.state(n), fleet.version(n)) == ("upgrade-done", NEW) for n in fleet.names)


async def test_kill_9_at_random_moments(fleet, operators):
    random, operator = Random(7), operators.start()
    await begin_rollout(fleet, 8)

    for _ in range(7):
        await node_writes(fleet, random.randint(3, 12))
        await operator.kill()
        assert not is_over(fleet)
        await operators.void_lease()
        operator = operators.start()
        await operator.logged("Leading")

    await assert_it_ends_well(fleet)


async def test_a_frozen_leader_is_replaced_and_writes_nothing_when_it_thaws(
    fleet, operators, cluster, kubelets
):
    leader = operators.start(user="frozen")
    await leader.logged("Leading")
    standby = operators.start(user="standby")
    await standby.logged("Standing by")
    with kubelets.slow_stop(labels="app=job-n03"):
        # No process can take back a request that it was sending when it froze, so the leader
        # freezes at rest. It thaws to a whole rollout's worth of events.
        await fleet.install(3, maxParallelUpgrades=LIMIT)
        await fleet.until_condition("DriverUpgradeInProgress", "NoUpgradeInProgress", "3 of 3")
        await fleet.until(lambda: fleet.policy.status.state == fleet.driver.status.state == "ready")
        await fleet.until(lambda: fleet.driver.status.revisions.last_good)
        await fleet.until(lambda: fleet.events_of(fleet.driver, "DriverReady"))
        await fleet.until(lambda: fleet.events_of(fleet.policy, "AllActiveWorkloadsReady"))
        await fleet.start_recording()

        leader.send(signal.SIGSTOP)
        await fleet.set_version(NEW)
        await standby.logged("Leading")
        await fleet.until_state("n03", "pod-deletion-required")
        mark = cluster.control_plane.audit.mark()
        leader.send(signal.SIGCONT)

    assert await leader.exit_status() == 1
    assert "lost the Lease" in leader.process.log()
    late = cluster.control_plane.audit.requests(user="frozen", since=mark)
    assert [each for each in late if each.verb not in ("get", "list", "watch")] == []
    await assert_it_ends_well(fleet)


async def test_a_clean_stop_hands_over_to_the_second_replica_without_an_expiry(
    fleet, operators, cluster
):
    leader = operators.start(user="first")
    first = (await leader.logged("Leading"))["identity"]
    standby = operators.start(user="second")
    await standby.logged("Standing by")
    await begin_rollout(fleet, 6)
    mark = cluster.control_plane.audit.mark()
    await node_writes(fleet, 15)
    requests = cluster.control_plane.audit.requests(user="second", since=mark)
    assert {each.verb for each in requests} <= {"watch"}

    async with cluster.history(Lease) as history:
        assert await leader.stop() == 0
        second = (await standby.logged("Leading"))["identity"]
        records = [
            each.object["spec"]
            for each in await history.so_far()
            if each.object["metadata"]["name"] == LEASE.name
        ]

    assert list(dict.fromkeys(spec["holderIdentity"] for spec in records)) == [first, "", second]
    await assert_it_ends_well(fleet)


@pytest.fixture
def own_control_plane():
    with ControlPlane(watch_cache=False) as started:
        yield started


async def test_an_api_server_restart(own_control_plane, registry):
    async with (
        Cluster(own_control_plane) as cluster,
        Kubelets(own_control_plane) as kubelets,
        fleet_on(cluster, kubelets, registry) as fleet,
        Operators(cluster) as operators,
    ):
        operator = operators.start()
        await begin_rollout(fleet, 6)
        await node_writes(fleet, 20)

        await asyncio.to_thread(own_control_plane.restart_api_server)

        # If the outage outlasts the Lease, the operator exits, and its Deployment restarts it.
        operators.start(user="successor")
        await assert_it_ends_well(fleet)
        assert operator.process.poll() is None or "lost the Lease" in operator.process.log()
