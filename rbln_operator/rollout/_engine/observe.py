"""From the cache to the frozen facts that decisions are made on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attrs import evolve

from ...kinds import DaemonSet, Node, Pod
from ...kube import Selector, View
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
from ...runtime import Cache, Index
from .._accelerator import Accelerator, Settings
from .._fleet.gates import Candidate
from .._fleet.order import Fleet
from .._stages.canary import CanaryRecord, Health
from .._stages.driver import Lineage, NodeDriver
from .._stages.facts import Facts
from .._stages.reboot import AFTER_THE_GATE, doubted
from .._stages.stage import Reads
from .._stages.steps import AWAIT_SLOT
from .._workflow import decide

_HOLDING, _DOWN, _CANARY = "holds a slot", "is down", "is a canary"


class Observer:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self._keys = accelerator.keys
        self.is_driver = Selector.parse(accelerator.driver_labels).matches
        validators = accelerator.validator_labels or accelerator.driver_labels
        self.is_validator = Selector.parse(validators).matches
        self.nodes = Index(Node, self._file_node)
        """Labelled nodes by their state, and by what else admission counts."""
        self.daemon_sets = Index(accelerator.daemon_sets, self._file_set)
        self._restored: dict[str, tuple[object, DaemonSet, str | None]] = {}
        self.users = Index(WORKLOADS, self._file_user)
        self._namespace = namespace = accelerator.daemon_sets.namespace
        keys = self._keys
        self._helper_labels = (keys.prepull, *([keys.reboot.required] if keys.reboot else []))
        self.helpers = [
            Index(View(Pod, namespace=namespace, labels=label), lambda pod: [pod.node])
            for label in self._helper_labels
        ]
        """The engine's own pods by node: those that pull an image, then any that reboot."""
        own = (self.nodes, self.daemon_sets, self.users, *self.helpers, accelerator.pods_by_node)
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

    def is_companion(self, labels: Mapping[str, str]) -> bool:
        selector = self.accelerator.companion_labels
        return bool(selector) and Selector.parse(selector).matches(labels)

    def minds_validators(self, node: Node) -> bool:
        """Otherwise the node's facts leave them out, and so their changes need not wake it."""
        is_canary = self._keys.canary in node.annotations
        return is_canary or Reads.VALIDATORS in self._keys._stage_of(node).reads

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
            workloads = cache.find(WORKLOADS_BY_NODE, node.name)
        pods = tuple(pod for pod in workloads if not self.is_own(pod))
        provers = operands if self.minds_validators(node) else ()
        puller, *rebooters = (next(iter(cache.find(i, node.name)), None) for i in self.helpers)
        facts = Facts(
            keys=keys,
            node=node,
            now=now,
            limits=settings.policy,
            procedure=settings.policy.procedure_for(node),
            devices=settings.devices,
            managed=self.accelerator.manages(node) and self.accelerator.is_selected(node, cache),
            driver=self.driver(cache, node, operands),
            validators=tuple(pod for pod in provers if self.is_validator(pod.labels)),
            pods=pods,
            budgets=budgets_around(cache, pods) if Reads.BUDGETS in stage.reads else (),
            puller=puller,
            reboot=settings.reboot,
            rebooter=next(iter(rebooters), None),
        )
        if not (canary := settings.policy.canary):
            return facts
        _, pool, digest, _ = facts.driver.lineage
        is_proven = cache.count(self.nodes, _passed(pool, digest)) >= canary.nodes
        return evolve(facts, health=self._health(cache, facts, operands), pool_is_proven=is_proven)

    def is_own(self, pod: Workload) -> bool:
        if pod.key.namespace == self._namespace and any(
            map(pod.labels.__contains__, self._helper_labels)
        ):
            return True
        return self.accelerator.is_own(pod)

    def candidate(self, cache: Cache, node: Node, settings: Settings) -> Candidate:
        driver = self.driver(cache, node)
        zone = settings.policy.zone_of(node)
        return Candidate((node.name,), driver.lineage, zone, outdated=not driver.serving)

    def canaries(self, cache: Cache) -> list[Node]:
        return cache.find(self.nodes, _CANARY)

    def fleet(self, cache: Cache, settings: Settings, now: float) -> Fleet:
        def still_waits(node: Node) -> bool:
            return decide(self.facts(cache, node, settings, now)) == AWAIT_SLOT

        with_down = settings.policy.max_unavailable is not None
        return Fleet(
            node=lambda name: cache.get(Node, name),
            lineage=lambda node: self.driver(cache, node).lineage,
            load=lambda name: cache.count(self.users, name),
            still_waits=still_waits,
            canaries=self.canaries(cache),
            holding=cache.find(self.nodes, _HOLDING),
            down=cache.find(self.nodes, _DOWN) if with_down else (),
            managed=sum(self.counts(cache).values()),
        )

    def counts(self, cache: Cache) -> dict[State, int]:
        return {state: cache.count(self.nodes, state) for state in self._keys.states}

    def reasons(self, cache: Cache) -> dict[ReasonCode, int]:
        return {code: cache.count(self.nodes, f"because {code}") for code in ReasonCode}

    def _file_node(self, node: Node) -> Iterator[str]:
        if self._keys.holds_slot(node):
            yield _HOLDING
        if self._keys.has_state(node):
            yield self._keys.state_of(node)
            if node.unschedulable or not node.ready:
                yield _DOWN
            if reason := self._keys.reason_of(node):
                yield f"because {reason.code}"
        if (record := CanaryRecord.read(node, self._keys.canary)) and record.digest:
            yield _CANARY
            if record.phase == "passed":
                yield _passed(record.pool, record.digest)

    def _file_set(self, daemon_set: DaemonSet) -> Iterator[str]:
        if self.is_driver(daemon_set.labels):
            yield "driver"
        elif self.is_companion(daemon_set.labels):
            yield "companion"

    def _file_user(self, pod: Workload) -> Iterator[str]:
        prefixes = self.accelerator.resource_prefixes
        if pod.claims or any(name.startswith(prefixes) for name in pod.resources):
            yield pod.node

    def _health(self, cache: Cache, facts: Facts, operands: list[Pod]) -> Health:
        node, driver = facts.node, facts.driver
        companions = [pod for pod in operands if self.is_companion(pod.labels)]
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
                for each in _selecting(cache.find(self.daemon_sets, "companion"), node.labels)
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
        labels = move.applied_to(node).labels if move else node.labels
        serving = _selecting(cache.find(self.daemon_sets, "driver"), labels)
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
        revision, lineage = None, Lineage()
        if target:
            revision, name = accelerator.revision(target), accelerator.driver_of(target)
            is_restored = self._restored_digest(cache, name, target) == revision.digest
            is_trusted = is_restored or accelerator.is_trusted(target)
            lineage = Lineage(name, target.name, revision.digest, is_trusted)
        expected, reboot = accelerator.expects_driver(node), self._keys.reboot
        return NodeDriver(
            expected=bool(serving) if expected is None else expected,
            pod=pod,
            installed=accelerator.revision(pod) if pod and own_set else None,
            source=target,
            target=revision,
            lineage=lineage,
            move=move,
            held_back=held_back,
            loaded=node.annotations.get(reboot.loaded, "") if reboot else "",
        )

    def _restored_digest(self, cache: Cache, name: str, daemon_set: DaemonSet) -> str | None:
        """What a rollback of this driver returns the DaemonSet to, if there is a rollback."""
        kind = self.accelerator.driver_kind
        if kind is None or (driver := kind.get(cache, name)) is None:
            return None
        known = self._restored.get(daemon_set.name)
        # Finding out takes rendering the driver, which is too slow to do for each node.
        if known is None or known[0] is not driver or known[1] is not daemon_set:
            digests = kind.digests(kind.in_force(driver), cache) if kind.rejection(driver) else {}
            known = self._restored[daemon_set.name] = (
                driver,
                daemon_set,
                digests.get(daemon_set.name),
            )
        return known[2]


def _passed(pool: str, digest: str) -> str:
    return f"passed {pool} {digest}"


def _selecting(daemon_sets: Iterable[DaemonSet], labels: Mapping[str, str]) -> list[DaemonSet]:
    return [
        s for s in daemon_sets if not s.terminating and s.node_selector.items() <= labels.items()
    ]


def _set_of(pod: Pod, daemon_sets: Iterable[DaemonSet]) -> DaemonSet | None:
    owner = pod.controller
    return next((each for each in daemon_sets if owner and each.uid == owner.uid), None)
