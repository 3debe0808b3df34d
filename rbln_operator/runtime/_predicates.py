"""Which changes are worth a reconcile. A predicate is any function from `Change` to bool."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ..kube import Selector
from ..kube._resource import R
from ._misuse import require_plain
from ._store import Change

Predicate: TypeAlias = Callable[[Change[R]], bool]


def changed(part: Callable[[R], object]) -> Predicate[R]:
    """Passes adds, deletes, and the updates that change `part(obj)`."""
    require_plain(part, "obj")
    return lambda c: c.old is None or c.new is None or part(c.old) != part(c.new)


generation_changed: Predicate[Any] = changed(lambda obj: obj.generation)
"""The spec changed, or deletion began. A write to the status does not pass."""
labels_changed: Predicate[Any] = changed(lambda obj: obj.labels)
annotations_changed: Predicate[Any] = changed(lambda obj: obj.annotations)
version_changed: Predicate[Any] = changed(lambda obj: obj.resource_version)
"""Anything was written. Only a resync does not pass."""
content_changed: Predicate[Any] = changed(lambda obj: obj)
"""Something changed that the object's class keeps. A node's heartbeat does not pass."""


def matching(selector: str) -> Predicate[Any]:
    """Passes when the object has these labels, or had them before the change."""
    parsed = Selector.parse(selector)
    return lambda change: any(parsed.matches(obj.labels) for obj in change.objects)


def all_of(*predicates: Predicate[R]) -> Predicate[R]:
    require_predicates(*predicates)
    return lambda change: all(passes(change) for passes in predicates)


def any_of(*predicates: Predicate[R]) -> Predicate[R]:
    require_predicates(*predicates)
    return lambda change: any(passes(change) for passes in predicates)


def negated(predicate: Predicate[R]) -> Predicate[R]:
    require_predicates(predicate)
    return lambda change: not predicate(change)


def require_predicates(*predicates: Callable[..., object]) -> None:
    for each in predicates:
        require_plain(each, "change")
        if each in (changed, matching, all_of, any_of, negated):
            raise TypeError(f"`{each.__name__}` makes a predicate; call it: `{each.__name__}(...)`")
