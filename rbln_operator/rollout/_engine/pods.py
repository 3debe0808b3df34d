"""A node's pods, where the cache is not all that there is to know of them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from attrs import frozen

from ...kinds import Pod
from ...nodes import Workload
from ...runtime import NotWatched


@frozen
class Unlisted:
    """Stands for pods that a cache lacks, until a decision does look at them."""

    error: NotWatched

    def __iter__(self) -> Iterator[Workload]:
        raise self.error


def as_seen_live(operands: Iterable[Pod], live: Iterable[Workload]) -> list[Pod]:
    """A cache may have yet to show that a running pod has been deleted."""
    staying = {pod.uid for pod in live if not pod.terminating}
    return [
        pod
        if pod.uid in staying or pod.terminating or pod.phase != "Running"
        else pod.replace(deletion_time=datetime.now(UTC))
        for pod in operands
    ]
