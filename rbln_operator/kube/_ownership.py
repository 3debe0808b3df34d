"""Owner references, by which the garbage collector and `owns=` find an object's parent."""

from typing import Any

from ._frozen import Manifest
from ._resource import Key, Owner, Resource, group_of
from ._writing import kind_and_manifest


class OwnershipError(ValueError):
    """Kubernetes would not honour this owner reference."""


def taken(kind: str, key: Key, controller: Owner) -> OwnershipError:
    return OwnershipError(
        f"{kind} {key} is controlled by {controller.kind} {controller.name}; "
        "remove it there, or delete it"
    )


def owned_by(
    obj: Resource | Manifest, owner: Resource, *, controller: bool = True
) -> dict[str, Any]:
    """The manifest of `obj`, with `owner` among its owners. Raises `OwnershipError`."""
    _, manifest = kind_and_manifest(obj)
    metadata = manifest["metadata"]
    child = f"{manifest['kind']} {metadata.get('name', '')}"
    parent = f"{owner.kind} {owner.key}"
    if not owner.uid:
        raise OwnershipError(f"{parent} has no UID; pass an owner that was read from the cluster")
    if owner.namespace and owner.namespace != metadata.get("namespace"):
        raise OwnershipError(f"{parent} can own only objects in its namespace, and {child} is not")

    identity = (group_of(owner.api_version), owner.kind, owner.name)
    others = [
        other
        for other in metadata.get("ownerReferences", ())
        if (group_of(other["apiVersion"]), other["kind"], other["name"]) != identity
    ]
    if controller and (rival := next((o for o in others if o.get("controller")), None)):
        raise OwnershipError(f"{child} is already controlled by {rival['kind']} {rival['name']}")
    reference: dict[str, Any] = {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
    }
    if controller:
        reference |= {"controller": True, "blockOwnerDeletion": True}
    metadata["ownerReferences"] = [*others, reference]
    return manifest
