from ._audit import AuditLog, AuditRecord
from ._binaries import fetch_binaries
from ._control_plane import ControlPlane
from ._errors import ClusterError
from ._faults import Fault
from ._processes import Process
from ._proxy import FaultProxy
from ._registry import Registry
from ._serving import SeenRequest

__all__ = [
    "AuditLog",
    "AuditRecord",
    "ClusterError",
    "ControlPlane",
    "Fault",
    "FaultProxy",
    "Process",
    "Registry",
    "SeenRequest",
    "fetch_binaries",
]
