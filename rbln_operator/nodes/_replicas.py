"""Pods that share one `__dict__`, and keep in slots the few fields in which replicas differ.

A cache holds every pod of the cluster, and this saves a third of what each would take.
"""

from operator import attrgetter
from typing import Any, TypeVar

from ..kube import Key
from ..kube._frozen import RECENT

_OWN = ("key", "uid", "resource_version", "creation_time", "node")
_SLOTS = tuple(f"_own_{name}" for name in _OWN)
_recent: dict[tuple[int, ...], dict[str, Any]] = {}
"""By the identities of their values, which they keep alive."""


class _FromSlot:
    """It has no `__set__`, so an object that was made in the usual way is read from its dict."""

    def __init__(self, slot: str) -> None:
        self._read = attrgetter(slot)

    def __get__(self, obj: object, _cls: object = None) -> Any:
        return self if obj is None else self._read(obj)


class Replica:
    __slots__ = _SLOTS

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name) for name in _OWN}


for _name, _slot in zip(_OWN, _SLOTS, strict=True):
    setattr(Replica, _name, _FromSlot(_slot))

P = TypeVar("P", bound=Replica)


def replica(cls: type[P], key: Key, values: dict[str, Any]) -> P:
    """Equal to `cls(key, **values)`. It uses `values` up."""
    pod, values["key"] = object.__new__(cls), key
    for name, slot in zip(_OWN, _SLOTS, strict=True):
        object.__setattr__(pod, slot, values.pop(name))
    if (rest := _recent.get(identities := tuple(map(id, values.values())))) is None:
        if len(_recent) >= RECENT:
            _recent.clear()
        rest = _recent[identities] = vars(cls(key, **values))  # type: ignore[call-arg]
        for name in _OWN:
            del rest[name]
    object.__setattr__(pod, "__dict__", rest)
    return pod
