"""Where a node stands in a rollout, and the labels and annotations that say so."""

from enum import StrEnum

from attrs import astuple, frozen

from ..kinds import Node
from ..nodes import Claims, Edit, holders
from ._canary import Mark


class State(StrEnum):
    UNKNOWN = "unknown"
    QUEUED = "upgrade-required"
    CORDON = "cordon-required"
    WAIT_FOR_JOBS = "wait-for-jobs-required"
    EVICTION = "pod-deletion-required"
    DRAIN = "drain-required"
    REBOOT = "node-reboot-required"
    RESTART = "pod-restart-required"
    VALIDATION = "validation-required"
    UNCORDON = "uncordon-required"
    DONE = "upgrade-done"
    SKIPPED = "upgrade-skipped"
    FAILED = "upgrade-failed"


IN_FLIGHT = (
    State.CORDON,
    State.WAIT_FOR_JOBS,
    State.EVICTION,
    State.DRAIN,
    State.REBOOT,
    State.RESTART,
    State.VALIDATION,
    State.UNCORDON,
)
HOLDING = frozenset({*IN_FLIGHT, State.FAILED})
_WITH_REBOOT = {state.value: state for state in State}
_OF_REBOOTS = frozenset({State.DRAIN, State.REBOOT})
_WITHOUT_REBOOT: dict[str, State] = {s.value: s for s in State if s not in _OF_REBOOTS}


class Cause(StrEnum):
    """Why a node was queued."""

    OUTDATED = "outdated"
    REQUESTED = "requested"
    SAFE_LOAD = "safe-load"
    IN_USE = "driver-in-use"
    RETRY = "retry"
    RECOVERY = "recovery"


@frozen(kw_only=True)
class RebootKeys:
    """The names of the label `required`, and of the node annotations, that a reboot needs."""

    required: str
    approval: str
    boot_id: str
    old_pods: str
    loaded: str
    clock: str
    drain_clock: str
    unhealthy_clock: str

    @staticmethod
    def in_domain(domain: str) -> "RebootKeys":
        """The conventional names, in a domain such as `example.com`."""
        return RebootKeys(
            required=f"{domain}/reboot-required",
            approval=f"{domain}/approve-reboot",
            boot_id=f"{domain}/pre-reboot-bootid",
            old_pods=f"{domain}/pre-reboot-pods",
            loaded=f"{domain}/loaded-driver",
            clock=f"{domain}/reboot-start-time",
            drain_clock=f"{domain}/drain-start-time",
            unhealthy_clock=f"{domain}/driver-unhealthy-since",
        )


@frozen(kw_only=True)
class Keys:
    """The names of a vendor's labels (`state`, `skip`, `prepull`) and node annotations."""

    holder: str
    """The engine's name among the holders of a node, and in the ledger. No two may share one."""
    state: str
    skip: str
    requested: str
    cause: str
    claims: Claims
    wait_clock: str
    eviction_clock: str
    restart_clock: str
    validation_clock: str
    skip_reason: str
    failure_reason: str
    failure_step: str
    attempted_revision: str
    replace_pod: str
    safe_load: str
    requestor_mode: str
    trace: str
    preparation_clock: str
    canary: str
    prepull: str
    done: str = ""
    """If given, a node that is done has this annotation, and no `state` label."""
    reboot: RebootKeys | None = None
    """If given, a new driver is loaded by a reboot."""

    @staticmethod
    def with_prefix(prefix: str) -> "Keys":
        """The conventional names, after a prefix such as `example.com/driver-upgrade`."""
        return Keys(
            holder=prefix.replace("/", "."),
            state=f"{prefix}-state",
            skip=f"{prefix}.skip",
            requested=f"{prefix}-requested",
            cause=f"{prefix}-cause",
            claims=Claims(
                key=f"{prefix}-cordon",
                found_cordoned=f"{prefix}.node-initial-state.unschedulable",
            ),
            wait_clock=f"{prefix}-wait-for-pod-completion-start-time",
            eviction_clock=f"{prefix}-pod-deletion-start-time",
            restart_clock=f"{prefix}-pod-restart-start-time",
            validation_clock=f"{prefix}-validation-start-time",
            skip_reason=f"{prefix}-skip-reason",
            failure_reason=f"{prefix}-failure-reason",
            failure_step=f"{prefix}-failure-step",
            attempted_revision=f"{prefix}-attempted-revision",
            replace_pod=f"{prefix}-replace-pod",
            safe_load=f"{prefix}.driver-wait-for-safe-load",
            requestor_mode=f"{prefix}-requestor-mode",
            trace=f"{prefix}-trace",
            preparation_clock=f"{prefix}-preparation-start-time",
            canary=f"{prefix}-canary",
            prepull=f"{prefix}-prepull",
        )

    @property
    def states(self) -> tuple[State, ...]:
        """Those that this vendor's nodes can be in. A label that names another is unknown."""
        return tuple(self._by_label.values())

    @property
    def _by_label(self) -> dict[str, State]:
        return _WITH_REBOOT if self.reboot else _WITHOUT_REBOOT

    @property
    def notes(self) -> tuple[str, ...]:
        """The annotations that only the engine writes, but for those of its cordon."""
        reboot = astuple(self.reboot) if self.reboot else ()
        not_ours = (self.reboot.required, self.reboot.approval) if self.reboot else ()
        clocks = (self.wait_clock, self.eviction_clock, self.restart_clock, self.validation_clock)
        reasons = (self.cause, self.skip_reason, self.failure_reason, self.failure_step)
        marks = (self.attempted_revision, self.replace_pod, self.trace, self.canary, self.done)
        every = (self.preparation_clock, *clocks, *reasons, *marks, *reboot)
        return tuple(key for key in every if key and key not in not_ours)

    def state_of(self, node: Node) -> State:
        if not (label := node.labels.get(self.state)) and self.done in node.annotations:
            return State.DONE
        return self._by_label.get(label or "", State.UNKNOWN)

    def has_state(self, node: Node) -> bool:
        """Whether the node is counted as one of the fleet."""
        return self.state in node.labels or self.done in node.annotations

    def entering(self, state: State | None) -> Edit:
        """The edit that puts a node into a state, or with None out of the fleet."""
        is_noted = self.done and state is State.DONE
        return Edit(
            labels={self.state: None if is_noted or state is None else state.value},
            annotations={self.done: "true" if is_noted else None} if self.done else {},
        )

    def is_mid_upgrade(self, node: Node) -> bool:
        """A failed, skipped or queued node is not: nothing is being done to it."""
        return self.state_of(node) in IN_FLIGHT

    def failed_digest(self, node: Node) -> str:
        """The revision that has failed on this node, in its upgrade or its soak, if one has."""
        if self.state_of(node) is State.FAILED:
            return node.annotations.get(self.attempted_revision, "")
        mark = Mark.read(node, self.canary)
        return mark.digest if mark and mark.phase == "failed" else ""

    def is_on_trial(self, node: Node) -> bool:
        """Whether it is a canary that has yet to pass its soak."""
        return (mark := Mark.read(node, self.canary)) is not None and mark.phase != "passed"

    def soak_failure(self, node: Node) -> str:
        """Why the node's soak failed, if it did."""
        return mark.reason if (mark := Mark.read(node, self.canary)) else ""

    def holds_slot(self, node: Node) -> bool:
        """From admission until the write that lifts its hold, and so through a retry as well."""
        return self.state_of(node) in HOLDING or self.holder in holders(node)
