"""Build Kubernetes operators in asyncio, and take nodes out of service safely.

This front door has what a first operator needs. The rest is in `kube`, `kinds`, `runtime`,
`nodes`, `rollout`, `telemetry` and `testing`. Modules with a leading underscore are private.
"""

from .kube import Client, Key, Resource, View, crd_for
from .runtime import Context, Controller, Index, Manager, Requeue, TerminalError, Watch, run

__all__ = [
    "Client",
    "Context",
    "Controller",
    "Index",
    "Key",
    "Manager",
    "Requeue",
    "Resource",
    "TerminalError",
    "View",
    "Watch",
    "crd_for",
    "run",
]
