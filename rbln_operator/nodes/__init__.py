"""Taking nodes out of service safely: one cordon, one eviction and one ledger of slots for all."""

from ._cordon import Claims, Cordon, holders
from ._devices import Devices
from ._edit import Edit
from ._eviction import Block, Evictor, Refusal, blocks, why_present
from ._ledger import MOST_SLOTS, Ledger, Slot
from ._naming import pod_names, some
from ._switches import near_miss_warner
from ._workloads import (
    BUDGETS_BY_NAMESPACE,
    WORKLOADS,
    WORKLOADS_BY_NODE,
    Budget,
    Workload,
    live_workloads,
)

__all__ = [
    "BUDGETS_BY_NAMESPACE",
    "MOST_SLOTS",
    "WORKLOADS",
    "WORKLOADS_BY_NODE",
    "Block",
    "Budget",
    "Claims",
    "Cordon",
    "Devices",
    "Edit",
    "Evictor",
    "Ledger",
    "Refusal",
    "Slot",
    "Workload",
    "blocks",
    "holders",
    "live_workloads",
    "near_miss_warner",
    "pod_names",
    "some",
    "why_present",
]
