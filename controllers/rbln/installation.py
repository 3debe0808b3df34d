"""What the four reconcilers share: settings, and the views that they cache."""

from attrs import field, frozen

from rbln_operator import Index, View
from rbln_operator.kinds import DaemonSet, Pod
from rbln_operator.rollout import Verdicts

from ..coverage import TaintedNodes
from . import names
from .keys import KEYS

# They neither manage a driver nor prove one, so their DaemonSets' counts are all that we need.
_UNREAD_OPERANDS = (
    "container-toolkit",
    "device-config-manager",
    "device-plugin",
    "metrics-exporter",
    "npu-feature-discovery",
)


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
    driver_sets: Index[DaemonSet] = field(init=False)
    """By the name of their RBLNDriver."""
    pods: View[Pod] = field(init=False)
    pods_by_node: Index[Pod] = field(init=False)
    tainted: TaintedNodes = field(init=False)
    """By the name of their RBLNDriver."""
    verdicts: Verdicts = field(init=False)

    @verdicts.default
    def _verdicts(self) -> Verdicts:
        return Verdicts(KEYS, self.namespace)

    @daemon_sets.default
    def _daemon_sets(self) -> View[DaemonSet]:
        return View(DaemonSet, namespace=self.namespace)

    @driver_sets.default
    def _driver_sets(self) -> Index[DaemonSet]:
        def instance(daemon_set: DaemonSet) -> list[str]:
            is_driver = daemon_set.labels.get(names.COMPONENT) == names.DRIVER
            return [daemon_set.labels.get(names.INSTANCE, "")] if is_driver else []

        return Index(self.daemon_sets, instance)

    @pods.default
    def _pods(self) -> View[Pod]:
        labels = f"{names.COMPONENT} notin ({','.join(_UNREAD_OPERANDS)})"
        return View(Pod, namespace=self.namespace, labels=labels, fields="status.phase!=Succeeded")

    @pods_by_node.default
    def _pods_by_node(self) -> Index[Pod]:
        return Index(self.pods, lambda pod: [pod.node])

    @tainted.default
    def _tainted(self) -> TaintedNodes:
        labels = (names.OWNER, names.POOL, names.DEPLOY_DRIVER, names.DEPLOY_SMD)
        return TaintedNodes(
            lambda node: node.labels.get(names.OWNER, ""), self.pods_by_node, labels
        )
