"""All that one node's next step depends on, frozen at one moment."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from attrs import frozen

from ..kinds import Container, DaemonSet, Node, Pod
from ..kube import EMPTY, Selector
from ..nodes import Budget, Devices, Edit, Refusal, Workload
from ._canary import Health
from ._gates import Lineage
from ._policy import RebootPolicy, UpgradePolicy

_DIGEST, _TEMPLATE = "rbln-operator/driver-digest", "rbln-operator/driver-template"
_MOST_RESTARTS = 10
_STUCK = frozenset(
    {
        "CrashLoopBackOff",
        "CreateContainerConfigError",
        "CreateContainerError",
        "ErrImagePull",
        "ImageInspectError",
        "ImagePullBackOff",
        "InvalidImageName",
        "RunContainerError",
    }
)


class Revision(NamedTuple):
    digest: str
    """Of what the driver loads. A node whose pod has another needs an upgrade."""
    template: str
    """Of the whole pod. A node that is upgrading anyway replaces a pod that has another."""

    @property
    def annotations(self) -> dict[str, str]:
        """For the driver's pod template, so that `of` finds this revision."""
        return {_DIGEST: self.digest, _TEMPLATE: self.template}

    @staticmethod
    def of(obj: Pod | DaemonSet) -> "Revision":
        """What `annotations` put into the pod or the template; without those, its images."""
        notes = obj.annotations if isinstance(obj, Pod) else obj.pod_annotations
        images = " ".join(each.image for each in (*obj.init_containers, *obj.containers))
        return Revision(notes.get(_DIGEST, images), notes.get(_TEMPLATE, ""))


@frozen(kw_only=True)
class Driver:
    """A node's driver pod, and what it should be."""

    expected: bool = True
    """A driver belongs on this node, even if it has no pod just now."""
    pod: Pod | None = None
    installed: Revision | None = None
    """The pod's, if it comes from the DaemonSet that the node should have."""
    source: DaemonSet | None = None
    """The DaemonSet that the node should have."""
    target: Revision | None = None
    lineage: Lineage = Lineage()
    move: Edit | None = None
    """If the node is to change DaemonSets, the edit that does it, and so removes the pod."""
    held_back: str = ""
    """What must happen before a new pod may be started."""
    loaded: str = ""
    """The digest that the kernel runs, where that is known and takes a reboot to change."""

    @property
    def unloaded(self) -> bool:
        """The pod has brought another driver than the kernel runs."""
        return self.installed is not None and self.loaded not in ("", self.installed.digest)

    @property
    def outdated(self) -> bool:
        if self.pod is None or self.pod.terminating:
            return False
        return self.move is not None or (self.installed is not None and not self._has_digest)

    @property
    def ready(self) -> bool:
        pod = self.pod
        if pod is None or pod.terminating or pod.phase != "Running":
            return False
        return all(container.ready for container in pod.containers)

    @property
    def serving(self) -> bool:
        """The wanted driver is loaded and working, be it from an older template."""
        return self.ready and self.move is None and self._has_digest

    @property
    def current(self) -> bool:
        return self.move is None and self.installed is not None and self.installed == self.target

    @property
    def stuck(self) -> Container | None:
        return next((each for each in self._unready if each.waiting in _STUCK), None)

    @property
    def crash_looping(self) -> bool:
        return any(each.restarts > _MOST_RESTARTS for each in self._unready)

    @property
    def cannot_prepare(self) -> bool:
        """An init container keeps failing, as it does when the old module is in use."""
        steps = self.pod.init_containers if self.pod else ()
        return any(each.waiting == "CrashLoopBackOff" for each in steps)

    @property
    def _has_digest(self) -> bool:
        if self.installed is None or self.target is None or self.unloaded:
            return False
        return self.installed.digest == self.target.digest

    @property
    def _unready(self) -> list[Container]:
        every = (*self.pod.init_containers, *self.pod.containers) if self.pod else ()
        return [each for each in every if not each.ready]


@frozen(kw_only=True)
class Facts:
    node: Node
    now: float
    """Unix seconds."""
    policy: UpgradePolicy
    devices: Devices
    managed: bool = True
    driver: Driver = Driver()
    validators: tuple[Pod, ...] = ()
    pods: tuple[Workload, ...] = ()
    """The unfinished pods on the node, less the operator's own."""
    claimed: Mapping[str, bool] = EMPTY
    """By pod UID, whether its DRA claims are for an accelerator, where that is known."""
    budgets: tuple[Budget, ...] = ()
    refusals: Mapping[str, Refusal] = EMPTY
    probed: Collection[str] = ()
    """The UIDs of the pods whose eviction has been tried in a dry run."""
    puller: Pod | None = None
    health: Health = Health()
    """Looked at only if the policy has canaries."""
    pool_is_proven: bool = False
    reboot: RebootPolicy = RebootPolicy()
    rebooter: Pod | None = None

    @property
    def awaited_jobs(self) -> list[Workload]:
        return self._selected(self.policy.waiting.pod_selector)

    @property
    def occupants(self) -> list[Workload]:
        """The pods that must be gone before the driver is."""
        extra = {pod.uid for pod in self._selected(self.policy.eviction.pod_selector)}
        return [
            pod
            for pod in self.pods
            if self.devices.requested_by(pod) or self.claimed.get(pod.uid) or pod.uid in extra
        ]

    @property
    def suspects(self) -> list[Workload]:
        """The pods that are occupants or not, depending on a claim that has not been read."""
        unread = [pod for pod in self.pods if pod.claims and pod.uid not in self.claimed]
        return [pod for pod in unread if pod not in self.occupants]

    def _selected(self, selector: str) -> list[Workload]:
        if not selector.strip() or self.policy.selector_problem:
            return []
        return [pod for pod in self.pods if Selector.parse(selector).matches(pod.labels)]
