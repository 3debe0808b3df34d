"""`status`, `explain`, `plan`, `approve`, `retry`, `pause`, `resume` and `cleanup`, for any
accelerator."""

from ._command_line import Command, CommandError, CommandLine
from ._flags import BOOLEANS, add_connection_flags, add_switch, connect, printable
from ._lifecycle import AcceleratorLifecycle, Chore, Lifecycle, RequestLine, list_if_served

__all__ = [
    "BOOLEANS",
    "AcceleratorLifecycle",
    "Chore",
    "Command",
    "CommandError",
    "CommandLine",
    "Lifecycle",
    "RequestLine",
    "add_connection_flags",
    "add_switch",
    "connect",
    "list_if_served",
    "printable",
]
