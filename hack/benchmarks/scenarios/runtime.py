"""Caching whole pods and reconciling each change, beside kopf and beside a bare loop."""

import sys
import time
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from rbln_operator import Resource
from rbln_operator.testing import Cluster

from ..fleet import new_cluster
from ..measuring import SUBJECTS, Figures, for_each, printed, resident_mib

PODS, CHANGES, ROUNDS = 10_000, 4_000, 3
_SCRIPTS = {"floor": "floor.py", "ours": "ours.py", "kopf": "with_kopf.py"}
_TITLES = ("start to all reconciled, s", "peak memory, MiB", "CPU per event, µs")


class Run(NamedTuple):
    start: float
    memory: float
    event: float


async def measure() -> Figures:
    async with new_cluster() as site:
        await site.add_nodes(PODS // 100, jobs=False)
        pods = await site.add_bystanders(range(PODS))
        await site.kubelets.__aexit__()  # their work is done, and their watch would compete
        runs = [
            {name: await run(site.cluster, script, pods) for name, script in _SCRIPTS.items()}
            for _ in range(ROUNDS)
        ]
    for index, title in enumerate(_TITLES):
        medians = {name: median(each[name][index] for each in runs) for name in _SCRIPTS}
        for name, value in medians.items():
            yield f"{title}: {name}", value
        yield f"{title}: ours over floor", medians["ours"] / medians["floor"]


async def run(cluster: Cluster, script: str, pods: Sequence[Resource]) -> Run:
    plane, marks = cluster.control_plane, (len(pods), len(pods) + CHANGES)
    certificate, key = plane.certificate_for("subject")
    access = {"SERVER": plane.server, "CA": plane.ca_file, "CERTIFICATE": certificate, "KEY": key}
    environment = plane.environ | {name: str(value) for name, value in access.items()}
    started, argv = time.time(), [sys.executable, SUBJECTS / script, *map(str, marks)]
    process = plane.spawn(argv, name=script, env=environment)
    try:
        listed, cpu_before = map(float, (await printed(process, f"reached {marks[0]}:")).split())
        change = {"metadata": {"labels": {"changed": str(started)}}}
        await for_each(pods[:CHANGES], lambda pod: cluster.patch(pod, change))
        _, cpu_after = map(float, (await printed(process, f"reached {marks[1]}:")).split())
        per_event = (cpu_after - cpu_before) / CHANGES * 1e6
        return Run(listed - started, resident_mib(process, peak=True), per_event)
    finally:
        process.kill()
