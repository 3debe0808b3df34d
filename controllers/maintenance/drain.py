"""Which pods a drain is about, how far it has come, and what stands in its way."""

from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from rbln_operator.kube import Selector
from rbln_operator.nodes import NodeDrain, Workload

from .api import NVIDIAS_OPERATOR, DrainSpec, DrainStatus
from .request import is_found

_MOST_LISTED = 500
_NVIDIAS_OPERATOR = Selector.parse(NVIDIAS_OPERATOR)


@frozen
class Attempt:
    """The pods that one attempt has taken on. Losing this only means taking them on again."""

    spec: DrainSpec
    _pods: frozenset[str] = frozenset()
    _controllers: frozenset[str] = frozenset()

    def followed_by(self, spec: DrainSpec, pods: Iterable[Workload]) -> "Attempt":
        """These pods replace nothing, even if a cache shows one after its sibling's eviction."""
        controllers = self._controllers if spec == self.spec else frozenset()
        return Attempt(spec, frozenset(pod.uid for pod in pods), controllers)

    def with_pods(self, pods: Sequence[Workload]) -> "Attempt":
        return evolve(
            self,
            pods=self._pods | {pod.uid for pod in pods},
            controllers=self._controllers | {pod.controller.uid for pod in pods if pod.controller},
        )

    def covers(self, pod: Workload) -> bool:
        """Also a latecomer, unless it replaces an evicted pod: that could go on for ever."""
        owner = pod.controller
        return pod.uid in self._pods or owner is None or owner.uid not in self._controllers


def selected(pods: Iterable[Workload], spec: DrainSpec) -> list[Workload]:
    """Selection comes before blocking, so that an unrelated pod stops nothing."""
    selector = Selector.parse(spec.pod_selector)
    patterns = [each.by_resource_name_regex or "" for each in spec.pod_eviction_filters]
    return [
        pod
        for pod in pods
        if selector.matches(pod.labels) and not _NVIDIAS_OPERATOR.matches(pod.labels)
        if not patterns or any(is_found(p, name) for p in patterns for name in pod.resources)
    ]


def stays(pod: Workload) -> bool:
    """It is part of the node, and would be back at once."""
    return pod.is_daemon or pod.is_mirror


def listed(pods: Iterable[Workload]) -> tuple[str, ...]:
    return tuple(sorted(str(pod.key) for pod in pods)[:_MOST_LISTED])


def progress(before: DrainStatus | None, total: int, left: Sequence[Workload]) -> DrainStatus:
    """`total` counts only at the start of an attempt, when there is no `before`."""
    chosen = max(before.eviction_pods if before else 0, len(left))
    return DrainStatus(
        total_pods=max(before.total_pods if before else total, chosen),
        eviction_pods=chosen,
        drain_progress=100 * (chosen - len(left)) // chosen if chosen else 100,
        wait_for_eviction=listed(left),
    )


def obstacle(drain: NodeDrain, spec: DrainSpec) -> str:
    """Why nothing is evicted, if some of the pods may not be."""
    force = "drainSpec.force", spec.force
    data = "drainSpec.deleteEmptyDir", spec.delete_empty_dir
    return (why := drain.blocked(force, data)) and f"Nothing is evicted while {why}"
