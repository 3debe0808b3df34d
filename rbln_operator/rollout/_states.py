"""Where a node stands in a rollout, and the labels and annotations that say so."""

from enum import StrEnum

from attrs import frozen

from ..kinds import Node
from ..nodes import Claims, holders
from ._canary import Mark

HOLDER = "driver-upgrade"


class State(StrEnum):
    UNKNOWN = "unknown"
    QUEUED = "upgrade-required"
    CORDON = "cordon-required"
    WAIT_FOR_JOBS = "wait-for-jobs-required"
    EVICTION = "pod-deletion-required"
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
    State.RESTART,
    State.VALIDATION,
    State.UNCORDON,
)
HOLDING = frozenset({*IN_FLIGHT, State.FAILED})
_BY_LABEL = {state.value: state for state in State}


class Cause(StrEnum):
    """Why a node was queued."""

    OUTDATED = "outdated"
    REQUESTED = "requested"
    SAFE_LOAD = "safe-load"
    IN_USE = "driver-in-use"
    RETRY = "retry"


@frozen(kw_only=True)
class Keys:
    """The names of a vendor's labels (`state`, `skip`, `prepull`) and node annotations."""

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

    @staticmethod
    def with_prefix(prefix: str) -> "Keys":
        """The conventional names, after a prefix such as `example.com/driver-upgrade`."""
        return Keys(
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

    def state_of(self, node: Node) -> State:
        return _BY_LABEL.get(node.labels.get(self.state, ""), State.UNKNOWN)

    def is_mid_upgrade(self, node: Node) -> bool:
        """A failed, skipped or queued node is not: nothing is being done to it."""
        return self.state_of(node) in IN_FLIGHT

    def failed_digest(self, node: Node) -> str:
        """The revision that has failed on this node, in its upgrade or its soak, if one has."""
        if self.state_of(node) is State.FAILED:
            return node.annotations.get(self.attempted_revision, "")
        mark = Mark.read(node, self.canary)
        return mark.digest if mark and mark.phase == "failed" else ""

    def holds_slot(self, node: Node) -> bool:
        """From admission until the write that lifts its hold, and so through a retry as well."""
        return self.state_of(node) in HOLDING or HOLDER in holders(node)
