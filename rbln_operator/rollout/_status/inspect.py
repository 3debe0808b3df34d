"""What the engine would say of each node just now, for whoever has a cache and no operator."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from attrs import evolve, frozen

from ...kinds import Node
from ...kube import EMPTY, Client, View
from ...nodes import (
    SLICES_BY_NODE,
    WORKLOADS_BY_NODE,
    Admission,
    Ledger,
    ReasonCode,
    Slot,
    State,
    Workload,
    why_not_placed,
)
from ...runtime import Cache, Index
from .._accelerator import Accelerator, Settings
from .._engine.dry_runs import Source, subject_of
from .._engine.observe import Observer
from .._engine.pools import DRIVERS, VALIDATORS
from .._engine.startup import BY_TAINT, Startup
from .._fleet.census import Census
from .._fleet.lineup import Lineup, jobs_of
from .._fleet.order import Fleet, Waits, admit, unless_refused
from .._fleet.rings import approves
from .._stages.facts import Facts
from .._stages.steps import AWAIT_SLOT, Awaiting, Evict, Rest, Wait, Write
from .._workflow import decide
from .conditions import ADMISSION, Remark, Survey
from .progress import Progress
from .tally import Tally

_OPERATOR = "the operator to take its next step"


class _EveryPod:
    def __contains__(self, _uid: object) -> bool:
        return True


EVERY_POD = _EveryPod()
"""For `Facts.probed`. Dry runs are requests of the operator's, so here they count as passed."""


@frozen(kw_only=True)
class Standing:
    """Where one node is, and why."""

    node: Node
    state: State
    """A node that the operator has yet to queue is `QUEUED` here already."""
    driver: str
    cause: str
    """Why it was queued."""
    reason: str
    """Why it was skipped, or failed its upgrade or its soak."""
    has_failed: bool
    waits_for: str
    """Empty if it is at rest."""
    awaiting: Awaiting | None
    """None if it is at rest, or if the next step is the operator's."""
    admitted: datetime | None
    """When it got its slot."""
    since: datetime | None
    """When its step began. Only a step with a timeout has a clock."""
    deadline: datetime | None
    """When its step times out, its soak ends or the next window opens."""
    reason_code: ReasonCode | None = None
    """Of `reason`; or without one, of why the pods that it waits for are still there."""
    purpose: str = ""
    """What its stage does to it, if it is in flight."""
    ring: str = ""
    jobs: Sequence[str] = ()
    """Those of `gangLabels` that it runs."""

    @property
    def is_due(self) -> bool:
        """Whether a running operator would act on it at once."""
        return bool(self.waits_for) and self.awaiting is None


@frozen(kw_only=True)
class Target:
    """The driver that a node is to have."""

    driver: str
    digest: str
    has_driver: bool
    """Whether the node has any now."""
    is_outdated: bool
    is_displaced: bool
    """Kubernetes deletes its driver pod, since the DaemonSet does not tolerate a taint."""


class Inspection(NamedTuple):
    nodes: Sequence[Standing]
    """Those that the engine manages, by name."""
    progress: Progress
    halts: Mapping[str, str]
    """By driver, why none of its nodes is started."""


class Inspector:
    """Asks the engine's own decisions, and writes nothing.

    Give it a cache that has `reads` and `optional_reads`. `claimed` is always what
    `Devices.claimed_by` says of the `claimants`. The cache may lack the view `WORKLOADS`: then
    whatever depends on such a pod raises `NotWatched`, which nothing does in a fleet at rest.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self._keys = accelerator.keys
        self._observer = observer = Observer(accelerator)
        self._namespace = accelerator.daemon_sets.namespace
        self.reads: Sequence[View[Any] | Index[Any]] = (
            *observer.reads,
            BY_TAINT,
            accelerator.reports_on,
            Ledger.view(self._namespace),
            *(each.view for each in accelerator.inputs),
        )
        self.optional_reads: Sequence[Index[Any]] = (SLICES_BY_NODE, observer.pools.records.index)

    def settings(self, cache: Cache) -> Settings | None:
        """As the engine has them: the accelerator's, with any pause by `Keys.paused`."""
        return self._observer.settings(cache)

    def driver_on(self, cache: Cache, node: Node) -> tuple[str, str]:
        """The name of the node's driver, and the image of the driver pod that it has now."""
        driver = self._observer.driver(cache, node)
        owner = driver.pod and driver.pod.controller
        sets = (s for s in cache.all(self.accelerator.daemon_sets) if owner and s.uid == owner.uid)
        name = next(map(self.accelerator.driver_of, sets), driver.lineage.driver)
        return name, driver.pod.containers[0].image if driver.pod else ""

    def nodes(self, cache: Cache) -> list[Node]:
        """Those that the engine manages or has yet to let go of, by name."""
        keys, manages = self._keys, self.accelerator.manages
        ours = (n for n in cache.all(Node) if keys.has_state(n) or manages(n))
        return sorted(ours, key=lambda node: node.name)

    def targets(self, cache: Cache) -> dict[str, Target]:
        """By node, for those that are managed and have a DaemonSet."""
        observer, targets = self._observer, {}
        for node in (each for each in cache.all(Node) if observer.manages(cache, each)):
            if (it := observer.driver(cache, node)).target and it.source:
                ousting = node.replace(
                    taints=tuple(t for t in node.taints if t.effect == "NoExecute")
                )
                is_own = it.live_pod and it.installed and ousting.taints
                targets[node.name] = Target(
                    driver=it.lineage.driver,
                    digest=it.target.digest,
                    has_driver=it.pod is not None,
                    is_outdated=it.outdated,
                    is_displaced=bool(is_own and why_not_placed(it.source, ousting)),
                )
        return targets

    def versions(self, cache: Cache) -> dict[str, Mapping[str, int]]:
        """By driver and version, how many nodes have it."""
        tally = Tally(self._observer)
        for node in self.nodes(cache):
            tally.recount(cache, node.name)
        return {driver: share.versions for driver, share in tally.shares().items()}

    def startup_waits(self, cache: Cache, settings: Settings) -> dict[str, str]:
        """By node that has the startup taint, what the taint's removal waits for."""
        startup = Startup(self._observer)
        return {n.name: startup.lack(cache, n, settings) or _OPERATOR for n in startup.nodes(cache)}

    def claimants(self, cache: Cache, nodes: Iterable[Node]) -> list[Workload]:
        """The pods on these nodes that may hold an accelerator through DRA."""
        return [p for node in nodes for p in cache.find(WORKLOADS_BY_NODE, node.name) if p.claims]

    async def rehearse(self, client: Client, cache: Cache) -> list[str]:
        """For `plan`: try the pods of the drivers, their validators and acceptance, in a dry run.

        Returns those sources of pods, as `kind/name`, that the client may not ask about.
        """
        pools, settings = self._observer.pools, self.settings(cache)
        templates = pools.templates_in(settings.policy) if settings else []
        sets = [*cache.find(pools.index, DRIVERS), *cache.find(pools.index, VALIDATORS)]
        await pools.dry_runs.ask(client, [*sets, *templates])
        unknown = pools.dry_runs.unknown
        for each in templates:
            if subject_of(each) in unknown:  # the operator may, for all that we know
                pools.dry_runs.assume(each, "")
        return unknown

    def approval(self, cache: Cache, ring: str, revisions: Iterable[str]) -> str:
        """The value for `Keys.approval_of(ring)` that adds these, and drops outdated revisions."""
        given = self._observer.approval_of(cache, ring)
        current = self._observer.pools.revisions(cache)
        return ",".join(sorted({*revisions, *(each for each in current if approves(given, each))}))

    def orphaned_halts(self, cache: Cache) -> set[str]:
        """The drivers that are halted by the failure of a node which has left the rollout."""
        pools = self._observer.pools
        return {name for name, why in pools.halts(cache).items() if not pools.is_borne(cache, why)}

    def _slots(self, cache: Cache) -> tuple[Slot, ...]:
        return Ledger.read(cache, self._namespace).slots

    def inspect(
        self, cache: Cache, settings: Settings, now: float, claimed: Mapping[str, bool] = EMPTY
    ) -> Inspection:
        slots, reported = self._slots(cache), self._observer.reported(cache)
        observer, policy = self._observer, settings.policy
        sources: list[Source] = [*observer.pools.templates_in(policy)]
        for each in sources + cache.all(self.accelerator.daemon_sets):
            observer.pools.dry_runs.assume(each, reported.refusals.get(subject_of(each), ""))
        admitted = {slot.uid: slot.since for slot in slots if slot.holder == self._keys.holder}
        nodes, lineup, census = {}, Lineup(), Census()
        for node in self.nodes(cache):
            facts = observer.facts(cache, node, settings, now)
            facts = evolve(facts, claimed=claimed, probed=EVERY_POD)
            standing = self._standing(facts, admitted.get(node.uid))
            census.note(node.name, observer.census_entry(cache, node, policy))
            if self._keys.has_state(node) or standing.is_due:
                nodes[node.name] = evolve(standing, jobs=observer.jobs_on(cache, node, policy))
            if standing.waits_for == AWAIT_SLOT.what:
                lineup.put(observer.candidate(cache, node, settings))
            elif standing.awaiting is Awaiting.DEFERRED:
                lineup.drop(node.name, jobs_of(facts.deferring_jobs, policy.gang_labels))

        fleet = observer.fleet(cache, settings, now, census, reported.zone)
        admission, waits = self._admit(slots, fleet, lineup, settings, now)
        refusal = reported.refusals.get(ADMISSION, "")
        starting = {node.name for node in admission.starting if not refusal}
        for name, candidate in lineup.candidates.items():
            wait = unless_refused(waits.of(candidate), refusal)
            nodes[name] = _waiting(nodes[name], None if name in starting else wait)
        standings = list(nodes.values())
        progress = evolve(
            self._progress(standings, now),
            refusals=reported.refusals,
            zone=reported.zone,
            rings=observer.rings(cache, policy, census, _moment(now))
            if policy.auto_upgrade
            else (),
        )
        return Inspection(standings, progress, waits.halts)

    def _admit(
        self, slots: Sequence[Slot], fleet: Fleet, lineup: Lineup, settings: Settings, now: float
    ) -> tuple[Admission, Waits]:
        slots = [slot for slot in slots if slot.is_for(fleet.node(slot.node))]
        return admit(slots, fleet, lineup, settings.policy, self._keys, _moment(int(now)))

    def _standing(self, facts: Facts, admitted: datetime | None) -> Standing:
        keys, node, stage, step = self._keys, facts.node, facts.stage, decide(facts)
        after = step.edit.applied_to(node) if isinstance(step, Write) else node
        if keys.state_of(after) is State.QUEUED and not keys.is_mid_upgrade(node):
            node, stage = after, keys._stage_of(after)
        state, record = stage.state, facts.canary
        started = facts.time_of(stage.clock(keys)) if stage.clock else None
        if state is State.DONE and record and record.phase in ("settling", "soaking"):
            started = record.since
        code, reason = keys.reason_of(node) or (None, "")
        if code is ReasonCode.SOAK_FAILED:
            reason = f"its soak failed: {reason}"
        standing = Standing(
            node=facts.node,
            state=state,
            driver=facts.driver.lineage.driver,
            cause=node.annotations.get(keys.cause, ""),
            reason=reason,
            has_failed=bool(reason) and state is not State.SKIPPED,
            waits_for="",
            awaiting=None,
            admitted=admitted if keys.holds_slot(node) else None,
            since=None if started is None else _moment(started),
            deadline=None,
            reason_code=code,
            purpose=stage.purpose,
            ring=facts.ring.name if facts.ring else "",
        )
        if isinstance(step, Rest):
            return standing
        wait = step.then if isinstance(step, Evict) else step
        return _waiting(standing, wait if isinstance(wait, Wait) else None)

    def _progress(self, nodes: Sequence[Standing], now: float) -> Progress:
        survey = Survey(
            now=_moment(now),
            counts=Counter(each.state for each in nodes),
            failed_soaks=[Remark(n.node.name, n.reason) for n in nodes if n.has_failed],
            reasons=Counter(n.reason_code for n in nodes if n.reason and n.reason_code),
            waiting=Counter(each.awaiting for each in nodes if each.awaiting),
            request_key=self._keys.requested,
        )
        return evolve(survey.report(None, 0).progress, last_transition_time=None)


def _waiting(standing: Standing, wait: Wait | None) -> Standing:
    if wait is None:
        return evolve(standing, waits_for=_OPERATOR, awaiting=None)
    deadline = None if wait.until is None else _moment(wait.until)
    standing = evolve(standing, reason_code=standing.reason_code or wait.code)
    return evolve(standing, waits_for=wait.what, awaiting=wait.kind, deadline=deadline)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
