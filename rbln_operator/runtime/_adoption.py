"""Taking over fields that others wrote into our objects.

Server-side apply removes only what its own field manager set. A variable that the previous
operator left, or a node selector added by hand, would stay for ever. So such fields are first
recorded as ours, and the next apply drops those that we do not want.
"""

from collections.abc import Sequence
from functools import cache
from types import new_class
from typing import Any

import orjson

from ..kube import Client, Manifest, Resource

# What nobody else may add to, if not the whole spec. So others' labels and annotations stay, and
# on a workload `kubectl rollout restart` and an update strategy do too.
_CONTENT = {
    **dict.fromkeys(("DaemonSet", "Deployment", "StatefulSet"), ("f:spec", "f:template", "f:spec")),
    **dict.fromkeys(("ConfigMap", "Secret"), ("f:data",)),
}


class Written(Resource, metadata_only=True):
    """An object's metadata, and who wrote the fields that are ours to decide."""

    writers: frozenset[tuple[str, str]] = frozenset()
    """Field managers, each with its operation."""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        entries = raw["metadata"].get("managedFields") or ()
        return {"writers": frozenset(_writer(e) for e in entries if _split(e, cls.kind)[0])}


class _Ledger(Resource, metadata_only=True):
    entries: bytes

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        return {"entries": orjson.dumps(raw["metadata"].get("managedFields") or [])}


@cache
def written(api_version: str, kind: str) -> type[Written]:
    return new_class(kind, (Written,), {"api_version": api_version})


@cache
def _ledger(api_version: str, kind: str) -> type[_Ledger]:
    return new_class(kind, (_Ledger,), {"api_version": api_version})


async def adopt(client: Client, obj: Written) -> bool:
    """Whether there were fields to take over. If so, apply the object next."""
    ours = (client.field_manager, "Apply")

    def change(ledger: _Ledger) -> Manifest:
        entries = _handed_over(orjson.loads(ledger.entries), ours, obj)
        return {"metadata": {"managedFields": entries}}

    if obj.writers <= {ours}:
        return False
    if ledger := await client.get(_ledger(obj.api_version, obj.kind), obj.key):
        await client.modify(ledger, change)
    return True


def _writer(entry: Manifest) -> tuple[str, str]:
    return entry.get("manager", ""), entry.get("operation", "")


def _split(entry: Manifest, kind: str) -> tuple[Manifest, Manifest]:
    """An entry's fields: those to take, and those to leave.

    An earlier operator shows by having set the owner, and is left only the update strategy. Were
    that dropped together with the old template, the new one would roll out by the default.
    """
    fields = entry.get("fieldsV1") or {}
    if entry.get("subresource"):
        return {}, fields
    if "f:ownerReferences" in fields.get("f:metadata", {}):
        strategy, rest = _cut(fields, ("f:spec", "f:updateStrategy"))
        return rest, strategy
    return _cut(fields, _CONTENT.get(kind, ("f:spec",)))


def _cut(fields: Manifest, path: Sequence[str]) -> tuple[Manifest, Manifest]:
    step, rest = path[0], path[1:]
    if step not in fields:
        return {}, fields
    taken, left = _cut(fields[step], rest) if rest else (fields[step], {})
    others = {name: value for name, value in fields.items() if name != step}
    return ({step: taken} if taken else {}), (others | {step: left} if left else others)


def _union(first: Manifest, second: Manifest) -> Manifest:
    merged = {**first, **second}
    for name in first.keys() & second.keys():
        # An empty set of children stands for the field itself, which among children is a dot.
        both = _union(first[name] or {".": {}}, second[name] or {".": {}})
        merged[name] = {} if both.keys() == {"."} else both
    return merged


def _handed_over(
    entries: Sequence[Manifest], ours: tuple[str, str], obj: Resource
) -> list[Manifest]:
    fields: Manifest = {}
    others: list[Manifest] = []
    for entry in entries:
        taken, left = (entry["fieldsV1"], {}) if _writer(entry) == ours else _split(entry, obj.kind)
        fields = _union(fields, taken)
        if left:
            others.append({**entry, "fieldsV1": left})
    manager, operation = ours
    own = {"manager": manager, "operation": operation, "apiVersion": obj.api_version}
    return [{**own, "fieldsType": "FieldsV1", "fieldsV1": fields}, *others]
