"""What the cluster looks like, for reconcilers to read without a request."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from heapq import nsmallest
from itertools import islice
from random import Random
from typing import Any, Generic

from attrs import frozen

from ..kube import Client, Key, KubeError, Manifest, Resource, UnknownKind, View, metadata_of
from ..kube._crd import crd_name, is_cluster_scoped
from ..kube._feed import Feed, list_of
from ..kube._misuse import refuse_or_warn
from ..kube._paths import Paths, joined, paths_of
from ..kube._resource import R, as_key, group_of
from ..kube._selectors import parse_fields
from ..kube._view import ViewLike, as_view
from ..telemetry import get_logger
from ._errors import NotWatched
from ._joined import JoinedStore
from ._reflector import Reflector
from ._slices import in_slices
from ._store import Index, Store
from ._tasks import Tasks

log = get_logger("cache")

_STALE_SERVER = "etcd was restored under a running API server; restart every kube-apiserver"
_RESYNC_SECONDS = 10 * 3600
_CRD_WATCH_SECONDS = 600
# Discovery follows a CRD by a moment, and no event tells when it has.
_DISCOVERY_PAUSES = (0.1, 1, 4)
_CRDS = View(metadata_of("apiextensions.k8s.io/v1", "CustomResourceDefinition"))


@frozen
class Informer(Generic[R]):
    feed: Feed
    store: Store[R]
    reflector: Reflector[R]


@frozen
class Cached(Generic[R]):
    """A view as it is read, and what keeps it up to date: an informer for each namespace."""

    store: Store[R]
    informers: tuple[Informer[R], ...]

    @property
    def is_namespaced(self) -> bool:
        return self.informers[0].feed.namespaced


class Informers:
    """The informers that all controllers of a manager share.

    With `namespaces`, a view that names none of its own is narrowed to these.
    """

    def __init__(
        self,
        client: Client,
        random: Random,
        namespaces: tuple[str, ...] | None = None,
        *,
        strict: bool = False,
    ) -> None:
        self.is_strict = strict
        self._client = client
        self._random = random
        self._namespaces = namespaces
        self._is_server_stale = False
        self._cached: dict[View[Any], Cached[Any]] = {}
        self._by_view: dict[View[Any], Informer[Any]] = {}
        self._by_kind: dict[tuple[str, str], list[Store[Any]]] = {}
        self._paths: dict[tuple[str, str], Paths] = {}

    def __iter__(self) -> Iterator[Informer[Any]]:
        return iter(self._by_view.values())

    def __getitem__(self, view: ViewLike[R]) -> Cached[R]:
        view = as_view(view)
        if found := self._cached.get(view):
            return found
        cached = "; ".join(str(v) for v in self._cached if v.kind.kind == view.kind.kind)
        raise NotWatched(
            f"{view} is not cached: add it to the controller's `reads`, or read it live with "
            "`ctx.client`" + (f" (cached: {cached})" if cached else "")
        )

    def add(self, view: View[R], *, optional: bool = False) -> Cached[R]:
        narrowed = view._within(self._namespaces)
        parts = view._parts()[:1] if is_cluster_scoped(view.kind) else narrowed._parts()
        informers = tuple(self._informer(part, optional) for part in parts)
        if view not in self._cached:
            stores = [each.store for each in informers]
            store = JoinedStore(narrowed, stores) if len(stores) > 1 else stores[0]
            self._cached[view] = Cached(store, informers)
        return self._cached[view]

    def _informer(self, view: View[R], optional: bool) -> Informer[R]:
        if view not in self._by_view:
            feed, store = self._client._feed(view), Store(view)
            await_kind = partial(self._await_crd, view.kind) if optional else None
            reflector = Reflector(
                feed, store, random=self._random, await_kind=await_kind, on_restore=self.list_afresh
            )
            self._by_view[view] = Informer(feed, store, reflector)
            name = view.kind.api_version, view.kind.kind
            self._by_kind.setdefault(name, []).append(store)
            selected = frozenset(path for path, _, _ in parse_fields(view.fields))
            self._paths[name] = joined(self.paths_kept(*name), paths_of(view.kind), selected)
        elif not optional:
            self._by_view[view].reflector.await_kind = None
        return self._by_view[view]

    def start(self, tasks: Tasks) -> None:
        for informer in self:
            tasks.start(informer.reflector.run(), f"watch {informer.store.view}")
            tasks.start(self._resync(informer.store), f"resync {informer.store.view}")

    async def synced(self) -> None:
        for informer in self:
            await informer.reflector.synced.wait()

    def problems(self) -> list[str]:
        """Why the cache cannot be relied on just now; empty if it can."""
        return [
            f"{informer.store.view}: {reflector.error or reflector.problem or 'not listed yet'}"
            for informer in self
            for reflector in [informer.reflector]
            if not reflector.synced.is_set() or reflector.problem
        ]

    def list_afresh(self) -> None:
        """A restore that shows in one place has undone changes everywhere."""
        for informer in self:
            informer.reflector.list_afresh()

    def note_stale_server(self, is_stale: bool) -> None:
        """Whether the API server has run through a restore, and so shows what etcd has lost."""
        if is_stale == self._is_server_stale:
            return
        self._is_server_stale = is_stale
        if is_stale:
            log.error("Cannot see the cluster", error=_STALE_SERVER)
        self.list_afresh()
        for informer in self:
            informer.reflector.distrust(_STALE_SERVER if is_stale else "")

    def stores_of(self, api_version: str, kind: str) -> list[Store[Any]]:
        return self._by_kind.get((api_version, kind), [])

    def paths_kept(self, api_version: str, kind: str) -> Paths:
        """What `wrote` reads of an object of this kind."""
        return self._paths.get((api_version, kind), frozenset())

    def wrote(self, raw: Manifest) -> list[Resource]:
        """Returns the cached objects that are of this very version."""
        stores = self.stores_of(raw["apiVersion"], raw["kind"])
        for store in stores:
            store.wrote(raw)
        return [obj for store in stores if (obj := store.same_version(raw))]

    def removed(self, api_version: str, kind: str, key: Key, uid: str) -> None:
        for store in self.stores_of(api_version, kind):
            store.removed(key, uid)

    async def _resync(self, store: Store[Any]) -> None:
        while True:
            await asyncio.sleep(_RESYNC_SECONDS * self._random.uniform(0.9, 1.1))
            await in_slices(list(store.objects), store.repeat)

    async def _await_crd(self, kind: type[Resource]) -> None:
        """Return once a CRD serves the kind, or when the CRDs cannot be watched."""
        feed, loop = self._client._feed(_CRDS), asyncio.get_running_loop()
        with suppress(KubeError):
            # Listed first: a watch with no version is a streaming list, which old etcds refuse.
            names, version = await list_of(feed, lambda crd: crd["metadata"]["name"])
            if any(_may_define(name, kind) for name in names) and await self._is_served_soon(kind):
                return
            while True:
                started = loop.time()
                async with feed.watch(version, _CRD_WATCH_SECONDS) as events:
                    async for event in events:
                        if event["type"] == "ERROR":
                            return
                        metadata = event["object"]["metadata"]
                        version, name = metadata["resourceVersion"], metadata.get("name", "")
                        if _may_define(name, kind) and await self._is_served_soon(kind):
                            return
                # The server may be restarting as a version that has the kind built in.
                if loop.time() - started < _CRD_WATCH_SECONDS / 2:
                    return

    async def _is_served_soon(self, kind: type[Resource]) -> bool:
        for pause in _DISCOVERY_PAUSES:
            await asyncio.sleep(pause)
            with suppress(UnknownKind):
                await self._client.is_namespaced(kind)
                return True
        return False


def _may_define(crd: str, kind: type[Resource]) -> bool:
    """A class need not know its plural, so `Policy` takes any `polic…` of its group."""
    plural, _, group = crd.partition(".")
    is_alike = group == group_of(kind.api_version) and plural.startswith(kind.kind.lower()[:-1])
    return is_alike or crd == crd_name(kind)


class Cache:
    """Frozen objects, kept up to date by watches. It always shows this manager's own writes.

    Only the views and indexes that a controller declares are here; others raise `NotWatched`.
    """

    _is_strict = False

    def __init__(self, informers: Informers) -> None:
        self._informers = informers
        self._is_strict = informers.is_strict
        self._found: dict[ViewLike[Any], Store[Any]] = {}

    def get(self, view: ViewLike[R], key: Key | str) -> R | None:
        """The object, or None if the view has none of that key."""
        store, key = self._store(view), key if type(key) is Key else as_key(key)
        if (obj := store.objects.get(key)) is not None:
            return obj
        if key.namespace and Key("", key.name) in store.objects:
            mistake = f"a {store.view.kind.kind} has no namespace; give the cache only its name"
            refuse_or_warn(mistake, strict=self._is_strict)
        if not store.view._covers(key.namespace):
            raise NotWatched(f"{key} is outside the cached {store.view}")
        if not key.namespace and any(each.namespace for each in islice(store.objects, 1)):
            raise ValueError(f"a {store.view.kind.kind} is namespaced; give Key(namespace, name)")
        return None

    def all(self, view: ViewLike[R]) -> list[R]:
        """Every object of the view, in no order."""
        return list(self._store(view).objects.values())

    def find(self, index: Index[R], value: str) -> list[R]:
        """The objects that the index files under exactly this value, ordered by key."""
        if not (keys := self._filed(index, value)):
            return []
        objects = self._store(index.view).objects
        return [objects[key] for key in sorted(keys)]

    def first(self, index: Index[R], value: str, count: int) -> list[R]:
        """The first `count` of what `find` would give."""
        objects = self._store(index.view).objects
        return [objects[key] for key in nsmallest(count, self._filed(index, value))]

    def count(self, index: Index[R], value: str) -> int:
        """How many objects `find` would give, at a cost that does not grow with them."""
        return len(self._filed(index, value))

    def values(self, index: Index[R]) -> list[str]:
        """The values under which the index files at least one object, sorted."""
        return sorted(self._entries(index))

    def unreadable(self, view: ViewLike[R]) -> dict[Key, str]:
        """The objects that do not fit their class, and why. They are absent or out of date."""
        return self._store(view).all_unreadable()

    def error(self, view: ViewLike[R]) -> KubeError | None:
        """Why the view is not being kept up to date, such as an optional kind's `UnknownKind`."""
        errors = (each.reflector.error for each in self._informers[view].informers)
        return next(filter(None, errors), None)

    def _filed(self, index: Index[R], value: str) -> Collection[Key]:
        entries = self._entries(index)
        if keys := entries.get(value):
            return keys
        if not isinstance(value, str | None) and isinstance(next(iter(entries), None), str):
            mistake = f"an index of text has nothing under a {type(value).__name__}; pass a str"
            refuse_or_warn(mistake, strict=self._is_strict)
        return ()

    def _store(self, view: ViewLike[R]) -> Store[R]:
        try:
            return self._found[view]
        except (KeyError, TypeError):
            store = self._look_up(view)
        return self._found.setdefault(view, store)

    def _look_up(self, view: ViewLike[R]) -> Store[R]:
        return self._informers[view].store

    def _entries(self, index: Index[R]) -> Mapping[str, Collection[Key]]:
        entries = self._store(index.view).index(index)
        if entries is None:
            raise NotWatched(f"add this index of {as_view(index.view)} to the controller's `reads`")
        return entries
