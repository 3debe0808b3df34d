"""A program's commands. Their code is imported only when one runs, so an operator stays small."""

import argparse
import asyncio
import gc
import logging
import os
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from attrs import frozen

from .._flags import Parser, printable
from ..kube import Forbidden, KubeError
from ..rollout import Accelerator
from ..runtime import ManagerError
from . import _rollout_flags
from ._lifecycle import Lifecycle


class CommandError(Exception):
    """A command cannot start or go on. The text names the cause and the cure, in one line."""


class Command(NamedTuple):
    summary: str
    add_flags: Callable[[argparse.ArgumentParser], None]
    main: Callable[[argparse.Namespace], Coroutine[Any, Any, int]]
    """Returns the exit status."""


@frozen(kw_only=True)
class CommandLine:
    """The commands for some accelerators. They need no running operator:

    CommandLine(name="warp", accelerators={"warp": lambda _: Warp()}, lease="warp").main()
    """

    name: str
    """Of the program, before each error."""
    accelerators: Mapping[str, Callable[[str], Accelerator]]
    """By the name that `--accelerator` takes. Each is given the namespace that its policy's
    `status.namespace` or `-n` names, which may be empty."""
    lease: str
    """The name of the operator's Lease. `cleanup` refuses to run while it is held."""
    spelled: str = ""
    """How advice spells the program, such as `kubectl rbln`. Default: `name`."""
    operator_labels: str = ""
    """A selector for the operator's Deployment and pods, for advice."""
    lifecycles: Callable[[], Sequence[Lifecycle]] | None = None
    """Default: an `AcceleratorLifecycle` for each accelerator."""

    @property
    def commands(self) -> dict[str, Command]:
        async def run(where: str, flags: argparse.Namespace) -> int:
            module, _, function = where.partition(".")
            status: int = await getattr(import_module(f".{module}", __package__), function)(
                self, flags
            )
            return status

        return {
            name: Command(summary, partial(add_flags, self), partial(run, where))
            for name, (where, summary, add_flags) in _rollout_flags.COMMANDS.items()
        }

    def main(
        self,
        argv: Sequence[str] | None = None,
        *,
        commands: Mapping[str, Command] | None = None,
        prog: str = "",
        description: str = "Plans, shows and steers driver rollouts.",
        version: str = "",
    ) -> int:
        """Run the command that `argv` names, of `commands` or else of `self.commands`.

        Returns the exit status. `prog` is the program's name in its help.
        """
        known = self.commands if commands is None else commands
        parser = Parser(self.name, prog=prog or self.name, description=description)
        if version:
            parser.add_argument("--version", action="version", version=version)
        choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
        for name, (summary, add_flags, _) in known.items():
            add_flags(
                choices.add_parser(name, program=self.name, help=summary, description=summary)
            )
        words = _rollout_flags.command_first(sys.argv[1:] if argv is None else argv, known)
        flags = parser.parse_args(words)
        # The server's warnings about a dry run are no part of a command's output.
        logging.getLogger("client").handlers = [logging.NullHandler()]
        # A snapshot is many objects and no garbage, which the collector would walk again and again.
        gc.set_threshold(50_000)
        try:
            status = asyncio.run(known[flags.command].main(flags))
            sys.stdout.flush()
            return status
        except (CommandError, KubeError, ManagerError) as error:
            is_forbidden = isinstance(error, Forbidden)
            cure = "; grant that permission, or use another context" if is_forbidden else ""
            print(f"{self.name}: {printable(str(error))}{cure}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would complain again while exiting.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
