"""Restarts for each job that spans several nodes, with `gangLabels` off and on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random
from statistics import mean
from typing import NamedTuple

from ..measuring import Figures
from .gang_jobs import ATTEMPT, JOB, gang_jobs
from .record import Record
from .rollouts import new_rollouts

JOBS, NODES_OF_A_JOB, AT_ONCE, LAYOUTS = 4, 4, 4, 3


class Restart(NamedTuple):
    """An attempt of a job that lost a pod to an eviction. To lose several is still one restart."""

    job: str
    had_run: bool
    """All its pods had been running at once. Otherwise it still waited for nodes."""


async def measure() -> Figures:
    yield "gangs: least restarts for each job", 1
    async with new_rollouts(nodes=JOBS * NODES_OF_A_JOB, at_once=AT_ONCE) as rollouts:
        site = rollouts.site
        yield "gangs: least idle accelerator-seconds", rollouts.least_idle_npu_seconds
        for title, labels in (("gangs off", []), ("gangs on", [JOB])):
            await rollouts.set_policy(gangLabels=labels)
            outcomes, most = [], 0
            for seed in range(1, LAYOUTS + 1):
                async with gang_jobs(site, _scattered(site.nodes, seed)):
                    planned = (await rollouts.plan())["restarts"] if labels else None
                    outcomes.append(await rollouts.roll_out())
                restarts, run = _restarts(outcomes[-1].record), f"{title}, layout {seed}"
                most = max(most, *Counter(each.job for each in restarts).values())
                yield f"{run}: restarts for each job", len(restarts) / JOBS
                yield f"{run}:   of a job that was running", sum(r.had_run for r in restarts) / JOBS
                if planned is not None:
                    yield f"{run}:   expected by plan", sum(planned.values()) / JOBS
            idle = mean(each.record.idle_npu_seconds() for each in outcomes)
            yield f"{title}: most restarts of one job", most
            yield f"{title}: mean idle accelerator-seconds", round(idle)
            yield f"{title}: mean time, s", mean(each.seconds for each in outcomes)


def _scattered(nodes: Sequence[str], seed: int) -> dict[str, list[str]]:
    shuffled = Random(seed).sample(nodes, len(nodes))
    return {f"train-{n}": shuffled[n::JOBS] for n in range(JOBS)}


def _restarts(record: Record) -> list[Restart]:
    running: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    restarts: dict[tuple[str, str], Restart] = {}
    for pod in record.pods():
        attempt = pod.labels[JOB], pod.labels[ATTEMPT]
        if pod.is_evicted:
            had_run = len(running[attempt]) == NODES_OF_A_JOB
            restarts.setdefault(attempt, Restart(pod.labels[JOB], had_run))
        elif pod.is_running:
            running[attempt].add(pod.uid)
    return list(restarts.values())
