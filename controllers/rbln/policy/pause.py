"""Ends the pause of a node's operands that a driver manager has left behind.

Ending a pause that a manager still needs stops the node for good: the operands return and wait
for the driver, and the manager waits for them to go. So a manager's `terminated` is not enough.
After a reboot a pod's status keeps that for a while, though the manager runs again.
"""

import asyncio
from collections.abc import Iterable, Sequence
from enum import IntEnum

from rbln_operator import Context, Key, Requeue, View
from rbln_operator.kinds import Node, Pod

from .. import names
from ..installation import Installation

_STATUS_LAG_SECONDS = 15.0


class Manager(IntEnum):
    """What a pod's status tells of its driver manager, from the least assuring."""

    MAY_RUN = 0
    SEEMS_OVER = 1
    """The pod is Ready, as it also seems to be in the first moments after a quick reboot."""
    OVER = 2


def manager_of(pod: Pod) -> Manager | None:
    if not any(each.name == names.MANAGER_CONTAINER for each in pod.init_containers):
        return None
    if pod.phase in ("Succeeded", "Failed"):
        return Manager.OVER
    return Manager.SEEMS_OVER if pod.ready else Manager.MAY_RUN


def managers_of(pods: Iterable[Pod]) -> Manager:
    """With no such pod, the next may be about to start."""
    found = (manager_of(pod) for pod in pods)
    return min((each for each in found if each is not None), default=Manager.MAY_RUN)


class Pauses:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._doubted_until: dict[Key, float] = {}

    async def end_if_abandoned(
        self, node: Node, paused: Sequence[str], ctx: Context
    ) -> Requeue | None:
        """`paused` are the node's deploy labels that are paused, if any."""
        now = asyncio.get_running_loop().time()
        due = self._doubted_until.pop(node.key, now + _STATUS_LAG_SECONDS)
        managers = managers_of(ctx.cache.find(self._installation.pods_by_node, node.name))
        if not paused or managers is Manager.MAY_RUN:
            return None
        if managers is Manager.OVER and names.OWNER in node.labels:
            return None  # the next driver pod's manager may take the pause over at any moment
        if managers is Manager.SEEMS_OVER and now < due:
            self._doubted_until[node.key] = due
            return Requeue(after=due - now)
        if await ctx.client.get(Node, node.key) != node:
            return Requeue()  # the watch of nodes is behind
        live = View(
            Pod, namespace=self._installation.namespace, fields=f"spec.nodeName={node.name}"
        )
        if managers_of(await ctx.client.list(live)) >= managers:
            # After a conflict the pods must be read again too, as the pause may be a new one.
            resume = {"metadata": {"labels": dict.fromkeys(paused, "true")}}
            await ctx.client.patch(node, resume, if_unchanged=True)
            ctx.log.info("Ended a pause that the driver manager left behind", node=node.name)
        return None
