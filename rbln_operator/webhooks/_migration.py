"""Ridding stored objects of their other versions."""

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
    foreign = [each for each in entries if each["apiVersion"] != obj.api_version]
    carried = [
        {
            **each,
            "apiVersion": obj.api_version,
            "fieldsV1": {"f:metadata": {"f:name": {}, **each["fieldsV1"].get("f:metadata", {})}},
        }
        for each in foreign
    ]
    # Of two entries of one manager, the server keeps the later.
    native = [each for each in entries if each not in foreign]
    return {"metadata": {"managedFields": [*carried, *native]} if foreign else {}}
