"""Objects that lack required fields, as the API server hands them to webhooks.

A defaulting webhook is called before validation, and server-side apply has parts of objects
converted. Go reads a missing field as its zero value, and Kubernetes counts on that.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from ._codec import REQUIRED, Field, fields_of
from ._errors import DecodeError
from ._resource import R, is_projection, own_fields

NEVER = "0001-01-01T00:00:00Z"
"""Go's zero time, which Kubernetes takes for no time at all."""

_ZEROS: Mapping[Any, Any] = {str: "", int: 0, float: 0.0, bool: False, datetime: NEVER}


def with_blanks(raw: Mapping[str, Any], fields: tuple[Field, ...]) -> dict[str, Any]:
    """`raw`, with an empty value for each required field that it lacks, at any depth."""
    filled = dict(raw)
    for field in fields:
        name = field.built_in_name if field.built_in_name in raw else field.json_name
        if raw.get(name) is not None or field.default is REQUIRED:
            filled[name] = _filled(raw.get(name), field.type)
    return filled


def _filled(raw: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Annotated, Union, UnionType):
        return _filled(raw, next(each for each in arguments if each is not NoneType))
    if attrs.has(origin) and isinstance(raw, dict | None):
        return with_blanks(raw or {}, fields_of(origin))
    if origin in (tuple, Sequence) and arguments and isinstance(raw, list | None):
        return [_filled(item, arguments[0]) for item in raw or ()]
    if origin is Mapping and arguments and isinstance(raw, dict | None):
        return {key: _filled(item, arguments[1]) for key, item in (raw or {}).items()}
    if raw is not None:
        return raw
    if origin is Literal:
        return arguments[0]
    if isinstance(origin, type) and issubclass(origin, Enum):
        return next(iter(origin)).value
    return _ZEROS.get(origin)


def read_leniently(kind: type[R], raw: Mapping[str, Any]) -> R:
    """Raises `DecodeError` only for a value of the wrong type."""
    try:
        return kind.from_manifest(raw)
    except DecodeError:
        if is_projection(kind):
            raise
        return kind.from_manifest(with_blanks(raw, own_fields(kind)))
