"""What every scenario has: a cluster, an operator, and a fleet on the old driver."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack

from attrs import frozen

from rbln_operator.kinds import Node
from rbln_operator.runtime import Mirror
from rbln_operator.testing import (
    Cluster,
    ClusterError,
    ControlPlane,
    Kubelets,
    Process,
    Registry,
)

from ...rbln import KINDS, simulation
from ...rbln.keys import KEYS
from .screen import PODS_BY_NODE, Row, Screen, rows

NODES = [f"npu-{number:02}" for number in range(1, 13)]
OLD, NEW = "3.0.0", "3.1.0"
LIMIT = 4
NAMESPACE = "rbln-system"
_PATIENCE = 120


@frozen(kw_only=True)
class Scenario:
    policy: Mapping[str, object]
    """The `upgradePolicy`, besides `autoUpgrade` and the limit."""
    play: Callable[["Demo"], Awaitable[list[str]]]
    """Returns what went wrong."""
    moral: str
    """What is said if nothing did."""
    things_to_try: Sequence[str]
    labels_of: Callable[[str], Mapping[str, str]] = lambda _: {}
    """A node's, by its name."""


async def tell(scenario: Scenario, screen: Screen, *, keep: bool = False) -> bool:
    """Whether it went right."""
    screen.say("The control plane and the operator are real. The nodes and NPUs are simulated.")
    screen.say("Starting etcd, the API server, the controller manager and the scheduler")
    async with AsyncExitStack() as stack:
        control_plane = stack.enter_context(ControlPlane())
        cluster = await stack.enter_async_context(Cluster(control_plane))
        registry = await stack.enter_async_context(Registry())
        kubelets = await stack.enter_async_context(
            Kubelets(control_plane, start_seconds=0.5, stop_seconds=0.4)
        )
        await cluster.install(*KINDS, simulation.NodeFeatureRule)
        await cluster.namespace(NAMESPACE)
        seen = await stack.enter_async_context(cluster.mirror(Node, PODS_BY_NODE, *KINDS))
        demo = Demo(screen, cluster, registry, kubelets, seen, _start_operator(control_plane))
        await demo.install(scenario)
        violations = await scenario.play(demo)
        for violation in violations:
            screen.say(f"WRONG: {violation}", "bold red")
        if not violations:
            screen.say(scenario.moral, "green")
        if keep:
            await demo.linger(scenario.things_to_try)
        return not violations


def _start_operator(control_plane: ControlPlane) -> Process:
    command = [sys.executable, "-m", "rbln_controllers.cli", "run", "--health-probe-bind-address=0"]
    env = control_plane.environ | {"OPERATOR_NAMESPACE": NAMESPACE}
    return control_plane.spawn(command, name="operator", env=env)


@frozen
class Demo:
    screen: Screen
    cluster: Cluster
    registry: Registry
    kubelets: Kubelets
    seen: Mirror
    operator: Process

    async def install(self, scenario: Scenario) -> None:
        self.screen.say(
            f"Installing driver {OLD} on {len(NODES)} nodes, each with an NPU job and a web server"
        )
        cluster, registry = self.cluster, self.registry
        simulation.play_vendor_containers(self.kubelets)
        for version in (OLD, NEW):
            simulation.publish_driver(registry, version)
        for name in NODES:
            await simulation.add_npu_node(self.kubelets, name, labels=scenario.labels_of(name))
            await cluster.create(simulation.job_manifest(registry, f"train-{name}", name))
            await cluster.create(simulation.job_manifest(registry, f"web-{name}", name, npus=0))
        await cluster.create(
            simulation.policy_manifest(
                registry, autoUpgrade=True, maxParallelUpgrades=LIMIT, **scenario.policy
            )
        )
        await self.set_version(OLD)
        await self.until_all(f"driver {OLD} to be ready", lambda row: row.is_serving(OLD))

    async def set_version(self, version: str) -> None:
        await self.cluster.apply(simulation.driver_manifest(self.registry, version))

    async def end_job(self, node: str) -> None:
        """It ends by itself, and nothing starts it again."""
        await self.cluster.kubectl("delete", "replicaset", f"train-{node}", "--cascade=orphan")
        for pod in self.kubelets.pods_on(node):
            if pod.name.startswith("train-"):
                await self.kubelets.finish(pod)

    async def linger(self, things_to_try: Sequence[str]) -> None:
        control_plane = self.cluster.control_plane
        kubectl = control_plane.binary("kubectl")
        self.screen.say("\nThe cluster stays up until you press Ctrl-C. In another terminal:")
        for command in (
            f"export KUBECONFIG={shlex.quote(str(control_plane.kubeconfig))}",
            f'export PATH={shlex.quote(str(kubectl.parent))}:"$PATH"',
            f"kubectl get nodes -L {KEYS.state}",
            *things_to_try,
            f"tail -f {shlex.quote(str(self.operator.log_file))}",
        ):
            self.screen.offer(command)
        await asyncio.Event().wait()

    def all_are(self, is_there: Callable[[Row], bool]) -> bool:
        return sum(map(is_there, rows(self.seen))) == len(NODES)

    async def until_all(self, what: str, is_there: Callable[[Row], bool]) -> None:
        await self.until(what, lambda: self.all_are(is_there))

    async def until(self, what: str, condition: Callable[[], object]) -> None:
        for _ in range(_PATIENCE):
            try:
                await self.seen.until(condition, timeout=1)
                return
            except TimeoutError:
                if self.operator.poll() is not None:
                    break
        last_words = (self.operator.log().splitlines() or ["nothing"])[-1]
        raise ClusterError(f"gave up waiting for {what}; the operator last said {last_words}")
