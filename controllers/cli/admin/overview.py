"""What `status` knows. `-o json` prints an `Overview` as it is, so its fields are public."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypeAlias

from attrs import frozen

from rbln_operator.kube import EMPTY
from rbln_operator.rollout import Awaiting, Inspection, Standing, State, UpgradePolicy
from rbln_operator.runtime import Cache

from ...rbln.driver import fleet, rollback, status, trial
from ...rbln.driver.instance import Instance, driver_sets, living
from ...rbln.driver.pools import POOL_OF_POD
from ...rbln.driver.revision import digest_of, read_aliases, stamps_of
from ...rbln.keys import KEYS
from . import events
from .estimate import Estimate, durations, estimate
from .site import Site

Outcome: TypeAlias = Literal["Running", "Succeeded", "Incomplete"]

_DEAD_ENDS = (status.NO_IMAGE, status.ROLLED_BACK, status.NO_ROLLBACK)


@frozen(kw_only=True)
class DriverLine:
    name: str
    version: str
    """In its spec."""
    reason: str
    """Of its Ready condition."""
    problem: str
    """Why that version is not being rolled out."""
    waits_for: str
    """What the operator has yet to do before the nodes can follow."""


@frozen(kw_only=True)
class NodeLine:
    name: str
    state: State
    admitted: datetime | None
    since: datetime | None
    waits_for: str
    reason: str

    @staticmethod
    def of(standing: Standing) -> "NodeLine":
        return NodeLine(
            name=standing.node.name,
            state=standing.state,
            admitted=standing.admitted,
            since=standing.since,
            waits_for=standing.waits_for,
            reason=standing.reason,
        )


@frozen
class Queue:
    waits_for: str
    nodes: Sequence[str]


@frozen(kw_only=True)
class Counts:
    total: int
    done: int
    in_progress: int
    pending: int
    skipped: int
    failed: int


@frozen(kw_only=True)
class Overview:
    outcome: Outcome
    """Anything but `Running` ends `--wait`."""
    state: str
    auto_upgrade: bool
    paused: bool
    notes: Sequence[str]
    drivers: Sequence[DriverLine]
    counts: Counts
    estimate: Estimate | None
    in_flight: Sequence[NodeLine]
    soaking: Sequence[NodeLine]
    waiting: Sequence[Queue]
    failed: Sequence[NodeLine]
    skipped: Sequence[NodeLine]


def overview(site: Site, cache: Cache, now: float, claimed: Mapping[str, bool] = EMPTY) -> Overview:
    settings = site.settings(cache)
    found, policy = site.inspector.inspect(cache, settings, now, claimed), settings.policy
    nodes, progress = found.nodes, found.progress
    drivers = [_driver(site, cache, each, policy, nodes) for each in living(cache)]
    outcome = _outcome(nodes, drivers)

    queues: defaultdict[str, list[str]] = defaultdict(list)
    for each in nodes:
        if each.state is State.QUEUED:
            queues[each.waits_for].append(each.node.name)
    in_flight = [each for each in nodes if KEYS.is_mid_upgrade(each.node)]
    samples = durations(cache.all(events.STARTS), cache.all(events.ENDS))
    time_left = estimate(nodes, len(in_flight), samples, _obstacle(found))
    return Overview(
        outcome=outcome,
        state=_state(progress.state or "", outcome, drivers) if policy.auto_upgrade else "Off",
        auto_upgrade=policy.auto_upgrade,
        paused=policy.paused,
        notes=_notes(policy, found),
        drivers=drivers,
        counts=Counts(
            total=progress.total,
            done=progress.done,
            in_progress=progress.in_progress,
            pending=progress.pending,
            skipped=progress.skipped,
            failed=progress.failed,
        ),
        estimate=time_left if progress.in_progress or progress.pending else None,
        in_flight=[NodeLine.of(each) for each in in_flight],
        soaking=[NodeLine.of(each) for each in nodes if each.awaiting is Awaiting.SOAK],
        waiting=[Queue(*q) for q in sorted(queues.items(), key=lambda q: (-len(q[1]), q[0]))],
        failed=[NodeLine.of(each) for each in nodes if each.has_failed],
        skipped=[NodeLine.of(each) for each in nodes if each.state is State.SKIPPED],
    )


def _driver(
    site: Site, cache: Cache, instance: Instance, policy: UpgradePolicy, nodes: Sequence[Standing]
) -> DriverLine:
    ready, problem = status.ready_condition(instance.status), ""
    if ready and ready.observed_generation != instance.generation:
        ready = None
    reason, rejected = ready.reason if ready else "", rollback.rejection(instance)
    sets = {
        each.labels.get(POOL_OF_POD): each
        for each in driver_sets(cache, site.installation, instance.name)
    }

    def lags(spec_digest: str, pool: str) -> bool:
        if (daemon_set := sets.get(pool)) is None or not daemon_set.observed:
            return True
        wanted = read_aliases(daemon_set.annotations).get(spec_digest, spec_digest)
        return stamps_of(daemon_set).digest != wanted

    def waits_for() -> str:
        if ready is None:
            return "the operator to take up its new spec"
        if trial.is_retry_requested(instance) or (rejected and rejected.retrying):
            return "its retry to begin"
        if reason in (status.NO_IMAGE, status.NO_ROLLBACK):
            return ""
        spec, pools = rollback.in_force(instance), fleet.wanted_pools(cache, instance.name)
        if any(lags(digest_of(spec, pool), pool.name) for pool in pools):
            return f"its DaemonSets to carry version {spec.version}"
        if (reason == status.ROLLED_BACK) != bool(rejected):
            return "the operator to report on it"
        has_failed = any(n.has_failed and n.driver == instance.name for n in nodes)
        return "its rollback to begin" if has_failed and trial.rolls_back(policy) else ""

    if instance.problem:
        problem = instance.problem.message
    elif ready and reason in _DEAD_ENDS:
        problem = ready.message
    return DriverLine(
        name=instance.name,
        version=instance.spec.version,
        reason=reason,
        problem=problem,
        waits_for="" if instance.problem else waits_for(),
    )


def _outcome(nodes: Sequence[Standing], drivers: Sequence[DriverLine]) -> Outcome:
    """A rollout has ended when nothing is left to do, or failures have brought it to a stop."""
    waiting = [each for each in nodes if each.waits_for]
    queued = [each for each in waiting if each.state is State.QUEUED and not each.is_due]
    if len(waiting) > len(queued) or any(each.waits_for for each in drivers):
        return "Running"
    troubles = {each.reason for each in drivers if each.problem}
    # A rollback is a rollout too, whose queue is waited for.
    if any(each.has_failed for each in nodes) or troubles - {status.ROLLED_BACK}:
        return "Incomplete"
    if any(each.awaiting is not Awaiting.SKIP_LABEL for each in queued):
        return "Running"
    has_skipped = any(each.state is State.SKIPPED for each in nodes)
    return "Incomplete" if troubles or queued or has_skipped else "Succeeded"


def _state(of_nodes: str, outcome: Outcome, drivers: Sequence[DriverLine]) -> str:
    if any(each.reason == status.ROLLED_BACK for each in drivers):
        return "RollingBack" if outcome == "Running" or of_nodes == "InProgress" else "RolledBack"
    if of_nodes in ("Complete", "PartiallyComplete") and outcome == "Running":
        return "InProgress"
    return "Degraded" if any(each.problem for each in drivers) else of_nodes


def _obstacle(found: Inspection) -> str:
    waits = {each.awaiting for each in found.nodes}
    reasons = {
        Awaiting.PAUSE: "the rollout is paused",
        Awaiting.POLICY: "the policy needs correcting",
        Awaiting.HALT: "the rollout is halted",
        Awaiting.WINDOW: "no window is open",
    }
    return next((reason for kind, reason in reasons.items() if kind in waits), "")


def _notes(policy: UpgradePolicy, found: Inspection) -> list[str]:
    notes = [f"{driver} is halted, since {why}." for driver, why in sorted(found.halts.items())]
    if policy.problem:
        notes.append(f"No node is started, because {policy.problem}.")
    if not policy.auto_upgrade:
        notes.append("autoUpgrade is off, so a driver changes only when its pod is deleted.")
    return notes
