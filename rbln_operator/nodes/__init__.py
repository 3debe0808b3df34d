"""Taking nodes out of service safely: one admission, cordon, drain and reboot for every holder."""

from ._admission import Admission, Limit, run_admission
from ._cordon import Claims, Cordon, holders
from ._devices import SLICES_BY_NODE, Devices, Slice
from ._drain import Block, NodeDrain, Refusal, blocks, why_present
from ._edit import Edit
from ._eviction import Evictor, growing_pause
from ._ledger import MOST_SLOTS, Ledger, Slot
from ._naming import naming, pod_names, some
from ._placement import why_not_placed, why_not_selected
from ._reasons import Reason, ReasonCode
from ._reboot import boot_ended_by, node_pod, reboot_pod
from ._rights import disruption_rights
from ._states import HOLDS_SLOT, State, is_taken, upgrade_in_flight
from ._switches import near_miss_warner
from ._workloads import (
    BUDGETS_BY_NAMESPACE,
    WORKLOADS,
    WORKLOADS_BY_NODE,
    Budget,
    Workload,
    budgets_around,
    live_workloads,
)

__all__ = [
    "BUDGETS_BY_NAMESPACE",
    "HOLDS_SLOT",
    "MOST_SLOTS",
    "SLICES_BY_NODE",
    "WORKLOADS",
    "WORKLOADS_BY_NODE",
    "Admission",
    "Block",
    "Budget",
    "Claims",
    "Cordon",
    "Devices",
    "Edit",
    "Evictor",
    "Ledger",
    "Limit",
    "NodeDrain",
    "Reason",
    "ReasonCode",
    "Refusal",
    "Slice",
    "Slot",
    "State",
    "Workload",
    "blocks",
    "boot_ended_by",
    "budgets_around",
    "disruption_rights",
    "growing_pause",
    "holders",
    "is_taken",
    "live_workloads",
    "naming",
    "near_miss_warner",
    "node_pod",
    "pod_names",
    "reboot_pod",
    "run_admission",
    "some",
    "upgrade_in_flight",
    "why_not_placed",
    "why_not_selected",
    "why_present",
]
