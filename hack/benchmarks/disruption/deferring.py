"""What waiting for long jobs costs, on a cordoned node and in the queue."""

import asyncio
from collections.abc import Iterator

from ..fleet import BenchCluster
from ..measuring import Figures
from .record import WORKLOADS, Record
from .rollouts import LOAD_SECONDS, new_rollouts
from .workloads import Group, batch_job, deployment, only_on, pod_template, running

NODES, AT_ONCE, NPUS_IN_USE = 12, 2, 4
JOB_SECONDS = (24, 12, 30, 18)
"""From the change of version. Of every three nodes one has a job, one serves and one is idle."""
_TRAIN = "train"


async def measure() -> Figures:
    async with new_rollouts(nodes=NODES, at_once=AT_ONCE) as rollouts:
        site = rollouts.site
        yield "deferring: least idle accelerator-seconds", rollouts.least_idle_npu_seconds
        yield "deferring: least time, s", max(JOB_SECONDS) + LOAD_SECONDS
        training, serving = site.nodes[0::3], site.nodes[1::3]
        jobs = [
            batch_job(
                f"{_TRAIN}-{node}",
                pod_template(site, {"app": _TRAIN}, NPUS_IN_USE, nodeSelector=only_on(node)),
            )
            for node in training
        ]
        replicas = len(serving) * NPUS_IN_USE
        groups = (
            Group(jobs, len(jobs), training, NPUS_IN_USE),
            Group([deployment(site, "serve", replicas)], replicas, serving, NPUS_IN_USE),
        )
        for mode in ("Cordon", "Defer"):
            waiting = {"podSelector": f"app={_TRAIN}", "mode": mode}
            await rollouts.set_policy(waitForCompletion=waiting)
            async with running(site, *groups):
                ends = (_end_job(site, *each) for each in zip(training, JOB_SECONDS, strict=True))
                record, seconds = await rollouts.roll_out(*ends)
            blocked = list(_cordoned_with_a_job(record))
            evicted = {p.uid for p in record.pods() if p.is_evicted and p.labels["app"] == _TRAIN}
            yield f"{mode}: idle accelerator-seconds", round(record.idle_npu_seconds())
            yield f"{mode}: nodes cordoned while their job ran", len({n for n, _ in blocked})
            yield f"{mode}:   node-seconds", sum((each for _, each in blocked), 0.0)
            yield f"{mode}: jobs evicted", len(evicted)
            yield f"{mode}: time, s", seconds


async def _end_job(site: BenchCluster, node: str, seconds: float) -> None:
    await asyncio.sleep(seconds)
    for pod in site.kubelets.pods_on(node):
        if pod.namespace == WORKLOADS and pod.labels["app"] == _TRAIN:
            await site.kubelets.finish(pod)


def _cordoned_with_a_job(record: Record) -> Iterator[tuple[str, float]]:
    """A node is named even for a spell too short for the clock."""
    for seconds, cordoned, pods in record.spells():
        working = {pod.node for pod in pods if pod.is_running and pod.labels["app"] == _TRAIN}
        yield from ((node, seconds) for node in cordoned & working)
