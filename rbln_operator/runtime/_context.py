"""What a reconciler works with."""

import hashlib
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import orjson

from ..kube import Client, Forbidden, Key, Manifest, Resource, metadata_of, owned_by
from ..kube._built_in import is_built_in
from ..kube._codec import patch_between
from ..kube._misuse import warn_once
from ..kube._ownership import taken
from ..kube._resource import R, key_of
from ..kube._writing import kind_and_manifest
from ..telemetry import Logger, Metrics, get_logger
from ._cache import Cache, Informers
from ._events import Recorder
from ._misuse import require_each, require_seconds
from ._queue import WorkQueue
from ._store import Store
from ._tasks import Tasks

UNNAMED = "rbln-operator"
"""The field manager of every program that has no name of its own."""


class Context:
    """Read from `cache`; write through `client`, `apply` and `set_status`."""

    cache: Cache
    client: Client
    events: Recorder
    metrics: Metrics
    log: Logger

    def __init__(
        self,
        *,
        name: str,
        informers: Informers,
        client: Client,
        events: Recorder,
        metrics: Metrics,
        queue: WorkQueue[Key],
        tasks: Tasks,
    ) -> None:
        self.cache = Cache(informers)
        self.client = client
        self.events = events
        self.metrics = metrics
        self.log = get_logger(f"controllers.{name}")
        self._name = name
        self._informers = informers
        self._queue = queue
        self._tasks = tasks

    async def apply(self, obj: Resource | Manifest, *, owner: Resource | None = None) -> None:
        """Make the object so, by server-side apply, with `owner` as its controller.

        If the object is cached, and neither it nor the manifest has changed since the last
        call, no request is made. So call it on every pass. Raises `OwnershipError` if the object
        has another controller than `owner`.
        """
        manifest = owned_by(obj, owner) if owner else kind_and_manifest(obj)[1]
        stores = self._informers.stores_of(manifest["apiVersion"], manifest["kind"])
        if owner:
            await self._refuse_anothers(manifest, owner)
        for _, cached in _holders(stores, key_of(manifest))[:1]:
            if owner and not await self.may_adopt(cached, owner):
                return
        await self._apply(manifest)

    async def _refuse_anothers(
        self, manifest: Manifest, owner: Resource, *, singleton: bool = False
    ) -> None:
        """The server would not: both owners' references come from the one field manager."""
        api_version, kind, key = manifest["apiVersion"], manifest["kind"], key_of(manifest)
        stores = self._informers.stores_of(api_version, kind)
        found = next((cached for _, cached in _holders(stores, key)), None)
        if found is None and not any(_would_hold(store, key) for store in stores):
            with suppress(Forbidden):  # an operator that may only write the kind cannot know
                found = await self.client.get(metadata_of(api_version, kind), key)
        # An earlier owner of the same name has gone, and its successor may have what it left.
        other = found and found.controller
        if other and not (other.is_a(type(owner)) and (singleton or other.name == owner.name)):
            raise taken(kind, key, other)

    async def may_adopt(self, obj: Resource, owner: Resource) -> bool:
        """Whether `owner` owns `obj` already, or by a live read is still there to own it.

        `kubectl delete --cascade=orphan` takes the owner off its objects, and the cache may show
        that before it shows the deletion. Putting the owner back would have them deleted after all.
        """
        if any(each.uid == owner.uid for each in obj.owners):
            return True
        try:
            live = await self.client.get(metadata_of(owner.api_version, owner.kind), owner.key)
        except Forbidden:
            return True  # an operator that may only list and watch its kind cannot know
        # One that the cache shows as terminating is being finalized, by a caller that knows.
        return live is not None and (live.uid, live.terminating) == (owner.uid, owner.terminating)

    async def _apply(self, manifest: Manifest) -> None:
        """`manifest` is plain JSON already."""
        key = key_of(manifest)
        stores = self._informers.stores_of(manifest["apiVersion"], manifest["kind"])
        wanted = hashlib.sha256(orjson.dumps(manifest, option=orjson.OPT_SORT_KEYS)).digest()
        # Every view that held it must agree: the one that woke us may be ahead of the others.
        holders = _holders(stores, key)
        if holders and all(
            store.applied.get(key) == (wanted, len(holders), _fingerprint(cached))
            for store, cached in holders
        ):
            return
        if self.client.field_manager == UNNAMED:
            warn_once(
                "This operator has no name, so it and any other without one remove each other's "
                'fields; write run(Operator("name", ...))'
            )
        applied = await self.client.apply(manifest)
        holders = _holders(stores, key)
        for store, cached in holders:
            # A dry run stores nothing, and would otherwise repeat itself on every pass.
            is_ours = self.client.dry_run or cached.resource_version == applied.resource_version
            store.applied[key] = wanted, len(holders), _fingerprint(cached if is_ours else applied)

    async def set_status(self, obj: R, status: object) -> R:
        """Write `status` if it differs from the object's. Raises `Conflict` if `obj` is stale."""
        if not hasattr(obj, "status"):
            raise TypeError(f"{type(obj).__name__} declares no `status` field; add one to it")
        if patch := patch_between(obj.status, status, is_built_in(obj.api_version)):
            body = {"status": patch}
            return await self.client.patch(obj, body, subresource="status", if_unchanged=True)
        return obj

    def enqueue(self, key: Key, *, after: float = 0) -> None:
        """Have this controller reconcile `key`."""
        require_each([key], Key, "pass `obj.key`, or Key(namespace, name)")
        require_seconds(after=after)
        self._queue.add(key, after=after)

    def start_task(self, work: Coroutine[Any, Any, object]) -> None:
        """Run slow work off the reconcile path. If it raises, the manager fails."""
        self._tasks.start(work, f"task of {self._name}")


def _holders(stores: list[Store[Any]], key: Key) -> list[tuple[Store[Any], Resource]]:
    """The stores that know the object's present state, each with its copy."""
    return [(s, s.objects[key]) for s in stores if key in s.objects and key not in s.unreadable]


def _would_hold(store: Store[Any], key: Key) -> bool:
    """Whether the store would have an object of this key, if there was one."""
    view = store.view
    is_whole = view._covers(key.namespace) and not (view.labels or view.fields)
    return is_whole and key not in store.unreadable


def _fingerprint(obj: Resource) -> object:
    """What changes when someone edits the object, but not when its status is reported."""
    if obj.generation:
        return obj.uid, obj.generation, obj.labels, obj.annotations, obj.owners, obj.finalizers
    return obj.resource_version
