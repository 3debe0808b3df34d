"""Between JSON and frozen attrs classes: `max_parallel` here is `maxParallel` there."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from enum import Enum
from functools import cache
from types import MappingProxyType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs
import cattrs
from cattrs.strategies import configure_union_passthrough

from ._built_in import SPELLINGS
from ._errors import DecodeError
from ._frozen import freeze
from ._schema import Schema

T = TypeVar("T")

REQUIRED: Any = attrs.NOTHING
_SCALARS = frozenset({str, int, bool, float, type(None)})


class Field(NamedTuple):
    name: str
    json_name: str
    type: Any
    default: Any
    built_in_name: str
    """Its name in one of Kubernetes' own kinds, where `cluster_ip` is `clusterIP`."""
    unsaid: tuple[Any, ...]
    """The values that JSON says by leaving the field out."""


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """`functools.cache`, typed so that mypy accepts a class as the argument."""
    return cache(function)


@per_class
def fields_of(cls: type) -> tuple[Field, ...]:
    hints = get_type_hints(cls, include_extras=True)
    return tuple(_field(each, hints[each.name]) for each in attrs.fields(cls))


def _field(field: "attrs.Attribute[Any]", hint: Any) -> Field:
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    marks = (m for each in members if get_origin(each) is Annotated for m in get_args(each)[1:])
    given = next((mark.name for mark in marks if isinstance(mark, Schema) and mark.name), "")
    # Custom resources have been stored with plain camelCase, so only built-in kinds differ.
    plain = given or camel_case(field.name)
    built_in = given or SPELLINGS.get(plain.lower(), plain)
    default = _default_of(field)
    unsaid: list[Any] = [default] if is_blank(default) else []
    bare = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if default == () and get_origin(bare) is Sequence:
        unsaid.append([])
    return Field(field.name, plain, hint, default, built_in, tuple(unsaid))


def _default_of(field: "attrs.Attribute[Any]") -> Any:
    factory = getattr(field.default, "factory", None)
    return factory() if factory else field.default


def is_blank(value: object) -> bool:
    """Whether JSON says this by leaving the field out. Zero and false are values."""
    return value is None or (isinstance(value, str | tuple | Mapping) and not value)


def encode(value: Any, *, keep_nulls: bool = False, built_in: bool = False) -> Any:
    """Plain JSON from any mix of attrs instances, mappings and sequences.

    A `None` in a mapping is left out, unless `keep_nulls`, which a patch needs. With
    `built_in`, fields are spelt as in Kubernetes' own kinds: `pod_cidr` is `podCIDR`.
    """
    if type(value) in _SCALARS:  # most values, and the checks below are slow
        return value
    if _is_record(type(value)):
        return encode_fields(value, fields_of(type(value)), built_in)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, dict | Mapping):
        return {
            key: encode(item, keep_nulls=keep_nulls, built_in=built_in)
            for key, item in value.items()
            if keep_nulls or item is not None
        }
    if isinstance(value, list | tuple):
        return [encode(item, keep_nulls=keep_nulls, built_in=built_in) for item in value]
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return value


@per_class
def _is_record(cls: type) -> bool:
    return attrs.has(cls) and not issubclass(cls, Mapping)


def encode_fields(
    instance: object, fields: tuple[Field, ...], built_in: bool = False
) -> dict[str, Any]:
    return {
        field.built_in_name if built_in else field.json_name: encode(value, built_in=built_in)
        for field in fields
        if (value := getattr(instance, field.name)) is not None and value not in field.unsaid
    }


def decode(raw: Any, cls: type[T]) -> T:
    """An instance of an attrs class. Fields that the class does not declare are dropped.

    Raises `DecodeError`.
    """
    try:
        return _converter.structure(raw, cls)
    except DecodeError:
        raise
    except Exception as error:
        raise DecodeError(str(error)) from None


def decode_fields(raw: Mapping[str, Any], fields: tuple[Field, ...]) -> dict[str, Any]:
    values = {}
    for field in fields:
        if (value := raw.get(field.json_name)) is None:
            value = raw.get(field.built_in_name)
        if value is not None:
            try:
                values[field.name] = _converter.structure(value, field.type)
            except Exception as error:  # cattrs raises a bare one for a Literal
                joint = "." if isinstance(error, DecodeError) else ": "
                raise DecodeError(f"{field.json_name}{joint}{error}") from None
        elif field.default is REQUIRED:
            raise DecodeError(f"{field.json_name}: is missing")
    return values


def merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON merge patch that turns `old` into `new`; empty if they are equal."""
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if before != value:
            nested = isinstance(before, Mapping) and isinstance(value, Mapping)
            patch[key] = merge_patch(old[key], value) if nested else value
    return patch


def patch_between(old: Any, new: Any, built_in: bool = False) -> dict[str, Any]:
    """`merge_patch` of what `encode` takes. Fields that are equal are not encoded at all."""
    if type(old) is not type(new) or not attrs.has(type(new)):
        return merge_patch(encode(old, built_in=built_in) or {}, encode(new, built_in=built_in))
    changed = tuple(f for f in fields_of(type(new)) if getattr(old, f.name) != getattr(new, f.name))
    return merge_patch(encode_fields(old, changed, built_in), encode_fields(new, changed, built_in))


def read_with(cls: type, prepare: Callable[[Mapping[str, Any]], Mapping[str, Any]]) -> None:
    """Have the JSON of a class pass through `prepare` before it is decoded."""

    def structure(raw: Any, wanted: type) -> Any:
        return wanted(**decode_fields(prepare(_as_mapping(raw)), fields_of(wanted)))

    _converter.register_structure_hook(cls, structure)


def _decode_scalar(raw: Any, expected: type) -> Any:
    if expected not in (str, int, bool):
        return expected(raw)  # an enum that derives from one of them
    # cattrs would coerce, and read the string "false" as true.
    if type(raw) is not expected:
        raise TypeError(f"expected {expected.__name__}, found {type(raw).__name__}")
    return raw


def is_mapping(hint: Any) -> bool:
    return (get_origin(hint) or hint) in (Mapping, dict)


def is_sequence(hint: Any) -> bool:
    return (get_origin(hint) or hint) in (Sequence, list) or get_args(hint)[1:] == (...,)


def _as_mapping(raw: Any) -> Mapping[str, Any]:
    if not isinstance(raw, Mapping):
        raise TypeError(f"expected an object, found {type(raw).__name__}")
    return raw


# Read-only even where the class says `dict` or `list`, so that no reader can alter the cache.
def _decode_mapping(raw: Any, hint: Any) -> Mapping[str, Any]:
    item_type, items = (get_args(hint) or (str, Any))[1], _as_mapping(raw).items()
    return MappingProxyType({k: _converter.structure(v, item_type) for k, v in items})


def _decode_sequence(raw: Any, hint: Any) -> tuple[Any, ...]:
    if not isinstance(raw, list | tuple):
        raise TypeError(f"expected a list, found {type(raw).__name__}")
    item_type = (get_args(hint) or (Any,))[0]
    return tuple(_converter.structure(item, item_type) for item in raw)


_converter = cattrs.Converter(detailed_validation=False)
configure_union_passthrough(str | int | None, _converter)
_converter.register_structure_hook(str, _decode_scalar)
_converter.register_structure_hook(int, _decode_scalar)
_converter.register_structure_hook_func(lambda t: t is Any, lambda raw, _: freeze(raw))
_converter.register_structure_hook(datetime, lambda raw, _: datetime.fromisoformat(raw))
_converter.register_structure_hook_func(is_mapping, _decode_mapping)
_converter.register_structure_hook_func(is_sequence, _decode_sequence)
_converter.register_structure_hook_func(
    lambda t: isinstance(t, type) and attrs.has(t),
    lambda raw, cls: cls(**decode_fields(_as_mapping(raw), fields_of(cls))),
)
