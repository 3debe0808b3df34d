"""Which fields of an object's JSON a class reads, so that a decoder can skip the others.

A path is names with dots between them, as in `spec.containers.image`. It passes through lists
without a word, and through the values of a map with `*`. It ends at a scalar, or at a list or map
of scalars. A final dot asks only whether an object is there.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import attrs

from ._codec import Field, fields_of, is_mapping, is_sequence, per_class
from ._resource import Resource, own_fields

Paths: TypeAlias = frozenset[str] | None
"""None stands for the whole object."""
Tree: TypeAlias = dict[str, "Tree | None"]


def under(parents: str, *children: str) -> list[str]:
    """Each of the children below each of the parents. One text may hold several of either."""
    return [f"{parent}.{child}" for parent in parents.split() for child in _words(children)]


def _words(texts: Iterable[str]) -> list[str]:
    return " ".join(texts).split()


METADATA = frozenset(
    under(
        "metadata",
        "name generateName namespace uid resourceVersion generation labels annotations finalizers",
        "creationTimestamp deletionTimestamp deletionGracePeriodSeconds",
        *under("ownerReferences", "apiVersion kind name uid controller blockOwnerDeletion"),
    )
)


class _ReadsAnything(Exception):
    pass


@per_class
def paths_of(kind: type[Resource]) -> Paths:
    """A `project` is code, so it gets the whole object, unless its class has `_paths` beside it."""
    if _definer(kind, "from_manifest") is not Resource:
        return None
    if (projection := _definer(kind, "project")) is not Resource:
        declared = vars(projection).get("_paths")
        return None if declared is None else METADATA.union(_words(declared))
    try:
        return METADATA.union(path[1:] for path in _of_fields(own_fields(kind), (kind,)))
    except (_ReadsAnything, NameError):  # a hint that cannot be resolved fails only where it is met
        return None


def _definer(kind: type, method: str) -> type:
    return next(cls for cls in kind.__mro__ if method in vars(cls))


def _of_fields(fields: Iterable[Field], outer: tuple[type, ...]) -> Iterator[str]:
    for field in fields:
        for name in {field.json_name, field.built_in_name}:
            if "." in name or name == "*":
                raise _ReadsAnything
            yield from (f".{name}{rest}" for rest in _of_type(field.type, outer))


def _of_type(hint: Any, outer: tuple[type, ...]) -> set[str]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _of_type(arguments[0], outer)
    if origin in (Union, UnionType):
        first, *others = (_of_type(each, outer) for each in arguments if each is not NoneType)
        if not others or all(each == {""} for each in (first, *others)):
            return first
    elif origin is Literal:
        return {""}
    elif is_sequence(hint) and arguments:
        return _of_type(arguments[0], outer)
    elif is_mapping(hint) and arguments:
        below = _of_type(arguments[1], outer)
        return below if below == {""} else {f".*{rest}" for rest in below}
    elif origin is None and isinstance(hint, type):
        if issubclass(hint, str | int | float | datetime | Enum):
            return {""}
        if attrs.has(hint) and hint not in outer:
            return set(_of_fields(fields_of(hint), (*outer, hint))) or {"."}
    raise _ReadsAnything


def joined(*several: Paths) -> Paths:
    """What a decoder must keep for all of these readers."""
    known = [each for each in several if each is not None]
    return frozenset[str]().union(*known) if len(known) == len(several) else None


def tree_of(paths: Paths) -> Tree | None:
    """Each name with what is read below it, or with None at the end of a path.

    None for the whole object, which is also needed if two paths disagree on what a field is.
    """
    if paths is None:
        return None
    below: dict[str, set[str | None]] = {}
    for name, dot, rest in (path.partition(".") for path in sorted(paths) if path):
        below.setdefault(name, set()).add(rest if dot else None)
    tree: Tree = {}
    for name, rests in below.items():
        if rests == {None}:
            tree[name] = None
        elif None in rests or (branch := tree_of(frozenset(filter(None, rests)))) is None:
            return None
        else:
            tree[name] = branch
    return None if "*" in tree and len(tree) > 1 else tree
