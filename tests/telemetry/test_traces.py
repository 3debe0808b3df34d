import asyncio
import logging
import subprocess
import sys

import pytest

from rbln_operator import Key, TerminalError
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import KeyedController
from rbln_operator.telemetry._traces import is_tracing, tracing
from tests.telemetry.tools import attributes_of, collecting

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
async def collector(monkeypatch):
    async with collecting() as started:
        monkeypatch.setenv(ENDPOINT, started.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield started


def once(reconcile):
    return KeyedController("c", reconcile, watches=[], start_with=[Key("default", "k")])


async def test_a_reconcile_is_a_span_with_its_requests_and_its_error(
    cluster, collector, caplog, monkeypatch
):
    async def reconcile(key, ctx):
        await ctx.client.get(ConfigMap, key)
        raise TerminalError("no such map")

    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    async with cluster.running(once(reconcile), lease="traced"):
        [root] = await collector.until(lambda: collector.named("reconcile c", result="error"))
    assert root.status.message == "no such map"
    assert attributes_of(collector.children(root)[-1]) == {
        "http.request.method": "GET",
        "url.path": "/api/v1/namespaces/default/configmaps/k",
        "http.response.status_code": 404,
    }
    assert {span.trace_id for span in collector.spans} == {root.trace_id}
    assert collector.services == {"mine"}
    [record] = (each for each in caplog.records if each.msg == "Reconcile failed for good")
    assert record.fields["traceID"] == root.trace_id.hex()


async def test_reconciles_and_the_stop_go_on_while_the_collector_hangs(
    cluster, collector, monkeypatch
):
    async def reconcile(key, ctx):
        passes.append(key)
        if len(passes) == 2:
            await collector.until(lambda: collector.requests)
        if len(passes) < 3000:  # more than the queue of spans holds
            ctx.enqueue(key)
        else:
            done.set()

    passes, done, collector.hangs = [], asyncio.Event(), True
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    async with asyncio.timeout(120), cluster.running(once(reconcile)):
        await done.wait()
    assert collector.requests == 1


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "set it to otlp or none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "set it to http/protobuf"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "max_queue_size"),
    ],
)
async def test_settings_that_turn_tracing_off(
    collector, monkeypatch, caplog, name, value, complaint
):
    monkeypatch.setenv(name, value)
    async with tracing("service"):
        assert not is_tracing()
    errors = [each.fields["error"] for each in caplog.records if each.levelno == logging.ERROR]
    assert [complaint in error for error in errors] == [True] * bool(complaint)


PLAIN_OPERATOR = """
import os, signal, sys
from rbln_operator import Key, run
from rbln_operator.runtime import KeyedController
import rbln_controllers.rbln.upgrade

async def reconcile(key, ctx):
    os.kill(os.getpid(), signal.SIGTERM)

once = KeyedController("c", reconcile, watches=[], start_with=[Key("", "k")])
run(once, metrics_address="127.0.0.1:0")
print(sorted({"cryptography", "opentelemetry"} & sys.modules.keys()))
"""


async def test_a_plain_operator_loads_opentelemetry_only_to_trace(control_plane):
    async def output(**env):
        own = {k: v for k, v in control_plane.environ.items() if not k.startswith("OTEL_")}
        command = [sys.executable, "-c", PLAIN_OPERATOR]
        return await asyncio.to_thread(subprocess.check_output, command, env=own | env, text=True)

    async with collecting() as collector:
        quiet, traced = await asyncio.gather(output(), output(**{ENDPOINT: collector.url}))
    assert "Serving metrics" in quiet
    assert quiet.endswith("\n[]\n")
    assert traced.endswith("\n['opentelemetry']\n")
    assert collector.named("reconcile c")
