"""The runtime's metrics, under controller-runtime's names so that dashboards keep working."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_RECONCILE_BUCKETS = (
    *(0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8),
    *(0.9, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40),
    *(50, 60),
)
_QUEUE_BUCKETS = tuple(float(f"1e{exponent}") for exponent in range(-8, 4))


class Metrics:
    """One manager's metrics. An operator adds its own to `registry`."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=self.registry)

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

    def exposition(self) -> bytes:
        """All series, in the text format of Prometheus."""
        return generate_latest(self.registry)
