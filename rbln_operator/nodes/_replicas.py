"""Pods that share one `__dict__`, and keep in slots the few fields in which replicas differ.

A cache holds every pod of the cluster, and this saves a third of what each would take.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from ..kube import Key
from ..kube._frozen import RECENT

_OWN: dict[str, Callable[[Any], Any]] = {
    "key": attrgetter("_key"),
    "uid": lambda pod: pod._identity.partition("\0")[0],
    "resource_version": lambda pod: pod._identity.partition("\0")[2],
    "creation_time": attrgetter("_creation_time"),
    "node": attrgetter("_node"),
}
_recent: dict[tuple[int, ...], dict[str, Any]] = {}
"""By the identities of their values, which they keep alive."""


class _FromSlots:
    """It has no `__set__`, so an object that was made in the usual way is read from its dict."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __get__(self, obj: object, _cls: object = None) -> Any:
        return self if obj is None else self._read(obj)


class _Replica:
    # The UID and the version are one string, since the header of a second would cost more.
    __slots__ = ("_creation_time", "_identity", "_key", "_node")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name) for name in _OWN}


for _name, _read in _OWN.items():
    setattr(_Replica, _name, _FromSlots(_read))

P = TypeVar("P", bound=_Replica)


def replica(cls: type[P], key: Key, values: dict[str, Any]) -> P:
    """Equal to `cls(key, **values)`. It uses `values` up."""
    pod, take, keep = object.__new__(cls), values.pop, object.__setattr__
    keep(pod, "_key", key)
    keep(pod, "_identity", f"{take('uid')}\0{take('resource_version')}")
    keep(pod, "_creation_time", take("creation_time"))
    keep(pod, "_node", take("node"))
    if (rest := _recent.get(identities := tuple(map(id, values.values())))) is None:
        if len(_recent) >= RECENT:
            _recent.clear()
        rest = _recent[identities] = vars(cls(key, **values))  # type: ignore[call-arg]
        for name in _OWN:
            del rest[name]
    keep(pod, "__dict__", rest)
    return pod
