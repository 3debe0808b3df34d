"""What the Ascend operator holds, and leaves on nodes."""

from collections.abc import Sequence, Set

from rbln_operator import Client
from rbln_operator.kinds import Node
from rbln_operator.nodes import Cordon, Edit
from rbln_operator.rollout import State

from ..lifecycle import Chore, Lifecycle, deleting_errands
from .names import KEYS, REBOOT, WARNER


class AscendLifecycle(Lifecycle):
    async def holds(self, client: Client, nodes: Sequence[Node]) -> dict[str, str]:
        return {node.name: KEYS.state_of(node).value for node in nodes if _is_held_or_next(node)}

    async def chores(self, client: Client) -> list[Chore]:
        """One that has yet to run would reboot a node that is back in service."""
        return await deleting_errands(client, REBOOT.required)

    def release(self, node: Node, selected: Set[str]) -> Edit:
        """The labels from discovery stay: they may as well be set by hand, or by other software."""
        if not (KEYS.has_state(node) or KEYS.holds_slot(node) or REBOOT.loaded in node.annotations):
            return Edit(annotations={f"rbln-operator/{WARNER}": None})
        spent = [REBOOT.approval] if REBOOT.clock in node.annotations else []
        return Cordon.of(node, KEYS.claims).released_by(KEYS.holder).edit | Edit(
            labels=dict.fromkeys([KEYS.state, REBOOT.required]),
            annotations=dict.fromkeys([*KEYS.notes, *spent, f"rbln-operator/{WARNER}"]),
        )


def _is_held_or_next(node: Node) -> bool:
    may_start = node.ready and node.labels.get(KEYS.skip) != "true"
    return KEYS.holds_slot(node) or (KEYS.state_of(node) is State.QUEUED and may_start)
