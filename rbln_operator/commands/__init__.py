"""`status`, `explain`, `plan`, `history`, `approve`, `retry`, `pause`, `resume` and `cleanup`,
for any accelerator; and `types`, for any kind."""

from .._flags import BOOLEANS, add_connection_flags, add_switch, connect, listen_address, printable
from ._command_line import Command, CommandError, CommandLine
from ._lifecycle import AcceleratorLifecycle, Chore, Lifecycle, RequestLine, list_if_served
from ._types import TYPES_COMMAND

__all__ = [
    "BOOLEANS",
    "TYPES_COMMAND",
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
    "listen_address",
    "printable",
]
