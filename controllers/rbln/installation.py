"""What the four reconcilers share: settings, and the views that they cache."""

from attrs import field, frozen

from rbln_operator import Index, View
from rbln_operator.kinds import DaemonSet, Pod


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
