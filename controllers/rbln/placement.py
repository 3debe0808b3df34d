"""Which RBLNDriver and pool a node belongs to, and a change of them that waits for the rollout.

Driver DaemonSets select on these two labels, so changing either deletes the node's driver pod.
While `autoUpgrade` is on, routing therefore only notes the change in an annotation, and the
upgrade makes it once the node is cordoned and empty.
"""

from typing import NamedTuple

from rbln_operator.kinds import Node

from . import names

NEXT = "rebellions.ai/npu.driver.next"


class Placement(NamedTuple):
    """Empty where the node has none."""

    owner: str = ""
    pool: str = ""

    def __str__(self) -> str:
        return f"{self.owner}/{self.pool}"

    @property
    def labels(self) -> dict[str, str | None]:
        return {names.OWNER: self.owner or None, names.POOL: self.pool or None}


def present(node: Node) -> Placement:
    return Placement(node.labels.get(names.OWNER, ""), node.labels.get(names.POOL, ""))


def pending(node: Node) -> Placement | None:
    """Where the node is to move when the rollout reaches it."""
    owner, slash, pool = node.annotations.get(NEXT, "").partition("/")
    return Placement(owner, pool) if slash and (owner, pool) != present(node) else None
