"""The vendor's gauges, read from the cache at each scrape. Its counters are in `counting`."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric

from rbln_operator.kinds import Node
from rbln_operator.kube import Conditions, find_condition
from rbln_operator.runtime import Cache, Exporter, KeyedController, Scrape
from rbln_operator.telemetry import gauges

from . import names
from .driver import fleet
from .driver.instance import INVALID_SPEC, Instance, driver_sets, living
from .driver.routing import in_scope
from .installation import Installation
from .keys import KEYS
from .stored import StoredPolicy, active_policy

_SUCCESS, _NOT_READY, _UNAVAILABLE = range(3)
_STATUSES = "0 ready, 1 not ready, 2 cannot be watched"
_COVERAGE = ("empty", "ready", "progressing", "uncovered")


def controllers(installation: Installation) -> list[KeyedController]:
    indexes = (installation.driver_sets, *installation.tainted.reads, fleet.PLACED, fleet.TIED)
    collect = _Gauges(installation).collect
    return [Exporter("rbln-metrics", collect, reads=[StoredPolicy, Instance, *indexes])]


class _Gauges:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._policy_status = _SUCCESS

    def collect(self, scrape: Scrape) -> Iterator[Metric]:
        """A standby counts nothing, so that a sum over the replicas is right."""
        cache = scrape.cache
        if policy := active_policy(cache):
            self._policy_status = _status(cache, policy, policy.status.conditions)
        yield gauges(
            "rbln_operator_clusterpolicy_reconcile_status", _STATUSES, {(): self._policy_status}
        )

        nodes = cache.all(Node) if scrape.leading else []
        uncovered = sum(names.OWNER not in node.labels for node in filter(in_scope, nodes))
        yield gauges(
            "rbln_operator_driver_uncovered_nodes", "Nodes that no RBLNDriver owns", {(): uncovered}
        )
        if scrape.leading:
            yield from _of_workloads(policy)
            yield from self._of_drivers(cache)
            yield from _of_upgrade(policy, nodes)

    def _of_drivers(self, cache: Cache) -> Iterator[Metric]:
        drivers = living(cache)
        valid = [d.name for d in drivers if not (d.problem and d.problem.reason == INVALID_SPEC)]
        states = {d.name: _status(cache, d, d.status.conditions) for d in drivers}
        owned = {name: cache.count(fleet.PLACED, name) for name in valid}
        tied = {name: count for name in valid if (count := cache.count(fleet.TIED, name))}
        ratios = {
            (driver.name, pool.name): pool.ready / pool.desired if pool.desired else 0
            for driver in drivers
            for stored in driver_sets(cache, self._installation, driver.name)
            for pool in [fleet.coverage(cache, self._installation, stored).daemon_set]
        }
        yield gauges("rbln_operator_driver_reconcile_status", _STATUSES, states, "name")
        yield gauges(
            "rbln_operator_driver_owned_nodes", "Nodes routed to the RBLNDriver", owned, "driver"
        )
        yield gauges(
            "rbln_operator_driver_selector_conflict_nodes", "Nodes on which it ties", tied, "driver"
        )
        yield gauges(
            "rbln_operator_driver_pool_ready_ratio", "Ready over desired", ratios, "driver", "pool"
        )


def _of_workloads(policy: StoredPolicy | None) -> Iterator[Metric]:
    workloads = policy.status.workloads if policy else ()
    counts = {each.type: each.node_count for each in workloads}
    states = {each.type: _COVERAGE.index(each.state) for each in workloads}
    meanings = ", ".join(f"{number} {state}" for number, state in enumerate(_COVERAGE))
    yield gauges("rbln_operator_npu_nodes", "NPU nodes of the workload", counts, "workload")
    yield gauges("rbln_operator_workload_coverage_state", meanings, states, "workload")


def _of_upgrade(policy: StoredPolicy | None, nodes: list[Node]) -> Iterator[Metric]:
    if policy and policy.spec and policy.spec.upgrades.auto_upgrade:
        # The same nodes as in the status: one that has left our scope counts until it is let go.
        found = Counter(map(KEYS.state_of, filter(KEYS.has_state, nodes)))
        counts = {state: found[state] for state in KEYS.states}
        yield gauges(
            "rbln_operator_driver_upgrade_nodes", "Managed nodes in each state", counts, "state"
        )


def _status(cache: Cache, obj: StoredPolicy | Instance, conditions: Conditions) -> int:
    """Ready counts only if it is about the present spec."""
    if cache.error(type(obj)):
        return _UNAVAILABLE
    ready = find_condition(conditions, "Ready")
    is_ready = ready and ready.status == "True" and ready.observed_generation == obj.generation
    return _SUCCESS if is_ready else _NOT_READY
