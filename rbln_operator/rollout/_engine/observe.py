"""From the cache to the frozen facts that decisions are made on."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from attrs import evolve

from ...kinds import DaemonSet, Node, Pod
from ...kube import View
from ...nodes import (
    BUDGETS_BY_NAMESPACE,
    SLICES_BY_NODE,
    WORKLOADS,
    WORKLOADS_BY_NODE,
    ReasonCode,
    State,
    Workload,
    budgets_around,
)
from ...runtime import Cache, Index, NotWatched
from .._accelerator import Accelerator, Settings
from .._fleet.census import Census, Entry, entry_for
from .._fleet.lineup import Candidate, Lane, jobs_of
from .._fleet.order import Fleet
from .._fleet.rings import Lookups, RingGates, await_approval
from .._policy import Ring, UpgradePolicy
from .._stages.acceptance_pod import AcceptancePod
from .._stages.canary import CanaryRecord, Health
from .._stages.driver import Lineage, NodeDriver
from .._stages.facts import Facts
from .._stages.reboot import AFTER_THE_GATE, doubted
from .._stages.stage import Reads
from .._stages.steps import AWAIT_SLOT, Evict, Wait
from .._status.progress import Progress, RingProgress
from .._workflow import decide
from .pods import Unlisted, as_seen_live
from .pools import COMPANIONS, DRIVERS, Pools, Replacement

_HOLDING, _DOWN, _CANARY = "holds a slot", "is down", "is a canary"
STEERED = "has the taint"
_LONG_AGO = datetime.fromtimestamp(0, UTC)
_NO_PROGRESS = Progress(total=0, done=0, in_progress=0, pending=0, skipped=0, failed=0)
_REFUSED = ReasonCode.EVICTION_REFUSED


class Observer:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self._keys = accelerator.keys
        self.pools = pools = Pools(accelerator)
        self.is_driver, self.is_validator = pools.is_driver, pools.is_validator
        self.nodes = Index(Node, self._file_node)
        """Labelled nodes by their state, and by what else admission counts."""
        self.users = Index(WORKLOADS, lambda p: [p.node] if self.may_use_devices(p) else [])
        self._namespace = namespace = accelerator.daemon_sets.namespace
        keys = self._keys
        self.helpers: list[Index[Any]] = [
            Index(View(kind, namespace=namespace, labels=label), lambda pod: [pod.node])
            for kind, label in zip((Pod, AcceptancePod, Pod), keys.pod_labels, strict=False)
        ]
        """The engine's own pods by node, in the order of `Keys.pod_labels`."""
        own = (self.nodes, pools.index, self.users, *self.helpers, accelerator.pods_by_node)
        self.reads: list[Any] = [*own, WORKLOADS_BY_NODE, BUDGETS_BY_NAMESPACE]
        if kind := accelerator.driver_kind:
            self.reads += [kind.view, *kind.reads]

    def settings(self, cache: Cache) -> Settings | None:
        """The accelerator's, paused if the annotation `Keys.paused` says so."""
        accelerator, settings = self.accelerator, self.accelerator.settings(cache)
        for obj in cache.all(accelerator.reports_on) if settings else ():
            if obj.annotations.get(self._keys.paused) == "true" and accelerator.governs(obj, cache):
                return settings and settings._replace(policy=evolve(settings.policy, paused=True))
        return settings

    def reported(self, cache: Cache) -> Progress:
        """What the engine has last told of the rollout."""
        blocks = (getattr(each.status, "driver_upgrade", None) for each in self._governing(cache))
        return next(filter(None, blocks), _NO_PROGRESS)

    def _governing(self, cache: Cache) -> Iterator[Any]:
        accelerator = self.accelerator
        return (o for o in cache.all(accelerator.reports_on) if accelerator.governs(o, cache))

    def minds_validators(self, node: Node) -> bool:
        """Otherwise the node's facts leave them out, and so their changes need not wake it."""
        return self._keys.canary in node.annotations or self._keys.holds_slot(node)

    def facts(
        self,
        cache: Cache,
        node: Node,
        settings: Settings,
        now: float,
        workloads: Iterable[Workload] | None = None,
    ) -> Facts:
        """`workloads` replaces the cached pods of the node, after a live read."""
        keys, stage = self._keys, self._keys._stage_of(node)
        operands = cache.find(self.accelerator.pods_by_node, node.name)
        if keys.reboot and stage.state in AFTER_THE_GATE:
            old_pods = node.annotations.get(keys.reboot.old_pods, "").split()
            operands = [doubted(pod, old_pods) for pod in operands]
        if workloads is None:
            pods = self._pods_on(cache, node)
        else:
            operands = as_seen_live(operands, workloads := list(workloads))
            pods = tuple(self._foreign(workloads))
        pullers, tests, *rebooters = (cache.find(index, node.name) for index in self.helpers)
        provers = operands if self.minds_validators(node) else ()
        driver, policy = self.driver(cache, node, operands), settings.policy
        procedure, replacement = policy.procedure_for(node), Replacement()
        if driver.source and (stage.state is not State.DONE or not driver.ready):
            moved = driver.move.applied_to(node) if driver.move else node
            replacement = self.pools.replacement(cache, moved, driver.source)
        is_asked = stage.state.is_in_flight or driver.pod is None
        halt = self.pools.halts(cache).get(driver.lineage.driver) if is_asked else None
        doubts_evictions = stage.state is State.QUEUED and self._stopped(cache, _REFUSED) > 0
        facts = Facts(
            keys=keys,
            node=node,
            now=now,
            limits=settings.policy,
            procedure=procedure,
            devices=settings.devices,
            ring=(ring := policy.ring_of(node)),
            unapproved=self._unapproved(cache, ring, driver) if keys.holds_slot(node) else None,
            managed=self.manages(cache, node),
            driver=driver,
            validators=tuple(pod for pod in provers if self.pools.validates(pod.labels, node)),
            unsettled=self.accelerator.unsettled(node, cache),
            unprepared=self.accelerator.unprepared(node, cache),
            pods=pods,
            budgets=budgets_around(cache, pods)
            if Reads.BUDGETS in stage.reads or doubts_evictions
            else (),
            puller=next(iter(pullers), None),
            reboot=settings.reboot,
            rebooter=next((pod for found in rebooters for pod in found), None),
            **replacement._asdict(),
            untestable="" if stage.state is State.UNKNOWN else self.pools.untestable(procedure),
            acceptance_pods=tuple(tests),
            open_mates=self.mates(cache, node, State.CORDON, policy)
            if stage.state is State.WAIT_FOR_JOBS
            else (),
            is_halted=policy.halts
            and halt is not None
            and not self._has_failed(cache, node, driver),
            evictions_are_refused=doubts_evictions,
            pulls_are_failing=stage.state is State.CORDON and self._pulls_fail(cache, driver),
        )
        if not ((canary := policy.canary) or facts.ring_soak or tests):
            return facts
        _, pool, digest, _ = facts.driver.lineage
        is_proven = not canary or cache.count(self.nodes, _passed(pool, digest)) >= canary.nodes
        return evolve(facts, health=self._health(cache, facts, operands), pool_is_proven=is_proven)

    def _unapproved(self, cache: Cache, ring: Ring | None, driver: NodeDriver) -> Wait | None:
        if not (ring and ring.approval and driver.is_untried):
            return None
        name, given = driver.lineage.driver, self.approval_of(cache, ring.name)
        return await_approval(ring.name, name, self.pools.revision(cache, name), given)

    def manages(self, cache: Cache, node: Node) -> bool:
        return self.accelerator.manages(node) and self.accelerator.is_selected(node, cache)

    def _has_failed(self, cache: Cache, node: Node, driver: NodeDriver) -> bool:
        """Such a node goes on in spite of the halt, which only its success can lift."""
        faults = self.pools.records.of(cache, driver.lineage.driver).faults
        return self._keys.soak_failure(node) != "" or any(f.node_uid == node.uid for f in faults)

    def _stopped(self, cache: Cache, code: ReasonCode) -> int:
        """How many nodes were skipped or have failed for this reason."""
        return cache.count(self.nodes, f"because {code}")

    def _pulls_fail(self, cache: Cache, driver: NodeDriver) -> bool:
        """Whether two nodes have given up on their image, and no node of the pool has it."""
        if self._stopped(cache, ReasonCode.IMAGE_PULL) < 2:
            return False
        done = cache.find(self.nodes, State.DONE)
        return all(self.driver(cache, node).lineage != driver.lineage for node in done)

    def is_own(self, pod: Workload) -> bool:
        is_near = pod.key.namespace == self._namespace
        has_label = is_near and not pod.labels.keys().isdisjoint(self._keys.pod_labels)
        return has_label or self.accelerator.is_own(pod)

    def _pods_on(self, cache: Cache, node: Node) -> Iterable[Workload]:
        try:
            return tuple(self._foreign(cache.find(WORKLOADS_BY_NODE, node.name)))
        except NotWatched as error:
            return Unlisted(error)

    def _foreign(self, workloads: Iterable[Workload]) -> Iterator[Workload]:
        """An acceptance pod is dismissed before a node is emptied, and only has to be gone."""
        for pod in workloads:
            if self._keys.acceptance in pod.labels and pod.key.namespace == self._namespace:
                yield pod.replace(deletion_time=_LONG_AGO)
            elif not self.is_own(pod):
                yield pod

    def jobs_on(self, cache: Cache, node: Node, policy: UpgradePolicy) -> tuple[str, ...]:
        labels = policy.gang_labels
        return jobs_of(cache.find(self.users, node.name), labels) if labels else ()

    def mates(self, cache: Cache, node: Node, state: State, policy: UpgradePolicy) -> list[str]:
        """The nodes in that state which share a gang's job with this one."""
        jobs = set(self.jobs_on(cache, node, policy))
        others = cache.find(self.nodes, state) if jobs else ()
        return [n.name for n in others if not jobs.isdisjoint(self.jobs_on(cache, n, policy))]

    def candidate(self, cache: Cache, node: Node, settings: Settings) -> Candidate:
        keys, policy, driver = self._keys, settings.policy, self.driver(cache, node)
        ring, soak = policy.ring_of(node), CanaryRecord.read(node, keys.canary)
        lane = Lane(
            lineage=driver.lineage,
            zone=policy.zone_of(node),
            ring=ring.name if ring else "",
            outdated=not driver.serving,
            is_untried=driver.is_untried,
            is_retry=bool(soak and soak.reason and soak.digest == driver.lineage.digest),
            is_down=node.unschedulable or not node.ready,
        )
        load, jobs = cache.count(self.users, node.name), self.jobs_on(cache, node, policy)
        return Candidate(node.name, lane, load, jobs, node.annotations.get(keys.gang_turn, ""))

    def census_entry(self, cache: Cache, node: Node, policy: UpgradePolicy) -> Entry | None:
        if not (policy.rings and self.manages(cache, node)):
            return None
        driver = self.driver(cache, node)
        is_counted = driver.pod or driver.expected
        return entry_for(node, driver, policy.ring_of(node), self._keys) if is_counted else None

    def approval_of(self, cache: Cache, ring: str) -> str:
        key, shown = self._keys.approval_of(ring), self._governing(cache)
        return " ".join(filter(None, (each.annotations.get(key) for each in shown)))

    def canaries(self, cache: Cache) -> list[Node]:
        return cache.find(self.nodes, _CANARY)

    def failed(self, cache: Cache) -> list[Node]:
        """The nodes that have failed their upgrade or their soak."""
        canaries = filter(self._keys.failed_digest, self.canaries(cache))
        return [*cache.find(self.nodes, State.FAILED), *canaries]

    def fleet(
        self, cache: Cache, settings: Settings, now: float, census: Census, zone: str | None = None
    ) -> Fleet:
        waits: dict[str, Wait | None] = {}

        def wait_of(node: Node) -> Wait | None:
            if node.name not in waits:
                step = decide(self.facts(cache, node, settings, now))
                wait = step.then if isinstance(step, Evict) else step
                waits[node.name] = wait if isinstance(wait, Wait) else None
            return waits[node.name]

        def still_waits(node: Node) -> bool:
            facts = self.facts(cache, node, settings, now)
            # A node became a candidate only once the dry runs of its evictions had passed.
            return decide(evolve(facts, evictions_are_refused=False)) == AWAIT_SLOT

        counts = self.counts(cache)
        is_under_way = any(n for s, n in counts.items() if s.is_in_flight or s is State.QUEUED)
        with_down = any(each.max_unavailable is not None for each in settings.policy._scopes)
        return Fleet(
            node=lambda name: cache.get(Node, name),
            lineage=lambda node: self.driver(cache, node).lineage,
            still_waits=still_waits,
            wait_of=wait_of,
            canaries=self.canaries(cache),
            holding=cache.find(self.nodes, _HOLDING),
            down=cache.find(self.nodes, _DOWN) if with_down else (),
            managed=sum(counts.values()),
            halts={
                driver: self.pools.why_halted(cache, fault)
                for driver, fault in self.pools.halts(cache).items()
            },
            zone=zone if is_under_way else None,
            census=census,
            lookups=self._lookups(cache),
        )

    def rings(
        self, cache: Cache, policy: UpgradePolicy, census: Census, now: datetime
    ) -> tuple[RingProgress, ...]:
        return RingGates(policy, census, self._lookups(cache), now).report()

    def _lookups(self, cache: Cache) -> Lookups:
        return Lookups(
            revision_of=partial(self.pools.revision, cache),
            rejected_by=partial(self.pools.rejected, cache),
            approval_of=partial(self.approval_of, cache),
        )

    def counts(self, cache: Cache) -> dict[State, int]:
        return {state: cache.count(self.nodes, state) for state in self._keys.states}

    def reasons(self, cache: Cache) -> dict[ReasonCode, int]:
        return {code: self._stopped(cache, code) for code in ReasonCode}

    def _file_node(self, node: Node) -> Iterator[str]:
        if self._keys.holds_slot(node):
            yield _HOLDING
        if self._keys.has_state(node):
            yield self._keys.state_of(node)
            if node.unschedulable or not node.ready:
                yield _DOWN
            if self._keys.steering_taint in node.taints:
                yield STEERED
            if reason := self._keys.reason_of(node):
                yield f"because {reason.code}"
        if (record := CanaryRecord.read(node, self._keys.canary)) and record.digest:
            if record.reason or record.ring in (None, "canary-passed"):  # a ring may be thousands
                yield _CANARY
            if record.proves_pool:
                yield _passed(record.pool, record.digest)

    def may_use_devices(self, pod: Workload) -> bool:
        prefixes = self.accelerator.resource_prefixes
        return bool(pod.claims) or any(name.startswith(prefixes) for name in pod.resources)

    def _health(self, cache: Cache, facts: Facts, operands: list[Pod]) -> Health:
        node, driver = facts.node, facts.driver
        companions = [pod for pod in operands if self.pools.is_companion(pod.labels)]
        watched = [*filter(None, [driver.pod]), *facts.validators, *companions]
        complaints = [
            *([] if node.ready else ["the node is not Ready"]),
            *([] if driver.pod else ["it has no driver pod"]),
            *([] if facts.validators else ["it has no validator pod"]),
            *(
                f"pod {pod.name} is not Ready"
                for pod in watched
                if pod.terminating or not pod.ready
            ),
            *(
                f"it has no pod of {each.name}"
                for each in self.pools.selecting(cache, COMPANIONS, node)
                if not any(_set_of(pod, [each]) for pod in companions)
            ),
        ]
        return Health(
            devices=facts.devices.advertised_by(node, cache.find(SLICES_BY_NODE, node.name)),
            restarts=sum(each.restarts for pod in watched for each in pod.containers),
            unready=next(iter(complaints), ""),
        )

    def driver(self, cache: Cache, node: Node, operands: list[Pod] | None = None) -> NodeDriver:
        accelerator = self.accelerator
        operands = operands or cache.find(accelerator.pods_by_node, node.name)
        pods = [pod for pod in operands if self.is_driver(pod.labels)]
        move = accelerator.move(node)
        serving = self.pools.selecting(cache, DRIVERS, move.applied_to(node) if move else node)
        # While pods overlap, the one that stays counts.
        pod = min(pods, key=lambda p: (p.terminating, not _set_of(p, serving)), default=None)
        own_set = _set_of(pod, serving) if pod else None
        target = own_set or next(iter(serving), None)
        if target is None:
            leaves_for_good = move and not accelerator.expects_driver(move.applied_to(node))
            held_back = "" if leaves_for_good else "a driver DaemonSet that selects the node"
        elif not target.observed:
            held_back = f"DaemonSet {target.name} to observe its new template"
        else:
            held_back = accelerator.held_back(node, target, cache)
        expected, reboot = accelerator.expects_driver(node), self._keys.reboot
        return NodeDriver(
            expected=bool(serving) if expected is None else expected,
            pod=pod,
            installed=accelerator.revision(pod) if pod and own_set else None,
            source=target,
            target=accelerator.revision(target) if target else None,
            lineage=self.pools.lineage(cache, target) if target else Lineage(),
            move=move,
            held_back=held_back,
            loaded=node.annotations.get(reboot.loaded, "") if reboot else "",
        )


def _passed(pool: str, digest: str) -> str:
    return f"passed {pool} {digest}"


def _set_of(pod: Pod, daemon_sets: Iterable[DaemonSet]) -> DaemonSet | None:
    owner = pod.controller
    return next((each for each in daemon_sets if owner and each.uid == owner.uid), None)
