"""An HTTPS server that shares the loop with the reconcilers, and so rations its clients."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiohttp import web

from ._listening import SILENT, Address, cannot_listen

_BACKLOG = 1024
_SECONDS_TO_ASK = 1
_FAILED_ACCEPT_PAUSE = 0.05


class Ration(NamedTuple):
    most_connections: int
    first_seconds: float
    """For the handshake and the first request."""
    idle_seconds: float
    """From the start of one request to that of the next."""
    accept_pause: float = 0


def listen(what: str, address: Address) -> socket.socket:
    """Raises `ListenError`."""
    both = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(
            address, family=family, backlog=_BACKLOG, dualstack_ipv6=both
        )
    except OSError as error:
        raise cannot_listen(what, address, error) from error
    listener.setblocking(False)
    return listener


class _Connection(web.RequestHandler):
    limit: asyncio.Timeout

    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=SILENT,
            access_log=SILENT,
            lingering_time=0,
            auto_decompress=False,
        )
        self.ended = asyncio.Event()
        self.is_asking = self.has_been_served = False
        self._opened = asyncio.get_running_loop().time()

    def worth(self, now: float) -> tuple[bool, bool, bool]:
        """Least is that of one that has had its time to ask, and never has."""
        return (
            self.is_asking,
            now - self._opened < _SECONDS_TO_ASK and not self.has_been_served,
            self.has_been_served,
        )

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.ended.set()


class HttpsServer:
    """Each new connection gets the certificate that `context()` gives at that moment."""

    def __init__(
        self,
        answer: Callable[[web.BaseRequest], Awaitable[web.Response]],
        context: Callable[[], ssl.SSLContext],
        ration: Ration,
    ) -> None:
        self._answer = answer
        self._context = context
        self._ration = ration
        self._http = web.Server(self._handle, handler_cancellation=True)
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        """Oldest first."""

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        accepting = asyncio.create_task(self._accept(listener), name="https server")
        try:
            yield
        finally:
            accepting.cancel()
            await asyncio.wait([accepting])

    async def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    client, _ = await loop.sock_accept(listener)
                except OSError:  # the client gave up, or descriptors ran out
                    await asyncio.sleep(_FAILED_ACCEPT_PAUSE)
                    continue
                self._make_room()
                connection = _Connection(self._http)
                self._open[connection] = tasks.create_task(self._serve(client, connection))
                await asyncio.sleep(self._ration.accept_pause)

    def _make_room(self) -> None:
        """Drop the oldest idle client. Refusing the newest would let idlers lock others out."""
        if len(self._open) >= self._ration.most_connections:
            now = asyncio.get_running_loop().time()
            least_use = min(self._open, key=lambda each: each.worth(now))
            self._open.pop(least_use).cancel()

    async def _serve(self, client: socket.socket, connection: _Connection) -> None:
        loop, transport = asyncio.get_running_loop(), None
        try:
            with suppress(OSError):  # which covers timeouts and failed handshakes
                async with asyncio.timeout(self._ration.first_seconds) as connection.limit:
                    transport, _ = await loop.connect_accepted_socket(
                        lambda: connection, client, ssl=self._context()
                    )
                    await connection.ended.wait()
        finally:
            self._open.pop(connection, None)
            if transport and not connection.ended.is_set():
                transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        connection = request.protocol
        assert isinstance(connection, _Connection)
        if connection in self._open and not connection.limit.expired():
            now = asyncio.get_running_loop().time()
            connection.limit.reschedule(now + self._ration.idle_seconds)
        connection.is_asking = True
        try:
            response = await self._answer(request)
        finally:
            connection.is_asking = False
        connection.has_been_served |= response.status == web.HTTPOk.status_code
        return response
