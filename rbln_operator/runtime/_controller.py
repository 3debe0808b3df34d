"""Controllers as values: what to watch, and what to call. A manager runs them."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias

from attrs import field, frozen
from prometheus_client import Metric

from ..kube import Key, Resource
from ..kube._misuse import require_frozen
from ..kube._resource import R
from ..kube._view import ViewLike, as_view
from ._cache import Cache
from ._context import Context
from ._misuse import require_async, require_each, require_lists, require_plain, require_seconds
from ._pace import Pace
from ._predicates import Predicate, require_predicates
from ._queue import Backoff
from ._rights import OWN, WRITE, Right
from ._store import Index

# An attribute of a reconciler, so that `functools.wraps` hands it on.
_PATCHES_ITS_OBJECT = "_patches_its_object"


@frozen(kw_only=True)
class Requeue:
    """Return it to be called again: `after` seconds, or else with a failure's back-off."""

    after: float | None = None
    priority: int | None = None
    """Default: the priority that the key had."""

    def __attrs_post_init__(self) -> None:
        require_seconds(after=self.after)


class Scrape(NamedTuple):
    """What a controller's `collect` is given."""

    cache: Cache
    leading: bool
    """False on a standby, and until the cache is synced."""


Collect: TypeAlias = Callable[[Scrape], Iterable[Metric]]
Outcome: TypeAlias = Awaitable[Requeue | None]
Mapper: TypeAlias = Callable[[R, Cache], Iterable[Key]]
Source: TypeAlias = Callable[[Context], AsyncIterator[Key]]
"""An `async def` that yields a key whenever something outside the cluster has changed."""


def own_key(obj: Resource, _: Cache) -> Iterable[Key]:
    return (obj.key,)


def owners(view: ViewLike[Any], *, controller_only: bool = True) -> Mapper[Any]:
    """Maps an object to its owners of the view's kind."""
    kind = as_view(view).kind

    def keys(obj: Resource, cache: Cache) -> Iterable[Key]:
        namespace = obj.namespace if cache._informers[view].is_namespaced else ""
        for owner in obj.owners:
            if owner.is_a(kind) and (owner.controller or not controller_only):
                yield Key(namespace, owner.name)

    return keys


@frozen(eq=False)
class Watch(Generic[R]):
    """Reconcile `keys(obj, cache)` when an object of the view changes.

    An update is mapped both as it was and as it is.
    """

    view: ViewLike[R]
    keys: Mapper[R] = own_key
    when: Predicate[R] | None = field(default=None, kw_only=True)
    after: float | Pace = field(default=0, kw_only=True)
    """Seconds to wait first, so that a burst of changes costs one reconcile."""
    optional: bool = field(default=False, kw_only=True)
    """Read the view as empty while its CRD is absent, instead of waiting for it."""
    at_start: bool = field(default=True, kw_only=True)
    """False skips the objects that are there at the start, where another watch names their keys."""

    def __attrs_post_init__(self) -> None:
        require_plain(self.keys, "obj", "cache")
        if self.when is not None:
            require_predicates(self.when)
        if not isinstance(self.after, Pace):
            require_seconds(after=self.after)


def with_finalizer(
    name: str,
    reconcile: Callable[[R, Context], Outcome],
    cleanup: Callable[[R, Context], Outcome],
) -> Callable[[R, Context], Outcome]:
    """A reconciler that keeps a deleted object until `cleanup(obj, ctx)` has returned None.

    The finalizer `name` is in place before `reconcile` first sees the object. `cleanup` may run
    more than once. Owned objects need none of this: Kubernetes deletes them with their owner.
    """
    if "/" not in name:
        raise ValueError(f"a finalizer's name needs a domain; write it as example.com/{name}")
    require_async(reconcile, "obj", "ctx")
    require_async(cleanup, "obj", "ctx")

    async def guarded(obj: R, ctx: Context) -> Requeue | None:
        if not obj.terminating:
            held = await ctx.client.add_finalizer(obj, name)
            # After a conflict it was read again, and may have been deleted meanwhile.
            return await reconcile(held, ctx) if held and not held.terminating else None
        if name not in obj.finalizers:
            return None
        if (again := await cleanup(obj, ctx)) is None:
            await ctx.client.remove_finalizer(obj, name)
        return again

    vars(guarded)[_PATCHES_ITS_OBJECT] = True
    return guarded


class KeyedController:
    """Calls `reconcile(key, ctx)` for each key that its watches name.

    Use it where a key is not one object; otherwise see `Controller`. Returning means done,
    returning `Requeue` asks for another look, and raising retries with `backoff`.

    `reads` names further views and indexes that the reconciler reads but is not woken by.
    `start_with` keys run once at start-up. `timeout` cancels a reconcile, which then counts as
    failed. However many `workers` there are, no key is in two of them. `collect` gives metrics
    at each scrape.

    `resync` has every key reconciled again each so many seconds, whatever `when` says. `sources`
    run on the leader, and one that raises is started again after a pause.

    RBAC is made from what a controller watches, reads and owns. Name the other kinds that it
    creates, changes and deletes in `writes`, and anything else in `rights`.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[Key, Context], Outcome],
        *,
        watches: Sequence[Watch[Any]],
        reads: Sequence[ViewLike[Any] | Index[Any]] = (),
        start_with: Sequence[Key] = (),
        workers: int = 1,
        timeout: float | None = None,
        backoff: Backoff | None = None,
        collect: Collect | None = None,
        resync: float | None = None,
        sources: Sequence[Source] = (),
        writes: Sequence[ViewLike[Any]] = (),
        rights: Sequence[Right] = (),
    ) -> None:
        require_each([name], str, "a KeyedController takes a name first, and a Controller a kind")
        require_async(reconcile, "key", "ctx")
        require_lists(watches=watches, reads=reads, start_with=start_with)
        require_lists(sources=sources, writes=writes, rights=rights)
        require_seconds(timeout=timeout, resync=resync)
        require_each(rights, Right, 'write `rights=[Right(kind, "get")]`, or use `writes`')
        for source in sources:
            if not callable(source) or inspect.iscoroutinefunction(source):
                raise TypeError("a source is an `async def` that takes (ctx) and yields keys")
        if resync is not None and resync <= 0:
            raise ValueError("`resync` is a number of seconds above 0; for none, leave it out")
        require_each(watches, Watch, "write `watches=[Watch(kind, keys)]`, or use `owns`")
        require_each(start_with, Key, "write `start_with=[Key(namespace, name)]`")
        if not (watches or start_with or sources):
            raise ValueError(f"nothing would ever run controller {name!r}; give it `watches`")
        if workers < 1:
            raise ValueError(f"controller {name!r} needs at least one worker")
        self.name = name
        self._reconcile = reconcile
        self._watches = tuple(watches)
        self._indexes = tuple(read for read in reads if isinstance(read, Index))
        self._reads = tuple(as_view(r.view if isinstance(r, Index) else r) for r in reads)
        self._start_with = tuple(start_with)
        self._workers = workers
        self._timeout = timeout
        self._backoff = backoff
        self._collect = collect
        self._resync = resync
        self._sources = tuple(sources)
        self._rights = (*(Right(view, WRITE) for view in writes), *rights)
        for view in (*self._reads, *(as_view(watch.view) for watch in watches)):
            require_frozen(view.kind)


class Controller(KeyedController):
    """Calls `reconcile(obj, ctx)` whenever an object of `view`, or one that it `owns`, changes.

    A reconciler is told what is, never what happened: it compares that with what should be.
    `when` filters the object's own changes. For an object that no longer exists, `gone(key, ctx)`
    is called instead. The name defaults to the kind in lower case; the other arguments are those
    of `KeyedController`.
    """

    def __init__(
        self,
        view: ViewLike[R],
        reconcile: Callable[[R, Context], Outcome],
        *,
        name: str = "",
        when: Predicate[R] | None = None,
        owns: Sequence[ViewLike[Any]] = (),
        watches: Sequence[Watch[Any]] = (),
        reads: Sequence[ViewLike[Any] | Index[Any]] = (),
        gone: Callable[[Key, Context], Outcome] | None = None,
        workers: int = 1,
        timeout: float | None = None,
        backoff: Backoff | None = None,
        collect: Collect | None = None,
        resync: float | None = None,
        sources: Sequence[Source] = (),
        writes: Sequence[ViewLike[Any]] = (),
        rights: Sequence[Right] = (),
    ) -> None:
        subject = as_view(view)
        require_async(reconcile, "obj", "ctx")
        if gone is not None:
            require_async(gone, "key", "ctx")
        require_lists(owns=owns, watches=watches, rights=rights)
        implied = [Right(owned, OWN) for owned in owns]
        if owns:
            # Some clusters, such as OpenShift, ask this of whoever sets an owner reference.
            implied.append(Right(subject, "update", subresource="finalizers"))
        if getattr(reconcile, _PATCHES_ITS_OBJECT, False):
            implied.append(Right(subject, "patch"))

        async def reconcile_key(key: Key, ctx: Context) -> Requeue | None:
            if (obj := ctx.cache._informers[subject].store.objects.get(key)) is not None:
                return await reconcile(obj, ctx)
            if gone is None or key in ctx.cache.unreadable(subject):
                return None
            return await gone(key, ctx)

        super().__init__(
            name or subject.kind.kind.lower(),
            reconcile_key,
            watches=[
                Watch(subject, when=when),
                *(Watch(owned, owners(subject)) for owned in owns),
                *watches,
            ],
            reads=reads,
            workers=workers,
            timeout=timeout,
            backoff=backoff,
            collect=collect,
            resync=resync,
            sources=sources,
            writes=writes,
            rights=[*implied, *rights],
        )
