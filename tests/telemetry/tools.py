"""Prometheus's programs, and a collector of traces on loopback."""

import asyncio
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import platformdirs
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from rbln_operator.testing import fetch_binaries

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/rbln-npu-operator"
MANUAL = ROOT / "docs/observability.md"


def prometheus():
    return fetch_binaries(["prometheus=2.34"], ["prometheus"]) / "prometheus"


def promtool(*arguments, stdin=None):
    """Fails the test unless promtool is content."""
    program = shutil.which("promtool") or _promtool_from_debian()
    done = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _promtool_from_debian():
    """conda-forge's Prometheus comes without it. This unpacks it, and installs nothing."""
    program = platformdirs.user_cache_path("rbln-operator") / "promtool"
    if not program.exists():
        assert shutil.which("apt-get"), "these tests need promtool; put it on PATH"
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            Path(folder, "partial").mkdir()
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}"]
            subprocess.run([*apt, "update"], check=True)
            # Later releases give it a package of its own.
            if subprocess.run([*apt, "download", "promtool"], cwd=folder).returncode:
                subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "-x", *Path(folder).glob("*.deb"), folder], check=True)
            Path(folder, "usr/bin/promtool").replace(program)
    return program


class Collector:
    def __init__(self):
        self.url = ""
        self.spans = []
        self.services = set()
        self.hangs = False
        self.requests = 0
        self._news = asyncio.Condition()

    async def until(self, condition):
        async with asyncio.timeout(60), self._news:
            return await self._news.wait_for(condition)

    def named(self, name, **attributes):
        return [
            span
            for span in self.spans
            if span.name == name and attributes.items() <= attributes_of(span).items()
        ]

    def children(self, parent):
        ours = (each for each in self.spans if each.trace_id == parent.trace_id)
        found = (each for each in ours if each.parent_span_id == parent.span_id)
        return sorted(found, key=lambda each: each.start_time_unix_nano)

    async def _receive(self, request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            self.services.add(attributes_of(batch.resource)["service.name"])
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        self.requests += 1
        async with self._news:
            self._news.notify_all()
        if self.hangs:
            await asyncio.Future()
        return web.Response(content_type="application/x-protobuf")


def attributes_of(holder):
    return {each.key: each.value.string_value or each.value.int_value for each in holder.attributes}


@asynccontextmanager
async def collecting():
    collector, app = Collector(), web.Application()
    app.router.add_post("/v1/traces", collector._receive)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        collector.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield collector
    finally:
        await runner.cleanup()
