"""A rollout's progress, as a status block."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from attrs import frozen

from ...kube import EMPTY, Schema

_Nodes: TypeAlias = Annotated[int, Schema(format="int32")]


@frozen(kw_only=True)
class Progress:
    """How far the rollout has come. Each managed node is counted once."""

    total: _Nodes
    """Managed nodes."""
    done: _Nodes
    """In service, with nothing left to do."""
    in_progress: _Nodes
    """Between admission and the uncordon."""
    pending: _Nodes
    """Waiting for their turn, or for their driver to be Ready."""
    skipped: _Nodes
    """In service on the old driver, because they could not be emptied."""
    failed: _Nodes
    """Out of service, because the new driver did not come up."""
    state: Literal["InProgress", "Degraded", "PartiallyComplete", "Complete"] | None = None
    progress: str = ""
    """Such as `12/40 (2 skipped)`."""
    last_transition_time: datetime | None = None
    """When one of the counts above last changed."""
    reasons: Mapping[str, _Nodes] = EMPTY
    """By the code of their reason, the nodes that were skipped, or failed an upgrade or a soak."""
    waiting: Mapping[str, _Nodes] = EMPTY
    """By the code of what they wait for, the nodes that wait."""
    refusals: Mapping[str, str] = EMPTY
    """What the server says against the pods of `DaemonSet/<name>`, or against an `admission`."""
    zone: str | None = None
    """The value of `topologyKey` whose nodes have their turn."""
