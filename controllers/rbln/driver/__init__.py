"""RBLNDriver at work: nodes are routed to an owner and a pool, and each pool gets a DaemonSet."""

from rbln_operator.runtime import KeyedController

from ..installation import Installation


def controllers(installation: Installation) -> list[KeyedController]:
    from .reconciler import Reconciler
    from .router import Router

    return [Router(installation).controller(), Reconciler(installation).controller()]
