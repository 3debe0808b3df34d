"""Build Kubernetes operators in asyncio, and take nodes out of service safely.

This front door has what a first operator needs. The rest is in `kube`, `kinds`, `manifests`,
`runtime`, `webhooks`, `deploy`, `nodes`, `rollout`, `commands`, `telemetry` and `testing`. Modules
with a leading underscore are private.
"""

from .kube import (
    Client,
    Condition,
    Conditions,
    Key,
    Resource,
    View,
    crd_for,
    owned_by,
    with_conditions,
)
from .runtime import (
    Context,
    Controller,
    Dependents,
    Index,
    Manager,
    Operator,
    Requeue,
    TerminalError,
    Watch,
    run,
    with_finalizer,
)

__all__ = [
    "Client",
    "Condition",
    "Conditions",
    "Context",
    "Controller",
    "Dependents",
    "Index",
    "Key",
    "Manager",
    "Operator",
    "Requeue",
    "Resource",
    "TerminalError",
    "View",
    "Watch",
    "crd_for",
    "owned_by",
    "run",
    "with_conditions",
    "with_finalizer",
]
