"""The values of a node's upgrade state label. Every accelerator uses the same ones."""

from enum import StrEnum

from ..kinds import Node
from ._cordon import holders

HOLDS_SLOT = "holds-slot"
"""The value of an accelerator's annotation on a node that it has left without a working driver."""


class State(StrEnum):
    UNKNOWN = "unknown"
    QUEUED = "upgrade-required"
    CORDON = "cordon-required"
    WAIT_FOR_JOBS = "wait-for-jobs-required"
    EVICTION = "pod-deletion-required"
    DRAIN = "drain-required"
    REBOOT = "node-reboot-required"
    RESTART = "pod-restart-required"
    VALIDATION = "validation-required"
    UNCORDON = "uncordon-required"
    DONE = "upgrade-done"
    SKIPPED = "upgrade-skipped"
    FAILED = "upgrade-failed"

    @property
    def is_in_flight(self) -> bool:
        """Whether a node in this state is being upgraded: admitted, and without an outcome yet."""
        return self in _IN_FLIGHT


_IN_FLIGHT = frozenset(State) - {
    *(State.UNKNOWN, State.QUEUED, State.DONE, State.SKIPPED, State.FAILED)
}


def upgrade_in_flight(node: Node) -> State | None:
    """The state of the node's upgrade, if any accelerator on this library is upgrading it.

    Such an upgrade is among the node's holders. Other vendors' operators use the same values
    without being holders, and may themselves be waiting for a NodeMaintenance.
    """
    found = _IN_FLIGHT.intersection(node.labels.values()) if holders(node) else None
    return State(min(found)) if found else None


def is_taken(node: Node) -> bool:
    """Whether anybody has the node out of service, as its holder or by having taken its driver."""
    return bool(holders(node)) or HOLDS_SLOT in node.annotations.values()
