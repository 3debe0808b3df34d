"""Kubernetes' own limit, 5,000 nodes and 150,000 pods, as a synthetic list and watch stream.

One node is really installed. The operator is then shown copies of it and of its pods, by a proxy
that passes every other request to the control plane. No rollout is possible on copies.
"""

import time
from collections.abc import Sequence
from functools import partial

from aiohttp import web

from rbln_operator import View
from rbln_operator.kinds import Node, Pod
from rbln_operator.testing import FaultProxy, SeenRequest

from ..builds import Build, Compared, in_turn
from ..copies import NODES, Copies, Original, original
from ..fleet import BYSTANDERS, NAMESPACE, BenchCluster, new_cluster
from ..measuring import Figures, resident_mib
from ..running import USER, Operator, relist
from . import rollout

PODS, POD_EVENTS = 150_000, 45_000
_NODES, _PODS, _OWN_PODS = "/api/v1/nodes", "/api/v1/pods", f"/api/v1/namespaces/{NAMESPACE}/pods"


def measure(builds: Sequence[Build]) -> Compared:
    return in_turn(builds, _on_a_new_cluster)


async def _on_a_new_cluster(build: Build) -> Figures:
    async with new_cluster() as site, FaultProxy(site.plane, USER) as proxy:
        served = await serve_copies(site, proxy, build)
        started, operator = time.perf_counter(), Operator(site, proxy.kubeconfig, build=build)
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
            ("node", served[_NODES, ""], range(NODES)),
            ("pod", served[_PODS, ""], range(PODS - POD_EVENTS, PODS)),
        ):
            cpu = operator.cpu_seconds
            for number in numbers:
                copies.changes.put_nowait(number)
            await copies.changes.join()
            await operator.until_quiet()
            yield f"CPU per {title} event, µs", (operator.cpu_seconds - cpu) / len(numbers) * 1e6
        yield "reconciles from those events", await operator.reconciles() - reconciles

        for copies in served.values():
            copies.expired = True
        await relist(proxy)
        async for figure in operator.blocked("events and relist"):
            yield figure
        yield "events and relist: peak memory, MiB", resident_mib(operator.process, peak=True)
        await operator.stop()


async def serve_copies(
    site: BenchCluster, proxy: FaultProxy, build: Build
) -> dict[tuple[str, str], Copies]:
    """By path and label selector. The server still refuses a streaming list."""
    await (await rollout.installed(site, 1, 1, build=build)).stop()
    originals = partial(_originals, site)
    operands = await originals(View(Pod, namespace=NAMESPACE))
    [job] = await originals(View(Pod, namespace="default"))
    [bystander] = await originals(View(Pod, namespace=BYSTANDERS))
    others = [bystander] * (PODS // NODES - len(operands) - 1)
    served = {
        (_NODES, ""): Copies("Node", await originals(View(Node))),
        (_PODS, ""): Copies("Pod", [*operands, job, *others]),
    }

    async def effect(request: web.Request, seen: SeenRequest) -> web.StreamResponse | None:
        which = path, selector = seen.path, seen.query.get("labelSelector", "")
        if path == _OWN_PODS and which not in served:  # builds differ in their selectors
            view = View(Pod, namespace=NAMESPACE, labels=selector)
            served[which] = Copies("Pod", await originals(view))
        if which in served and "sendInitialEvents" not in seen.query:
            return await served[which].answer(request, seen)
        return None

    proxy._add(effect, {"method": "GET"})
    return served


async def _originals(site: BenchCluster, view: View) -> list[Original]:
    endpoint = await site.cluster._endpoint(view.kind)
    found = await site.cluster.list(view)
    return [await original(site.cluster, endpoint.item(each.key)) for each in found]
