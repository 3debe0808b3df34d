"""The labels and annotations of a rollout, which the driver's reconciler reads as well."""

from attrs import evolve

from rbln_operator.kinds import Node
from rbln_operator.rollout import Keys

from . import names

_CONVENTIONAL = Keys.with_prefix("rebellions.ai/npu-driver-upgrade")
KEYS = evolve(
    _CONVENTIONAL,
    holder="driver-upgrade",
    claims=evolve(
        _CONVENTIONAL.claims,
        cleared=("rebellions.ai/npu-pod-eviction-blocked",),
        at_work=names.PARTITIONING,
    ),
)


def labels_but_state(node: Node) -> dict[str, str]:
    """For those whom a rollout's steps do not concern. They are most of what happens to a node."""
    # Twenty times as quick as `dict()` of a read-only mapping.
    labels: dict[str, str] = node.labels.copy()  # type: ignore[attr-defined]
    labels.pop(KEYS.state, None)
    return labels
