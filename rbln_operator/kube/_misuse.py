"""The usual mistakes with kinds and objects, each refused with what to do instead."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, get_args, get_origin

import attrs

from ..telemetry import get_logger
from ._codec import Field, fields_of, per_class
from ._resource import Key, Resource, is_projection, own_fields

_INSTEAD_OF = {list: "tuple[X, ...]", dict: "Mapping[str, X]", set: "tuple[X, ...]"}


def require_kind(kind: object) -> None:
    if isinstance(kind, Resource):
        name = type(kind).__name__
        raise TypeError(f"{name} {kind.key} is an object, not a kind; pass the class `{name}`")
    if not (isinstance(kind, type) and issubclass(kind, Resource)):
        raise TypeError(
            f'{kind!r} is no kind; declare one as `class Name(Resource, api_version="group/v1")`'
        )
    if not hasattr(kind, "kind"):
        raise TypeError(
            f"{kind.__name__} has no api_version; declare it as "
            f'`class {kind.__name__}(Resource, api_version="group/v1")`'
        )


def require_object(obj: object) -> None:
    """A manifest counts as one."""
    if isinstance(obj, Resource):
        require_kind(type(obj))
        if not isinstance(obj.key, Key):
            raise TypeError(f"an object's first argument is Key(namespace, name), not {obj.key!r}")
    elif not isinstance(obj, Mapping):
        raise TypeError(f"{obj!r} is no object; pass one such as `ConfigMap(Key(namespace, name))`")


def refuse_or_warn(mistake: str, *, strict: bool) -> None:
    """For a mistake that a program can outlive, and so stops only a strict one."""
    if strict:
        raise ValueError(mistake)
    warn_once(mistake)


@lru_cache(maxsize=256)
def warn_once(text: str) -> None:
    """The text is the message, which is all that a test or a script shows of a record."""
    get_logger("client").warning(text)


def require_choice(name: str, value: object, literal: Any) -> None:
    if value not in (choices := get_args(literal)):
        raise ValueError(f"`{name}` is one of {', '.join(map(repr, choices))}, not {value!r}")


@per_class
def require_frozen(kind: type[Resource]) -> None:
    """All reconcilers share a cached object, so none may be able to change it."""
    if not is_projection(kind):
        _check_fields(kind, own_fields(kind), set())


def _check_fields(cls: type, fields: tuple[Field, ...], seen: set[type]) -> None:
    for field in fields:
        _check_type(field.type, f"{cls.__name__}.{field.name}", seen)


def _check_type(hint: Any, where: str, seen: set[type]) -> None:
    origin = get_origin(hint) or hint
    if not isinstance(origin, type) or origin in seen:
        pass
    elif origin in _INSTEAD_OF:
        raise TypeError(
            f"{where} is a {origin.__name__}, but cached objects are shared and read-only; "
            f"declare it as {_INSTEAD_OF[origin]}"
        )
    elif dataclasses.is_dataclass(origin) or (attrs.has(origin) and not _is_frozen(origin)):
        raise TypeError(f"decorate {origin.__name__}, the type of {where}, with `@attrs.frozen`")
    elif attrs.has(origin):
        _check_fields(origin, fields_of(origin), seen | {origin})
    for argument in get_args(hint)[: 1 if origin is Annotated else None]:
        _check_type(argument, where, seen)


def _is_frozen(cls: type) -> bool:
    blank: Any = object.__new__(cls)
    with suppress(AttributeError):
        try:
            blank.anything = None
        except attrs.exceptions.FrozenInstanceError:
            return True
    return False
