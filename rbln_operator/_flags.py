"""Flags as Go programs take them, and errors as one line."""

import argparse
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from .kube import Connection, load_connection

BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
"""True and false, in the spellings that Go reads."""


class Parser(argparse.ArgumentParser):
    """A long flag may have one dash or two, and is never abbreviated."""

    def __init__(self, program: str, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._program = program

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        return super().parse_args([_with_two_dashes(word) for word in args or ()], namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self._program}: {printable(message)}; see `{self.prog} --help`\n")


def _with_two_dashes(word: str) -> str:
    name = word.partition("=")[0]
    is_long = name.startswith("-") and name[1:2].isalpha() and len(name) > 2
    return f"-{word}" if is_long else word


def printable(text: str) -> str:
    """One line, in which nothing can act on a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _boolean(text: str) -> bool:
    if text not in BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return BOOLEANS[text]


def add_switch(
    parser: argparse.ArgumentParser, flag: str, text: str, *, default: bool | None = False
) -> None:
    """A flag that is bare, `=true` or `=false`."""
    parser.add_argument(
        flag, nargs="?", const=True, default=default, type=_boolean, metavar="BOOL", help=text
    )


def listen_address(text: str) -> str | None:
    """The `type` of a flag that takes `host:port`, or 0 for nowhere."""
    if text in ("0", ""):
        return None
    if not (found := re.fullmatch(r".*:([0-9]{1,5})", text)) or int(found[1]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not host:port, as in :8081, or 0 for off")
    return text


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    """`--kubeconfig` and `--context`, which `connect` reads."""
    parser.add_argument(
        "--kubeconfig",
        metavar="FILE",
        help="default: $KUBECONFIG, then the pod's service account, then ~/.kube/config",
    )
    parser.add_argument("--context", help="default: the kubeconfig's current context")


def connect(flags: argparse.Namespace) -> Connection:
    return load_connection(flags.kubeconfig, flags.context)
