"""Ridding stored objects of their older versions."""

import re

import orjson

from ..kube import ApiError, Client, KubeError, Manifest, Resource, Unstructured
from ..kube._managed import Managed, managed

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_FAILURES_NAMED = 5


class MigrationError(KubeError):
    """Not all objects are in the stored version yet. The text says what to do."""


async def migrate(client: Client, name: str, stored: type[Resource]) -> int:
    """`name` is the CRD's."""
    version = stored.api_version.rpartition("/")[2]
    crd = await client.get(CRD, name)
    spec = crd.to_manifest()["spec"] if crd else {"versions": []}
    if not crd or [each["name"] for each in spec["versions"] if each["storage"]] != [version]:
        raise MigrationError(f"{name} does not store {version} yet; apply the new CRD first")
    if spec.get("conversion", {}).get("strategy") != "Webhook":
        raise MigrationError(f"{name} has no conversion webhook; deploy the operator first")
    objects, failures = await client.list(managed(stored.api_version, stored.kind)), []
    for obj in objects:
        try:
            await client.modify(obj, _rewritten)
        except ApiError as error:
            failures.append(f"{obj.key}: {error}")
    if failures:
        raise MigrationError(
            f"{len(failures)} of {name} cannot be written; mend them and migrate again: "
            + "; ".join(failures[:_FAILURES_NAMED])
        )
    now = await client.get(CRD, name)
    if not now or (now.uid, now.generation) != (crd.uid, crd.generation):
        raise MigrationError(f"{name} was changed meanwhile; migrate again")
    status = {"status": {"storedVersions": [version]}}
    await client.patch(now, status, subresource="status", if_unchanged=True)
    return len(objects)


def _rewritten(obj: Managed) -> Manifest:
    """Any patch has the server store the object anew, if its bytes would differ.

    While a field manager's entry names a version that has gone, every apply to the object fails.
    Such an entry keeps only its metadata, which is the same in all versions. It is not dropped,
    since the server stops tracking an object that has none.
    """
    entries = orjson.loads(obj.entries)
    older = [each for each in entries if _age(each["apiVersion"]) < _age(obj.api_version)]
    carried = [
        {
            **each,
            "apiVersion": obj.api_version,
            "fieldsV1": {"f:metadata": {"f:name": {}, **each["fieldsV1"].get("f:metadata", {})}},
        }
        for each in older
    ]
    # Of two entries of one manager, the server keeps the later.
    others = [each for each in entries if each not in older]
    return {"metadata": {"managedFields": [*carried, *others]} if older else {}}


def _age(api_version: str) -> tuple[int, str, int]:
    """v1alpha1 is before v1beta1, that before v1, and that before v2alpha1."""
    found = re.search(r"/v(\d+)(alpha|beta|)(\d*)$", api_version)
    return (int(found[1]), found[2] or "stable", int(found[3] or 0)) if found else (0, "", 0)
