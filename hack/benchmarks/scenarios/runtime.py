"""Caching pods and reconciling each change, beside kopf and beside a bare loop."""

import sys
import time
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from rbln_operator import Resource
from rbln_operator.testing import Cluster

from ..builds import TREE, Build, Compared
from ..fleet import new_cluster
from ..measuring import SUBJECTS, for_each, printed, resident_mib

PODS, CHANGES, ROUNDS = 10_000, 4_000, 3
_RIVALS = {"floor": "floor.py", "kopf": "with_kopf.py"}
_OURS = {"kinds.Pod": "declared.py", "whole": "whole.py"}
_TITLES = ("start to all reconciled, s", "peak memory, MiB", "CPU per event, µs")


class Run(NamedTuple):
    start: float
    memory: float
    event: float


async def measure(builds: Sequence[Build]) -> Compared:
    async with new_cluster() as site:
        await site.add_nodes(PODS // 100, jobs=False)
        pods = await site.add_bystanders(range(PODS))
        await site.kubelets.__aexit__()  # their work is done, and their watch would compete
        subjects = [(script, TREE) for script in _RIVALS.values()]
        subjects += [(script, build) for script in _OURS.values() for build in builds]
        rounds = [
            {(s, build.name): await run(site.cluster, s, build, pods) for s, build in subjects}
            for _ in range(ROUNDS)
        ]
    for index, title in enumerate(_TITLES):
        medians = {key: median(each[key][index] for each in rounds) for key in rounds[0]}
        for name, script in _RIVALS.items():
            yield f"{title}: {name}", [medians[script, TREE.name]]
        for name, script in _OURS.items():
            values = [medians[script, build.name] for build in builds]
            yield f"{title}: {name}", values
            floor = medians[_RIVALS["floor"], TREE.name]
            yield f"{title}: {name} over floor", [value / floor for value in values]


async def run(cluster: Cluster, script: str, build: Build, pods: Sequence[Resource]) -> Run:
    plane, marks = cluster.control_plane, (len(pods), len(pods) + CHANGES)
    certificate, key = plane.certificate_for("subject")
    access = {"SERVER": plane.server, "CA": plane.ca_file, "CERTIFICATE": certificate, "KEY": key}
    environment = plane.environ | {name: str(value) for name, value in access.items()}
    environment |= build.environ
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
