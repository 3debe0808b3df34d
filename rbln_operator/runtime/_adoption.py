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

from ..kube import Client, Definition, Manifest, Resource
from ..kube._managed import Managed, managed, union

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


@cache
def written(api_version: str, kind: str, definition: Definition) -> type[Written]:
    return new_class(kind, (Written,), {"api_version": api_version, "definition": definition})


async def adopt(client: Client, obj: Written) -> bool:
    """Whether there were fields to take over. If so, apply the object next."""
    ours = (client.field_manager, "Apply")

    def change(ledger: Managed) -> Manifest:
        entries = _handed_over(orjson.loads(ledger.entries), ours, obj)
        return {"metadata": {"managedFields": entries}}

    if obj.writers <= {ours}:
        return False
    if ledger := await client.get(managed(obj.api_version, obj.kind), obj.key):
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


def _handed_over(
    entries: Sequence[Manifest], ours: tuple[str, str], obj: Resource
) -> list[Manifest]:
    fields: Manifest = {}
    others: list[Manifest] = []
    for entry in entries:
        taken, left = (entry["fieldsV1"], {}) if _writer(entry) == ours else _split(entry, obj.kind)
        fields = union(fields, taken)
        if left:
            others.append({**entry, "fieldsV1": left})
    manager, operation = ours
    own = {"manager": manager, "operation": operation, "apiVersion": obj.api_version}
    return [{**own, "fieldsType": "FieldsV1", "fieldsV1": fields}, *others]
