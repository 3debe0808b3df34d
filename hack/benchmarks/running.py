"""The operator as the chart runs it: a process with the Lease and a metrics endpoint."""

import asyncio
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import orjson

from rbln_operator.testing import FaultProxy, SeenRequest
from tests.telemetry.scraping import scrape, series, token_of

from .builds import TREE, Build
from .fleet import NAMESPACE, BenchCluster
from .measuring import SUBJECTS, Figures, cpu_seconds, printed

USER = "operator"
_QUIET_SECONDS = 6


class Pulse(NamedTuple):
    tasks: int
    blocked_ms: float
    """The longest that the event loop did not turn, since the last pulse."""
    busy_ms: float
    """The same in CPU time."""
    collecting_ms: float
    """The longest garbage collection, by the clock."""


class Operator:
    def __init__(
        self,
        site: BenchCluster,
        kubeconfig: Path | None = None,
        *,
        probed: bool = True,
        build: Build = TREE,
    ) -> None:
        self._site = site
        self._pulses = 0
        self._token = ""
        own = {
            "KUBECONFIG": str(kubeconfig or site.plane.kubeconfig_for(USER)),
            "OPERATOR_NAMESPACE": NAMESPACE,
            **build.environ,
        }
        flags = ["--health-probe-bind-address=0", "--metrics-bind-address=127.0.0.1:0"]
        # Without -P, the packages of the working directory would come before the build's.
        program = [SUBJECTS / "probed.py"] if probed else ["-Pm", "rbln_controllers.cli"]
        argv = [sys.executable, *program, "run", *flags]
        self.process = site.plane.spawn(argv, name=USER, env=site.plane.environ | own)

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the operator has ended:\n{self.process.log()[-4000:]}")

    async def logged(self, message: str) -> dict[str, object]:
        while True:
            self.require_running()
            lines = self.process.log().split("\n")[:-1]
            if found := [line for line in lines if f'"{message}"' in line]:
                return orjson.loads(found[0])
            await asyncio.sleep(0.1)

    async def pulse(self) -> Pulse:
        self.process.send_signal(signal.SIGUSR1)
        tasks, *seconds = (await printed(self.process, "probe:", skip=self._pulses)).split()
        self._pulses += 1
        return Pulse(int(tasks), *(float(each) * 1000 for each in seconds))

    async def blocked(self, during: str) -> Figures:
        pulse = await self.pulse()
        yield f"{during}: loop blocked, ms", pulse.blocked_ms
        yield f"{during}: loop blocked, ms of CPU", pulse.busy_ms
        yield f"{during}: longest garbage collection, ms", pulse.collecting_ms

    async def metrics(self) -> str:
        self._token = self._token or await token_of(self._site.cluster, "scraper", may_scrape=True)
        status, text = await scrape((await self.logged("Serving metrics"))["port"], self._token)
        if status != 200:
            raise RuntimeError(f"the scrape got {status}: {text}")
        return text

    async def total(self, metric: str) -> int:
        return int(sum(series(await self.metrics(), metric).values()))

    async def reconciles(self) -> int:
        return await self.total("controller_runtime_reconcile_total")

    async def until_quiet(self) -> None:
        """No reconcile for longer than any write is put off."""
        before = -1
        while before != (now := await self.reconciles()):
            before = now
            await asyncio.sleep(_QUIET_SECONDS)

    def requests(self, since: int) -> Counter[str]:
        """From the audit log, by verb and resource, but for watches and the Lease."""
        return Counter(
            f"{each.verb} {each.resource}/{each.subresource}".removesuffix("/")
            for each in self._site.plane.audit.requests(user=USER, since=since)
            if each.verb != "watch" and each.resource != "leases"
        )

    @property
    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process)

    async def stop(self) -> None:
        self.process.terminate()
        if status := await asyncio.to_thread(self.process.wait):
            raise RuntimeError(f"the operator ended with {status}:\n{self.process.log()[-4000:]}")


async def relist(proxy: FaultProxy) -> None:
    """Answer the watches of nodes and pods with a 410. Returns when all have listed again."""
    since, views = len(proxy.requests), 0
    listed, watching = set[object](), set[object]()
    for path in ("/nodes", "/pods"):
        views += (cut := proxy.cut_watches(path))
        proxy.expire_watch(path=path, times=cut)

    def is_the_last(request: SeenRequest) -> bool:
        view = request.path, request.query.get("labelSelector"), request.query.get("fieldSelector")
        if "limit" in request.query:
            listed.add(view)
        elif request.watch and view in listed:
            watching.add(view)
        return len(watching) == views

    await proxy.seen(is_the_last, since=since, timeout=600)
