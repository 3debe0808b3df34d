"""The policy reconciler: labels NPU nodes, runs the operands on them, and reports how they are."""

from rbln_operator.runtime import KeyedController

from ..installation import Installation
from . import nodes, reconciler


def controllers(installation: Installation) -> list[KeyedController]:
    return [reconciler.controller(installation), nodes.controller(installation)]
