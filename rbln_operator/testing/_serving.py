"""What the fault proxy and the registry share: a plain HTTP server on loopback."""

import asyncio
from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler
from attrs import field, frozen

from ._processes import reserve_port

# As generous as the API server, so that it is the one to refuse what is too large.
_LONGEST_LINE = 1 << 20
_LARGEST_BODY = 64 << 20


@frozen
class SeenRequest:
    """A request, as a test server received it."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    """Looked up without regard to case."""
    body: bytes = field(repr=False)

    @property
    def watch(self) -> bool:
        """Whether it asks Kubernetes for a watch."""
        return self.method == "GET" and self.query.get("watch", "0").lower() not in ("0", "false")


async def read_request(request: web.Request) -> SeenRequest:
    body = await request.read()
    return SeenRequest(request.method, request.path, dict(request.query), request.headers, body)


class LoopbackServer:
    """Gives every request to one handler, which is cancelled if its connection goes."""

    def __init__(self, handler: Handler) -> None:
        application = web.Application(client_max_size=_LARGEST_BODY)
        application.router.add_route("*", "/{path:.*}", handler)
        self._runner = web.AppRunner(
            application,
            access_log=None,
            handler_cancellation=True,
            max_line_size=_LONGEST_LINE,
            max_field_size=_LONGEST_LINE,
            shutdown_timeout=1,
        )

    async def start(self) -> str:
        """Listen on a free port, and return `127.0.0.1:port`."""
        self._reservation = reserve_port()
        self._port: int = self._reservation.getsockname()[1]
        await self._runner.setup()
        await self.listen()
        return f"127.0.0.1:{self._port}"

    async def listen(self) -> None:
        if not self._runner.sites:
            await web.SockSite(self._runner, reserve_port(self._port), backlog=1024).start()

    async def hang_up(self) -> None:
        """Stop listening and drop every connection, but keep the port."""
        for site in self._runner.sites:
            await site.stop()
        # asyncio needs these turns to hand over a connection that it has just accepted.
        for _ in range(3):
            await asyncio.sleep(0)
        assert self._runner.server is not None
        for connection in self._runner.server.connections:
            if connection.transport is not None:
                connection.transport.abort()

    async def stop(self) -> None:
        with self._reservation:
            await self.hang_up()
            await self._runner.cleanup()
