"""The operators that `--controllers` can name."""

import argparse
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rbln_operator import Client, Resource
from rbln_operator.commands import Lifecycle
from rbln_operator.runtime import KeyedController

from . import ascend, maintenance, rbln


class Operator(NamedTuple):
    kinds: Sequence[type[Resource]]
    """The custom resources that it serves."""
    set_up: Callable[[Client, str], Awaitable[Sequence[KeyedController]]]
    """Given a client and the operator's namespace, looks at the cluster and makes controllers."""
    lifecycle: Callable[[], Lifecycle] = Lifecycle
    """What `preflight` and `cleanup` ask."""


def vendors() -> list[maintenance.Vendor]:
    """Every accelerator, enabled or not: its operator may be running in another process."""
    from .ascend.names import KEYS, NPU_PRESENT
    from .rbln import keys, names

    return [
        maintenance.Vendor(keys.KEYS, f"{names.NPU_PRESENT}=true"),
        maintenance.Vendor(KEYS, NPU_PRESENT),
    ]


OPERATORS: Mapping[str, Operator] = {
    "rbln": Operator(rbln.KINDS, rbln.set_up, rbln.lifecycle),
    "maintenance": Operator(
        maintenance.KINDS,
        lambda client, namespace: maintenance.set_up(client, namespace, vendors()),
        lambda: maintenance.lifecycle(vendors()),
    ),
    "ascend": Operator(ascend.KINDS, ascend.set_up, ascend.lifecycle),
}


def add_controllers_flag(parser: argparse.ArgumentParser) -> None:
    text = f"comma-separated, of: {', '.join(OPERATORS)} (default: rbln)"
    parser.add_argument("--controllers", type=_names, default=["rbln"], metavar="LIST", help=text)


def _names(text: str) -> Sequence[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in OPERATORS]:
        raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose from {', '.join(OPERATORS)}")
    return names


def kinds_of(names: Iterable[str]) -> list[type[Resource]]:
    return [kind for name in names for kind in OPERATORS[name].kinds]
