"""A rollout, played forward on a copy of the cache. Pure.

Every decision is made by `decide` and `admit`. This module only plays the rest of the world:
kubelets, jobs, budgets and the clock.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from attrs import Factory, define, evolve, frozen

from ...kinds import Container, DaemonSet, Node, Pod
from ...kube import EMPTY, Key, Owner
from ...nodes import BUDGETS_BY_NAMESPACE, Budget, Edit, ReasonCode, State, Workload
from ...runtime import Cache, Draft
from .._accelerator import Settings
from .._fleet.census import Census
from .._fleet.lineup import Lineup, jobs_of
from .._fleet.windows import next_opening
from .._stages.acceptance_pod import AcceptancePod
from .._stages.canary import CanaryRecord, Health
from .._stages.facts import Facts
from .._stages.steps import (
    AWAIT_SLOT,
    Accept,
    Awaiting,
    Dismiss,
    Evict,
    Pull,
    Reboot,
    Replace,
    Rest,
    Step,
    Wait,
    Write,
)
from .._workflow import decide
from .inspect import EVERY_POD, Inspector

ASSUMPTIONS = (
    "The cluster does not change meanwhile, and evicted pods land on no node that is yet to go.",
    "On a Ready node pods stop, images are pulled, and the new driver starts and validates.",
    "Jobs that are waited for end, and canaries pass their soak.",
    "A budget that could ever let a pod go does so, and no webhook refuses an eviction.",
    "The nodes of a wave take equally long. In the rollout, a free slot is refilled at once.",
)
_IF_RINGS = "Rings pass their soak, and each approval is given."
_IF_GANGS = "A job restarts once for each wave that evicts a pod of it, on the nodes that it had."
_IF_DEFERRED = "Deferred jobs end only once nothing else can start, and no new one lands."
_IF_TESTED = "Acceptance pods pass."
_MOST_WINDOWS = 200
_LONGEST_TIMEOUT = 2**31
_MOST_STEPS = 100
_GONE = datetime.fromtimestamp(0, UTC)


@frozen(kw_only=True)
class Forecast:
    """What would become of one node."""

    node: str
    wave: int | None
    """From 1. It is 0 for a node that has its slot already, and None for one that gets none."""
    state: State
    """In the end."""
    is_canary: bool
    evicted: Sequence[Key]
    awaited: Sequence[Key]
    """The jobs that it would wait for."""
    reason: str
    """Why it would be skipped or fail."""
    waits_for: str
    """What it would still wait for in the end."""
    reason_code: ReasonCode | None = None
    ring: str = ""
    """These two are as in `Standing`."""
    restarted: Sequence[str] = ()
    """The jobs of `gangLabels` that the evicted pods belong to."""


class Plan(NamedTuple):
    nodes: Sequence[Forecast]
    """In the order of admission, without those that are up to date and left alone."""
    opens: datetime | None
    """The next window, unless one is open or the policy has none."""
    assumptions: Sequence[str] = ASSUMPTIONS

    @property
    def restarts(self) -> Mapping[str, int]:
        """By job of `gangLabels`, how often it would be restarted."""
        hits = {(job, node.wave) for node in self.nodes for job in node.restarted}
        return dict(sorted(Counter(job for job, _ in hits).items()))


def plan(
    inspector: Inspector,
    cache: Cache,
    settings: Settings,
    now: float,
    claimed: Mapping[str, bool] = EMPTY,
) -> Plan:
    """What the engine would do from here on. For a new version, pass a `Draft` that has it."""
    policy, moment = settings.policy, datetime.fromtimestamp(now, UTC)
    opens = None if policy.problem else next_opening(policy.windows, moment)
    scopes = policy._scopes
    further = {
        _IF_RINGS: policy.rings,
        _IF_GANGS: policy.gang_labels,
        _IF_DEFERRED: any(s.wait_for_completion and s.wait_for_completion.defers for s in scopes),
        _IF_TESTED: any(each.acceptance for each in scopes),
    }
    assumptions = (*ASSUMPTIONS, *(text for text, applies in further.items() if applies))
    return Plan(_Simulation(inspector, cache, settings, now, claimed).run(), opens, assumptions)


@define
class _NodeHistory:
    """What has happened to a node so far."""

    wave: int | None = None
    is_canary: bool = False
    evicted: list[Key] = Factory(list)
    awaited: list[Key] = Factory(list)
    restarted: set[str] = Factory(set)
    reason: str = ""
    wait: Wait | None = None


class _Simulation:
    def __init__(
        self,
        inspector: Inspector,
        cache: Cache,
        settings: Settings,
        now: float,
        claimed: Mapping[str, bool],
    ) -> None:
        self._inspector, self._keys = inspector, inspector.accelerator.keys
        self._settings, self._now, self._claimed = settings, now, claimed
        self._world = Draft(cache)
        self._histories: dict[str, _NodeHistory] = {}
        self._lineup, self._census = Lineup(), Census()
        self._deferred: dict[str, None] = {}
        self._soaking: dict[str, float] = {}
        self._order: list[str] = []

    def run(self) -> list[Forecast]:
        world, inspector = self._world, self._inspector
        for budget in world.all(BUDGETS_BY_NAMESPACE.view):
            world.put(budget.replace(allowed=max(budget.allowed, budget.capacity)))
        for each in world.all(inspector.accelerator.daemon_sets):
            if not each.resource_version:  # a draft, which Kubernetes would store and take up
                uid = each.uid or each.name
                world.put(each.replace(uid=uid, observed_generation=each.generation))
        for node in inspector.nodes(world):
            self._histories[node.name] = _NodeHistory()
            if self._keys.holds_slot(node):
                self._join(node, wave=0)
        for name in self._histories:
            self._play(name, self._now)

        observer, settings = inspector._observer, self._settings
        slots, wave, zone, windows = inspector._slots(world), 0, observer.reported(world).zone, 0
        while True:
            fleet = observer.fleet(world, settings, self._now, self._census, zone)
            fleet = evolve(fleet, lookups=fleet.lookups._replace(approval_of=self._every_revision))
            admission, waits = inspector._admit(slots, fleet, self._lineup, settings, self._now)
            slots, zone = tuple(admission.slots), waits.zone
            for name, turn in waits.turns.items():
                self._write(self._node(name), Edit(annotations={self._keys.gang_turn: turn}))
                self._play(name, self._now)
            if admission.starting:
                wave, windows = wave + 1, 0
                self._start(admission.starting, wave)
            elif self._soaking:
                while self._soaking:
                    self._play(*self._soaking.popitem())
            elif self._deferred:
                self._end_deferred_jobs()
            elif waits.until is not None and windows < _MOST_WINDOWS:
                # A ring's windows and the policy's may never be open together.
                self._now, windows = waits.until, windows + 1
            else:
                break
        for name, candidate in self._lineup.candidates.items():
            self._histories[name].wait = waits.of(candidate)
        forecasts = map(self._forecast, dict.fromkeys([*self._order, *self._histories]))
        return [f for f in forecasts if f.wave is not None or f.reason or f.waits_for]

    def _every_revision(self, _ring: str) -> str:
        return " ".join(self._inspector._observer.pools.revisions(self._world))

    def _end_deferred_jobs(self) -> None:
        names, self._deferred = self._deferred, {}
        for name in names:
            for job in self._facts(self._node(name), self._now).deferring_jobs:
                self._histories[name].awaited.append(job.key)
                self._world.remove(job)
            self._play(name, self._now)

    def _start(self, nodes: Sequence[Node], wave: int) -> None:
        for node in nodes:
            self._join(node, wave)
            self._write(node, self._keys._admitting(node))
        for node in nodes:
            self._play(node.name, self._now)

    def _join(self, node: Node, wave: int) -> None:
        self._histories[node.name].wave = wave
        self._order.append(node.name)

    def _play(self, name: str, now: float) -> None:
        self._lineup.drop(name)
        self._take_steps(name, now)
        observer, policy = self._inspector._observer, self._settings.policy
        self._census.note(name, observer.census_entry(self._world, self._node(name), policy))

    def _take_steps(self, name: str, now: float) -> None:
        """Take a node as far as it gets by itself, on a clock of its own."""
        history, outlasted = self._histories[name], None
        for _ in range(_MOST_STEPS):
            facts = self._facts(self._node(name), now)
            step = decide(facts)
            if self._answer(step, facts, history):
                continue
            wait = step.then if isinstance(step, Evict) else step
            history.wait = wait if isinstance(wait, Wait) else None
            if isinstance(wait, Rest):
                return
            if not isinstance(wait, Wait):
                break
            if wait == AWAIT_SLOT:
                observer = self._inspector._observer
                self._lineup.put(observer.candidate(self._world, facts.node, self._settings))
            if wait.kind is Awaiting.DEFERRED:
                self._deferred[name] = None
                self._lineup.drop(name, wait.jobs)
                return
            if wait.until is None or wait.what == outlasted:
                return
            if wait.kind is Awaiting.SOAK:
                self._soaking[name] = wait.until
                return
            now, outlasted = wait.until + _LONGEST_TIMEOUT, wait.what
        history.wait = Wait(Awaiting.NODE, "a step that a plan cannot foresee")

    def _facts(self, node: Node, now: float) -> Facts:
        facts = self._inspector._observer.facts(self._world, node, self._settings, now)
        # The nodes of a wave are played one after the other, and so cannot wait for each other.
        assumed: dict[str, Any] = {"open_mates": (), "unapproved": None}
        if node.ready:
            record = CanaryRecord.read(node, self._keys.canary) or CanaryRecord(devices=0)
            assumed["health"] = Health(devices=record.devices, restarts=record.restarts)
            assumed["validators"] = (Pod(Key("", "validator"), uid=node.boot_id, ready=True),)
        return evolve(facts, claimed=self._claimed, probed=EVERY_POD, **assumed)

    def _answer(self, step: Step, facts: Facts, history: _NodeHistory) -> bool:
        """Carry out the step as the cluster would. False if nothing comes of it."""
        world, node = self._world, facts.node
        match step:
            case Write(edit, reason):
                history.reason = reason.text if reason else history.reason
                soak = CanaryRecord.read(edit.applied_to(node), self._keys.canary)
                is_noted = self._keys.canary in edit.annotations
                history.is_canary |= is_noted and soak is not None and soak.ring is None
                self._write(node, edit)
                return True
            case Replace(pod, move):
                world.put(pod.replace(deletion_time=_GONE))
                self._write(node, move or Edit())
                return True
            case Pull(source):
                image = source.containers[0].image
                key = facts.puller.key if facts.puller else Key(source.namespace, node.uid)
                containers = (Container("pull", image, terminated=node.ready),)
                labels = {self._keys.prepull: "true"}
                world.put(Pod(key, node=node.name, labels=labels, containers=containers))
                return True
            case Reboot(boot_id):
                world.put(node.replace(boot_id=f"after-{boot_id}"))
                if facts.driver.pod:
                    world.put(_running(facts.driver.pod, restarts=1))
                return True
            case Accept(name):
                key = Key(self._inspector.accelerator.daemon_sets.namespace, name)
                labels = {self._keys.acceptance: "true"}
                world.put(AcceptancePod(key, node=node.name, labels=labels, has_passed=True))
                return True
            case Wait(Awaiting.ACCEPTANCE) if node.ready and facts.acceptance_pods:
                for test in facts.acceptance_pods:
                    world.remove(test)
                return True
            case Dismiss(pod):
                world.remove(pod)
                return True
            case Evict(drain):
                going = [pod for pod in drain.pods if _may_go(pod, facts.budgets)]
                users = filter(self._inspector._observer.may_use_devices, going)
                history.restarted.update(jobs_of(users, facts.limits.gang_labels))
                for each in going:
                    history.evicted.append(each.key)
                    world.put(each.replace(deletion_time=_GONE))
                return bool(going) or self._run_kubelet(facts)
            case Wait(Awaiting.JOBS) if node.ready:
                for job in facts.awaited_jobs:
                    history.awaited.append(job.key)
                    world.remove(job)
                return True
            case Wait(Awaiting.DRIVER) if facts.driver.pod is None:  # a first driver
                return self._run_kubelet(facts)
            case Wait() if self._keys.is_mid_upgrade(node):
                return self._run_kubelet(facts)
        return False

    def _run_kubelet(self, facts: Facts) -> bool:
        world, node, driver, puller = self._world, facts.node, facts.driver, facts.puller
        if not node.ready:
            return False
        if leaving := [pod for pod in (*facts.pods, driver.pod) if pod and pod.terminating]:
            for pod in leaving:
                world.remove(pod)
        elif puller and not puller.containers[0].terminated:
            world.remove(puller)
        elif driver.pod is None and driver.source:
            world.put(_running(_pod_of(driver.source, node)))
        elif driver.pod and driver.current and not driver.ready:
            world.put(_running(driver.pod))
        else:
            return False
        return True

    def _node(self, name: str) -> Node:
        node = self._world.get(Node, name)
        assert node is not None
        return node

    def _write(self, node: Node, edit: Edit) -> None:
        version = str(int(node.resource_version) + 1)
        self._world.put(edit.applied_to(node).replace(resource_version=version))

    def _forecast(self, name: str) -> Forecast:
        history, node = self._histories[name], self._node(name)
        facts = self._facts(node, self._now)
        standing = self._inspector._standing(facts, None)
        return Forecast(
            node=name,
            wave=history.wave,
            state=standing.state,
            is_canary=history.is_canary and standing.state is State.DONE,
            evicted=sorted(history.evicted),
            awaited=sorted(history.awaited),
            reason=standing.reason and (history.reason or standing.reason),
            waits_for=history.wait.what if history.wait else "",
            reason_code=standing.reason_code,
            ring=standing.ring,
            restarted=sorted(history.restarted),
        )


def _may_go(pod: Workload, budgets: Iterable[Budget]) -> bool:
    """The Eviction API's answer, once the pod's budget has recovered as far as it can."""
    covering = [budget for budget in budgets if budget.covers(pod)]
    is_allowed = all(budget.allowed or not pod.healthy for budget in covering)
    return not pod.terminating and len(covering) <= 1 and is_allowed


def _pod_of(daemon_set: DaemonSet, node: Node) -> Pod:
    name = f"{daemon_set.name}-{node.name}"
    return Pod(
        Key(daemon_set.namespace, name),
        uid=name,
        node=node.name,
        labels=daemon_set.labels,
        annotations=daemon_set.pod_annotations,
        owners=(Owner("apps/v1", "DaemonSet", daemon_set.name, daemon_set.uid, controller=True),),
        init_containers=daemon_set.init_containers,
        containers=daemon_set.containers,
    )


def _running(pod: Pod, restarts: int = 0) -> Pod:
    containers = tuple(
        evolve(c, ready=True, restarts=c.restarts + restarts) for c in pod.containers
    )
    return pod.replace(phase="Running", ready=True, containers=containers)
