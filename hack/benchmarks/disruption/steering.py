"""Evictions for each replica of a half-full fleet, with `steerWorkloads` off and on."""

from collections import defaultdict, deque

import orjson

from rbln_controllers.rbln.simulation import NPU
from rbln_operator.testing import ControlPlane

from ..measuring import Figures
from .record import NPUS_OF_A_NODE, Record
from .rollouts import Outcome, new_rollouts
from .workloads import DEFAULT_SCHEDULER, Group, deployment, running

NODES, AT_ONCE, DEPLOYMENTS = 24, 2, 12
_ON_EACH_NODE = NPUS_OF_A_NODE // 2
_REPLICAS = NODES * _ON_EACH_NODE
_PACKING_SCHEDULER = "packing-scheduler"
_SCHEDULERS = {"spreading": DEFAULT_SCHEDULER, "packing": _PACKING_SCHEDULER}


async def measure() -> Figures:
    # No node is done when the first wave is emptied, so its replicas must move a second time.
    yield "steering: least evictions for each replica", 1 + AT_ONCE / NODES
    async with new_rollouts(nodes=NODES, at_once=AT_ONCE) as rollouts:
        site = rollouts.site
        yield "steering: least idle accelerator-seconds", rollouts.least_idle_npu_seconds
        _start_packing_scheduler(site.plane)
        for placement, scheduler in _SCHEDULERS.items():
            apps = [
                deployment(site, f"serve-{n}", _REPLICAS // DEPLOYMENTS, scheduler)
                for n in range(DEPLOYMENTS)
            ]
            for steers in (False, True):
                await rollouts.set_policy(steerWorkloads=steers)
                async with running(site, Group(apps, _REPLICAS, site.nodes, _ON_EACH_NODE)):
                    outcome = await rollouts.roll_out()
                for figure, value in _figures(outcome).items():
                    yield f"steering {'on' if steers else 'off'}, {placement}: {figure}", value


def _figures(outcome: Outcome) -> dict[str, float]:
    record = outcome.record
    replicas, first_wave = _evicted_from(record), record.cordon_order()[:AT_ONCE]
    if len(replicas) != _REPLICAS or not all(replicas):
        raise RuntimeError(f"not each of {_REPLICAS} replicas was seen to be evicted: {replicas}")
    repeated = [nodes for nodes in replicas if len(nodes) > 1]
    return {
        "evictions": record.evictions(),
        "evictions for each replica": record.evictions() / _REPLICAS,
        "replicas of the first wave": sum(nodes[0] in first_wave for nodes in replicas),
        "replicas evicted again": len(repeated),
        "  not of the first wave": sum(nodes[0] not in first_wave for nodes in repeated),
        "most evictions of one replica": max(map(len, replicas)),
        "idle accelerator-seconds": round(record.idle_npu_seconds()),
        "time, s": outcome.seconds,
    }


def _evicted_from(record: Record) -> list[list[str]]:
    """For each replica, the nodes that it was evicted from, in order.

    A pod does not say which it replaces. It is taken to be the one of its Deployment that has
    been missing longest.
    """
    replicas: list[list[str]] = []
    replica_of: dict[str, list[str]] = {}
    missing: defaultdict[str, deque[list[str]]] = defaultdict(deque)
    evicted: set[str] = set()
    for pod in record.pods():
        vacancies = missing[pod.labels["app"]]
        if pod.uid not in replica_of:
            if not vacancies:
                replicas.append([])
            replica_of[pod.uid] = vacancies.popleft() if vacancies else replicas[-1]
        if pod.is_evicted and pod.uid not in evicted:
            evicted.add(pod.uid)
            replica_of[pod.uid].append(pod.node)
            vacancies.append(replica_of[pod.uid])
    return replicas


def _start_packing_scheduler(plane: ControlPlane) -> None:
    """A second kube-scheduler, which prefers the node with the most NPUs in use."""
    fullest = {"type": "MostAllocated", "resources": [{"name": NPU, "weight": 1}]}
    plugins = [
        {"name": "NodeResourcesFit", "args": {"scoringStrategy": fullest}},
        # The built-in spreading of a Deployment's pods would outweigh that.
        {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
    ]
    kubeconfig = str(plane.kubeconfig_for(_PACKING_SCHEDULER))
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig, "qps": 1000, "burst": 2000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": _PACKING_SCHEDULER, "pluginConfig": plugins}],
    }
    file = plane.directory / f"{_PACKING_SCHEDULER}.json"
    file.write_bytes(orjson.dumps(configuration))
    command = [plane.binary("kube-scheduler"), f"--config={file}", "--secure-port=0"]
    plane.spawn(command, name=_PACKING_SCHEDULER)
