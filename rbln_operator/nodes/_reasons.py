"""Why a node was skipped, has failed, or is not empty yet."""

from enum import StrEnum
from typing import NamedTuple


class ReasonCode(StrEnum):
    """The kind of a `Reason`. Where several apply to one node, the earliest here is given."""

    UNEVICTABLE_POD = "unevictable-pod"
    POD_RETURNS = "pod-returns"
    OVERLAPPING_BUDGETS = "overlapping-budgets"
    DISRUPTION_BUDGET = "disruption-budget"
    EVICTION_REFUSED = "eviction-refused"
    POD_REMAINS = "pod-remains"
    IMAGE_PULL = "image-pull"
    DRIVER_TIMEOUT = "driver-timeout"
    DRIVER_CRASH_LOOP = "driver-crash-loop"
    REBOOT_TIMEOUT = "reboot-timeout"
    VALIDATION_TIMEOUT = "validation-timeout"
    ACCEPTANCE_FAILED = "acceptance-failed"
    ACCEPTANCE_TIMEOUT = "acceptance-timeout"
    SOAK_FAILED = "soak-failed"
    UNKNOWN = "unknown"
    """The reason was noted by an operator that writes no codes."""


class Reason(NamedTuple):
    """A code for programs, and a sentence for people."""

    code: ReasonCode
    text: str

    def after(self, words: str) -> "Reason":
        """The same reason, with these words before its sentence."""
        return Reason(self.code, words + self.text)
