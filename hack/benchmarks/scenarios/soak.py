"""Twenty rollouts in a row, while nodes and pods come and go and the API server misbehaves."""

import asyncio
from collections import Counter
from itertools import count, cycle
from random import Random
from statistics import median
from typing import NamedTuple

from rbln_controllers.rbln.promises import check_rollout
from rbln_operator import Key
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import metadata_of
from rbln_operator.testing import FaultProxy

from ..fleet import NAMESPACE, BenchCluster, new_cluster
from ..measuring import Figures, for_each, resident_mib, sockets
from ..objects import REPLICAS
from ..running import USER, Operator

ROLLOUTS, NODES, BYSTANDERS, AT_ONCE = 20, 30, 300, 5
_CHURN = "churn"
_GROUP = 5
_FAULT_SECONDS = 1
_KINDS = ("/nodes", "/pods", "/daemonsets", "/configmaps", "/rbln")
_Job = metadata_of("apps/v1", "ReplicaSet")


class Sample(NamedTuple):
    memory_mib: float
    tasks: int
    sockets: int
    series: int


async def measure() -> Figures:
    random, numbers = Random(1), count(0, REPLICAS)
    samples, violations, expiries, most_out = [], [], [], 0
    faults = Counter[str]()
    async with new_cluster() as site, FaultProxy(site.plane, USER) as proxy:
        await site.add_nodes(NODES)
        await site.add_bystanders(range(BYSTANDERS))
        operator = Operator(site, proxy.kubeconfig)
        await site.install(AT_ONCE)
        for number in range(1, ROLLOUTS + 1):
            async with site.cluster.history(Node, Pod) as history:
                async with asyncio.TaskGroup() as beside:
                    done = asyncio.Event()
                    beside.create_task(_misbehave(proxy, operator, faults, done))
                    beside.create_task(_churn_pods(site, numbers, done))
                    await site.set_version(f"3.{number}.0")
                    kind = _KINDS[number % len(_KINDS)]
                    expiries.append(proxy.expire_watch(path=kind, times=proxy.cut_watches(kind)))
                    await _replace_node(site, random.choice(site.nodes))
                    await site.until_on(f"3.{number}.0")
                    done.set()
                await site.until_settled()
                happenings = await history.so_far()
            judged = (h for h in happenings if h.object["metadata"].get("namespace") != _CHURN)
            verdict = check_rollout(judged, limit=AT_ONCE, namespace=NAMESPACE)
            violations += verdict.violations
            most_out = max(most_out, verdict.most_out)
            samples.append(await _sample(operator))
        await operator.stop()

    for field in Sample._fields:
        for first in range(0, ROLLOUTS, _GROUP):
            values = (getattr(each, field) for each in samples[first : first + _GROUP])
            yield f"{field}: median after rollouts {first + 1} to {first + _GROUP}", median(values)
    for figure in faults.items():
        yield figure
    yield "watches answered with 410", sum(each.hits for each in expiries)
    yield f"most nodes out of service, of {AT_ONCE}", most_out
    yield "broken promises", len(violations)
    if violations:
        raise RuntimeError("\n".join(violations))


async def _sample(operator: Operator) -> Sample:
    await operator.until_quiet()
    series = sum(not line.startswith("#") for line in (await operator.metrics()).splitlines())
    tasks = (await operator.pulse()).tasks
    return Sample(resident_mib(operator.process), tasks, sockets(operator.process), series)


async def _misbehave(
    proxy: FaultProxy, operator: Operator, faults: Counter[str], done: asyncio.Event
) -> None:
    # Were any request fair game each time, so would be each retry of the Lease: an outage.
    kinds, methods = cycle(_KINDS), cycle((None, "PATCH"))
    while not done.is_set():
        refusal = proxy.reject(429, retry_after=1, watch=False, method=next(methods), times=1)
        await asyncio.sleep(_FAULT_SECONDS)
        operator.require_running()
        refusal.remove()
        faults["requests answered with 429"] += refusal.hits
        faults["watches dropped"] += proxy.cut_watches(next(kinds))


async def _churn_pods(site: BenchCluster, numbers: "count[int]", done: asyncio.Event) -> None:
    while not done.is_set():
        first = next(numbers)
        pods = await site.add_bystanders(range(first, first + REPLICAS), _CHURN)
        await for_each(pods, site.cluster.delete)
        await asyncio.sleep(_FAULT_SECONDS)


async def _replace_node(site: BenchCluster, name: str) -> None:
    """It goes in whatever state it is, and a node with a new name joins."""
    site.nodes.remove(name)
    await site.cluster.delete(Node(Key("", name)))
    await site.cluster.delete(_Job(Key("default", f"job-{name}")))
    await for_each(site.kubelets.pods_on(name), site.cluster.delete)
    await site.add_nodes(1)
