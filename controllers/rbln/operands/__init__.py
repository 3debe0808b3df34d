"""What the policy runs on NPU nodes: one declaration for each operand. `releases` lists them."""

from .operand import ALL_WORKLOADS, Operand, OperandInputs

__all__ = ["ALL_WORKLOADS", "Operand", "OperandInputs"]
