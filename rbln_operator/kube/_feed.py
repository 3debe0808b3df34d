"""Lists and watches as JSON values, for the reflector and for `Client.list`."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

from ._decoder import Decoder, Page, decoder_of
from ._discovery import Discovery
from ._errors import ApiError, NotFound, UnknownKind
from ._frozen import Manifest
from ._resource import Key
from ._transport import Transport
from ._view import View

T = TypeVar("T")

# A parsed page may take five times its bytes, and the next one is fetched meanwhile.
_PAGE_BYTES = 2**20
_FIRST_PAGE_SIZE, _LARGEST_PAGE_SIZE = 100, 500
_MANY = 2000
# How long after the server should have ended a watch we take the connection for dead.
WATCH_MARGIN = 5


class Feed:
    """The objects of one view, with the fields that its class reads, or that `decoder` keeps."""

    def __init__(
        self,
        transport: Transport,
        discovery: Discovery,
        view: View[Any],
        decoder: Decoder | None = None,
    ) -> None:
        self._transport = transport
        self._discovery = discovery
        self._view = view
        self._decoder = decoder or decoder_of(view.kind)
        self._page_size = _FIRST_PAGE_SIZE
        self.namespaced = True
        """The kind's scope, known from the first request on."""

    def give_up_protobuf(self) -> None:
        """For the whole client, since something on the way may garble it and leave JSON alone."""
        self._transport.takes_protobuf &= not self._decoder.is_binary

    async def page(self, token: str = "") -> Page:
        """One page of a consistent list. Raises `Expired` if the token is too old."""
        return await self._list({"limit": str(self._page_size), "continue": token})

    async def not_older_than(self, version: str) -> list[Manifest]:
        """The whole of a short list, from the server's own cache. Raises `VersionTooLarge`."""
        query = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        return list((await self._list(query, obey_retry_after=False)).items)

    async def picked_from_many(self) -> Page | None:
        """The whole of a consistent list, if its labels pick it from many objects.

        For its pages, many servers would read all of those objects from etcd. Their cache is as
        good once it has reached the version that etcd has now.
        """
        if self._view.labels and "metadata.name=" not in self._view.fields:
            with suppress(ApiError):  # pages are the way out of any refusal
                first = await self._list({"limit": "1", "labelSelector": "", "fieldSelector": ""})
                if first.remaining > _MANY:
                    return Page(await self.not_older_than(first.version), first.version, "")
        return None

    async def version_at(self, key: Key, version: str) -> str:
        """The version that one object had when the server was at `version`; "" if it was absent.

        Raises `VersionTooLarge` or `Expired` if the server's history does not hold that moment.
        """
        name = re.sub(r"[\\,=]", r"\\\g<0>", key.name)  # RBAC's names may hold these
        fields = ",".join(filter(None, (self._view.fields, f"metadata.name={name}")))
        query = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        page = await self._list(
            query | {"fieldSelector": fields}, key.namespace, obey_retry_after=False
        )
        return next((item["metadata"]["resourceVersion"] for item in page.items), "")

    async def _list(
        self, query: Mapping[str, str], namespace: str = "", *, obey_retry_after: bool = True
    ) -> Page:
        with self._kind_may_go():
            body = await self._transport.request(
                "GET",
                await self._path(namespace),
                query=self._query(query),
                accept=self._decoder.accept_list,
                obey_retry_after=obey_retry_after,
            )
        page = self._decoder.page(body)
        if page.size:
            self._page_size = min(_PAGE_BYTES * page.size // len(body) + 1, _LARGEST_PAGE_SIZE)
        return page

    @asynccontextmanager
    async def watch(
        self, version: str, seconds: int, *, list_first: bool = False
    ) -> AsyncIterator[AsyncIterator[Manifest]]:
        """The events after `version`, for about `seconds`. `ERROR` events are among them.

        With `list_first`, a streaming list: every object, then a marked bookmark, then events.
        """
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        if list_first:
            query |= {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        stream = self._transport.stream(
            await self._path(),
            query=self._query(query),
            accept=self._decoder.accept,
            deadline=seconds + WATCH_MARGIN,
        )
        with self._kind_may_go():
            async with stream as chunks, aclosing(_events(chunks, self._decoder)) as events:
                yield events

    @contextmanager
    def _kind_may_go(self) -> Iterator[None]:
        """A collection that is not found has lost its CRD."""
        try:
            yield
        except NotFound:
            kind = self._view.kind
            self._discovery.forget(kind.api_version)
            raise UnknownKind(kind.api_version, kind.kind) from None

    async def _path(self, namespace: str = "") -> str:
        kind = self._view.kind
        endpoint = await self._discovery.endpoint(kind.api_version, kind.kind)
        self.namespaced = endpoint.namespaced
        return endpoint.collection(self._view.namespace or namespace)

    def _query(self, more: Mapping[str, str]) -> dict[str, str]:
        query = {"labelSelector": self._view.labels, "fieldSelector": self._view.fields, **more}
        return {name: value for name, value in query.items() if value}


async def read_pages(feed: Feed, take: Callable[[Page], Awaitable[object]]) -> str:
    """Give `take` each page of a list, while the next is on its way. Returns the list's version."""
    page = await feed.page()
    while page.next:
        coming = asyncio.create_task(feed.page(page.next))
        try:
            await asyncio.sleep(0)  # for the request to go out
            await take(page)
            del page  # or two would be held parsed
            page = await coming
        finally:
            coming.cancel()
            await asyncio.gather(coming, return_exceptions=True)
    await take(page)
    return page.version


async def list_of(feed: Feed, keep: Callable[[Manifest], T]) -> tuple[list[T], str]:
    """What `keep` makes of each object of a list, and the list's version."""
    kept: list[T] = []

    async def take(page: Page) -> None:
        kept.extend(map(keep, page.items))

    return kept, await read_pages(feed, take)


async def _events(
    chunks: AsyncIterator[list[bytes]], decoder: Decoder
) -> AsyncGenerator[Manifest, None]:
    async for frames in chunks:
        for frame in frames:
            yield decoder.event(frame)
