"""A cache without a manager, for whoever only wants to look on."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from random import Random
from typing import Any, TypeAlias, TypeVar

from ..kube import Client
from ..kube._resource import R
from ..kube._view import ViewLike, as_view
from ._cache import Cache, Informers
from ._misuse import require_plain
from ._store import Change, Index
from ._tasks import Tasks

T = TypeVar("T")
Read: TypeAlias = ViewLike[Any] | Index[Any]

PATIENCE = 90.0


class Mirror(Cache):
    """Some views as the API server's watch streams show them."""

    def __init__(self, informers: Informers) -> None:
        super().__init__(informers)
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None
        for informer in informers:
            informer.store.subscribe(self._wake)
            informer.reflector.listeners.append(self._wake)

    def on_change(self, view: ViewLike[R], handler: Callable[[Change[R]], None]) -> None:
        """Call `handler` with each present object, then with each change, in the server's order."""
        self._informers[view].store.subscribe(handler)

    async def until(
        self, condition: Callable[[], T | None], *, timeout: float | None = PATIENCE
    ) -> T:
        """Wait until `condition()` gives something true, and return that."""
        require_plain(condition)
        async with asyncio.timeout(timeout):
            while not (result := condition()):
                if self._failure:
                    raise self._failure
                await self._changed.wait()
        return result

    def problems(self) -> list[str]:
        """Why it may be out of date just now; empty if its watches are running."""
        return self._informers.problems()

    def _wake(self, _: object = None) -> None:
        self._changed.set()
        self._changed.clear()

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        self._wake()


@asynccontextmanager
async def mirror(
    client: Client, *reads: Read, optional: Iterable[Read] = ()
) -> AsyncIterator[Mirror]:
    """Watch these during the block. An `optional` one that is unserved or forbidden is empty."""
    informers = _informers(client, reads, optional)
    looking = Mirror(informers)
    tasks = Tasks(looking._fail)

    async def wake_when_synced() -> None:
        await informers.synced()
        looking._wake()

    informers.start(tasks)
    tasks.start(wake_when_synced(), "first list")
    try:
        await looking.until(lambda: not informers.problems())
        yield looking
    finally:
        await tasks.stop(PATIENCE)


async def snapshot(client: Client, *reads: Read, optional: Iterable[Read] = ()) -> Cache:
    """Like `mirror`, but each view is listed once and never watched."""
    informers = _informers(client, reads, optional)
    lists = (informer.reflector.list_once() for informer in informers)
    for error in await asyncio.gather(*lists, return_exceptions=True):
        if error is not None:
            raise error
    return Cache(informers)


def _informers(client: Client, needed: Iterable[Read], optional: Iterable[Read]) -> Informers:
    informers = Informers(client, Random(), strict=client.strict)
    for reads, is_optional in ((needed, False), (optional, True)):
        for read in reads:
            view = as_view(read.view if isinstance(read, Index) else read)
            store = informers.add(view, optional=is_optional).store
            if isinstance(read, Index):
                store.add_index(read)
    return informers
