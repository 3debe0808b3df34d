"""A real control plane on loopback, simulated kubelets, a fault proxy and an image registry."""

from ._audit import AuditLog, AuditRecord
from ._binaries import fetch_binaries
from ._cluster import Cluster
from ._control_plane import ControlPlane
from ._errors import ClusterError
from ._faults import Fault
from ._history import Happening, History
from ._kubelets import Kubelets, Trouble
from ._processes import Process
from ._proxy import FaultProxy
from ._registry import Registry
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
    "Kubelets",
    "Process",
    "Registry",
    "SeenRequest",
    "Trouble",
    "fetch_binaries",
]
