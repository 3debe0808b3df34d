"""An RBLNDriver's status, from a snapshot. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import evolve, frozen

from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import EMPTY, Condition, find_condition, with_conditions
from rbln_operator.nodes import some
from rbln_operator.rollout import ROLLED_BACK

from .. import names
from ..api.driver import DriverStatus, PoolState, PoolStatus, SmdStatus
from .instance import ERROR, INVALID_SPEC, Instance

READY = "AllDriverPoolsReady"
NO_POLICY = "MissingClusterPolicy"
NO_FAMILY = "DriverFamilyLabelMissing"
NO_IMAGE = "DriverImageNotFound"
POOL_NOT_READY = "DriverPoolNotReady"
SMD_NOT_READY = "SmdNotReady"
TIE = "ConflictingNodeSelector"

SMD_ERROR = "SmdError"
"""A condition that the RSMD reconciler keeps for as long as it fails."""
MOST_NODES, _MOST_IMAGES, _MOST_POOLS, LONGEST_ERROR = 5, 3, 20, 1000
_LONGEST_MESSAGE = 8000

_WARNED_ONCE = {INVALID_SPEC, TIE, NO_IMAGE, NO_FAMILY}
_WITHOUT_COUNTS = {NO_POLICY, INVALID_SPEC, ERROR}


class Nodes(NamedTuple):
    total: int = 0
    first: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{_nodes(self.total)} ({some(self.first, MOST_NODES, total=self.total)})"


@frozen(kw_only=True)
class PoolReport:
    """A pool that nodes are in, or wait to move to."""

    name: str
    """Its DaemonSet's."""
    nodes: int
    """How many are in it now."""
    image: str
    missing: bool = False
    checking: bool = False
    unreadable_secrets: Mapping[str, str] = EMPTY
    waiting: str = ""
    """Why its DaemonSet is not as wanted yet."""


@frozen(kw_only=True)
class Snapshot:
    instance: Instance
    has_policy: bool = True
    failure: str = ""
    pools: Sequence[PoolReport] = ()
    daemon_sets: Mapping[str, DaemonSet] = EMPTY
    smd: DaemonSet | None = None
    gaps: Mapping[str, str] = EMPTY
    """By DaemonSet, the nodes that a taint leaves without a Ready pod."""
    owned: int = 0
    arriving: int = 0
    without_family: Nodes = Nodes()
    without_system: Nodes = Nodes()
    tied: Nodes = Nodes()
    unrouted: str = ""
    """A node that is the instance's to serve and has not been routed yet."""
    left_behind: int = 0
    """How many nodes run an older driver that no rollout will replace."""
    auto_upgrade: bool = True


class Readiness(NamedTuple):
    reason: str
    message: str = ""
    passing: bool = False
    """Nothing is wrong, and a step of ours or of Kubernetes is moments away."""


def state_of(daemon_set: DaemonSet) -> PoolState:
    is_ready = 0 < daemon_set.desired == daemon_set.ready and not daemon_set.unavailable
    return "ready" if is_ready else "progressing"


def smd_status(daemon_set: DaemonSet | None) -> SmdStatus | None:
    if daemon_set is None:
        return None
    return SmdStatus(desired=daemon_set.desired, ready=daemon_set.ready, state=state_of(daemon_set))


def judge(seen: Snapshot) -> Readiness:
    """The reason of the Ready condition. The first that applies wins."""
    stored = seen.instance.status
    if not seen.has_policy:
        return Readiness(
            NO_POLICY, "There is no RBLNClusterPolicy that can be used; create or correct it"
        )
    if problem := seen.instance.problem:
        return Readiness(problem.reason, f"{problem.message}. What is running is left as it is")
    if failure := seen.failure or _smd_failure(stored, seen.instance.generation):
        return Readiness(ERROR, failure[:LONGEST_ERROR])
    missing = _missing_images(seen.pools)
    unlabelled = ""
    if seen.without_family.total:
        unlabelled = f"No usable {names.FAMILY} label on {seen.without_family}"
    if rollback := find_condition(stored.conditions, ROLLED_BACK):
        return Readiness(rollback.reason, _sentences(rollback.message, unlabelled, missing))
    if unlabelled:
        return Readiness(NO_FAMILY, _sentences(unlabelled, missing))
    if missing:
        return Readiness(NO_IMAGE, missing)
    if readiness := _pools_not_ready(seen) or _smd_not_ready(seen) or _still_settling(seen, stored):
        return readiness
    if seen.tied.total:
        advice = "make one selector a superset of the others"
        return Readiness(
            TIE, f"nodeSelector ties with another RBLNDriver's on {seen.tied}; {advice}"
        )
    return Readiness(READY, _all_is_well(seen))


def _sentences(*sentences: str) -> str:
    return ". ".join(filter(None, sentences))


def _smd_failure(stored: DriverStatus, generation: int) -> str:
    error = find_condition(stored.conditions, SMD_ERROR)
    return error.message if error and error.observed_generation == generation else ""


def _missing_images(pools: Sequence[PoolReport]) -> str:
    if not (missing := [pool for pool in pools if pool.missing]):
        return ""
    images = some([f"{pool.name} needs {pool.image}" for pool in missing], _MOST_IMAGES)
    message = f"The registry lacks the image of {len(missing)} of {len(pools)} pools: {images}"
    if secrets := [f"{name} ({why})" for name, why in missing[0].unreadable_secrets.items()]:
        message += f". Unusable pull Secrets: {some(secrets, _MOST_IMAGES)}"
    return message


def _pools_not_ready(seen: Snapshot) -> Readiness | None:
    lagging = []
    for pool in (pool for pool in seen.pools if pool.nodes):
        if (daemon_set := seen.daemon_sets.get(pool.name)) is None:
            lagging.append(f"{pool.name}(0/{pool.nodes}): {pool.waiting or 'it is being created'}")
        elif state_of(daemon_set) != "ready":
            lagging.append(_shortfall(seen, daemon_set))
    # Pools with a named cause come first, since only the first few are shown.
    lagging.sort(key=lambda text: ": " not in text)
    if seen.without_system.total:
        lagging.insert(0, f"{seen.without_system} without NFD's labels for the OS and the kernel")
    if not lagging:
        return None
    return Readiness(POOL_NOT_READY, f"Not ready: {some(lagging, _MOST_POOLS)}"[:_LONGEST_MESSAGE])


def _shortfall(seen: Snapshot, daemon_set: DaemonSet) -> str:
    counts = f"{daemon_set.name}({daemon_set.ready}/{daemon_set.desired})"
    return ": ".join(filter(None, (counts, seen.gaps.get(daemon_set.name))))


def _smd_not_ready(seen: Snapshot) -> Readiness | None:
    smd, name = seen.smd, names.smd_set(seen.instance.name)
    if not any(pool.nodes for pool in seen.pools):
        return None
    if smd is None or smd.terminating:
        return Readiness(SMD_NOT_READY, f"DaemonSet {name} is being created")
    if not smd.desired:
        return Readiness(SMD_NOT_READY, f"No node is eligible for RSMD; see {names.DEPLOY_SMD}")
    if state_of(smd) != "ready":
        return Readiness(SMD_NOT_READY, f"Not ready: {_shortfall(seen, smd)}")
    return None


def _still_settling(seen: Snapshot, stored: DriverStatus) -> Readiness | None:
    """All pods are ready, but not everything reflects the present spec yet."""
    for pool in seen.pools:
        daemon_set = seen.daemon_sets.get(pool.name)
        if pool.waiting or not (daemon_set and daemon_set.observed):
            why = pool.waiting or "the DaemonSet controller has yet to see it"
            return Readiness(POOL_NOT_READY, f"{pool.name} is not up to date: {why}", passing=True)
    smd, version = seen.smd, seen.instance.spec.version
    is_current = smd and smd.observed and smd.annotations.get(names.VERSION) == version
    if (seen.pools and not is_current) or stored.smd != smd_status(smd):
        return Readiness(SMD_NOT_READY, f"RSMD is being brought to version {version}", passing=True)
    if seen.unrouted:
        return Readiness(POOL_NOT_READY, f"Node {seen.unrouted} is being routed", passing=True)
    return None


def _all_is_well(seen: Snapshot) -> str:
    ready = sum(each.ready for each in seen.daemon_sets.values())
    desired = sum(each.desired for each in seen.daemon_sets.values())
    parts = [f"The driver is ready on {ready} of {_nodes(desired)}"]
    if not seen.owned:
        parts = ["This RBLNDriver owns no node"]
    if seen.arriving:
        idle = "" if seen.auto_upgrade else ", and waits for autoUpgrade to be turned on"
        parts.append(f"The rollout has yet to move {_nodes(seen.arriving)} here{idle}")
    if seen.left_behind:
        parts.append(
            f"An older driver still runs on {_nodes(seen.left_behind)}, because autoUpgrade is "
            "off; turn it on in the RBLNClusterPolicy, or delete their driver pods"
        )
    return ". ".join(parts)


def may_wait(seen: Snapshot, readiness: Readiness) -> bool:
    """Whether the stored Ready condition should stand a moment longer, rather than flap.

    It keeps its `observedGeneration`, so it claims nothing about a newer spec.
    """
    stored = ready_condition(seen.instance.status)
    if stored is None or readiness.reason in _WITHOUT_COUNTS:
        return False
    return readiness.passing or (stored.reason == NO_IMAGE and any(p.checking for p in seen.pools))


def ready_condition(status: DriverStatus | None) -> Condition | None:
    return find_condition(status.conditions, "Ready") if status else None


def next_status(seen: Snapshot, readiness: Readiness | None, namespace: str) -> DriverStatus:
    """Without a readiness the conditions stay. `smd` is the RSMD reconciler's, and always does."""
    status = evolve(seen.instance.status, namespace=namespace)
    if readiness is None or readiness.reason not in _WITHOUT_COUNTS:
        pools = tuple(
            PoolStatus(name=name, desired=each.desired, ready=each.ready, state=state_of(each))
            for name, each in sorted(seen.daemon_sets.items())
        )
        desired, ready = sum(p.desired for p in pools), sum(p.ready for p in pools)
        status = evolve(status, node_pools=pools, desired_nodes=desired, ready_nodes=ready)
    if readiness is None:
        return status

    (reason, message, _), generation = readiness, seen.instance.generation
    updates = [Condition.of("Ready", reason == READY, reason, message, generation=generation)]
    if reason == ERROR:
        updates.append(Condition.of(ERROR, True, "ReconcileFailed", message, generation=generation))
    elif reason == READY:
        updates.append(Condition.of(ERROR, False, READY, generation=generation))
    return evolve(
        status,
        state="ready" if reason == READY else "notReady",
        # While nodes have yet to be routed here, those that are would pass for all.
        observed_generation=status.observed_generation if seen.unrouted else generation,
        conditions=with_conditions(status.conditions, *updates),
        warned_of=tuple(sorted(_warned(status, generation) | ({reason} & _WARNED_ONCE))),
        desired_nodes=status.desired_nodes or 0,
        ready_nodes=status.ready_nodes or 0,
    )


def news(old: DriverStatus | None, new: DriverStatus) -> tuple[str, str] | None:
    """The reason and message of the event that this change of status deserves, if any."""
    before, now = ready_condition(old), ready_condition(new)
    if now is None or now == before:
        return None
    if now.reason == READY:
        return None if old and old.state == "ready" else ("DriverReady", now.message)
    if now.reason == ERROR:
        failed_at = before.observed_generation if before and before.reason == ERROR else None
        return (
            None if failed_at == now.observed_generation else ("DriverInstallFailed", now.message)
        )
    if now.reason in _WARNED_ONCE and now.reason not in _warned(old, now.observed_generation):
        return now.reason, now.message
    return None


def _warned(status: DriverStatus | None, generation: int | None) -> set[str]:
    ready = ready_condition(status)
    if not (status and ready and ready.observed_generation == generation):
        return set()
    return {*status.warned_of, ready.reason} & _WARNED_ONCE


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"
