import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

from rbln_controllers.rbln import controllers, metrics, simulation
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from rbln_controllers.rbln.stored import StoredPolicy
from rbln_controllers.rbln.upgrade import Npu
from rbln_operator import Key, View
from rbln_operator.kinds import ConfigMap, Node
from rbln_operator.rollout import Keys, upgrade_controller
from rbln_operator.runtime import Exporter, Scrape
from rbln_operator.telemetry import gauges
from tests.drafts import draft_of
from tests.rbln.fleet import NAMESPACE, OLD
from tests.telemetry.scraping import series


def read(manager, name):
    return series(manager.metrics.exposition().decode(), f"rbln_operator_{name}")


async def settles(manager, **expected):
    """Metrics cannot be watched, so this polls."""
    with suppress(TimeoutError):
        async with asyncio.timeout(60):
            while (found := {name: read(manager, name) for name in expected}) != expected:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    assert found == expected


async def test_each_series_lives_exactly_as_long_as_what_it_describes(fleet, cluster):
    def operator():
        return cluster.running(*controllers(Installation(namespace=NAMESPACE)), lease="series")

    ours, rival, invalid = ("rbln-driver",), ("rival",), ("invalid",)
    async with operator() as leader:
        await leader.leading.wait()
        await settles(
            leader,
            clusterpolicy_reconcile_status={(): 0},
            driver_uncovered_nodes={(): 0},
            driver_upgrade_nodes={},
            reconcile_total={},
        )

        await fleet.install(2, jobs=False)
        [pool] = await fleet.until(lambda: fleet.driver.status.node_pools)
        await settles(
            leader,
            clusterpolicy_reconcile_status={(): 0},
            driver_reconcile_status={ours: 0},
            npu_nodes={("container",): 2, ("vm-passthrough",): 0},
            workload_coverage_state={("container",): 1, ("vm-passthrough",): 0},
            driver_pool_ready_ratio={(*ours, pool.name): 1},
            driver_owned_nodes={ours: 2},
            driver_selector_conflict_nodes={},
        )
        started, failed = read(leader, "reconcile_total"), read(leader, "reconcile_failed_total")
        assert started.keys() == {("clusterpolicy",), ("driver",)}
        assert all(0 < failed[each] < started[each] for each in started)

        reserved = {"rebellions.ai/npu.driver.owner": "x"}
        others = [
            await cluster.create(simulation.driver_manifest(fleet.registry, OLD, "rival")),
            await cluster.create(
                simulation.driver_manifest(fleet.registry, OLD, "invalid", nodeSelector=reserved)
            ),
        ]
        await settles(
            leader,
            driver_reconcile_status={ours: 1, rival: 1, invalid: 1},
            driver_owned_nodes={ours: 2, rival: 0},
            driver_selector_conflict_nodes={ours: 2, rival: 2},
        )

        await fleet.set_policy(autoUpgrade=False)
        for driver in (*others, fleet.driver):
            await cluster.delete(driver)
        await settles(
            leader,
            driver_reconcile_status={},
            driver_owned_nodes={},
            driver_selector_conflict_nodes={},
            driver_pool_ready_ratio={},
            driver_upgrade_nodes={},
            rollout_nodes={},
            driver_uncovered_nodes={(): 2},
        )

        # An outcome that is no ordinary waiting is no success either, on any replica.
        for name in fleet.names:
            await fleet.edit(name, labels={"rebellions.ai/npu.deploy.skip": "true"})
        await fleet.until_condition("Ready", "NoRBLNNodesDiscovered")
        await settles(leader, clusterpolicy_reconcile_status={(): 1})
        async with operator() as standby:
            await settles(
                standby,
                clusterpolicy_reconcile_status={(): 1},
                driver_uncovered_nodes={(): 0},
                npu_nodes={},
            )


def test_the_vendors_gauge_counts_the_nodes_that_the_status_counts():
    failed, driven = {KEYS.state: "upgrade-failed"}, {"rebellions.ai/npu.deploy.driver": "true"}
    labels = failed | driven, failed | driven, failed, driven
    nodes = (Node(Key("", f"n{number}"), labels=each) for number, each in enumerate(labels))
    policy = simulation.policy_manifest(SimpleNamespace(host="r.example"), autoUpgrade=True)
    cache = draft_of(StoredPolicy.from_manifest(policy), *nodes)
    [exporter] = metrics.controllers(Installation(namespace=NAMESPACE))
    [*_, states] = exporter._collect(Scrape(cache, leading=True))
    assert {s.labels["state"]: s.value for s in states.samples if s.value} == {"upgrade-failed": 3}


async def test_two_engines_share_their_families(cluster, installation):
    class Other(Npu):
        keys = Keys.with_prefix("example.com/upgrade")

    engines = [
        upgrade_controller(Npu(installation), name="one"),
        upgrade_controller(Other(installation), name="two"),
    ]
    async with cluster.running(*engines) as manager:
        assert {name for name, _ in read(manager, "rollout_step_seconds_count")} == {"one", "two"}
        text = manager.metrics.exposition().decode()
    assert text.count("# TYPE rbln_operator_rollout_step_seconds ") == 1
    assert "_created" not in text


async def test_a_collector_that_fails_costs_only_its_own_series(cluster, caplog):
    def working(scrape):
        yield gauges("rbln_operator_ours", "Ours", {("a", 1): 2}, "letter", "number")

    exporters = Exporter("broken", lambda scrape: [1 / 0]), Exporter("working", working)
    async with cluster.running(*exporters) as manager:
        assert read(manager, "ours") == {("a", "1"): 2}
    assert "Cannot collect metrics" in caplog.messages


async def test_cache_size_and_silence_follow_the_watch(cluster):
    view = View(ConfigMap, namespace="default", labels="counted")
    label, clock = (str(view),), asyncio.get_running_loop().time
    async with cluster.running(Exporter("e", lambda scrape: [], reads=[view])) as manager:
        assert read(manager, "cache_objects") == {label: 0}
        before = clock()
        await cluster.create(ConfigMap(Key("default", "one"), labels={"counted": ""}))
        await settles(manager, cache_objects={label: 1})
        assert 0 < read(manager, "watch_silence_seconds")[label] < clock() - before


async def test_a_blocked_loop_shows_as_lag(cluster):
    async with cluster.running(metrics_address="127.0.0.1:0") as manager:
        time.sleep(0.8)  # noqa: ASYNC251 (the fault under test)
        await cluster.server_version()
        assert read(manager, "event_loop_lag_seconds_sum")[()] > 0.5
