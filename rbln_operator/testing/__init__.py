"""A real control plane on loopback, simulated kubelets, a fault proxy, an image registry, and
checks that need no cluster."""

from ._audit import AuditLog, AuditRecord
from ._binaries import fetch_binaries
from ._cluster import Cluster
from ._control_plane import ControlPlane
from ._errors import ClusterError
from ._faults import Fault
from ._history import Happening, History
from ._kubelets import InitStep, Kubelets, Trouble, Which
from ._processes import Process
from ._proxy import FaultProxy
from ._recording import Reconciled, RecordedEvent, Write, reconcile_once
from ._registry import Registry
from ._round_trip import check_round_trip
from ._serving import SeenRequest

__all__ = [
    "AuditLog",
    "AuditRecord",
    "Cluster",
    "ClusterError",
    "ControlPlane",
    "Fault",
    "FaultProxy",
    "Happening",
    "History",
    "InitStep",
    "Kubelets",
    "Process",
    "Reconciled",
    "RecordedEvent",
    "Registry",
    "SeenRequest",
    "Trouble",
    "Which",
    "Write",
    "check_round_trip",
    "fetch_binaries",
    "reconcile_once",
]
