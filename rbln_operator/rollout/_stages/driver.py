"""A node's driver pod, and what it should be."""

from typing import NamedTuple

from attrs import frozen

from ...kinds import Container, DaemonSet, Pod
from ...nodes import Edit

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


class Lineage(NamedTuple):
    """Where a node's driver comes from."""

    driver: str = ""
    pool: str = ""
    """The name of the DaemonSet."""
    digest: str = ""
    trusted: bool = False
    """The revision has served before, and needs no canary."""


@frozen(kw_only=True)
class NodeDriver:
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

    def __str__(self) -> str:
        """How the pod is, as a clause."""
        if self.pod is None:
            return "the node has no driver pod"
        name = f"pod {self.pod.name}"
        if self.pod.terminating:
            return f"{name} is still terminating"
        if container := self.stuck:
            return f"{name}: container {container.name} is waiting in {container.waiting}"
        return f"{name} is {self.pod.phase}" + ("" if self.ready else " and not Ready")

    @property
    def live_pod(self) -> Pod | None:
        return None if self.pod is None or self.pod.terminating else self.pod

    @property
    def old_pod_remains(self) -> bool:
        return self.live_pod is not None and not self.current

    @property
    def staged(self) -> bool:
        """The pod runs. It may be unable to become Ready while the old modules are loaded."""
        return self.live_pod is not None and self.live_pod.phase == "Running"

    @property
    def unloaded(self) -> bool:
        """The pod has brought another driver than the kernel runs."""
        return self.installed is not None and self.loaded not in ("", self.installed.digest)

    @property
    def outdated(self) -> bool:
        is_other = self.move is not None or (self.installed is not None and not self._has_digest)
        return self.live_pod is not None and is_other

    @property
    def is_untried(self) -> bool:
        """An upgrade would bring a revision that the node lacks, and that has not served before."""
        is_change = self.outdated or self.unloaded
        return is_change and self.target is not None and not self.lineage.trusted

    @property
    def ready(self) -> bool:
        return self.staged and self.pod is not None and all(c.ready for c in self.pod.containers)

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
