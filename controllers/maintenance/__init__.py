"""The operator for NodeMaintenance: one arbiter for everything that takes a node down."""

import os
import socket
from collections.abc import Sequence

from rbln_operator import Client
from rbln_operator.commands import Lifecycle
from rbln_operator.nodes import near_miss_warner
from rbln_operator.runtime import KeyedController

from .api import NEVER_EXPIRE, MaintenanceOperatorConfig, NodeMaintenance
from .installation import Installation, Vendor

KINDS = (NodeMaintenance, MaintenanceOperatorConfig)


async def set_up(
    client: Client, namespace: str, vendors: Sequence[Vendor]
) -> list[KeyedController]:
    from .pools import has_machine_config_pools

    host = socket.gethostname() if client.connection.in_cluster else ""
    return controllers(
        Installation(
            namespace=namespace,
            vendors=tuple(vendors),
            own_pod=os.environ.get("POD_NAME") or host,
            has_pools=await has_machine_config_pools(client),
        )
    )


def controllers(installation: Installation) -> list[KeyedController]:
    from .config import log_level_controller, misplaced_config_warner
    from .holds import abandoned_holds_controller
    from .pools import Pools
    from .reconciler import Reconciler

    pools = Pools() if installation.has_pools else None
    return [
        *Reconciler(installation, pools).controllers(),
        abandoned_holds_controller(installation),
        log_level_controller(installation.namespace),
        misplaced_config_warner(installation.namespace),
        near_miss_warner(
            "ignored-maintenance-settings", on=NodeMaintenance, annotations=[NEVER_EXPIRE]
        ),
        *([pools.controller()] if pools else []),
    ]


def lifecycle(vendors: Sequence[Vendor]) -> Lifecycle:
    from .leaving import MaintenanceLifecycle

    return MaintenanceLifecycle(Installation(namespace="", vendors=tuple(vendors)))


__all__ = ["KINDS", "Installation", "Vendor", "controllers", "lifecycle", "set_up"]
