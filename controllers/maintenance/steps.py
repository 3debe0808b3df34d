"""What a request's next step depends on, and what that step can be."""

from collections.abc import Mapping
from typing import TypeAlias

from attrs import frozen

from rbln_operator.kinds import Node
from rbln_operator.kube import EMPTY, Manifest
from rbln_operator.nodes import Budget, Edit, Ledger, NodeDrain, Refusal, Workload

from .api import NodeMaintenance, RequestStatus
from .config import Config
from .drain import Attempt


@frozen(kw_only=True)
class PoolFacts:
    """The node's MachineConfigPool. `name` and `obstacle` are empty if it has none."""

    name: str = ""
    obstacle: str = ""
    """What must happen before it is paused for us."""
    watched: bool = True
    """An event will tell when the obstacle has gone."""


@frozen(kw_only=True)
class Facts:
    request: NodeMaintenance
    node: Node | None
    now: float
    """Unix seconds."""
    config: Config = Config()
    in_the_way: str | None = ""
    """What the scheduler last said of this request; None before its first pass."""
    is_crowded: bool = False
    """So many requests are for this node that they are not told who has it."""
    ledger: Ledger | None = None
    """Read only for a request that has started, and that its node does not list."""
    rivals: bool = False
    """Likewise: another request that exists holds the node."""
    pool: PoolFacts = PoolFacts()
    pods: tuple[Workload, ...] = ()
    """The unfinished pods on the node, the operator's own included."""
    own_controller: str = ""
    """The UID of what runs the operator's pods."""
    budgets: tuple[Budget, ...] = ()
    attempt: Attempt | None = None
    refusals: Mapping[str, Refusal] = EMPTY
    awaits_return: float = 0
    """The seconds for which an evicted pod that tolerates the cordon may yet be replaced here."""


@frozen
class Rest:
    pass


@frozen
class PatchMetadata:
    """Patch the request's metadata, on condition that the request is unchanged."""

    metadata: Manifest


@frozen
class AddOwner:
    """Make the node an owner of the request, so that the request goes with it."""

    node: Node


@frozen
class EditNode:
    node: Node
    edit: Edit


@frozen
class SetStatus:
    """Make this the status, and evict these pods."""

    status: RequestStatus
    until: float | None = None
    """When to look again, if nothing happens before."""
    evict: NodeDrain | None = None
    trusts_pods: bool = False
    """The phase changes because of which pods there are, and a cache cannot vouch for that."""
    staying: tuple[Workload, ...] = ()
    """Pods that the filters match but that no drain removes."""


@frozen
class BeginDrain:
    """Make this the status, and start a new attempt's clock."""

    status: RequestStatus
    attempt: Attempt
    failure: str = ""
    """Why the last attempt ended."""


@frozen
class Expire:
    pass


Step: TypeAlias = Rest | PatchMetadata | AddOwner | EditNode | SetStatus | BeginDrain | Expire
