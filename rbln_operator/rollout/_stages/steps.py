"""What can be decided for a node."""

from enum import StrEnum
from typing import TypeAlias

from attrs import frozen

from ...kinds import DaemonSet, Pod
from ...nodes import Edit, NodeDrain, Reason, ReasonCode, Workload


class Cause(StrEnum):
    """Why a node was queued."""

    OUTDATED = "outdated"
    REQUESTED = "requested"
    SAFE_LOAD = "safe-load"
    IN_USE = "driver-in-use"
    RETRY = "retry"
    RECOVERY = "recovery"


class Awaiting(StrEnum):
    """The kinds of thing that a node can wait for."""

    SLOT = "slot"
    SKIP_LABEL = "skip-label"
    POLICY = "policy"
    NODE = "node"
    OTHER_HOLDER = "other-holder"
    DAEMON_SET = "daemon-set"
    JOBS = "jobs"
    EVICTION = "eviction"
    DRIVER = "driver"
    VALIDATOR = "validator"
    REQUESTOR = "requestor"
    SERVER = "server"
    PAUSE = "pause"
    WINDOW = "window"
    HALT = "halt"
    CANARY = "canary"
    ZONE = "zone"
    IMAGE = "image"
    SOAK = "soak"
    APPROVAL = "approval"
    REBOOT = "reboot"
    REPLACEMENT = "replacement"
    DEVICES = "devices"
    RING = "ring"
    RING_APPROVAL = "ring-approval"
    DEFERRED = "deferred"
    GANG = "gang"
    ACCEPTANCE = "acceptance"


_ON_OTHERS = (
    *(Awaiting.JOBS, Awaiting.APPROVAL, Awaiting.REQUESTOR, Awaiting.OTHER_HOLDER, Awaiting.GANG),
    *(Awaiting.DEVICES, Awaiting.NODE, Awaiting.REPLACEMENT, Awaiting.RING_APPROVAL),
)


@frozen
class Rest:
    """Nothing to do, and nothing to wait for."""


@frozen
class Write:
    """Edit the node, unless it has changed since the facts were read."""

    edit: Edit
    reason: Reason | None = None
    """Of a skip or a failure, at full length."""
    event: tuple[str, str] | None = None
    """The reason and message of an event to record once the edit is made."""


@frozen
class Wait:
    kind: Awaiting
    what: str
    """Completes the words "waits for", with names."""
    until: float | None = None
    """When to decide again although nothing has changed, in Unix seconds."""
    stuck: str = ""
    """What is wrong with the driver pod, if people should hear of it now."""
    code: ReasonCode | None = None
    """Why the pods that it waits for are still there."""
    jobs: tuple[str, ...] = ()
    """The gangs that defer the node. No other node of theirs may start either."""

    @property
    def may_last(self) -> bool:
        """Whether a node in flight may well wait like this for days."""
        is_blocked = self.stuck or self.code not in (None, ReasonCode.POD_REMAINS)
        is_unbounded = self.until is None and (is_blocked or self.kind is Awaiting.IMAGE)
        return self.kind in _ON_OTHERS or bool(is_unbounded)


@frozen
class Evict:
    drain: NodeDrain
    then: Wait


@frozen
class Replace:
    """Remove the driver pod, by `move` if given. Only live facts may be acted on."""

    pod: Pod
    move: Edit | None


@frozen
class Probe:
    """Evict these in a dry run."""

    pods: tuple[Workload, ...]


@frozen
class Pull:
    """Have the node pull this DaemonSet's image."""

    source: DaemonSet


@frozen
class Reboot:
    """Start the pod that ends this boot, from this DaemonSet's image. Only on live facts."""

    boot_id: str
    source: DaemonSet


@frozen
class Dismiss:
    """Delete a pod that has served its turn: a validator, or one of the engine's own."""

    pod: Pod


@frozen
class Accept:
    """Start the node's acceptance pod, under this name. Only on live facts."""

    name: str


Step: TypeAlias = Rest | Write | Wait | Evict | Replace | Probe | Pull | Reboot | Dismiss | Accept

AWAIT_SLOT = Wait(Awaiting.SLOT, "a free slot")
