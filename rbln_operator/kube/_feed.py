"""Lists and watches as raw JSON, for the reflector and for `Client.list`."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from ._answers import parser_for
from ._discovery import Discovery
from ._errors import NotFound, UnknownKind
from ._frozen import Manifest
from ._resource import Key, Resource
from ._transport import Transport
from ._view import View

# A parsed page takes five times its bytes, and is parsed in one go.
_PAGE_BYTES = 2**20
_FIRST_PAGE_SIZE, _LARGEST_PAGE_SIZE = 100, 500
# How long after the server should have ended a watch we take the connection for dead.
WATCH_MARGIN = 5


class Page(NamedTuple):
    items: list[Manifest]
    version: str
    next: str


def accept_header(kind: type[Resource], *, listing: bool = False) -> str:
    if not kind.metadata_only:
        return "application/json"
    shape = "PartialObjectMetadataList" if listing else "PartialObjectMetadata"
    return f"application/json;as={shape};g=meta.k8s.io;v=v1"


class Feed:
    """The objects of one view."""

    def __init__(self, transport: Transport, discovery: Discovery, view: View[Any]) -> None:
        self._transport = transport
        self._discovery = discovery
        self._view = view
        self._parse = parser_for(view.kind.api_version, view.kind.kind)
        self._page_size = _FIRST_PAGE_SIZE
        self.namespaced = True
        """The kind's scope, known from the first request on."""

    async def page(self, token: str = "") -> Page:
        """One page of a consistent list. Raises `Expired` if the token is too old."""
        return await self._list({"limit": str(self._page_size), "continue": token})

    async def not_older_than(self, version: str) -> list[Manifest]:
        """The whole of a short list, from the server's own cache. Raises `VersionTooLarge`."""
        query = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        return (await self._list(query, obey_retry_after=False)).items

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
                accept=accept_header(self._view.kind, listing=True),
                obey_retry_after=obey_retry_after,
            )
        page = self._parse(body)
        items, metadata = page["items"] or [], page["metadata"]
        if items:
            self._page_size = min(_PAGE_BYTES * len(items) // len(body) + 1, _LARGEST_PAGE_SIZE)
        return Page(items, metadata.get("resourceVersion", ""), metadata.get("continue", ""))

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
            accept=accept_header(self._view.kind),
            deadline=seconds + WATCH_MARGIN,
        )
        with self._kind_may_go():
            async with stream as chunks, aclosing(_events(chunks, self._parse)) as events:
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


async def _events(
    chunks: AsyncIterator[list[bytes]], parse: Callable[[bytes], Any]
) -> AsyncGenerator[Manifest, None]:
    async for lines in chunks:
        for line in lines:
            yield parse(line)
