"""The rollout again at ten times the nodes, then churn, a relist and the chart's CPU limit."""

import time
from itertools import pairwise

from rbln_controllers.cli.run import LEASE
from rbln_operator import View
from rbln_operator.kube import metadata_of
from rbln_operator.testing import FaultProxy

from ..fleet import BenchCluster, new_cluster
from ..measuring import Figures, for_each, limited, resident_mib
from ..running import USER, Operator, relist
from . import rollout

NODES, BYSTANDERS, CHURNED_PODS = 2_000, 20_000, 1_000
CPU_LIMIT = 0.5
_LEASES = View(metadata_of("coordination.k8s.io/v1", "Lease"), fields=f"metadata.name={LEASE}")


async def measure() -> Figures:
    async with new_cluster(thinned=True) as site:
        operator = await rollout.installed(site, rollout.NODES, rollout.BYSTANDERS)
        small = await rollout.roll_out(site, operator, "3.1.0")
    async with new_cluster(thinned=True) as site:
        operator = await rollout.installed(site, NODES, BYSTANDERS)
        async for figure in operator.blocked("first install"):
            yield figure
        large = await rollout.roll_out(site, operator, "3.1.0")
        async for figure in operator.blocked("rollout"):
            yield figure
        yield "rollout: time, s", large.seconds
        yield "rollout: peak memory, MiB", resident_mib(operator.process, peak=True)
        for title, few, many in (
            ("CPU per node, ms", small.cpu_seconds * 1000, large.cpu_seconds * 1000),
            ("requests per node", small.requests.total(), large.requests.total()),
        ):
            yield f"{title}: at {rollout.NODES}", few / rollout.NODES
            yield f"{title}: at {NODES}", many / NODES
            yield f"{title}: ratio", (many / NODES) / (few / rollout.NODES)
        yield "reconciles from heartbeats and pod churn", await _churn(site, operator)
        yield "peak memory, MiB", resident_mib(operator.process, peak=True)
        await operator.stop()
        async for figure in _restart(site):
            yield figure


async def _churn(site: BenchCluster, operator: Operator) -> int:
    before = await operator.reconciles()
    await for_each(site.nodes, site.heartbeat)
    pods = await site.add_bystanders(range(BYSTANDERS, BYSTANDERS + CHURNED_PODS))
    await for_each(pods, site.cluster.delete)
    await operator.until_quiet()
    return await operator.reconciles() - before


async def _restart(site: BenchCluster) -> Figures:
    """Through the fault proxy, which can make the operator list again."""
    async with FaultProxy(site.plane, USER) as proxy, site.cluster.mirror(_LEASES) as seen:
        started, operator = time.perf_counter(), Operator(site, proxy.kubeconfig)
        await operator.logged("Leading")
        yield "restart: until it leads, s", time.perf_counter() - started
        await operator.until_quiet()
        async for figure in operator.blocked("restart"):
            yield figure
        await relist(proxy)
        async for figure in operator.blocked("relist"):
            yield figure
        yield "relist: peak memory, MiB", resident_mib(operator.process, peak=True)
        await operator.stop()

        operator, renewals = Operator(site, proxy.kubeconfig), []
        with limited(operator.process, CPU_LIMIT):
            await operator.logged("Leading")
            seen.on_change(_LEASES, lambda _: renewals.append(time.perf_counter()))
            await relist(proxy)
            await site.set_version("3.2.0")
            await site.until_on("3.2.0", site.nodes[: rollout.NODES])
            async for figure in operator.blocked("CPU limit"):
                yield figure
        yield "CPU limit: longest between renewals, s", max(b - a for a, b in pairwise(renewals))
        await operator.stop()  # which fails if it has lost the Lease
