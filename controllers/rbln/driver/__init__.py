"""RBLNDriver at work: nodes are routed to an owner and a pool, and each pool gets a DaemonSet."""

from rbln_operator.runtime import KeyedController

from ..installation import Installation
from .manifests import RESTORED
from .reconciler import Reconciler
from .rollback import in_force, spec_in_force_changed
from .router import Router, announce_move

__all__ = ["RESTORED", "announce_move", "controllers", "in_force", "spec_in_force_changed"]


def controllers(installation: Installation) -> list[KeyedController]:
    return [Router(installation).controller(), Reconciler(installation).controller()]
