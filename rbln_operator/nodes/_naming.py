"""Naming things in a message that stays short, whatever the fleet's size."""

from collections.abc import Iterable, Sequence

from ._workloads import Workload


def some(items: Sequence[str], most: int, *, total: int | None = None, joint: str = ", ") -> str:
    """The first few, and how many more there are of `total` (default: of those given)."""
    more = (len(items) if total is None else total) - len(items[:most])
    return joint.join(items[:most]) + (f" and {more} more" if more > 0 else "")


def naming(names: Iterable[str]) -> str:
    """The first 20 in order, and how many more there are."""
    return some(sorted(names), 20)


def pod_names(pods: Iterable[Workload]) -> str:
    return some(sorted(str(pod.key) for pod in pods), 3)
