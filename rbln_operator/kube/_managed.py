"""`metadata.managedFields`: which field manager wrote what."""

from collections.abc import Sequence
from functools import cache
from types import new_class
from typing import Any, NamedTuple

import orjson

from ._frozen import Manifest
from ._resource import Resource

_OWNERS = "f:ownerReferences"


class Managed(Resource, metadata_only=True):
    entries: bytes
    """In JSON."""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        return {"entries": orjson.dumps(raw["metadata"].get("managedFields") or [])}


@cache
def managed(api_version: str, kind: str) -> type[Managed]:
    return new_class(kind, (Managed,), {"api_version": api_version})


class FormerName(NamedTuple):
    """A field manager under which a program may have applied objects before."""

    name: str
    is_certain: bool
    """The author has said so. Other programs may still have the name too."""

    def wrote(self, theirs: Manifest, ours: Manifest) -> bool:
        """Whether a set of fields under that name is this program's, which now applies `ours`."""
        if not self.is_certain:
            theirs = {"f:metadata": {_OWNERS: theirs.get("f:metadata", {}).get(_OWNERS, {".": {}})}}
        return _overlap(theirs, ours)


def union(first: Manifest, second: Manifest) -> Manifest:
    """Of two sets of fields."""
    merged = {**first, **second}
    for name in first.keys() & second.keys():
        # An empty set of children stands for the field itself, which among children is a dot.
        if first[name] or second[name]:
            merged[name] = union(first[name] or {".": {}}, second[name] or {".": {}})
    return merged


def _overlap(first: Manifest, second: Manifest) -> bool:
    """Whether two sets of fields have a value in common, and not only the way to one."""
    return any(
        _overlap(first[name], second[name]) if first[name] else not second[name]
        for name in first.keys() & second.keys() - {"."}
    )


def applied_by(raw: Manifest, manager: str, subresource: str) -> Manifest:
    """The entry of that manager's applies. Empty if it has none."""
    entries: Sequence[Manifest] = raw["metadata"].get("managedFields") or ()
    wanted = manager, "Apply", subresource
    return next(
        (e for e in entries if (e["manager"], e["operation"], e.get("subresource", "")) == wanted),
        {},
    )


def renamed(raw: Manifest, old: str, new: str, subresource: str) -> Manifest:
    """The merge patch after which `new` has applied all that `old` had."""
    theirs, ours = applied_by(raw, old, subresource), applied_by(raw, new, subresource)
    fields = union(theirs.get("fieldsV1", {}), ours.get("fieldsV1", {}))
    others = [each for each in raw["metadata"]["managedFields"] if each not in (theirs, ours)]
    entries = [*others, {**theirs, **ours, "manager": new, "fieldsV1": fields}]
    version = raw["metadata"]["resourceVersion"]
    return {"metadata": {"managedFields": entries, "resourceVersion": version}}
