"""All that one node's next step depends on, frozen at one moment."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import frozen

from ...kinds import DaemonSet, Node, Pod
from ...kube import EMPTY, Selector
from ...nodes import HOLDS_SLOT, Budget, Cordon, Devices, NodeDrain, Refusal, State, Workload, some
from .._policy import Limits, Procedure, RebootPolicy, Ring
from .acceptance_pod import AcceptancePod
from .canary import CanaryRecord, Health
from .driver import NodeDriver
from .stage import Stage
from .steps import Cause, Wait

if TYPE_CHECKING:
    from .._keys import Keys

WAITING = "waiting"
"""A value of `Keys.no_driver`. The other is `HOLDS_SLOT`."""
_LONGEST_CLOCK = 11
_MOST_SKEW_SECONDS = 3600
_POLICY = "upgradePolicy"


@frozen(kw_only=True, slots=False)
class Facts:
    keys: "Keys"
    node: Node
    now: float
    """Unix seconds."""
    limits: Limits
    procedure: Procedure
    devices: Devices
    ring: Ring | None = None
    unapproved: Wait | None = None
    """For a node that has a slot. Admission asks about the approval of any other."""
    managed: bool = True
    driver: NodeDriver = NodeDriver()
    validators: tuple[Pod, ...] = ()
    unsettled: str = ""
    unprepared: str = ""
    """As the `Accelerator` has them."""
    pods: Iterable[Workload] = ()
    """The unfinished pods on the node, less the operator's own."""
    claimed: Mapping[str, bool] = EMPTY
    """By pod UID, whether its DRA claims are for an accelerator, where that is known."""
    budgets: tuple[Budget, ...] = ()
    refusals: Mapping[str, Refusal] = EMPTY
    probed: Container[str] = ()
    """The UIDs of the pods whose eviction has been tried in a dry run."""
    puller: Pod | None = None
    health: Health = Health()
    """Looked at only if the node may have a soak or an acceptance pod."""
    pool_is_proven: bool = False
    reboot: RebootPolicy = RebootPolicy()
    rebooter: Pod | None = None
    replacements: tuple[DaemonSet, ...] = ()
    """The driver's and a validator's: each must give the node a pod once its driver is gone."""
    unplaceable: str = ""
    refused: str = ""
    """Each completes the words "waits for", if such a pod would not be placed or admitted."""
    untestable: str = ""
    """Likewise, if the acceptance pod's template is missing or its pod would be refused."""
    acceptance_pods: tuple[AcceptancePod, ...] = ()
    open_mates: Sequence[str] = ()
    """The nodes that share a gang with this one, and are admitted but not cordoned yet."""
    is_halted: bool = False
    """Another node's failure stands against the node's new driver."""
    may_return_for: float = 0
    """As `Evictor.awaits_return` has it."""
    evictions_are_refused: bool = False
    pulls_are_failing: bool = False
    """Other nodes were skipped for that, and so the cause may be the whole cluster's."""

    # What is noted on the node.

    @cached_property
    def stage(self) -> Stage:
        return self.keys._stage_of(self.node)

    @property
    def state(self) -> State:
        return self.stage.state

    def note(self, key: str) -> str | None:
        return self.node.annotations.get(key)

    @property
    def cause(self) -> str | None:
        return self.note(self.keys.cause)

    @property
    def is_requested(self) -> bool:
        return self.note(self.keys.requested) == "true"

    @property
    def canary(self) -> CanaryRecord | None:
        return CanaryRecord.read(self.node, self.keys.canary)

    @property
    def is_past_cordon(self) -> bool:
        return is_past_cordon(self.state)

    @cached_property
    def cordon(self) -> Cordon:
        adopt = self.limits.auto_upgrade and self.managed
        return Cordon.of(self.node, self.keys.claims, adopt=adopt, inherit=self.is_past_cordon)

    # Whether the driver works.

    @property
    def fresh_validators(self) -> list[Pod]:
        return [pod for pod in self.validators if pod not in self.stale_validators]

    @property
    def stale_validators(self) -> list[Pod]:
        """Those from before the driver's pod. One that nothing would bring back has to do."""
        born = self.driver.pod and self.driver.pod.creation_time
        return [
            pod
            for pod in self.validators
            if born and pod.creation_time and pod.creation_time < born
            if pod.controller and not pod.controller.is_a(Node)
        ]

    @property
    def unvalidated(self) -> str:
        """Why the driver has not been seen to work, as a clause. Empty if it has."""
        if not self.driver.ready:
            return str(self.driver)
        if awaited := self.unsettled or self.unprepared:
            return f"the node waits for {awaited}"
        if stale := self.stale_validators:
            return f"pod {stale[0].name} has validated an earlier driver"
        if unready := [pod.name for pod in self.validators if pod.terminating or not pod.ready]:
            return f"pod {some(unready, 3)} is not Ready"
        return "" if self.validators else "the node has no validator pod"

    @property
    def is_unproven(self) -> bool:
        """For a node whose upgrade is cut short: whether its driver has a test left to pass."""
        is_untested = self.procedure.acceptance is not None and self.state is not State.UNCORDON
        return is_untested or bool(self.unvalidated)

    @property
    def ring_soak(self) -> int:
        return self.ring.soak_seconds if self.ring else 0

    @property
    def is_left_driverless(self) -> bool:
        return self.note(self.keys.no_driver) == HOLDS_SLOT

    @property
    def is_swapped(self) -> bool:
        """While the driver is being replaced: whether the pod that the node came with is gone."""
        found, pod = self.note(self.keys.found_pod), self.driver.live_pod
        return found is not None and (pod is None or pod.uid != found)

    @property
    def is_unfit(self) -> bool:
        """Whether the node has a driver that we gave it, and that has not been seen to work."""
        return self.cause == Cause.RETRY or (self.is_swapped and self.is_unproven)

    @property
    def awaited_of_devices(self) -> str:
        """What the devices need before an upgrade. Nothing, if the driver may be their trouble."""
        if not self.driver.ready or self.state is State.FAILED or self.is_unfit:
            return ""
        may_mend = self.cause == Cause.REQUESTED or self.driver.lineage.trusted
        return self.unsettled or ("" if may_mend else self.unprepared)

    @property
    def can_turn_back(self) -> bool:
        """Whether the node is in flight, and we have yet to take its driver."""
        return self.stage.can_turn_back(self)

    # Clocks.

    def time_of(self, clock: str) -> int | None:
        text = self.note(clock) or ""
        time = int(text) if text.isdecimal() and len(text) <= _LONGEST_CLOCK else None
        return time if time is not None and time <= self.now + _MOST_SKEW_SECONDS else None

    def deadline_of(self, clock: str, timeout: int) -> int | None:
        """The first second in which the clock has run out."""
        started = self.time_of(clock)
        return None if started is None or not timeout else started + timeout + 1

    @property
    def deadline(self) -> int | None:
        """Of the node's stage."""
        clock = self.stage.clock
        return self.deadline_of(clock(self.keys), self.stage.timeout(self)) if clock else None

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and self.now >= self.deadline

    # The pods in the way.

    @property
    def awaited_jobs(self) -> list[Workload]:
        """Those that are waited for under the cordon."""
        waiting = self.procedure.waiting
        return [] if waiting.defers else self._selected(waiting.pod_selector)

    @property
    def deferral_deadline(self) -> int | None:
        return self.deadline_of(self.keys.queue_clock, self.procedure.waiting.timeout_seconds)

    @property
    def deferring_jobs(self) -> list[Workload]:
        """Those that keep the node in the queue."""
        waiting, deadline = self.procedure.waiting, self.deferral_deadline
        is_in_time = deadline is None or self.now < deadline
        return self._selected(waiting.pod_selector) if waiting.defers and is_in_time else []

    @property
    def occupants(self) -> list[Workload]:
        """The pods that must be gone before the driver is."""
        extra = {pod.uid for pod in self._selected(self.procedure.eviction.pod_selector)}
        extra.update(pod.uid for pod in self.acceptance_pods)
        return [
            pod
            for pod in self.pods
            if self.devices.requested_by(pod) or self.claimed.get(pod.uid) or pod.uid in extra
        ]

    @property
    def suspects(self) -> list[Workload]:
        """The pods that are occupants or not, depending on a claim that has not been read."""
        unread = [pod for pod in self.pods if pod.claims and pod.uid not in self.claimed]
        return [pod for pod in unread if pod not in self.occupants]

    @property
    def is_recovery(self) -> bool:
        return self.cause == Cause.RECOVERY and not self.driver.unloaded

    @property
    def drains_all(self) -> bool:
        return self.reboot.drain.enable or self.is_recovery

    @property
    def bystanders(self) -> list[Workload]:
        """The further pods that must be gone before a reboot, if the workflow has one.

        Even with the drain off, those under a budget must: a reboot would go around the budget.
        """
        if not self.keys.reboot:
            return []
        occupants = {pod.uid for pod in self.occupants}
        return [
            pod
            for pod in self.pods
            if not (pod.uid in occupants or pod.is_daemon or pod.is_mirror)
            if self.drains_all or any(budget.covers(pod) for budget in self.budgets)
        ]

    @property
    def leavers(self) -> list[Workload]:
        """All the pods that the workflow evicts."""
        return self.occupants + self.bystanders

    def drain_of(self, pods: Sequence[Workload]) -> NodeDrain:
        return NodeDrain(pods, self.budgets, self.refusals, self.suspects)

    def why_blocked(self, but: Collection[Workload] = ()) -> str:
        """Why no pod is to be evicted: some of the `leavers` may not be."""
        rules, drain = self.procedure.eviction, self.reboot.drain
        block = f"{_POLICY}.podDeletion"
        if self.ring and self.ring.pod_deletion:
            block = f"{_POLICY}.rings[{self.limits.rings.index(self.ring)}].podDeletion"
        return NodeDrain([pod for pod in self.occupants if pod not in but]).blocked(
            (f"{block}.force", rules.force),
            (f"{block}.deleteEmptyDirData", rules.delete_empty_dir_data),
            (f"{block}.deleteMemoryEmptyDirData", rules.delete_memory_empty_dir_data),
        ) or NodeDrain([pod for pod in self.bystanders if pod not in but]).blocked(
            (f"{_POLICY}.drainSpec.force", drain.force),
            (f"{_POLICY}.drainSpec.deleteEmptyDir", drain.delete_empty_dir),
        )

    def _selected(self, selector: str) -> list[Workload]:
        if not selector.strip() or self.procedure.selector_problem:
            return []
        return [pod for pod in self.pods if Selector.parse(selector).matches(pod.labels)]


def is_past_cordon(state: State) -> bool:
    """Whether a node in this state has been cordoned for its upgrade, and not given back."""
    return state is State.FAILED or (state.is_in_flight and state is not State.CORDON)
