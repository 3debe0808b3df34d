"""What the maintenance operator objects to, shows, holds and leaves behind.

NVIDIA's operator uses the same finalizer and marks, so only requests that we served are touched.
"""

from collections.abc import Sequence, Set
from functools import partial

from rbln_operator import Client, View
from rbln_operator.commands import Chore, Lifecycle, RequestLine, list_if_served
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import encode
from rbln_operator.nodes import Edit, naming
from rbln_operator.runtime import Cache

from . import api
from .api import NodeMaintenance, Phase
from .installation import Installation
from .pools import MachineConfigPool, unpause
from .request import HOLDER, has_started, holds_on, is_over, phase_of, ready_condition
from .situation import in_phase


class MaintenanceLifecycle(Lifecycle):
    holder, reads = HOLDER, (View(NodeMaintenance),)

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    def requests(self, cache: Cache) -> list[RequestLine]:
        requests = sorted(cache.all(NodeMaintenance), key=lambda r: (not has_started(r), r.key))
        return [
            RequestLine(
                name=str(each.key),
                node=each.spec.node_name,
                requestor=each.spec.requestor_id,
                phase=ready.reason if ready else Phase.PENDING,
                message=ready.message if ready else "",
            )
            for each in requests
            for ready in [ready_condition(each.status)]
        ]

    async def objections(self, client: Client) -> list[str]:
        rivals = View(Pod, labels=api.NVIDIAS_OPERATOR, fields="status.phase=Running")
        if not (pods := await client.list(rivals)):
            return []
        return [
            f"NVIDIA's Maintenance Operator is running ({naming(str(pod.key) for pod in pods)}), "
            "and both would act on each request; stop it, or set maintenance.enabled=false"
        ]

    async def holds(self, client: Client, nodes: Sequence[Node]) -> dict[str, str]:
        held = {node.name: hold for node in nodes for hold in holds_on(node)}
        present = {node.name for node in nodes}
        for request in await list_if_served(client, NodeMaintenance):
            # One that is waiting may start before the operator has stopped.
            may_start = request.spec.node_name in present and not is_over(request)
            if may_start or api.FINALIZER in request.finalizers:
                held[request.spec.node_name] = f"NodeMaintenance {request.key}"
        for pool in await list_if_served(client, MachineConfigPool):
            if pool.is_marked:
                held[f"MachineConfigPool {pool.name}"] = "paused"
        return held

    async def chores(self, client: Client) -> list[Chore]:
        requests = await list_if_served(client, NodeMaintenance)
        needed = {each.labels.get(api.POOL_LABEL) for each in requests if not _is_ours(each)}
        return [
            Chore(each, "give up its node; remove our finalizer", partial(_reset, client, each))
            for each in requests
            if _is_ours(each)
        ] + [
            Chore(pool, "unpause", partial(unpause, client, pool))
            for pool in await list_if_served(client, MachineConfigPool)
            if pool.is_marked and pool.name not in needed
        ]

    def release(self, node: Node, selected: Set[str]) -> Edit:
        return self._installation.released(node, holds) if (holds := holds_on(node)) else Edit()


def _is_ours(request: NodeMaintenance) -> bool:
    is_unmarked_yet = phase_of(request) is Phase.SCHEDULED and not request.finalizers
    return api.SERVED in request.annotations or is_unmarked_yet


async def _reset(client: Client, request: NodeMaintenance) -> None:
    """It must not read as Ready once its node is back in service. The next operator starts anew."""
    if has_started(request):
        status = in_phase(request, Phase.PENDING, "`rbln-operator cleanup` gave the node back")
        patch = {"conditions": encode(status.conditions), "waitForCompletion": None, "drain": None}
        request = await client.patch(
            request, {"status": patch}, subresource="status", if_unchanged=True
        )
    metadata = {
        "finalizers": [each for each in request.finalizers if each != api.FINALIZER],
        "labels": {api.POOL_LABEL: None},
        "annotations": dict.fromkeys([api.SERVED, *api.PROGRESS_NOTES]),
    }
    await client.patch(request, {"metadata": metadata}, if_unchanged=True)
