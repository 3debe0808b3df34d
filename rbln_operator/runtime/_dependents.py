"""Apply and prune: keeping the objects that an owner should have, and no others."""

from collections.abc import Iterable
from typing import Any

from attrs import evolve

from ..kube import Invalid, Key, Manifest, Resource, View, owned_by
from ..kube._ownership import taken
from ..kube._resource import group_of, key_of
from ..kube._view import ViewLike, as_view
from ..kube._writing import kind_and_manifest
from ._adoption import Written, adopt, written
from ._context import Context
from ._rights import OWN, Right
from ._store import Index

_IMMUTABLE_FIELDS = {"spec.selector", "roleRef"}


class Dependents:
    """Applies, repairs and prunes an owner's objects of some kinds:

        dependents = Dependents(ConfigMap, metadata_of("v1", "Service"))

        async def reconcile(site: Site, ctx: Context) -> None:
            await dependents.keep(ctx, site, manifests_for(site))

        controller = Controller(Site, reconcile, owns=dependents.views)

    Only their metadata is cached, and objects that are as we left them cost no request.
    `namespace` narrows the kinds that have one. With `singleton`, one owner of its kind is served
    at a time, and it inherits what the others control.
    """

    views: tuple[View[Any], ...]
    """For the controller's `owns`, or for watches of your own."""
    rights: tuple[Right, ...]
    """For the `rights` of a controller that does not name the views in `owns`."""

    def __init__(self, *kinds: ViewLike[Any], namespace: str = "", singleton: bool = False) -> None:
        self.views = tuple(
            evolve(
                view,
                kind=written(view.kind.api_version, view.kind.kind, view.kind.definition),
                namespace=view.namespace or ("" if view.namespaces else namespace),
            )
            for view in map(as_view, kinds)
        )
        self.rights = tuple(Right(view, OWN) for view in self.views)
        self._by_kind = {(view.kind.api_version, view.kind.kind): view for view in self.views}
        if len(self._by_kind) < len(kinds):
            raise ValueError("name each kind once; make a second Dependents for a second view")
        self._singleton = singleton
        self._by_owner = [Index(view, self._controller_of) for view in self.views]

    async def keep(
        self, ctx: Context, owner: Resource, wanted: Iterable[Resource | Manifest]
    ) -> None:
        """`prune`, so that the old is on its way out first, and then `apply` each object."""
        wanted = list(wanted)
        await self.prune(ctx, owner, wanted)
        for obj in wanted:
            await self.apply(ctx, owner, obj)

    async def apply(self, ctx: Context, owner: Resource, obj: Resource | Manifest) -> None:
        """Like `ctx.apply`, but also undo what others added to the spec, pod spec or data.

        An object without a controller is adopted; another's raises `OwnershipError`. One whose
        selector or `roleRef` must change, which Kubernetes forbids, is deleted and made anew.
        """
        manifest = owned_by(obj, owner)
        view, key = self._place(manifest)
        found = ctx.cache.get(view, key)
        if found and (other := found.controller) and not self._is_of(found, owner):
            raise taken(found.kind, found.key, other)
        if not found:
            await ctx._refuse_anothers(manifest, owner, singleton=self._singleton)
        if found and found.terminating:
            return  # its end wakes us
        if found and not await ctx.may_adopt(found, owner):
            return
        try:
            if found and await adopt(ctx.client, found):
                # The object looks unchanged, so `ctx.apply` might not ask.
                await ctx.client.apply(manifest)
            await ctx._apply(manifest)
        except Invalid as error:
            fields = {cause.field for cause in error.causes}
            if not (found and fields and fields <= _IMMUTABLE_FIELDS):
                raise
            await ctx.client.delete(found)
            await ctx._apply(manifest)

    async def prune(
        self, ctx: Context, owner: Resource, wanted: Iterable[Resource | Manifest]
    ) -> None:
        """Delete every object that the owner controls, but for the wanted ones."""
        spared = {self._place(kind_and_manifest(obj)[1]) for obj in wanted}
        for view, index in zip(self.views, self._by_owner, strict=True):
            ctx._informers[view].store.add_index(index)
            for obj in ctx.cache.find(index, self._identity(owner)):
                if (view, obj.key) not in spared:
                    await _delete(ctx, obj)

    async def remove(self, ctx: Context, owner: Resource, kind: str, name: str) -> None:
        """Delete one object, if the owner controls it, or nobody does and it is in our namespace.

        Outside a namespace, a name alone may be that of something installed by hand.
        """
        views = [view for view in self.views if view.kind.kind == kind]
        if not views:
            raise ValueError(f"add {kind} to the kinds of these Dependents")
        for view in views:
            objects = ctx.cache._store(view).objects
            key = Key(view.namespace or owner.namespace, name)
            obj = objects.get(key) or objects.get(Key("", name))
            if obj and (self._is_of(obj, owner) or (obj.namespace and obj.controller is None)):
                await _delete(ctx, obj)

    def _place(self, manifest: Manifest) -> tuple[View[Written], Key]:
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        view, key = self._by_kind.get((api_version, kind)), key_of(manifest)
        if view is None:
            raise ValueError(
                f'add `metadata_of("{api_version}", "{kind}")` to the kinds of these Dependents'
            )
        if not view.contains(manifest):
            raise ValueError(
                f"{kind} {key} is outside {view}, so it could never be pruned; "
                "move or label it, or widen the view"
            )
        return view, key

    def _is_of(self, obj: Resource, owner: Resource) -> bool:
        return self._identity(owner) in self._controller_of(obj)

    def _identity(self, owner: Resource) -> str:
        return f"{owner.kind}.{group_of(owner.api_version)}" if self._singleton else owner.uid

    def _controller_of(self, obj: Resource) -> list[str]:
        if (owner := obj.controller) is None:
            return []
        return [f"{owner.kind}.{group_of(owner.api_version)}" if self._singleton else owner.uid]


async def _delete(ctx: Context, obj: Resource) -> None:
    if not obj.terminating:
        await ctx.client.delete(obj)
        ctx.log.info("Removed an object", kind=obj.kind, object=str(obj.key))
