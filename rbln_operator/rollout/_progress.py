"""A rollout's progress, as a status block."""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from attrs import frozen

from ..kube import Schema

_Nodes: TypeAlias = Annotated[int, Schema(format="int32")]


@frozen(kw_only=True)
class Progress:
    """How far the rollout has come. Each managed node is counted once."""

    total: _Nodes
    done: _Nodes
    in_progress: _Nodes
    pending: _Nodes
    skipped: _Nodes
    failed: _Nodes
    state: Literal["InProgress", "Degraded", "PartiallyComplete", "Complete"] | None = None
    progress: str = ""
    """Such as `12/40 (2 skipped)`."""
    last_transition_time: datetime | None = None
    """When a count last changed."""
