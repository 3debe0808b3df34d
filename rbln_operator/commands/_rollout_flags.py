"""The commands' flags, and where each command's code is."""

import argparse
import re
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from .._flags import add_connection_flags, add_switch

if TYPE_CHECKING:
    from ._command_line import CommandLine

INCOMPLETE, TIMED_OUT, WILL_ROLL, BAD_INPUT = 3, 4, 5, 6
"""Exit statuses, besides 0 for good, 1 for an error and 2 for wrong usage."""

_FORMATS = ("json", "yaml")
_WITH_A_VALUE = (
    "-o",
    "--output",
    "-n",
    "--namespace",
    "--kubeconfig",
    "--context",
    "--accelerator",
)
_DURATION = re.compile(r"(?:([0-9]{1,6})h)?(?:([0-9]{1,6})m)?(?:([0-9]{1,9})s?)?")


def _common_flags(
    program: "CommandLine", parser: argparse.ArgumentParser, formats: Sequence[str] = _FORMATS
) -> None:
    parser.add_argument(
        "--accelerator",
        type=_name,
        choices=list(program.accelerators),
        help="only this one (default: all that the cluster has)",
    )
    parser.add_argument("-o", "--output", choices=formats, help="default: text, for people")
    for name in formats:  # kubectl also takes -ojson
        flag, hidden = f"--o{name}", argparse.SUPPRESS
        parser.add_argument(flag, dest="output", action="store_const", const=name, help=hidden)
    parser.add_argument(
        "-n", "--namespace", help="the operator's (default: what its policy's status says)"
    )
    add_connection_flags(parser)


def command_first(words: Sequence[str], known: Container[str]) -> list[str]:
    """kubectl takes its common flags before the command as well."""
    for at, word in enumerate(words):
        if word in known and not (at and words[at - 1] in _WITH_A_VALUE):
            return [word, *words[:at], *words[at + 1 :]]
    return list(words)


def _plan_flags(program: "CommandLine", parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "driver", metavar="DRIVER", nargs="?", help="the name of the resource that sets the version"
    )
    parser.add_argument("--version", help="what its version would become")
    parser.add_argument(
        "--kernel", type=_kernel, help="look for its images for this kernel, as `uname -r` names it"
    )
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="manifests of the policy and the drivers, a folder of them, or - for standard input",
    )
    parser.add_argument(  # kubectl also takes -f-
        "--f-", dest="files", action="append_const", const="-", help=argparse.SUPPRESS
    )
    parser.set_defaults(refuse=parser.error)
    _common_flags(program, parser, (*_FORMATS, "markdown"))


def _history_flags(program: "CommandLine", parser: argparse.ArgumentParser) -> None:
    parser.add_argument("driver", metavar="DRIVER", nargs="?", type=_name, help="default: all")
    parser.add_argument("--node", type=_name, help="only what happened to this node")
    _common_flags(program, parser)


def _status_flags(program: "CommandLine", parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--watch", "keep the picture up to date")
    parser.add_argument("-w", dest="watch", action="store_true", help="short for --watch")
    add_switch(parser, "--wait", f"end with the rollout, by status {INCOMPLETE} if it fell short")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="DURATION",
        help=f"end by status {TIMED_OUT} after this long, such as 90s or 1h30m (default: 0, never)",
    )
    _common_flags(program, parser)


def _explain_flags(program: "CommandLine", parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", metavar="NODE")
    _common_flags(program, parser)


def _retry_flags(program: "CommandLine", parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="a failed or skipped node")
    add_switch(parser, "--failed", "every failed node and soak, and every rolled-back driver")
    add_switch(parser, "--skipped", "every skipped node")
    parser.set_defaults(refuse=parser.error)
    _common_flags(program, parser)


def _approve_flags(program: "CommandLine", parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ring", metavar="RING", type=_name)
    parser.add_argument("--driver", help="only this one's revision (default: every driver's)")
    _common_flags(program, parser)


def _name(text: str) -> str:
    return text.strip().lower()


def _kernel(text: str) -> str:
    if not re.fullmatch(r"[0-9][-\w.+~]{0,62}", text := text.strip(), re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a kernel, such as 6.8.0-51-generic")
    return text


def _seconds(text: str) -> int:
    if not text or not (found := _DURATION.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 90s or 1h30m")
    hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds


def _cleanup_flags(_: "CommandLine", parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--dry-run", "print what it would do, and change nothing")
    add_connection_flags(parser)


_CLEANUP = "With no operator running, remove its cordons, labels, annotations and finalizers."
COMMANDS = {
    "plan": (
        "_plan.main",
        "Show what a new version, changed manifests or a new kernel would do. It changes nothing.",
        _plan_flags,
    ),
    "status": ("_status.main", "Show how far the driver rollout has come.", _status_flags),
    "explain": (
        "_explain.main",
        "Tell why a node is where it is, and what moves it on.",
        _explain_flags,
    ),
    "history": ("_history.main", "Tell what the last rollouts did.", _history_flags),
    "retry": ("_steering.retry", "Try failed or skipped nodes again.", _retry_flags),
    "approve": ("_steering.approve", "Let a ring start on its new revision.", _approve_flags),
    "pause": ("_steering.pause", "Start no further node. Those in flight finish.", _common_flags),
    "resume": ("_steering.resume", "Undo `pause`.", _common_flags),
    "cleanup": ("_cleanup.main", _CLEANUP, _cleanup_flags),
}
