"""`/metrics` over HTTPS. It shares the loop with the reconcilers, so it rations its clients."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from ._access import Access, Review
from ._certificate import Certificate
from ._https import HttpsServer, Ration, listen
from ._listening import Address
from ._logs import get_logger

log = get_logger("metrics")

CERTIFICATES = Path("/tmp/k8s-metrics-server/serving-certs")
MOST_CONNECTIONS = 32
# A connection, which gets one answer, takes a few milliseconds of the loop's time.
_RATION = Ration(MOST_CONNECTIONS, first_seconds=30, idle_seconds=30, accept_pause=0.05)
_PATH = "/metrics"
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serve_metrics(
    address: Address, *, certificates: Path, review: Review, exposition: Callable[[], bytes]
) -> AsyncIterator[int]:
    """Give `exposition()` to those whom `review` allows. Gives the port; raises `ListenError`."""
    certificate, access = Certificate(certificates, log), Access(review)
    scrapes = _Scrapes(access, exposition)
    with listen("metrics", address) as listener:
        await certificate.load()
        try:
            async with HttpsServer(scrapes.answer, certificate.current, _RATION).serving(listener):
                yield listener.getsockname()[1]
        finally:
            await access.close()


class _Scrapes:
    def __init__(self, access: Access, exposition: Callable[[], bytes]) -> None:
        self._access = access
        self._exposition = exposition

    async def answer(self, request: web.BaseRequest) -> web.Response:
        try:
            response = await self._response(request)
        except Exception:
            log.exception("Cannot answer a scrape")
            response = _plain(HTTPStatus.INTERNAL_SERVER_ERROR)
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
