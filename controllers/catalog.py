"""The operators that `--controllers` can name."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rbln_operator import Client, Resource
from rbln_operator.runtime import KeyedController

from . import ascend, maintenance, rbln
from .lifecycle import Lifecycle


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


def kinds_of(names: Iterable[str]) -> list[type[Resource]]:
    return [kind for name in names for kind in OPERATORS[name].kinds]
