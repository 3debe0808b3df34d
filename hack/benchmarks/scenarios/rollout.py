"""A driver rollout over 200 nodes, beside a script that makes only the bare calls."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rbln_controllers.rbln import names

from ..builds import TREE, Build, Compared, in_turn
from ..fleet import BenchCluster, new_cluster
from ..measuring import Figures, for_each, resident_mib
from ..running import Operator

NODES, BYSTANDERS, AT_ONCE = 200, 5_000, 20
IDLE_SECONDS = 35


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    requests: Counter[str]


def measure(builds: Sequence[Build]) -> Compared:
    return in_turn(builds, _on_a_new_cluster)


async def _on_a_new_cluster(build: Build) -> Figures:
    async with new_cluster() as site:
        operator = await installed(site, NODES, BYSTANDERS, probed=False, build=build)
        cost = await roll_out(site, operator, "3.1.0")
        yield "time, s", cost.seconds
        yield "operator CPU, s", cost.cpu_seconds
        yield "peak memory, MiB", resident_mib(operator.process, peak=True)
        yield "requests per node", cost.requests.total() / NODES
        for request, count in cost.requests.most_common():
            yield f"  {request}", count / NODES

        mark = site.plane.audit.mark()
        await asyncio.sleep(IDLE_SECONDS)
        yield f"requests in {IDLE_SECONDS} idle seconds", operator.requests(mark).total()

        await operator.stop()
        started = time.perf_counter()
        await for_each(site.nodes, lambda node: _bare_calls(site, node), at_once=AT_ONCE)
        floor = time.perf_counter() - started
        yield "time of the floor, s", floor
        yield "time over floor", cost.seconds / floor


async def installed(
    site: BenchCluster, nodes: int, bystanders: int, *, probed: bool = True, build: Build = TREE
) -> Operator:
    await site.add_nodes(nodes)
    await site.add_bystanders(range(bystanders))
    operator = Operator(site, probed=probed, build=build)
    await operator.logged("Leading")
    await site.install(AT_ONCE)
    await operator.until_quiet()
    return operator


async def roll_out(site: BenchCluster, operator: Operator, version: str) -> Cost:
    """The time ends with the last node's uncordon. CPU and requests include what follows."""
    mark, cpu, started = site.plane.audit.mark(), operator.cpu_seconds, time.perf_counter()
    await site.set_version(version)
    await site.until_on(version)
    seconds = time.perf_counter() - started
    await site.until_settled()
    await operator.until_quiet()
    return Cost(seconds, operator.cpu_seconds - cpu, operator.requests(mark))


async def _bare_calls(site: BenchCluster, name: str) -> None:
    """It waits on the kubelets' own cache, and so does not even pay for a watch."""
    client, kubelets = site.cluster, site.kubelets

    def jobs() -> list[object]:
        return [pod for pod in kubelets.pods_on(name) if pod.name.startswith("job-")]

    old = {each: site.operand(name, each) for each in (names.DRIVER, names.VALIDATOR)}
    node = await client.patch(kubelets.node(name), {"spec": {"unschedulable": True}})
    for job in jobs():
        await client.evict(job)
    await kubelets.until(name, lambda: not jobs())
    await client.delete(old[names.DRIVER])
    await kubelets.until(
        name,
        lambda: all((site.operand(name, each) or pod).uid != pod.uid for each, pod in old.items()),
    )
    await client.patch(node, {"spec": {"unschedulable": False}})
