"""Writing what RBLNDrivers own: their DaemonSets, and the objects that they share."""

from collections.abc import Iterable
from typing import Any

from rbln_operator import Context, Key, Resource, View, Watch
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import Manifest, encode, metadata_of, owned_by

from .. import names
from .instance import every_instance, living


class NameTaken(Exception):
    """A DaemonSet of the wanted name is not this RBLNDriver's."""


def shared_watches(manifests: Iterable[Manifest]) -> list[Watch[Any]]:
    """Wake every instance when one of these objects changes."""
    return [
        Watch(
            View(
                metadata_of(each["apiVersion"], each["kind"]),
                namespace=each["metadata"].get("namespace", ""),
                fields=f"metadata.name={each['metadata']['name']}",
            ),
            every_instance,
        )
        for each in manifests
    ]


async def apply_shared(ctx: Context, *manifests: Manifest) -> None:
    """Every RBLNDriver is an owner, so that the objects go with the last of them."""
    for manifest in manifests:
        if not (instances := living(ctx.cache)):
            return
        for instance in instances:
            manifest = owned_by(manifest, instance, controller=False)
        await ctx.apply(manifest)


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
