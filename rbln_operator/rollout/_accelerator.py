"""What the engine needs to be told about one vendor's driver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..kinds import DaemonSet, Node, Pod
from ..kube import View
from ..nodes import Devices, Edit, Workload
from ..runtime import Cache, Context, Index, Requeue
from ..runtime._predicates import Predicate
from ._facts import Revision
from ._policy import UpgradePolicy
from ._report import Survey
from ._states import Keys


class Settings(NamedTuple):
    policy: UpgradePolicy
    devices: Devices


class Input(NamedTuple):
    """Objects that `settings` or `held_back` read. Every node is looked at when one changes."""

    view: View[Any]
    when: Predicate[Any]


class Accelerator(ABC):
    """A driver that runs as the pods of `OnDelete` DaemonSets, and is proved by validator pods."""

    keys: Keys
    daemon_sets: View[DaemonSet]
    """Holds the driver's. Their namespace is also the ledger's."""
    pods_by_node: Index[Pod]
    """Holds the driver's pods and the validator's."""
    driver_labels: str
    """A selector for the driver's DaemonSets and pods."""
    validator_labels: str
    companion_labels: str = ""
    """For DaemonSets and pods that must also be Ready on a canary, if there are any."""
    resource_prefixes: tuple[str, ...]
    """As in `Devices`. Nodes with fewer pods that ask for such a resource go first."""
    inputs: Sequence[Input]
    reports_on: View[Any]
    """The objects in whose status `publish` writes."""

    @abstractmethod
    def settings(self, cache: Cache) -> Settings | None:
        """None while that cannot be told; the engine then touches nothing."""

    @abstractmethod
    def revision(self, obj: Pod | DaemonSet) -> Revision:
        """What a driver pod runs, or a DaemonSet's new pods would."""

    @abstractmethod
    def manages(self, node: Node) -> bool:
        """A node that stops being managed is released, whatever its state."""

    @abstractmethod
    async def publish(self, survey: Survey | None, ctx: Context) -> Requeue | None:
        """Write the rollout's status, or with None remove it. See `Survey.report`."""

    def expects_driver(self, node: Node) -> bool:
        """Whether a managed node that has no driver pod should get one."""
        return True

    def is_own(self, pod: Workload) -> bool:
        """The operator's pod and its operands' are never evicted or waited for."""
        return False

    def held_back(self, node: Node, daemon_set: DaemonSet, cache: Cache) -> str:
        """What must happen before the node gets a new pod of this DaemonSet, if anything."""
        return ""

    def driver_of(self, daemon_set: DaemonSet) -> str:
        """A failure halts the pools that share this name."""
        return daemon_set.controller.name if daemon_set.controller else daemon_set.name

    def is_trusted(self, daemon_set: DaemonSet) -> bool:
        """Whether its revision needs no canary, as after a rollback."""
        return False

    def move(self, node: Node) -> Edit | None:
        """The relabelling that takes the node to another DaemonSet, once it is safe."""
        return None

    def moved(self, before: Node, after: Node, ctx: Context) -> None:  # noqa: B027
        """The `move` has been made."""
