"""`types`: classes for any kind, from its CRD or from a cluster's OpenAPI."""

import argparse
import sys
from importlib.util import find_spec

from ..._flags import add_connection_flags, add_switch, connect
from ...kube import Client
from .._command_line import Command, CommandError


def _add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wanted",
        nargs="*",
        metavar="KIND[.FIELD...]",
        help="such as Service, batch/v1/Job or Job.status.succeeded; required fields always come",
    )
    parser.add_argument(
        "-f",
        "--filename",
        action="append",
        default=[],
        metavar="FILE",
        help="read CRDs from it, not from the cluster; with no KIND, write all of them",
    )
    add_switch(parser, "--docstrings", "describe classes and fields (default: true)", default=True)
    add_connection_flags(parser)


async def _main(flags: argparse.Namespace) -> int:
    if not (find_spec("datamodel_code_generator") and find_spec("ruff")):
        raise CommandError("this command needs the extra `types`; install rbln-operator[types]")
    from .model import Model, Wish
    from .rendering import rendered
    from .sources import from_cluster, from_files

    wishes = [Wish.parse(text) for text in flags.wanted]
    if flags.filename:
        chosen = from_files(flags.filename, wishes)
    elif wishes:
        async with Client(connect(flags)) as client:
            chosen = await from_cluster(client, wishes)
    else:
        raise CommandError("name a kind, such as `types Job`, or a CRD with `-f FILE`")
    source = rendered(Model(chosen, docstrings=flags.docstrings))
    sys.stdout.buffer.write(source.encode())  # Python reads UTF-8, whatever the locale
    return 0


TYPES_COMMAND = Command("Print typed classes for any kind.", _add_flags, _main)
"""It prints Python, which depends on nothing but this library."""
