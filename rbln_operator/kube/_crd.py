"""The CustomResourceDefinition of a `Resource` class, so that an API is written down once."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from ..telemetry import get_logger
from ._built_in import CLUSTER_SCOPED, english_plural, is_built_in
from ._codec import REQUIRED, Field, camel_case, encode, fields_of, is_blank, per_class
from ._misuse import require_kind
from ._resource import Resource, group_of, own_fields
from ._schema import Rule, Schema

log = get_logger("crd")

_SCALARS: Mapping[Any, Mapping[str, Any]] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    datetime: {"type": "string", "format": "date-time"},
    Any: {"x-kubernetes-preserve-unknown-fields": True},
}
_INT_OR_STRING = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "x-kubernetes-int-or-string": True,
}
_EXTENSIONS = ("list_type", "list_map_keys", "map_type")
# The server takes these limits on any field, and enforces them only on one of these types.
_LIMITS = {
    "string": ("minLength", "maxLength", "pattern"),
    "array": ("minItems", "maxItems"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
}


def crd_for(kind: type[Resource], *, server_version: str | None = None) -> dict[str, Any]:
    """The CRD that serves `kind`.

    Types, defaults, `Schema` and `Rule` marks and docstrings (of classes, and below fields)
    make the schema. A field without a default is required; a `status` field gets the
    status subresource. Given `await client.server_version()`, what that server would refuse
    is left out: `selectable_fields` before 1.30.
    """
    require_kind(kind)
    group, _, version = kind.api_version.rpartition("/")
    if "." not in group:
        raise TypeError(f"the api_version of {kind.__name__} needs a domain, as in example.com/v1")
    definition = kind.definition
    schema = _marked(_object_schema(kind, own_fields(kind)), tuple(definition.rules))
    for mistake in idle_limits(schema, kind.kind):
        log.warning(f"The server will not enforce a limit: {mistake}")
    subresources: dict[str, Any] = {"status": {}} if "status" in schema["properties"] else {}
    if scale := definition.scale:
        paths = {"specReplicasPath": scale.spec, "statusReplicasPath": scale.status}
        subresources["scale"] = paths | {"labelSelectorPath": scale.selector}
    schema["properties"] = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        **schema["properties"],
    }
    columns = [{"name": c.name, "type": c.type, "jsonPath": c.path} for c in definition.columns]
    selectable = definition.selectable_fields if _at_least(server_version, 1, 30) else ()
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": subresources or None,
        "additionalPrinterColumns": columns or None,
        "selectableFields": [{"jsonPath": path} for path in selectable] or None,
        "schema": {"openAPIV3Schema": schema},
    }
    names = {
        "kind": kind.kind,
        "listKind": f"{kind.kind}List",
        "plural": _plural(kind),
        "singular": kind.kind.lower(),
        "shortNames": list(definition.short_names) or None,
    }
    spec = {"group": group, "names": names, "scope": definition.scope, "versions": [served]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": crd_name(kind)},
        "spec": encode(spec),
    }


def crd_name(kind: type[Resource]) -> str:
    return f"{_plural(kind)}.{group_of(kind.api_version)}"


def resource_name(kind: type[Resource], *, is_ours: bool) -> str:
    """The plural in URLs and in RBAC. A kind `is_ours` if `crd_for` makes its CRD."""
    return _plural(kind) if is_ours else kind.definition.plural or english_plural(kind.kind)


def is_cluster_scoped(kind: type[Resource]) -> bool:
    """As far as the class tells."""
    is_known_to_be = kind.kind in CLUSTER_SCOPED and is_built_in(kind.api_version)
    return is_known_to_be or kind.definition.scope == "Cluster"


def walk(schema: Mapping[str, Any], path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A schema and all below it, each with its path."""
    yield path, schema
    below = {f".{name}": each for name, each in schema.get("properties", {}).items()}
    below |= {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
    for step, each in below.items():
        if isinstance(each, Mapping):
            yield from walk(each, path + step)


def idle_limits(schema: Mapping[str, Any], kind: str) -> Iterator[str]:
    """A sentence for each limit that is on a field of another type than it is for."""
    for path, each in walk(schema, kind):
        fitting = _LIMITS.get(each.get("type", ""), ())
        for limit in sorted(each.keys() & set().union(*_LIMITS.values()) - {*fitting}):
            if "type" in each:
                cure = f"use {' or '.join(fitting)}" if fitting else "use a Rule"
                yield f"{limit} means nothing for {path}, of type {each['type']}; {cure}"


def _at_least(server_version: str | None, *wanted: int) -> bool:
    if server_version is None:
        return True
    if not (found := re.match(r"v?(\d+)\.(\d+)", server_version)):
        raise ValueError(f"server_version must be like v1.34.3, not {server_version!r}")
    return tuple(map(int, found.groups())) >= wanted


def _plural(kind: type[Resource]) -> str:
    return kind.definition.plural or f"{kind.kind.lower()}s"


def _schema(hint: Any) -> dict[str, Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _marked(_schema(arguments[0]), arguments[1:])
    if origin in (Union, UnionType):
        members = [member for member in arguments if member is not NoneType]
        if len(members) == 1:
            return _schema(members[0])
        if set(members) == {int, str}:
            return dict(_INT_OR_STRING)
    elif origin is Literal:
        return _one_of(hint, encode(arguments))
    elif origin is Sequence or (origin is tuple and arguments[1:] == (...,)):
        return {"type": "array", "items": _schema(arguments[0])}
    elif origin is Mapping:
        if arguments[1] is Any:
            return {"type": "object", **_SCALARS[Any]}
        return {"type": "object", "additionalProperties": _schema(arguments[1])}
    elif hint in _SCALARS:
        return dict(_SCALARS[hint])
    elif isinstance(hint, type) and issubclass(hint, Enum):
        return _one_of(hint, encode([*hint]))
    elif attrs.has(hint):
        return _object_schema(hint, fields_of(hint))
    raise TypeError(
        f"{hint!r} has no schema; use a scalar, a frozen attrs class, tuple[X, ...] "
        "or Mapping[str, X]"
    )


def _one_of(hint: Any, values: list[Any]) -> dict[str, Any]:
    types = set(map(type, values := [each for each in values if each is not None]))
    if len(types) != 1 or not types <= _SCALARS.keys():
        raise TypeError(f"{hint!r} has no schema; make its values all text, or all numbers")
    return {**_SCALARS[types.pop()], "enum": values}


def _marked(schema: dict[str, Any], marks: tuple[Any, ...]) -> dict[str, Any]:
    for mark in marks:
        if mark in (Rule, Schema):
            raise TypeError(f"the class {mark.__name__} says nothing; write `{mark.__name__}(...)`")
        if isinstance(mark, Rule):
            schema.setdefault("x-kubernetes-validations", []).append(encode(mark))
        elif isinstance(mark, Schema):
            for name, value in attrs.asdict(mark).items():
                if value is not None and name != "name":
                    extension = f"x-kubernetes-{name.replace('_', '-')}"
                    schema[extension if name in _EXTENSIONS else camel_case(name)] = encode(value)
    return schema


def _object_schema(cls: type, fields: tuple[Field, ...]) -> dict[str, Any]:
    descriptions = _field_descriptions(cls)
    properties = {}
    for field in fields:
        properties[field.json_name] = schema = _schema(field.type)
        if field.name in descriptions:
            schema["description"] = descriptions[field.name]
        if field.default is not REQUIRED and not is_blank(field.default):
            # The server fills in an object's own defaults, but checks its rules before that.
            filled = attrs.has(type(field.default)) and _has_only_defaults(field.default)
            has_rules = "x-kubernetes-validations" in schema
            schema["default"] = {} if filled and not has_rules else encode(field.default)
    schema = {"type": "object"}
    if cls.__doc__:
        schema["description"] = _one_line(cls.__doc__)
    if required := [field.json_name for field in fields if field.default is REQUIRED]:
        schema["required"] = required
    return schema | {"properties": properties}


def _has_only_defaults(value: object) -> bool:
    return all(getattr(value, field.name) == field.default for field in fields_of(type(value)))


@per_class
def _field_descriptions(cls: type) -> dict[str, str]:
    descriptions = {}
    for ancestor in reversed(cls.__mro__[:-1]):
        try:
            source = ast.parse(textwrap.dedent(inspect.getsource(ancestor))).body[0]
        except (OSError, TypeError, SyntaxError):
            continue  # typed at a prompt: the schema holds without descriptions
        for pair in itertools.pairwise(getattr(source, "body", ())):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    descriptions[name] = _one_line(text)
    return descriptions


def _one_line(text: str) -> str:
    return " ".join(text.split())
