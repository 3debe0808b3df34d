"""A proxy in front of the real API server that fails on demand."""

import asyncio
import contextlib
import io
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self, Unpack

import aiohttp
from aiohttp import web
from attrs import define
from yarl import URL

from ._control_plane import ControlPlane
from ._faults import Effect, Fault, Limits, expired_watch, rejection
from ._serving import LoopbackServer, SeenRequest, read_request

_NOT_FORWARDED = frozenset(
    {"connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding", "upgrade"}
)


@define(eq=False)
class _Watch:
    request: web.Request
    silent: bool = False


@define(eq=False)
class _Hold:
    path: str
    released: asyncio.Event


class FaultProxy:
    """Forwards plain HTTP on loopback to the API server, as `user`, who may do anything.

        async with FaultProxy(control_plane) as proxy:
            fault = proxy.reject(429, method="PATCH", path="/nodes/", times=2)
            ...  # Connect with proxy.kubeconfig, from this process or another.
            await fault.hit()

    `cut`, `stall`, `delay`, `reject` and `expire_watch` strike requests that arrive from then on.
    By default they strike all of them until removed. These keywords narrow that:

    - `method`: the HTTP method.
    - `path`: a part of the path.
    - `watch`: True for watches only, False for all but watches.
    - `query`: a predicate, given the query's parameters as a mapping.
    - `times`: how many requests to strike.

    A request meets the faults oldest first, until one other than a delay strikes it. The proxy
    runs on the event loop, so a client that blocks the loop will never get its answer.
    """

    url: str
    kubeconfig: Path
    requests: list[SeenRequest]
    """Every request that has arrived, struck or not, in order."""

    def __init__(self, control_plane: ControlPlane, user: str = "admin") -> None:
        self.requests = []
        self._control_plane = control_plane
        self._user = user
        self._faults: list[tuple[Fault, Effect]] = []
        self._watches: set[_Watch] = set()
        self._holds: list[_Hold] = []
        self._arrival = asyncio.Event()
        self._server = LoopbackServer(self._handle)

    async def __aenter__(self) -> Self:
        from ._pki import write_kubeconfig

        certificate, key = self._control_plane.certificate_for(self._user)
        tls = ssl.create_default_context(cafile=self._control_plane.ca_file)
        tls.load_cert_chain(certificate, key)
        async with contextlib.AsyncExitStack() as cleanup:
            self._upstream = await cleanup.enter_async_context(
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(ssl=tls, limit=0),
                    timeout=aiohttp.ClientTimeout(),
                    auto_decompress=False,
                    skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                )
            )
            self.url = f"http://{await self._server.start()}"
            cleanup.push_async_callback(self._server.stop)
            file = certificate.with_suffix(".kubeconfig")
            self.kubeconfig = write_kubeconfig(file, {"server": self.url}, {})
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._cleanup.aclose()

    async def seen(
        self, predicate: Callable[[SeenRequest], object], *, since: int = 0, timeout: float = 60
    ) -> SeenRequest:
        """Wait for the first of `requests[since:]` that fits, which may have come already."""
        try:
            async with asyncio.timeout(timeout):
                while True:
                    for request in self.requests[since:]:
                        if predicate(request):
                            return request
                    since = max(since, len(self.requests))
                    await self._arrival.wait()
        except TimeoutError:
            raise TimeoutError(
                f"no such request within {timeout} s; the last were {self.requests[-5:]}"
            ) from None

    def cut(self, *, after: bool = False, **limits: Unpack[Limits]) -> Fault:
        """Drop the connection with no answer: at once, or `after` the server has acted."""

        async def effect(request: web.Request, seen: SeenRequest) -> NoReturn:
            if after:
                (await self._send(request, seen)).close()
            await _drop(request)

        return self._add(effect, limits)

    def stall(self, **limits: Unpack[Limits]) -> Fault:
        """Forward nothing, send no byte, and never close."""
        return self._add(lambda request, seen: _never(), limits)

    def delay(self, seconds: float, **limits: Unpack[Limits]) -> Fault:
        """Wait before forwarding. A request whose client gives up meanwhile is not forwarded."""
        return self._add(lambda request, seen: asyncio.sleep(seconds), limits)

    def reject(
        self,
        code: int,
        *,
        retry_after: int | None = None,
        status: Mapping[str, Any] | None = None,
        **limits: Unpack[Limits],
    ) -> Fault:
        """Answer `code` with a Status, and forward nothing. `status` replaces fields of it."""

        async def effect(request: web.Request, seen: SeenRequest) -> web.Response:
            return rejection(code, retry_after, status or {})

        return self._add(effect, limits)

    def expire_watch(self, **limits: Unpack[Limits]) -> Fault:
        """Answer a new watch as one that starts too far back: 200, then an ERROR event of 410."""

        async def effect(request: web.Request, seen: SeenRequest) -> web.Response:
            return expired_watch()

        return self._add(effect, limits | {"watch": True})

    def cut_watches(self, path: str = "") -> int:
        """Drop the open watches whose path contains `path`, and count them."""
        watches = self._open_watches(path)
        for watch in watches:
            _abort(watch.request)
        self._watches.difference_update(watches)
        return len(watches)

    def stall_watches(self, path: str = "") -> int:
        """Silence those open watches for ever, without closing them, and count them."""
        watches = self._open_watches(path)
        for watch in watches:
            watch.silent = True
        return len(watches)

    @contextlib.contextmanager
    def hold_watches(self, path: str = "") -> Iterator[None]:
        """Keep back the events of those watches, open or new, until the block ends."""
        hold = _Hold(path, asyncio.Event())
        self._holds.append(hold)
        try:
            yield
        finally:
            hold.released.set()
            self._holds.remove(hold)

    @contextlib.asynccontextmanager
    async def refuse_connections(self) -> AsyncIterator[None]:
        """Drop every connection, and do not listen until the block ends."""
        await self._server.hang_up()
        try:
            yield
        finally:
            await self._server.listen()

    def heal(self) -> None:
        """Remove every fault and release held watches. What has stalled stays silent."""
        for fault, _ in self._faults:
            fault.remove()
        self._faults.clear()
        for hold in self._holds:
            hold.released.set()

    def _add(self, effect: Effect, limits: Limits) -> Fault:
        fault = Fault(**limits)
        self._faults.append((fault, effect))
        return fault

    def _open_watches(self, path: str) -> list[_Watch]:
        return [watch for watch in self._watches if path in watch.request.path]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        seen = await read_request(request)
        self.requests.append(seen)
        self._arrival.set()
        self._arrival.clear()
        # A watch counts as open from here, so that a test can act on one that it has just seen.
        watch = _Watch(request)
        if seen.watch:
            self._watches.add(watch)
        try:
            for fault, effect in list(self._faults):
                if fault._strikes(seen) and (answer := await effect(request, seen)) is not None:
                    return answer
            async with await self._send(request, seen) as upstream:
                answer = web.StreamResponse(
                    status=upstream.status, headers=_forwarded(upstream.headers)
                )
                if seen.watch:
                    await self._relay_watch(watch, upstream, answer)
                else:
                    answer.content_length = upstream.content_length
                    await answer.prepare(request)
                    async for chunk in upstream.content.iter_any():
                        await answer.write(chunk)
                return answer
        except (aiohttp.ClientError, OSError):
            await _drop(request)  # As the client would have seen it without us.
        finally:
            self._watches.discard(watch)

    async def _send(self, request: web.Request, seen: SeenRequest) -> aiohttp.ClientResponse:
        return await self._upstream.request(
            seen.method,
            URL(self._control_plane.server + request.rel_url.raw_path_qs, encoded=True),
            headers=_forwarded(seen.headers),
            data=io.BytesIO(seen.body) if seen.body else None,
            allow_redirects=False,
        )

    async def _relay_watch(
        self, watch: _Watch, upstream: aiohttp.ClientResponse, answer: web.StreamResponse
    ) -> None:
        # Keep reading while events are held, or the server would end the watch as too slow.
        chunks: asyncio.Queue[bytes | None] = asyncio.Queue()

        async def read() -> None:
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async for chunk in upstream.content.iter_any():
                    chunks.put_nowait(chunk)
                chunks.put_nowait(b"")  # A clean end.
            chunks.put_nowait(None)

        reader = asyncio.create_task(read())
        try:
            await answer.prepare(watch.request)
            while True:
                chunk = await chunks.get()
                await self._clearance(watch)
                if chunk is None:
                    await _drop(watch.request)
                if not chunk:
                    return
                await answer.write(chunk)
        finally:
            reader.cancel()

    async def _clearance(self, watch: _Watch) -> None:
        while holds := [
            hold
            for hold in self._holds
            if hold.path in watch.request.path and not hold.released.is_set()
        ]:
            await holds[0].released.wait()
        if watch.silent:
            await _never()


def _forwarded(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_FORWARDED]


def _abort(request: web.Request) -> None:
    if request.transport is not None:
        request.transport.abort()


async def _drop(request: web.Request) -> NoReturn:
    _abort(request)
    raise asyncio.CancelledError  # What the lost connection is about to do to the handler anyway.


async def _never() -> NoReturn:
    """Wait for the handler to be cancelled, which it is when its connection goes."""
    while True:
        await asyncio.Event().wait()
