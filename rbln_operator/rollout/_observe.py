"""From the cache to the frozen facts that decisions are made on."""

from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from ..kinds import DaemonSet, Node, Pod
from ..kube import Selector, View
from ..nodes import BUDGETS_BY_NAMESPACE, WORKLOADS, WORKLOADS_BY_NODE, Workload
from ..nodes._devices import SLICES_BY_NODE
from ..runtime import Cache, Index
from ._accelerator import Accelerator, Settings
from ._admission import Fleet
from ._canary import Health, Mark
from ._decide import decide
from ._facts import Driver, Facts
from ._gates import Candidate, Lineage
from ._states import State
from ._steps import AWAIT_SLOT

_HOLDING, _DOWN, _CANARY = "holds a slot", "is down", "is a canary"
WEIGHING = (State.CORDON, State.WAIT_FOR_JOBS, State.EVICTION, State.DRAIN, State.REBOOT)


class Observer:
    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._keys = accelerator.keys
        self.is_driver = Selector.parse(accelerator.driver_labels).matches
        validators = accelerator.validator_labels or accelerator.driver_labels
        self.is_validator = Selector.parse(validators).matches
        self.nodes = Index(Node, self._file_node)
        """Labelled nodes by their state, and by what else admission counts."""
        self.daemon_sets = Index(accelerator.daemon_sets, self._file_set)
        self.users = Index(WORKLOADS, self._file_user)
        self._namespace = namespace = accelerator.daemon_sets.namespace
        pullers = View(Pod, namespace=namespace, labels=self._keys.prepull)
        self.pullers = Index(pullers, lambda pod: [pod.node])
        reboot = self._keys.reboot
        views = [View(Pod, namespace=namespace, labels=reboot.required)] if reboot else []
        self.rebooters = [Index(view, lambda pod: [pod.node]) for view in views]
        """One index, or none for a driver that needs no reboot."""
        self._errand_labels = {each.labels for each in (pullers, *views)}

    def is_companion(self, labels: Mapping[str, str]) -> bool:
        selector = self._accelerator.companion_labels
        return bool(selector) and Selector.parse(selector).matches(labels)

    def minds_validators(self, node: Node) -> bool:
        """Otherwise the node's facts leave them out, and so their changes need not wake it."""
        keys = self._keys
        is_proving = keys.state_of(node) is State.VALIDATION or keys.canary in node.annotations
        return is_proving or keys.reboot is not None

    def facts(
        self,
        cache: Cache,
        node: Node,
        settings: Settings,
        now: float,
        workloads: Iterable[Workload] | None = None,
    ) -> Facts:
        """`workloads` replaces the cached pods of the node, after a live read."""
        accelerator = self._accelerator
        operands = cache.find(accelerator.pods_by_node, node.name)
        if workloads is None:
            workloads = cache.find(WORKLOADS_BY_NODE, node.name)
        pods = tuple(pod for pod in workloads if not self.is_own(pod))
        provers = operands if self.minds_validators(node) else ()
        weighing = self._keys.state_of(node) in WEIGHING
        namespaces = sorted({pod.namespace for pod in pods}) if weighing else ()
        facts = Facts(
            node=node,
            now=now,
            policy=settings.policy,
            devices=settings.devices,
            managed=accelerator.manages(node),
            driver=self._driver(cache, node, operands),
            validators=tuple(pod for pod in provers if self.is_validator(pod.labels)),
            pods=pods,
            budgets=tuple(b for each in namespaces for b in cache.find(BUDGETS_BY_NAMESPACE, each)),
            puller=next(iter(cache.find(self.pullers, node.name)), None),
            reboot=settings.reboot,
            rebooter=next((p for i in self.rebooters for p in cache.find(i, node.name)), None),
        )
        if not (canary := settings.policy.canary):
            return facts
        _, pool, digest, _ = facts.driver.lineage
        is_proven = cache.count(self.nodes, _passed(pool, digest)) >= canary.nodes
        return evolve(facts, health=self._health(cache, facts, operands), pool_is_proven=is_proven)

    def is_own(self, pod: Workload) -> bool:
        if pod.key.namespace == self._namespace and not self._errand_labels.isdisjoint(pod.labels):
            return True
        return self._accelerator.is_own(pod)

    def candidate(self, cache: Cache, node: Node, settings: Settings) -> Candidate:
        driver = self._driver(cache, node)
        zone = settings.policy.zone_of(node)
        return Candidate(node.name, driver.lineage, zone, outdated=not driver.serving)

    def canaries(self, cache: Cache) -> list[Node]:
        return cache.find(self.nodes, _CANARY)

    def fleet(self, cache: Cache, settings: Settings, now: float, deleted: Iterable[str]) -> Fleet:
        def still_waits(node: Node) -> bool:
            return decide(self.facts(cache, node, settings, now), self._keys) == AWAIT_SLOT

        with_down = settings.policy.max_unavailable is not None
        return Fleet(
            node=lambda name: cache.get(Node, name),
            lineage=lambda node: self._driver(cache, node).lineage,
            load=lambda name: cache.count(self.users, name),
            still_waits=still_waits,
            canaries=self.canaries(cache),
            holding=cache.find(self.nodes, _HOLDING),
            down=cache.find(self.nodes, _DOWN) if with_down else (),
            managed=sum(self.counts(cache).values()),
            deleted=frozenset(deleted),
        )

    def counts(self, cache: Cache) -> dict[State, int]:
        return {state: cache.count(self.nodes, state) for state in self._keys.states}

    def _file_node(self, node: Node) -> Iterator[str]:
        if self._keys.holds_slot(node):
            yield _HOLDING
        if self._keys.has_state(node):
            yield self._keys.state_of(node)
            if node.unschedulable or not node.ready:
                yield _DOWN
        if (mark := Mark.read(node, self._keys.canary)) and mark.digest:
            yield _CANARY
            if mark.phase == "passed":
                yield _passed(mark.pool, mark.digest)

    def _file_set(self, daemon_set: DaemonSet) -> Iterator[str]:
        if self.is_driver(daemon_set.labels):
            yield "driver"
        elif self.is_companion(daemon_set.labels):
            yield "companion"

    def _file_user(self, pod: Workload) -> Iterator[str]:
        prefixes = self._accelerator.resource_prefixes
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

    def _driver(self, cache: Cache, node: Node, operands: list[Pod] | None = None) -> Driver:
        accelerator = self._accelerator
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
            revision, is_trusted = accelerator.revision(target), accelerator.is_trusted(target)
            lineage = Lineage(
                accelerator.driver_of(target), target.name, revision.digest, is_trusted
            )
        expected, reboot = accelerator.expects_driver(node), self._keys.reboot
        return Driver(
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


def _passed(pool: str, digest: str) -> str:
    return f"passed {pool} {digest}"


def _selecting(daemon_sets: Iterable[DaemonSet], labels: Mapping[str, str]) -> list[DaemonSet]:
    return [
        s for s in daemon_sets if not s.terminating and s.node_selector.items() <= labels.items()
    ]


def _set_of(pod: Pod, daemon_sets: Iterable[DaemonSet]) -> DaemonSet | None:
    owner = pod.controller
    return next((each for each in daemon_sets if owner and each.uid == owner.uid), None)
