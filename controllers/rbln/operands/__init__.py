"""What the policy runs on NPU nodes: one declaration for each operand."""

from . import (
    container_toolkit,
    device_plugin,
    dra_plugin,
    feature_discovery,
    metrics_exporter,
    sandbox_plugin,
    validator,
    vfio_manager,
)
from .operand import ALL_WORKLOADS, Operand, OperandInputs

OPERANDS = (
    vfio_manager.OPERAND,
    feature_discovery.OPERAND,
    metrics_exporter.OPERAND,
    device_plugin.OPERAND,
    dra_plugin.OPERAND,
    sandbox_plugin.OPERAND,
    container_toolkit.OPERAND,
    validator.OPERAND,
)
"""In the order in which they are applied and reported."""

__all__ = ["ALL_WORKLOADS", "OPERANDS", "Operand", "OperandInputs"]
