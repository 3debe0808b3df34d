"""Everything that happened, straight from the API server's watch streams and with no gap."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from ..kube import ApiError, Client, ConnectionFailed, Expired, Manifest, Resource, View
from ..kube._decoder import Decoder, decoder
from ..kube._errors import error_from_status
from ..kube._feed import Feed, list_of
from ..runtime._mirror import PATIENCE
from ..runtime._tasks import Tasks
from ._errors import ClusterError

_WATCH_SECONDS = 300
_RETRY_SECONDS = 0.1


class Happening(NamedTuple):
    kind: str
    type: str
    """`ADDED`, `MODIFIED` or `DELETED`; `FOUND` for what was there when recording began."""
    object: Manifest


class History:
    """It uses neither the cache's stores nor its reflectors, so it can judge those."""

    def __init__(self, feeds: dict[str, Feed]) -> None:
        self._feeds = feeds
        self._found: list[Happening] = []
        self._happenings: list[Happening] = []
        self._positions: dict[str, int] = {}
        self._progress = asyncio.Event()
        self._failure: BaseException | None = None

    async def so_far(self) -> list[Happening]:
        """All up to now, in the order in which the server stored it, across kinds too."""
        async with asyncio.timeout(PATIENCE):
            for kind, feed in self._feeds.items():
                latest = max(map(_version, (await _list(feed))[0]), default=0)
                while self._positions[kind] < latest and not self._failure:
                    await self._progress.wait()
        if self._failure:
            raise ClusterError(f"the history has a gap: {self._failure}") from self._failure
        # One etcd numbers the writes of all kinds.
        return self._found + sorted(self._happenings, key=lambda each: _version(each.object))

    async def _begin(self, kind: str) -> None:
        items, self._positions[kind] = await _list(self._feeds[kind])
        self._found += (Happening(kind, "FOUND", item) for item in items)

    async def _follow(self, kind: str) -> None:
        while True:
            try:
                watch = self._feeds[kind].watch(str(self._positions[kind]), _WATCH_SECONDS)
                async with watch as events:
                    async for event in events:
                        self._note(kind, event["type"], event["object"])
            except Expired:
                raise
            except (ApiError, ConnectionFailed):
                await asyncio.sleep(_RETRY_SECONDS)

    def _note(self, kind: str, event: str, obj: Manifest) -> None:
        if event == "ERROR":
            raise error_from_status(obj)
        if event != "BOOKMARK":
            self._happenings.append(Happening(kind, event, obj))
        self._positions[kind] = _version(obj)
        self._progress.set()
        self._progress.clear()

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        self._progress.set()


@asynccontextmanager
async def history(client: Client, kinds: Sequence[type[Resource]]) -> AsyncIterator[History]:
    record = History({kind.kind: client._feed(View(kind), _whole(kind)) for kind in kinds})
    tasks = Tasks(record._fail)
    try:
        for kind in kinds:
            await record._begin(kind.kind)
            tasks.start(record._follow(kind.kind), f"history of {kind.kind}")
        yield record
    finally:
        await tasks.stop(PATIENCE)


def _whole(kind: type[Resource]) -> Decoder:
    return decoder(kind.api_version, kind.kind, None, is_partial=kind.metadata_only)


async def _list(feed: Feed) -> tuple[list[Manifest], int]:
    items, version = await list_of(feed, lambda raw: raw)
    return items, int(version)


def _version(obj: Manifest) -> int:
    return int(obj["metadata"]["resourceVersion"])
