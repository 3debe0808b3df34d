"""`/metrics` over HTTPS. It shares the loop with the reconcilers, so it rations its clients."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from ._access import Access, Review
from ._certificate import Certificate
from ._listening import SILENT, Address, cannot_listen
from ._logs import get_logger

log = get_logger("metrics")

CERTIFICATES = Path("/tmp/k8s-metrics-server/serving-certs")
MOST_CONNECTIONS = 32
_CONNECTION_SECONDS = 30
# A connection, which gets one answer, takes a few milliseconds of the loop's time.
_ACCEPT_PAUSE = 0.05
_PATH = "/metrics"
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serve_metrics(
    address: Address, *, certificates: Path, review: Review, exposition: Callable[[], bytes]
) -> AsyncIterator[int]:
    """Give `exposition()` to those whom `review` allows. Gives the port; raises `ListenError`."""
    certificate, access = Certificate(certificates), Access(review)
    with _listen(address) as listener:
        await certificate.load()
        server = _Server(certificate, access, exposition)
        accepting = asyncio.create_task(server.accept(listener), name="metrics endpoint")
        try:
            yield listener.getsockname()[1]
        finally:
            accepting.cancel()
            await asyncio.wait([accepting])
            await access.close()


def _listen(address: Address) -> socket.socket:
    both = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, dualstack_ipv6=both)
    except OSError as error:
        raise cannot_listen("metrics", address, error) from error
    listener.setblocking(False)
    return listener


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, logger=SILENT, access_log=SILENT, lingering_time=0)
        self.ended = asyncio.Event()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.ended.set()


class _Server:
    def __init__(
        self, certificate: Certificate, access: Access, exposition: Callable[[], bytes]
    ) -> None:
        self._certificate = certificate
        self._access = access
        self._exposition = exposition
        self._http = web.Server(self._answer, handler_cancellation=True)
        self._open: dict[object, asyncio.Task[None]] = {}
        """By connection, oldest first."""
        self._asking: set[object] = set()

    async def accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                with suppress(OSError):  # the client gave up, or descriptors ran out
                    client, _ = await loop.sock_accept(listener)
                    self._make_room()
                    connection = _Connection(self._http)
                    self._open[connection] = tasks.create_task(self._serve(client, connection))
                await asyncio.sleep(_ACCEPT_PAUSE)

    def _make_room(self) -> None:
        """Drop the oldest idle client. Refusing the newest would let idlers lock a scraper out."""
        if len(self._open) >= MOST_CONNECTIONS:
            self._open.pop(min(self._open, key=self._asking.__contains__)).cancel()

    async def _serve(self, client: socket.socket, connection: _Connection) -> None:
        loop, transport = asyncio.get_running_loop(), None
        try:
            with suppress(OSError):  # which covers timeouts and failed handshakes
                async with asyncio.timeout(_CONNECTION_SECONDS):
                    transport, _ = await loop.connect_accepted_socket(
                        lambda: connection, client, ssl=self._certificate.current()
                    )
                    await connection.ended.wait()
        finally:
            self._open.pop(connection, None)
            if transport and not connection.ended.is_set():
                transport.abort()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        self._asking.add(request.protocol)
        try:
            response = await self._response(request)
        except Exception:
            log.exception("Cannot answer a scrape")
            response = _plain(HTTPStatus.INTERNAL_SERVER_ERROR)
        finally:
            self._asking.discard(request.protocol)
        response.force_close()
        return response

    async def _response(self, request: web.BaseRequest) -> web.Response:
        if request.path != _PATH:
            return _plain(HTTPStatus.NOT_FOUND)
        if request.method != "GET":
            return _plain(HTTPStatus.METHOD_NOT_ALLOWED)
        authorization = request.headers.get("Authorization", "")
        status = await self._access.check(authorization, request.remote or "", _PATH)
        if status is not HTTPStatus.OK:
            return _plain(status)
        return web.Response(body=self._exposition(), headers={"Content-Type": _TEXT_FORMAT})


def _plain(status: HTTPStatus) -> web.Response:
    headers = {
        HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
        HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "GET"},
        HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    }
    return web.Response(status=status, text=f"{status.phrase}\n", headers=headers.get(status))
