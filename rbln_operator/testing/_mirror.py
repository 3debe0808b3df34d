"""A cache without a manager, for whoever only wants to look on."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from random import Random
from typing import Any, TypeVar

from ..kube import Client
from ..kube._resource import R
from ..kube._view import ViewLike, as_view
from ..runtime import Cache, Change, Index
from ..runtime._cache import Informers
from ..runtime._tasks import Tasks

T = TypeVar("T")

PATIENCE = 90.0


class Mirror(Cache):
    """Some views as the API server's watch streams show them."""

    def __init__(self, informers: Informers) -> None:
        super().__init__(informers)
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None
        for informer in informers:
            informer.store.subscribe(self._wake)

    def on_change(self, view: ViewLike[R], handler: Callable[[Change[R]], None]) -> None:
        """Call `handler` with each present object, then with each change, in the server's order."""
        self._informers[view].store.subscribe(handler)

    async def until(
        self, condition: Callable[[], T | None], *, timeout: float | None = PATIENCE
    ) -> T:
        """Wait until `condition()` gives something true, and return that."""
        async with asyncio.timeout(timeout):
            while not (result := condition()):
                if self._failure:
                    raise self._failure
                await self._changed.wait()
        return result

    def _wake(self, _: object) -> None:
        self._changed.set()
        self._changed.clear()

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        self._wake(None)


@asynccontextmanager
async def mirror(client: Client, *reads: ViewLike[Any] | Index[Any]) -> AsyncIterator[Mirror]:
    informers = Informers(client, Random())
    for read in reads:
        store = informers.add(as_view(read.view if isinstance(read, Index) else read)).store
        if isinstance(read, Index):
            store.add_index(read)
    looking = Mirror(informers)
    tasks = Tasks(looking._fail)

    async def wake_when_synced() -> None:
        await informers.synced()
        looking._wake(None)

    informers.start(tasks)
    tasks.start(wake_when_synced(), "first list")
    try:
        await looking.until(lambda: not informers.problems())
        yield looking
    finally:
        await tasks.stop(PATIENCE)
