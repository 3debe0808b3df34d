"""The operators that `--controllers` can name."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rbln_operator import Client, Resource
from rbln_operator.runtime import KeyedController

from . import rbln


class Operator(NamedTuple):
    kinds: Sequence[type[Resource]]
    """The custom resources that it serves."""
    set_up: Callable[[Client, str], Awaitable[Sequence[KeyedController]]]
    """Given a client and the operator's namespace, looks at the cluster and makes controllers."""


OPERATORS: Mapping[str, Operator] = {"rbln": Operator(rbln.KINDS, rbln.set_up)}


def kinds_of(names: Iterable[str]) -> list[type[Resource]]:
    return [kind for name in names for kind in OPERATORS[name].kinds]
