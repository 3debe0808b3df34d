"""Kubernetes' own limit, 5,000 nodes and 150,000 pods, as a synthetic list and watch stream.

One node is really installed. The operator is then shown copies of it and of its pods, by a proxy
that passes every other request to the control plane. No rollout is possible on copies.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence

import orjson
from aiohttp import web

from rbln_controllers.rbln.installation import Installation
from rbln_operator.kube import Manifest
from rbln_operator.testing import FaultProxy, SeenRequest
from rbln_operator.testing._faults import expired_watch

from ..fleet import BYSTANDERS, NAMESPACE, BenchCluster, new_cluster
from ..measuring import Figures, resident_mib
from ..objects import app_of, digest
from ..running import USER, Operator, relist
from . import rollout

NODES, PODS, POD_EVENTS = 5_000, 150_000, 45_000
_NODE = "node-00000"
_FIRST_VERSION = 1_000_000


class Copies:
    """Each original once for each node, with a name, a UID and a node of its own."""

    def __init__(self, originals: Iterable[Manifest]) -> None:
        self._originals = [(each["metadata"], orjson.dumps(each).decode()) for each in originals]
        self._versions: dict[int, int] = {}
        self.changes: asyncio.Queue[int] = asyncio.Queue()
        self.expired = False
        """Until the next list, a watch gets a 410."""

    def __len__(self) -> int:
        return len(self._originals) * NODES

    def copy(self, number: int) -> str:
        (metadata, text), node = self._originals[number // NODES], number % NODES
        version = self._versions.get(number, _FIRST_VERSION)
        changes = {
            metadata["uid"]: digest(metadata["uid"] + str(number))[:36],
            f'"resourceVersion":"{metadata["resourceVersion"]}"': f'"resourceVersion":"{version}"',
            f'"{metadata["name"]}"': f'"{metadata["name"]}-{number}"',
            app_of(0): app_of(number),
        }
        if metadata["name"] == _NODE:
            del changes[f'"{_NODE}"']
            changes |= {digest("0")[:16]: digest(str(node))[:16], "rack-0": f"rack-{node // 20}"}
        for owner in metadata.get("ownerReferences", ()):
            if owner["kind"] != "DaemonSet":
                changes[owner["uid"]] = digest(owner["uid"] + app_of(number))[:36]
        for old, new in (changes | {_NODE: f"node-{node:05}"}).items():
            text = text.replace(old, new)
        return text

    async def answer(self, request: web.Request, seen: SeenRequest) -> web.StreamResponse:
        if seen.watch and self.expired:
            return expired_watch()
        if not seen.watch:
            self.expired = False
            return self._page(int(seen.query.get("continue", 0)), int(seen.query["limit"]))
        stream = web.StreamResponse()
        await stream.prepare(request)
        while True:
            number = await self.changes.get()
            self._versions[number] = self._version + 1
            await stream.write(f'{{"type":"MODIFIED","object":{self.copy(number)}}}\n'.encode())
            self.changes.task_done()

    @property
    def _version(self) -> int:
        return _FIRST_VERSION + len(self._versions)

    def _page(self, first: int, limit: int) -> web.Response:
        end = min(first + limit, len(self))
        token = str(end) if end < len(self) else ""
        metadata = orjson.dumps({"resourceVersion": str(self._version), "continue": token}).decode()
        items = ",".join(map(self.copy, range(first, end)))
        return web.Response(text=f'{{"metadata":{metadata},"items":[{items}]}}')


async def measure() -> Figures:
    async with new_cluster() as site, FaultProxy(site.plane, USER) as proxy:
        await (await rollout.installed(site, 1, 1)).stop()
        operands = await _originals(site, "pods", f"--namespace={NAMESPACE}")
        [job] = await _originals(site, "pods", "--namespace=default")
        [bystander] = await _originals(site, "pods", f"--namespace={BYSTANDERS}")
        nodes = Copies(await _originals(site, "nodes"))
        others = [bystander] * (PODS // NODES - len(operands) - 1)
        selector = Installation(namespace=NAMESPACE).pods.labels
        read = await _originals(site, "pods", f"--namespace={NAMESPACE}", f"--selector={selector}")
        pods, own_pods = Copies([*operands, job, *others]), Copies(read)
        _serve(proxy, "/api/v1/nodes", nodes)
        _serve(proxy, "/api/v1/pods", pods)
        _serve(proxy, f"/api/v1/namespaces/{NAMESPACE}/pods", own_pods, selector)

        started, operator = time.perf_counter(), Operator(site, proxy.kubeconfig)
        await operator.logged("Leading")
        yield "start: until it leads, s", time.perf_counter() - started
        await operator.until_quiet()
        yield "start: CPU, s", operator.cpu_seconds
        async for figure in operator.blocked("start"):
            yield figure
        yield "start: peak memory, MiB", resident_mib(operator.process, peak=True)
        yield "objects cached", await operator.total("rbln_operator_cache_objects")

        reconciles = await operator.reconciles()
        for title, copies, numbers in (
            ("node", nodes, range(NODES)),
            ("pod", pods, range(PODS - POD_EVENTS, PODS)),
        ):
            cpu = operator.cpu_seconds
            for number in numbers:
                copies.changes.put_nowait(number)
            await copies.changes.join()
            await operator.until_quiet()
            yield f"CPU per {title} event, µs", (operator.cpu_seconds - cpu) / len(numbers) * 1e6
        yield "reconciles from those events", await operator.reconciles() - reconciles

        nodes.expired = pods.expired = own_pods.expired = True
        await relist(proxy)
        async for figure in operator.blocked("events and relist"):
            yield figure
        yield "events and relist: peak memory, MiB", resident_mib(operator.process, peak=True)
        await operator.stop()


async def _originals(site: BenchCluster, *which: str) -> Sequence[Manifest]:
    listed = await site.cluster.kubectl("get", *which, "--show-managed-fields", "--output=json")
    return orjson.loads(listed)["items"]


def _serve(proxy: FaultProxy, path: str, copies: Copies, selector: str | None = None) -> None:
    """The server still refuses a streaming list, and answers for any other selector."""

    async def effect(request: web.Request, seen: SeenRequest) -> web.StreamResponse | None:
        is_ours = (seen.path, seen.query.get("labelSelector")) == (path, selector)
        if is_ours and "sendInitialEvents" not in seen.query:
            return await copies.answer(request, seen)
        return None

    proxy._add(effect, {"method": "GET"})
