"""`status` and `plan` on a settled fleet of 2,000 nodes."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Sequence
from statistics import median

from rbln_controllers.rbln import simulation

from ..builds import Build, Compared
from ..fleet import NAMESPACE, BenchCluster, new_cluster
from . import growth, rollout

ROUNDS = 3
_COMMANDS = {"status": ["status"], "plan": ["plan", "rbln-driver", "--version=3.1.0"]}


async def measure(builds: Sequence[Build]) -> Compared:
    async with new_cluster(thinned=True) as site:
        operator = await rollout.installed(site, growth.NODES, growth.BYSTANDERS)
        simulation.publish_driver(site.registry, "3.1.0")
        for name, words in _COMMANDS.items():
            runs = [[await timed(site, build, words) for build in builds] for _ in range(ROUNDS)]
            yield f"{name}, s", [median(each) for each in zip(*runs, strict=True)]
        await operator.stop()


async def timed(site: BenchCluster, build: Build, words: Sequence[str]) -> float:
    environment = {**site.plane.environ, **build.environ, "OPERATOR_NAMESPACE": NAMESPACE}
    argv, started = [sys.executable, "-Pm", "rbln_controllers.cli", *words], time.perf_counter()
    await asyncio.to_thread(
        subprocess.run, argv, env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - started
