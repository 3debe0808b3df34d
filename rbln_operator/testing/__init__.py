from ._audit import AuditLog, AuditRecord
from ._binaries import fetch_binaries
from ._control_plane import ControlPlane
from ._errors import ClusterError
from ._processes import Process

__all__ = [
    "AuditLog",
    "AuditRecord",
    "ClusterError",
    "ControlPlane",
    "Process",
    "fetch_binaries",
]
