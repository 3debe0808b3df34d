"""One rollout with a restart, a skip and a failure, as the person on call sees it."""

import asyncio
import json
import re
import socket
import time
from contextlib import contextmanager, suppress

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rbln_controllers.rbln import simulation
from rbln_controllers.rbln.keys import KEYS
from tests.rbln.fleet import NAMESPACE, NEW
from tests.telemetry.scraping import scrape, series, token_of
from tests.telemetry.tools import CHART, MANUAL, attributes_of, collecting, prometheus, promtool


@contextmanager
def reserved_port():
    """Nobody else is given it, while servers that set SO_REUSEADDR can come and go on it."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


class Prometheus:
    def __init__(self, port, target, token):
        self.port, self.target, self.token = port, target, token
        self._started = time.time()

    async def ask(self, path, **parameters):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}"
        async with aiohttp.request("GET", url, params=parameters) as response:
            answer = await response.json()
        assert answer["status"] == "success", answer
        return answer["data"]

    async def until_data(self, query):
        """Prometheus cannot be watched, so this polls. Any number since the start will do."""
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                while True:
                    span = {"start": self._started, "end": time.time(), "step": 0.2}
                    with suppress(aiohttp.ClientError):  # it is still starting
                        found = (await self.ask("query_range", query=query, **span))["result"]
                        if any(value != "NaN" for each in found for _, value in each["values"]):
                            return
                    await asyncio.sleep(0.1)
        pytest.fail(f"no data for {query}")


@pytest.fixture
async def monitor(cluster, tmp_path):
    token = await token_of(cluster, "prometheus", may_scrape=True)
    with reserved_port() as port, reserved_port() as target:
        job = {
            "job_name": "operator",
            "scheme": "https",
            "authorization": {"credentials": token},
            "tls_config": {"insecure_skip_verify": True},
            "static_configs": [
                {"targets": [f"127.0.0.1:{target}"], "labels": {"namespace": NAMESPACE}}
            ],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(CHART / "monitoring/alerts.yaml")],
            "scrape_configs": [job],
        }
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        flags = [
            f"--config.file={tmp_path}/config.yaml",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        process = cluster.control_plane.spawn([prometheus(), *flags], name="prometheus")
        yield Prometheus(port, target, token)
        process.kill()
        process.wait()


async def test_a_rollout_shows_in_metrics_traces_events_and_logs(
    monitor, fleet, operators, cluster, kubelets
):
    async with collecting() as collector:
        flag = f"--metrics-bind-address=127.0.0.1:{monitor.target}"
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "200"}
        first = operators.start(flag, env=env)
        await fleet.install(3, podRestartTimeoutSeconds=600, rings=[{"name": "all"}])
        # The status follows the pods by a moment, and a new version would forestall these.
        await fleet.until(lambda: fleet.events_of(fleet.driver, "DriverReady"))
        await fleet.until(lambda: fleet.events_of(fleet.policy, "AllActiveWorkloadsReady"))
        await fleet.guard("job-n02")
        kubelets.fail_pull(image=f"rbln-driver:{NEW}", node="n03")

        with kubelets.slow_stop(labels="app=job-n01"):
            await fleet.set_version(NEW)
            await fleet.until_state("n01", "pod-deletion-required")
            await first.logged("Node changed state", lambda r: r["state"] == "cordon-required")
            await first.kill()
            await operators.void_lease()
            killed_at = time.time_ns()
            second = operators.start(flag, env=env, user="successor")
            await second.logged("Leading")
            await monitor.until_data('rbln_operator_rollout_waiting_nodes{reason="eviction"} == 1')
        await fleet.run_out("n02", KEYS.eviction_clock)
        await fleet.until(lambda: fleet.events("n03", "DriverUpgradePodStuck"))
        await fleet.run_out("n03", KEYS.restart_clock)
        await fleet.until(lambda: fleet.events("n03", "DriverUpgradeFailed"))
        await collector.until(lambda: collector.named("upgrade", outcome="failed"))
        check_traces(collector, first, second, killed_at)
        assert [name for name in fleet.names if fleet.note(name, KEYS.trace)] == []

        await check_events(cluster)
        await check_dashboard_and_alerts(monitor)
        # A tie brings out the one series of the manual that a rollout does not.
        await cluster.create(simulation.driver_manifest(fleet.registry, NEW, "rival"))
        await monitor.until_data("rbln_operator_driver_selector_conflict_nodes == 3")
        check_exposition((await scrape(monitor.target, monitor.token))[1])
        skip = await second.logged("Pods kept a node from its upgrade")
        assert skip["pods"] == [str(fleet.job("n02").key)]
        record = await second.logged("An RBLNDriver changed state")
        assert (record["controllerGroup"], record["controllerKind"], record["RBLNDriver"]) == (
            "rebellions.ai",
            "RBLNDriver",
            {"name": record["driver"]},
        )
        assert monitor.token not in first.process.log() + second.process.log()
        assert await second.stop() == 0


def check_traces(collector, first, second, killed_at):
    [root] = collector.named("upgrade", **{"k8s.node.name": "n01"})
    steps = collector.children(root)
    assert attributes_of(root)["outcome"] == "done"
    assert root.parent_span_id == b""
    assert [step.name for step in steps] == [s for s in KEYS.states if s.is_in_flight]
    starts = [step.start_time_unix_nano for step in steps]
    ends = [step.end_time_unix_nano for step in steps]
    assert [root.start_time_unix_nano, *ends] == [*starts, root.end_time_unix_nano]
    assert starts[2] < killed_at < ends[2]
    assert collector.services == {"rbln-npu-operator"}

    for operator in (first, second):
        changes = [r for r in operator.records("Node changed state") if r["node"] == "n01"]
        assert changes[-1]["upgradeTraceID"] == root.trace_id.hex()
    [last_pass] = collector.named(
        "reconcile upgrade-controller", reconcileID=changes[-1]["reconcileID"]
    )
    assert last_pass.trace_id.hex() == changes[-1]["traceID"]
    [write] = collector.children(last_pass)
    assert (write.name, attributes_of(write)["url.path"]) == ("PATCH", "/api/v1/nodes/n01")

    [skipped] = collector.named("upgrade", outcome="skipped")
    assert "keep-job-n02" in skipped.status.message


async def check_events(cluster):
    for subject, reasons in {
        "node/n01": ["DriverOwnerChanged", "DriverUpgradeStarted", "DriverUpgradeCompleted"],
        "node/n02": ["DriverUpgradeSkipped"],
        "node/n03": ["DriverUpgradePodStuck", "DriverUpgradeFailed"],
        "rblndriver/rbln-driver": ["DriverReady"],
        "rblnclusterpolicy/rbln-cluster-policy": ["AllActiveWorkloadsReady"],
    }.items():
        table = (await cluster.kubectl("describe", subject)).rpartition("\nEvents:")[2]
        for reason in reasons:
            assert re.search(rf" {reason} .* rbln-npu-operator ", table), table
            assert f"| `{reason}` |" in MANUAL.read_text()


async def check_dashboard_and_alerts(monitor):
    dashboard = json.loads((CHART / "monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) >= 15
    for query in queries:
        await monitor.until_data(
            query.replace("$namespace", NAMESPACE).replace("$__rate_interval", "1m")
        )
    for alert in ("RBLNUpgradeFailed", "RBLNUpgradeSkipped"):
        await monitor.until_data(f'ALERTS{{alertname="{alert}"}}')
    [group] = (await monitor.ask("rules"))["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    for rule in group["rules"]:
        for selector in re.findall(r"rbln_operator_\w+(?:\{[^}]*\})?", rule["query"]):
            await monitor.until_data(selector)


def check_exposition(text):
    promtool("check", "metrics", stdin=text)
    rows = re.findall(
        r"^\| `(\w+)` \| (gauge|counter|histogram) \|([^|]*)\|", MANUAL.read_text(), re.MULTILINE
    )
    documented = {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}
    served = {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in text_string_to_metric_families(text)
        if not family.name.startswith("process_")
    }
    assert served == documented
    assert series(text, "process_resident_memory_bytes")
    assert re.findall(r'="[^"]*\bn0\d\b', text) == []

    states = series(text, "rbln_operator_driver_upgrade_nodes")
    assert len(states) == 11
    assert {state: count for (state,), count in states.items() if count} == {
        "upgrade-done": 1,
        "upgrade-skipped": 1,
        "upgrade-failed": 1,
    }
    outcomes = series(text, "rbln_operator_rollout_node_seconds_count")
    assert {outcome: count for (_, outcome), count in outcomes.items()} == {
        "done": 1,
        "skipped": 1,
        "failed": 1,
        "abandoned": 0,
    }
