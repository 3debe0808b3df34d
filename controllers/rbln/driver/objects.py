"""Writing what RBLNDrivers own: their DaemonSets, and the objects that they share."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from rbln_operator import Context, Key, Resource, View, Watch
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import Manifest, encode, metadata_of, owned_by
from rbln_operator.runtime import Cache, Right

from .. import names
from .instance import Instance, living

WORKERS = 4
"""Several, so that an RBLNDriver does not wait for the requests of all those before it."""
MOST_OWNERS = 64
"""Of a shared object. When one is deleted, another RBLNDriver takes its place."""


class NameTaken(Exception):
    """A DaemonSet of the wanted name is not this RBLNDriver's."""


class Shared:
    """Keeps objects that RBLNDrivers own together, so that they go with the last of them.

    A pass that finds them as they were left costs the same however many RBLNDrivers there are.
    """

    def __init__(self, views: Iterable[View[Any]]) -> None:
        self._views = tuple(views)
        self._lock = asyncio.Lock()
        self._kept: object = None
        self._kept_for: set[str] = set()

    def rights(self) -> list[Right]:
        return [Right(view, "create patch") for view in self._views]

    def watches(self) -> list[Watch[Any]]:
        return [Watch(view, _any_usable_instance) for view in self._views]

    async def keep(self, ctx: Context, instance: Instance, manifests: Sequence[Manifest]) -> None:
        """`manifests` has one for each view."""
        async with self._lock:
            await self._keep(ctx, instance, manifests)

    async def _keep(self, ctx: Context, instance: Instance, manifests: Sequence[Manifest]) -> None:
        found = [each for view in self._views for each in ctx.cache.all(view)]
        state = manifests, [each.resource_version for each in found]
        if instance.uid in self._kept_for and state == self._kept:
            return
        unowned = next((each for each in found if not each.owners), None)
        if unowned and not await ctx.may_adopt(unowned, instance):
            return
        instances = living(ctx.cache)
        owners = sorted(instances, key=_seniority)[:MOST_OWNERS]
        for manifest in manifests if owners else ():
            await ctx.apply(_owned_by_all(manifest, owners))
        self._kept, self._kept_for = state, {each.uid for each in instances}


def view_of(manifest: Manifest) -> View[Resource]:
    """A view of the metadata of just that object."""
    kind, metadata = metadata_of(manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
    namespace = metadata.get("namespace", "")
    return View(kind, namespace=namespace, fields=f"metadata.name={metadata['name']}")


def _any_usable_instance(_: Resource, cache: Cache) -> Iterable[Key]:
    """One pass repairs the shared objects for all."""
    usable = (each for each in cache.all(Instance) if not (each.problem or each.terminating))
    return [each.key for each in islice(usable, 1)]


def _seniority(instance: Instance) -> tuple[bool, float]:
    created = instance.creation_time
    return not instance.status.node_pools, created.timestamp() if created else 0


def _owned_by_all(manifest: Manifest, owners: Iterable[Resource]) -> Manifest:
    references = [
        {"apiVersion": each.api_version, "kind": each.kind, "name": each.name, "uid": each.uid}
        for each in sorted(owners, key=lambda each: each.name)
    ]
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": references}}


def check_name(existing: DaemonSet | None, instance: str, component: str) -> None:
    if existing is not None:
        other = existing.labels.get(names.INSTANCE)
        if (other, existing.labels.get(names.COMPONENT)) != (instance, component):
            whose = f"belongs to RBLNDriver {other}" if other else "is no RBLNDriver's"
            raise NameTaken(
                f"DaemonSet {existing.name} exists and {whose}; "
                "delete it, or give this RBLNDriver another name"
            )


class DaemonSets:
    """Makes a DaemonSet's template exactly ours.

    Server-side apply alone would keep whatever another field manager has set, such as an
    environment variable that the vendor's operator wrote and the user has since removed.
    """

    def __init__(self, view: View[DaemonSet]) -> None:
        self._view = view
        self._replaced: dict[Key, object] = {}

    async def write(self, ctx: Context, manifest: Manifest, owner: Resource) -> None:
        """Makes no request while neither the manifest nor the DaemonSet has changed."""
        wanted = owned_by(manifest, owner)
        key = Key(self._view.namespace, wanted["metadata"]["name"])

        def state(daemon_set: DaemonSet | None) -> object:
            identity = daemon_set and (daemon_set.uid, daemon_set.generation)
            return identity, owner.uid, wanted["spec"]

        if (existing := ctx.cache.get(self._view, key)) is None:
            await ctx.apply(wanted)
            self._replaced = {
                k: v for k, v in self._replaced.items() if ctx.cache.get(self._view, k)
            }
            self._replaced[key] = state(ctx.cache.get(self._view, key))
            return
        if not await ctx.may_adopt(existing, owner):
            return
        if self._replaced.get(key) != state(existing):
            patch = _replacement(existing, wanted)
            self._replaced[key] = state(await ctx.client.patch(existing, patch, style="json"))
        await ctx.apply(wanted)

    async def delete(self, ctx: Context, daemon_set: DaemonSet) -> None:
        if not daemon_set.terminating:
            await ctx.client.delete(daemon_set, propagation="Foreground")
            ctx.log.info("Deleted a DaemonSet", daemonSet=daemon_set.name)


def _replacement(existing: DaemonSet, wanted: Manifest) -> list[Manifest]:
    """One write, since an edited strategy would roll the new template out by itself."""
    metadata, spec = wanted["metadata"], wanted["spec"]
    others = [encode(owner) for owner in existing.owners if not owner.controller]
    values = {
        "/metadata/uid": existing.uid,
        "/metadata/ownerReferences": [*others, *metadata["ownerReferences"]],
        "/spec/template": spec["template"],
        "/spec/updateStrategy": spec["updateStrategy"],
        # What describes the template changes with it. The rest is left to the apply.
        **{
            f"/metadata/annotations/{key.replace('/', '~1')}": value
            for key, value in metadata["annotations"].items()
            if key in (names.VERSION, names.TEMPLATE_HASH)
        },
    }
    return [{"op": "add", "path": path, "value": value} for path, value in values.items()]
