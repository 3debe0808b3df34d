"""`/healthz` and `/readyz`, which say what is wrong instead of always `ok`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeAlias

from aiohttp import web

from ._listening import SILENT, Address, cannot_listen

Check: TypeAlias = Callable[[], Sequence[str]]


@asynccontextmanager
async def serve_probes(address: Address, *, health: Check, readiness: Check) -> AsyncIterator[int]:
    """Answer 200 while a check finds no problem, and 503 with its problems. Gives the port."""
    app = web.Application()
    app.router.add_get("/healthz", _handler(health))
    app.router.add_get("/readyz", _handler(readiness))
    runner = web.AppRunner(app, access_log=None, logger=SILENT, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            raise cannot_listen("health probes", address, error) from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _handler(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        problems = check()
        return web.Response(status=503 if problems else 200, text="\n".join(problems) or "ok")

    return answer
