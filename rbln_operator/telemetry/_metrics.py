"""The runtime's metrics, under controller-runtime's names so that dashboards keep working."""

from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily

_RECONCILE_BUCKETS = (
    *(0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8),
    *(0.9, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40),
    *(50, 60),
)
_QUEUE_BUCKETS = tuple(float(f"1e{exponent}") for exponent in range(-8, 4))
_LAG_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


def gauges(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    """A gauge for a `collect` function. Each key is the label's value, or a tuple of them."""
    family = GaugeMetricFamily(name, text, labels=labels)
    for key, value in values.items():
        family.add_metric([str(each) for each in (key if isinstance(key, tuple) else [key])], value)
    return family


class Metrics:
    """One manager's metrics. An operator adds its own with `counter`, or to `registry`.

    Its other attributes are the runtime's own.
    """

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._counters: dict[str, Counter] = {}
        ProcessCollector(registry=self.registry)
        counter = self.counter

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=self.registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, buckets=buckets, registry=self.registry)

        prefix, by = "controller_runtime_", "controller"
        self.reconciles = counter(f"{prefix}reconcile_total", "Reconciles", by, "result")
        self.errors = counter(f"{prefix}reconcile_errors_total", "Reconciles that failed", by)
        self.terminal_errors = counter(
            f"{prefix}terminal_reconcile_errors_total", "Failures that are not retried", by
        )
        self.panics = counter(f"{prefix}reconcile_panics_total", "Unexpected exceptions", by)
        self.timeouts = counter(f"{prefix}reconcile_timeouts_total", "Reconciles cut short", by)
        self.reconcile_time = histogram(
            f"{prefix}reconcile_time_seconds", "Length of a reconcile", _RECONCILE_BUCKETS, by
        )
        self.max_workers = gauge(f"{prefix}max_concurrent_reconciles", "Workers", by)
        self.active_workers = gauge(f"{prefix}active_workers", "Workers that are busy", by)

        queue = ("name", "controller")
        self.depth = gauge("workqueue_depth", "Keys ready to run", *queue, "priority")
        self.adds = counter("workqueue_adds_total", "Keys that became ready", *queue)
        self.retries = counter("workqueue_retries_total", "Delayed adds", *queue)
        self.queue_time = histogram(
            "workqueue_queue_duration_seconds", "Wait of a ready key", _QUEUE_BUCKETS, *queue
        )
        self.work_time = histogram(
            "workqueue_work_duration_seconds", "Time a key is held", _QUEUE_BUCKETS, *queue
        )
        self.unfinished = gauge(
            "workqueue_unfinished_work_seconds", "Summed age of the running reconciles", *queue
        )
        self.longest = gauge(
            "workqueue_longest_running_processor_seconds", "Age of the oldest reconcile", *queue
        )

        self.leading = gauge("leader_election_master_status", "1 while leading", "name")
        self.slow_renewals = counter(
            "leader_election_slowpath_total", "Renewals that had to read the Lease first", "name"
        )
        self.requests = counter(
            "rest_client_requests_total", "Requests to the API server", "code", "method", "host"
        )
        self.loop_lag = histogram(
            "rbln_operator_event_loop_lag_seconds", "How late a timer fires", _LAG_BUCKETS
        )

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        """The counter of this name, which the first call makes."""
        if name not in self._counters:
            self._counters[name] = Counter(name, text, labels, registry=self.registry)
        return self._counters[name]

    def exposition(self) -> bytes:
        """All series, in the text format of Prometheus."""
        return generate_latest(_Merged(self.registry))


class _Merged:
    """One family for each name, though two controllers collect it, and no `_created` series."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for family in self._registry.collect():
            name, created = family.name, f"{family.name}_created"
            whole = merged.setdefault(name, Metric(name, family.documentation, family.type))
            whole.samples += [each for each in family.samples if each.name != created]
        return [family for family in merged.values() if family.samples]
