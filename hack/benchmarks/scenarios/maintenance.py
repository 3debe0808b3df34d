"""How soon a request for an idle node is Ready, its node given back, and its expiry carried out.

The operator is the installed command, on a local control plane with simulated kubelets. Times are
those that a requestor sees: from sending its request to the arrival of the watch event.
"""

import statistics
import sys
import time
from datetime import datetime
from pathlib import Path

from rbln_controllers.maintenance import KINDS, api
from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.kube import find_condition
from rbln_operator.runtime import Mirror
from rbln_operator.testing import Cluster, ControlPlane, Kubelets

from ..measuring import Figures

NAMESPACE, NODE = "rbln-system", "idle"
ROUNDS, EXPIRIES, LIFETIME = 30, 3, 1


async def measure() -> Figures:
    with ControlPlane() as plane:
        async with Cluster(plane) as cluster, Kubelets(plane) as kubelets:
            await cluster.install(*KINDS)
            await cluster.namespace(NAMESPACE)
            await kubelets.add_node(NODE)
            command = Path(sys.executable).with_name("rbln-operator")
            flags = ["--controllers=maintenance", "--health-probe-bind-address=0"]
            own = {"KUBECONFIG": str(plane.kubeconfig_for("operator"))}
            own["OPERATOR_NAMESPACE"] = NAMESPACE
            plane.spawn([command, "run", *flags], name="operator", env={**plane.environ, **own})

            async with cluster.mirror(Node, api.NodeMaintenance) as seen:
                await _round(cluster, seen, "waits-for-the-operator-to-start")
                times = [await _round(cluster, seen, f"round-{n}") for n in range(ROUNDS)]
                spec = api.ConfigSpec(max_node_maintenance_time_seconds=LIFETIME)
                await cluster.create(
                    api.MaintenanceOperatorConfig(Key(NAMESPACE, "default"), spec=spec)
                )
                late = [await _expiry(cluster, seen, f"expiry-{n}") for n in range(EXPIRIES)]

    ready, released = zip(*times, strict=True)
    for title, seconds in (
        ("until Ready", ready),
        ("until released", released),
        ("expiry late", late),
    ):
        yield f"{title}: median, ms", statistics.median(seconds) * 1000
        yield f"{title}: longest, ms", max(seconds) * 1000


async def _ask(cluster: Cluster, seen: Mirror, name: str) -> api.NodeMaintenance:
    spec = api.RequestSpec(requestor_id="benchmark", node_name=NODE, drain_spec=api.DrainSpec())
    request = await cluster.create(api.NodeMaintenance(Key("default", name), spec=spec))

    def is_ready() -> bool:
        now = seen.get(api.NodeMaintenance, request.key)
        ready = find_condition(now.status.conditions, api.READY) if now and now.status else None
        return ready is not None and ready.status == "True"

    await seen.until(is_ready)
    return request


async def _until_gone(seen: Mirror, request: api.NodeMaintenance) -> None:
    await seen.until(lambda: seen.get(api.NodeMaintenance, request.key) is None)
    await seen.until(lambda: not any(node.unschedulable for node in seen.all(Node)))


async def _round(cluster: Cluster, seen: Mirror, name: str) -> tuple[float, float]:
    asked = time.perf_counter()
    request = await _ask(cluster, seen, name)
    ready = time.perf_counter()
    await cluster.delete(request)
    await _until_gone(seen, request)
    return ready - asked, time.perf_counter() - ready


async def _expiry(cluster: Cluster, seen: Mirror, name: str) -> float:
    """How long after its `ready-time` and lifetime the request was gone and the node open."""
    request = await _ask(cluster, seen, name)

    def ready_time() -> str | None:
        now = seen.get(api.NodeMaintenance, request.key)
        return now.annotations.get(api.READY_CLOCK) if now else None

    due = datetime.fromisoformat(await seen.until(ready_time)).timestamp() + LIFETIME
    await _until_gone(seen, request)
    return time.time() - due
