"""The administrator's commands. Only their flags are here, so that `run` imports none of them."""

import argparse
import re
from collections.abc import Callable, Sequence
from importlib import import_module

from ..arguments import add_connection_flags, add_switch

INCOMPLETE, TIMED_OUT = 3, 4
"""Exit statuses, besides 0 for good, 1 for an error and 2 for wrong usage."""

_FORMATS = ("json", "yaml")
_WITH_A_VALUE = ("-o", "--output", "-n", "--namespace", "--kubeconfig", "--context")
_DURATION = re.compile(r"(?:([0-9]{1,6})h)?(?:([0-9]{1,6})m)?(?:([0-9]{1,9})s?)?")


class Command:
    def __init__(
        self,
        function: str,
        text: str,
        own_flags: Callable[[argparse.ArgumentParser], None] = lambda _: None,
    ) -> None:
        self.HELP = text
        self._module, _, self._function = function.partition(".")
        self._own_flags = own_flags

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        self._own_flags(parser)
        parser.add_argument("-o", "--output", choices=_FORMATS, help="default: text, for people")
        for name in _FORMATS:  # kubectl also takes -ojson
            parser.add_argument(
                f"--o{name}",
                dest="output",
                action="store_const",
                const=name,
                help=argparse.SUPPRESS,
            )
        parser.add_argument(
            "-n", "--namespace", help="the operator's (default: what its policy's status says)"
        )
        add_connection_flags(parser)

    async def main(self, flags: argparse.Namespace) -> int:
        module = import_module(f".{self._module}", __name__)
        status: int = await getattr(module, self._function)(flags)
        return status


def command_first(words: Sequence[str]) -> list[str]:
    """kubectl takes its common flags before the command as well."""
    for at, word in enumerate(words):
        if word in COMMANDS and not (at and words[at - 1] in _WITH_A_VALUE):
            return [word, *words[:at], *words[at + 1 :]]
    return list(words)


def _plan_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("driver", metavar="DRIVER", help="the name of an RBLNDriver")
    parser.add_argument("--version", required=True, help="what its spec.version would become")


def _status_flags(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--watch", "keep the picture up to date")
    parser.add_argument("-w", dest="watch", action="store_true", help="short for --watch")
    add_switch(parser, "--wait", f"end with the rollout, by status {INCOMPLETE} if it fell short")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="DURATION",
        help=f"end by status {TIMED_OUT} after this long, such as 90s or 1h30m (default: 0, never)",
    )


def _explain_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", metavar="NODE")


def _retry_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="a failed or skipped node")
    add_switch(parser, "--failed", "every failed node and soak, and every rolled-back driver")
    add_switch(parser, "--skipped", "every skipped node")
    parser.set_defaults(refuse=parser.error)


def _seconds(text: str) -> int:
    if not text or not (found := _DURATION.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 90s or 1h30m")
    hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds


COMMANDS = {
    "plan": Command(
        "plan.main", "Show what a new driver version would do. It changes nothing.", _plan_flags
    ),
    "status": Command("status.main", "Show how far the driver rollout has come.", _status_flags),
    "explain": Command(
        "explain.main", "Tell why a node is where it is, and what moves it on.", _explain_flags
    ),
    "retry": Command("steering.retry", "Try failed or skipped nodes again.", _retry_flags),
    "pause": Command("steering.pause", "Start no further node. Those in flight finish."),
    "resume": Command("steering.resume", "Undo `pause`."),
}
