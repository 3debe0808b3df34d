"""The pods that a rollout disrupts. A real scheduler places every one."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from rbln_controllers.rbln.simulation import NPU
from rbln_operator import Key, Resource
from rbln_operator.kinds import Node
from rbln_operator.kube import Manifest

from ..fleet import BenchCluster
from ..measuring import for_each
from .record import NPUS_OF_A_NODE, WORKLOAD_PODS, WORKLOADS

DEFAULT_SCHEDULER = "default-scheduler"


class Group(NamedTuple):
    """Workloads, and where their pods start."""

    manifests: Sequence[Manifest]
    pods: int
    nodes: Sequence[str]
    npus_on_each: int


def pod_template(
    site: BenchCluster, labels: Mapping[str, str], npus: int, **spec: object
) -> dict[str, Any]:
    resources = {"requests": {"cpu": str(8 * npus)}, "limits": {NPU: npus}}
    container = {"name": "main", "image": f"{site.registry.host}/work:1", "resources": resources}
    return {"metadata": {"labels": dict(labels)}, "spec": {"containers": [container], **spec}}


def only_on(node: str) -> dict[str, str]:
    return {"kubernetes.io/hostname": node}


def deployment(
    site: BenchCluster, name: str, replicas: int, scheduler: str = DEFAULT_SCHEDULER
) -> Manifest:
    """Each replica takes one NPU."""
    template = pod_template(site, {"app": name}, 1, schedulerName=scheduler)
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"namespace": WORKLOADS, "name": name}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def batch_job(name: str, template: Manifest) -> Manifest:
    metadata = {"namespace": WORKLOADS, "name": name}
    spec = {"template": {**template, "spec": {**template["spec"], "restartPolicy": "Never"}}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


async def until_ready(site: BenchCluster, pods: int) -> None:
    """Exactly so many workload pods exist, and all are Ready."""
    async with site.cluster.mirror(WORKLOAD_PODS) as seen:
        await seen.until(lambda: [pod.ready for pod in seen.all(WORKLOAD_PODS)] == [True] * pods)


@asynccontextmanager
async def running(site: BenchCluster, *groups: Group) -> AsyncIterator[None]:
    """Run these during the block.

    Until they run, the nodes offer only the NPUs that they are to fill. So any scheduler gives
    the same start, and nothing in a pod binds its replacement.
    """
    owners: list[Resource] = []
    pods = 0
    await _offer(site, site.nodes, 0)
    for group in groups:
        await _offer(site, group.nodes, group.npus_on_each)
        owners += [await site.cluster.create(each) for each in group.manifests]
        await until_ready(site, pods := pods + group.pods)
    await _offer(site, site.nodes, NPUS_OF_A_NODE)
    yield
    await for_each(owners, site.cluster.delete)
    await until_ready(site, 0)


async def _offer(site: BenchCluster, nodes: Sequence[str], npus: int) -> None:
    client, status = site.kubelets.client, {"status": {"allocatable": {NPU: str(npus)}}}
    await for_each(nodes, lambda n: client.patch(Node(Key("", n)), status, subresource="status"))
