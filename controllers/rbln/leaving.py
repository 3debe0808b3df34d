"""What the RBLN operator objects to, holds, and leaves on nodes."""

from collections.abc import Sequence, Set
from functools import partial

from rbln_operator import Client
from rbln_operator.kinds import Node
from rbln_operator.nodes import Cordon, Edit
from rbln_operator.rollout import State

from ..lifecycle import Chore, Lifecycle, deleting_errands
from . import names, placement, switch
from .driver.pools import PLATFORM
from .driver.routing import TIE
from .keys import KEYS

_AT_REST = (State.UNKNOWN, State.QUEUED, State.DONE, State.SKIPPED)
# The skip label, a request and the marks of other programs are not ours to remove.
_NOTES = (*KEYS.notes, names.UPGRADE_ENABLED, placement.NEXT, TIE, f"rbln-operator/{names.WARNER}")


class RblnLifecycle(Lifecycle):
    # We set none. An early build of the vendor's operator set this one.
    finalizers = ("rebellions.ai/clusterpolicy-cleanup",)

    async def objections(self, client: Client) -> list[str]:
        return await switch.objections(client)

    async def holds(self, client: Client, nodes: Sequence[Node]) -> dict[str, str]:
        return {
            node.name: KEYS.state_of(node).value
            for node in nodes
            if KEYS.holds_slot(node) or _is_next(node)
        }

    async def chores(self, client: Client) -> list[Chore]:
        # The vendor's operator rewrites a DaemonSet only if this hash is not the one it expects.
        # Ours may be, and our selector would then stay.
        unstamp = {"metadata": {"annotations": {names.TEMPLATE_HASH: None}}}
        what = f"remove the annotation {names.TEMPLATE_HASH}"
        stamped = [
            Chore(each, what, partial(client.patch, each, unstamp))
            for each in await client.list(switch.DRIVER_SETS)
            if names.POOL in each.node_selector and names.TEMPLATE_HASH in each.annotations
        ]
        return stamped + await deleting_errands(client, KEYS.prepull)

    def release(self, node: Node, selected: Set[str]) -> Edit:
        cordon = Cordon.of(
            node,
            KEYS.claims,
            adopt=node.annotations.get(names.UPGRADE_ENABLED) == "true",
            inherit=KEYS.state_of(node) not in (*_AT_REST, State.CORDON),
        )
        leave = cordon.left_by if KEYS.requestor_mode in node.annotations else cordon.released_by
        # Any other value of a deploy label is an administrator's choice.
        deployed = [
            key
            for key, value in node.labels.items()
            if key.startswith(names.DEPLOY) and key != names.DEPLOY_SKIP
            if value in ("true", names.PAUSED)
        ]
        labels = [KEYS.state, names.NPU_PRESENT, names.OWNER, names.POOL, *deployed]
        notes = _NOTES if names.POOL in selected else (*_NOTES, PLATFORM)
        return leave(KEYS.holder).edit | Edit(
            labels=dict.fromkeys(labels), annotations=dict.fromkeys(notes)
        )


def _is_next(node: Node) -> bool:
    """Between two nodes' turns nothing is held, but one may be before the operator has stopped."""
    return (
        KEYS.state_of(node) is State.QUEUED
        and node.ready
        and node.labels.get(KEYS.skip) != "true"
        and node.annotations.get(names.UPGRADE_ENABLED) == "true"
    )
