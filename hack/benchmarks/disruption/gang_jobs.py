"""A stand-in for a controller such as JobSet's: a job that loses one pod begins again."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import count

from rbln_operator import Key
from rbln_operator.kinds import ConfigMap, Pod
from rbln_operator.runtime import Mirror

from ..fleet import BenchCluster
from ..measuring import for_each
from .record import NPUS_OF_A_NODE, WORKLOAD_PODS, WORKLOADS
from .workloads import only_on, pod_template, until_ready

JOB = "jobset.sigs.k8s.io/jobset-name"
ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"


@asynccontextmanager
async def gang_jobs(site: BenchCluster, layout: Mapping[str, Sequence[str]]) -> AsyncIterator[None]:
    """Run each job during the block, at first on these nodes. A pod takes a whole node."""
    cluster, pods = site.cluster, sum(map(len, layout.values()))
    # Pods without a controller would not be evicted.
    owners = [await cluster.create(ConfigMap(Key(WORKLOADS, job))) for job in layout]
    async with cluster.mirror(WORKLOAD_PODS) as seen, asyncio.TaskGroup() as tasks:
        keepers = [
            tasks.create_task(_keep_running(site, seen, job, layout[job.name])) for job in owners
        ]
        await until_ready(site, pods)
        yield
        await until_ready(site, pods)  # every job has survived
        for each in keepers:
            each.cancel()
    await for_each(owners, cluster.delete)
    await until_ready(site, 0)


async def _keep_running(
    site: BenchCluster, seen: Mirror, job: ConfigMap, first_nodes: Sequence[str]
) -> None:
    def pods() -> list[Pod]:
        return [pod for pod in seen.all(WORKLOAD_PODS) if pod.labels[JOB] == job.name]

    def is_whole() -> bool:
        return sum(not pod.terminating for pod in pods()) == len(first_nodes)

    for attempt in count():
        created = [
            await _create_pod(site, job, attempt, index, only_on(node) if attempt == 0 else {})
            for index, node in enumerate(first_nodes)
        ]
        # One pod may be evicted before the last exists, so the job need never be seen whole.
        await seen.until(lambda last=created[-1]: seen.get(WORKLOAD_PODS, last))
        await seen.until(lambda: not is_whole(), timeout=None)
        await for_each(pods(), site.cluster.delete)
        await seen.until(lambda: not pods())


async def _create_pod(
    site: BenchCluster, job: ConfigMap, attempt: int, index: int, selector: Mapping[str, str]
) -> Key:
    labels = {JOB: job.name, ATTEMPT: str(attempt)}
    pod = pod_template(site, labels, NPUS_OF_A_NODE, nodeSelector=selector, restartPolicy="Never")
    owner = {"apiVersion": "v1", "kind": job.kind, "name": job.name, "uid": job.uid}
    pod["metadata"] |= {
        "namespace": WORKLOADS,
        "name": f"{job.name}-{attempt}-{index}",
        "ownerReferences": [owner | {"controller": True}],
    }
    return (await site.cluster.create({"apiVersion": "v1", "kind": "Pod", **pod})).key
