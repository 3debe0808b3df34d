"""Flags as Go programs take them, and errors as one line."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from rbln_operator.kube import Connection, load_connection

from ..catalog import OPERATORS
from ..settings import BOOLEANS


class Parser(argparse.ArgumentParser):
    """A long flag may have one dash or two, and is never abbreviated."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        return super().parse_args([_with_two_dashes(word) for word in args or ()], namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rbln-operator: {printable(message)}; see `{self.prog} --help`\n")


def _with_two_dashes(word: str) -> str:
    name = word.partition("=")[0]
    is_long = name.startswith("-") and name[1:2].isalpha() and len(name) > 2
    return f"-{word}" if is_long else word


def printable(text: str) -> str:
    """One line, in which nothing can act on a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def boolean(text: str) -> bool:
    if text not in BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return BOOLEANS[text]


def add_switch(
    parser: argparse.ArgumentParser, flag: str, text: str, *, default: bool | None = False
) -> None:
    """A flag that is bare, `=true` or `=false`."""
    parser.add_argument(
        flag, nargs="?", const=True, default=default, type=boolean, metavar="BOOL", help=text
    )


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubeconfig",
        metavar="FILE",
        help="default: $KUBECONFIG, then the pod's service account, then ~/.kube/config",
    )
    parser.add_argument("--context", help="default: the kubeconfig's current context")


def connect(flags: argparse.Namespace) -> Connection:
    return load_connection(flags.kubeconfig, flags.context)


def add_controllers_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--controllers",
        type=_operator_names,
        default=["rbln"],
        metavar="LIST",
        help=f"comma-separated, of: {', '.join(OPERATORS)} (default: rbln)",
    )


def _operator_names(text: str) -> Sequence[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in OPERATORS]:
        raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose from {', '.join(OPERATORS)}")
    return names
