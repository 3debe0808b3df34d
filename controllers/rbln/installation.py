"""What the four reconcilers share: settings, the views that they cache, and the active policy."""

from datetime import UTC, datetime
from typing import TypeVar

from attrs import field, frozen

from rbln_operator import Index, Resource, View
from rbln_operator.kinds import DaemonSet, Pod
from rbln_operator.runtime import Cache

from .api import RBLNClusterPolicy

_Policy = TypeVar("_Policy", bound=Resource)


@frozen(kw_only=True)
class Installation:
    namespace: str
    """Where the operands run."""
    openshift: bool = False
    image_check: bool = True
    """Ask the registry whether a driver image exists before using it."""
    own_pod: str = ""
    """The operator's pod in that namespace, if it runs in one."""

    daemon_sets: View[DaemonSet] = field(init=False)
    pods: View[Pod] = field(init=False)
    pods_by_node: Index[Pod] = field(init=False)

    @daemon_sets.default
    def _daemon_sets(self) -> View[DaemonSet]:
        return View(DaemonSet, namespace=self.namespace)

    @pods.default
    def _pods(self) -> View[Pod]:
        return View(Pod, namespace=self.namespace, fields="status.phase!=Succeeded")

    @pods_by_node.default
    def _pods_by_node(self) -> Index[Pod]:
        return Index(self.pods, lambda pod: [pod.node])


def oldest(policies: list[_Policy]) -> _Policy | None:
    """The policy that counts: the oldest, then by name, so the same after every restart."""
    living = (policy for policy in policies if not policy.terminating)
    return min(living, key=lambda p: (p.creation_time or datetime.now(UTC), p.name), default=None)


def active_policy(cache: Cache) -> RBLNClusterPolicy | None:
    return oldest(cache.all(RBLNClusterPolicy))
