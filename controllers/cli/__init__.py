"""The `rbln-operator` command."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from rbln_operator.kube import Forbidden, KubeError
from rbln_operator.runtime import ManagerError

from ..errors import SetupError
from . import admin, cleanup, crds, demo, preflight, run
from .arguments import Parser, printable

_COMMANDS = {"run": run, "crds": crds, "demo": demo, "preflight": preflight, "cleanup": cleanup}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="rbln-operator", description="Operates Rebellions NPUs on Kubernetes.")
    return _dispatch(parser, {**_COMMANDS, **admin.COMMANDS}, argv)


def kubectl(argv: Sequence[str] | None = None) -> int:
    """Installed as `kubectl-rbln`, which kubectl finds as a plugin."""
    parser = Parser(prog="kubectl rbln", description="Plans, shows and steers driver rollouts.")
    words = admin.command_first(sys.argv[1:] if argv is None else argv)
    return _dispatch(parser, admin.COMMANDS, words)


def _dispatch(parser: Parser, known: Mapping[str, Any], argv: Sequence[str] | None) -> int:
    parser.add_argument("--version", action="version", version=version("rbln-operator"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in known.items():
        command.add_flags(commands.add_parser(name, help=command.HELP, description=command.HELP))
    flags = parser.parse_args(sys.argv[1:] if argv is None else argv)
    try:
        status: int = asyncio.run(known[flags.command].main(flags))
        sys.stdout.flush()
        return status
    except (SetupError, KubeError, ManagerError) as error:
        cure = "; grant that permission, or use another context" * isinstance(error, Forbidden)
        print(f"rbln-operator: {printable(str(error))}{cure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again while exiting.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
