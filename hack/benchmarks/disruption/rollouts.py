"""One fleet with the operator on it, for several rollouts under different policies."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_operator import Key
from rbln_operator.kinds import Pod
from rbln_operator.testing import Kubelets

from ..fleet import BenchCluster, new_cluster
from ..running import Operator
from .record import NPUS_OF_A_NODE, WORKLOADS, Record, recording

LOAD_SECONDS = 1
"""What a driver takes to load. With none, a node could be back before its pods are replaced."""
_PATIENCE = 240


class Outcome(NamedTuple):
    record: Record
    seconds: float
    """From the change of version to the last node's return to service."""


class Rollouts:
    def __init__(self, site: BenchCluster, operator: Operator) -> None:
        self.site, self._operator = site, operator
        self._finished = 0

    @property
    def least_idle_npu_seconds(self) -> int:
        """Each node is empty while its driver loads."""
        return len(self.site.nodes) * NPUS_OF_A_NODE * LOAD_SECONDS

    @property
    def _next_version(self) -> str:
        return f"3.{self._finished + 1}.0"

    async def set_policy(self, **fields: object) -> None:
        """Returns when the operator has seen it, so that no node starts under the old one."""
        cluster, key = self.site.cluster, Key("", "rbln-cluster-policy")
        change = {"spec": {"driver": {"upgradePolicy": fields}}}
        stored = await cluster.wait_for(RBLNClusterPolicy, key)
        generation = (await cluster.patch(stored, change)).generation

        def is_seen(policy: RBLNClusterPolicy) -> bool:
            return any(each.observed_generation == generation for each in policy.status.conditions)

        await cluster.wait_for(RBLNClusterPolicy, key, is_seen)

    async def plan(self) -> dict[str, Any]:
        """What `kubectl rbln plan` says of the next rollout."""
        simulation.publish_driver(self.site.registry, self._next_version)
        command = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("kubectl-rbln"),
            *("plan", "rbln-driver", "--version", self._next_version, "-o", "json"),
            env=self.site.plane.environ,
            stdout=asyncio.subprocess.PIPE,
        )
        printed, _ = await command.communicate()
        if command.returncode:
            raise RuntimeError(f"plan ended with {command.returncode}:\n{printed.decode()}")
        return orjson.loads(printed)

    async def roll_out(self, *beside: Coroutine[Any, Any, None]) -> Outcome:
        """`beside` begin with the change of version, and are recorded until they end."""
        site, version = self.site, self._next_version
        try:
            async with (
                asyncio.timeout(_PATIENCE),
                recording(site.cluster) as record,
                asyncio.TaskGroup() as tasks,
            ):
                started = time.monotonic()
                for each in beside:
                    tasks.create_task(each)
                await site.set_version(version)
                await site.until_on(version)
                seconds = time.monotonic() - started
                await site.until_settled()
        except TimeoutError:
            log = self._operator.process.log()[-4000:]
            raise RuntimeError(f"no end of the rollout in {_PATIENCE} s:\n{log}") from None
        self._finished += 1
        return Outcome(record, seconds)


@asynccontextmanager
async def new_rollouts(*, nodes: int, at_once: int) -> AsyncIterator[Rollouts]:
    async with new_cluster(thinned=True) as site:
        manage_driver = site.kubelets.init_steps[names.MANAGER_CONTAINER]

        async def load_slowly(pod: Pod, kubelets: Kubelets) -> None:
            await manage_driver(pod, kubelets)
            await asyncio.sleep(LOAD_SECONDS)

        site.kubelets.init_steps[names.MANAGER_CONTAINER] = load_slowly
        operator = Operator(site, probed=False)
        await site.cluster.namespace(WORKLOADS)
        await site.add_nodes(nodes, jobs=False)
        await operator.logged("Leading")
        await site.install(at_once)
        yield Rollouts(site, operator)
        await operator.stop()
