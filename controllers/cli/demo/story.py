"""What the demo does: install a driver, change its version, retry a skipped node, and check."""

import asyncio
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from attrs import frozen

from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Manifest
from rbln_operator.rollout import State
from rbln_operator.testing import (
    Cluster,
    ClusterError,
    ControlPlane,
    Kubelets,
    Mirror,
    Process,
    Registry,
)

from ...rbln import KINDS, simulation
from ...rbln.api import RBLNClusterPolicy
from ...rbln.upgrade import KEYS
from ...rbln.witness import judge
from .screen import PODS_BY_NODE, Row, Screen, rows

NODES = [f"npu-{number:02}" for number in range(1, 13)]
GUARDED = "npu-07"
OLD, NEW = "3.0.0", "3.1.0"
LIMIT = 4
NAMESPACE = "rbln-system"
_EVICTION_SECONDS = 4
_PATIENCE = 120


async def tell(*, keep: bool) -> bool:
    """Whether the rollout went right."""
    screen = Screen(NEW)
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
        seen = await stack.enter_async_context(
            cluster.mirror(Node, PODS_BY_NODE, RBLNClusterPolicy)
        )
        story = _Story(screen, cluster, registry, seen, _start_operator(control_plane))
        await story.install(kubelets)
        went_right = await story.roll_out()
        if keep:
            await story.linger()
        return went_right


def _start_operator(control_plane: ControlPlane) -> Process:
    command = [sys.executable, "-m", "rbln_controllers.cli", "run", "--health-probe-bind-address=0"]
    env = control_plane.environ | {"OPERATOR_NAMESPACE": NAMESPACE}
    return control_plane.spawn(command, name="operator", env=env)


@frozen
class _Story:
    screen: Screen
    cluster: Cluster
    registry: Registry
    seen: Mirror
    operator: Process

    async def install(self, kubelets: Kubelets) -> None:
        self.screen.say(f"Installing driver {OLD} on {len(NODES)} nodes")
        cluster, registry = self.cluster, self.registry
        simulation.play_vendor_containers(kubelets)
        for version in (OLD, NEW):
            simulation.publish_driver(registry, version)
        for name in NODES:
            await simulation.add_npu_node(kubelets, name)
            await cluster.create(simulation.job_manifest(registry, f"train-{name}", name))
            await cluster.create(simulation.job_manifest(registry, f"web-{name}", name, npus=0))
        await cluster.create(
            simulation.policy_manifest(
                registry,
                autoUpgrade=True,
                maxParallelUpgrades=LIMIT,
                podDeletion={"timeoutSeconds": _EVICTION_SECONDS},
            )
        )
        await cluster.apply(simulation.driver_manifest(registry, OLD))
        await self._until(f"driver {OLD} to be ready", lambda row: row.is_serving(OLD))

    async def roll_out(self) -> bool:
        say, cluster = self.screen.say, self.cluster
        budget = await cluster.create(_budget_for(f"train-{GUARDED}"))
        say(f"Each node runs an NPU job and a web server. A budget guards the job on {GUARDED}.")
        say(f"Setting spec.version to {NEW}, with maxParallelUpgrades: {LIMIT}")
        started = time.monotonic()
        async with cluster.history(Node, Pod) as history:
            with self.screen.showing(self.seen):
                await cluster.apply(simulation.driver_manifest(self.registry, NEW))
                await self._until("the first pass", lambda r: r.is_serving(NEW) or r.is_skipped)
                skipped = [node for node in self.seen.all(Node) if _is_skipped(node)]
                await cluster.delete(budget)
                for node in skipped:
                    say(f"{node.name} was skipped: {node.annotations[KEYS.skip_reason]}")
                    say(f"Removing the budget, and annotating {node.name} {KEYS.requested}=true")
                    await cluster.patch(
                        node, {"metadata": {"annotations": {KEYS.requested: "true"}}}
                    )
                await self._until("the retry", lambda row: row.is_serving(NEW))
            verdict = judge(await history.so_far(), limit=LIMIT, namespace=NAMESPACE)

        if GUARDED not in (node.name for node in skipped):
            verdict.violations.append(f"{GUARDED} was emptied in spite of its budget")
        say(f"All {len(NODES)} nodes run {NEW}, after {time.monotonic() - started:.0f} s.")
        say(f"At most {verdict.most_out} were out of service at once; the limit was {LIMIT}.")
        say(f"{len(verdict.evicted)} pods were evicted, and {len(skipped)} node(s) needed a retry.")
        for violation in verdict.violations:
            say(f"WRONG: {violation}")
        if not verdict.violations:
            say("By the API server's record, no driver left a busy node and no web server moved.")
        return not verdict.violations

    async def linger(self) -> None:
        control_plane = self.cluster.control_plane
        kubectl = control_plane.binary("kubectl")
        revert = shlex.quote(f'{{"spec":{{"version":"{OLD}"}}}}')
        for line in (
            "\nThe cluster stays up until you press Ctrl-C. In another terminal:",
            f"  export KUBECONFIG={shlex.quote(str(control_plane.kubeconfig))}",
            f'  export PATH={shlex.quote(str(kubectl.parent))}:"$PATH"',
            f"  kubectl get nodes -L {KEYS.state}",
            f"  kubectl patch rblndriver rbln-driver --type merge -p {revert}",
            f"  tail -f {shlex.quote(str(self.operator.log_file))}",
        ):
            self.screen.say(line)
        await asyncio.Event().wait()

    async def _until(self, what: str, is_there: Callable[[Row], bool]) -> None:
        def all_are_there() -> bool:
            return sum(map(is_there, rows(self.seen))) == len(NODES)

        for _ in range(_PATIENCE):
            try:
                await self.seen.until(all_are_there, timeout=1)
                return
            except TimeoutError:
                if self.operator.poll() is not None:
                    break
        last_words = (self.operator.log().splitlines() or ["nothing"])[-1]
        raise ClusterError(f"gave up waiting for {what}; the operator last said {last_words}")


def _is_skipped(node: Node) -> bool:
    return KEYS.state_of(node) is State.SKIPPED


def _budget_for(app: str) -> Manifest:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "default", "name": "keep-training"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    }
