"""`/healthz` and `/readyz`, which say what is wrong instead of always `ok`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeAlias

from aiohttp import web

Check: TypeAlias = Callable[[], Sequence[str]]


class ListenError(Exception):
    """The address cannot be listened on. The text names the cause and the cure."""


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        """Read `host:port`. An empty host means all interfaces. Raises `ValueError`."""
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdecimal() and int(port) <= 65535):
            raise ValueError(f"{text!r} is not host:port, as in :8081 or 127.0.0.1:8081")
        return Address(host.removeprefix("[").removesuffix("]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@asynccontextmanager
async def serve_probes(address: Address, *, health: Check, readiness: Check) -> AsyncIterator[int]:
    """Answer 200 while a check finds no problem, and 503 with its problems. Gives the port."""
    app = web.Application()
    app.router.add_get("/healthz", _handler(health))
    app.router.add_get("/readyz", _handler(readiness))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ListenError(
                f"cannot serve health probes on {address}: {cause}; choose another address"
            ) from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _handler(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        problems = check()
        return web.Response(status=503 if problems else 200, text="\n".join(problems) or "ok")

    return answer
