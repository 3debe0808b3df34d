"""The HTTPS server of the webhooks. Anything in the cluster can reach it, so all has a limit."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from aiohttp import web
from prometheus_client import Histogram

from ..runtime import ManagerError
from ..telemetry import Metrics, get_logger
from ..telemetry._certificate import Certificate
from ..telemetry._https import HttpsServer, Ration, listen
from ..telemetry._listening import Address, ListenError
from ._admission import Defaulter, Validator, _Hook
from ._reviews import Answer, Malformed, Surroundings, admit, convert
from ._versions import Versions

log = get_logger("webhooks")

# The API server takes 3 MiB of an object, and a review has two. A conversion may have a whole list.
LARGEST_ADMISSION, LARGEST_CONVERSION = 7 * 2**20, 32 * 2**20
MOST_BYTES_AT_ONCE = 64 * 2**20
READY_PATH = "/readyz"
_BODY_SECONDS = 5
_CONVERSION_SECONDS = 30  # the API server's
# Answering a little before the API server gives up lets it say why.
_SHARE_OF_TIMEOUT = 0.9
# The API server closes an idle connection after 90 s. If we closed first, a call could be lost.
_RATION = Ration(most_connections=256, first_seconds=10, idle_seconds=120)


class Route(NamedTuple):
    answer: Answer
    largest: int
    seconds: float


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        self.response = web.Response(status=status, text=f"{why}\n")
        self.response.force_close()  # the body may be unread


def routes_of(parts: Iterable[_Hook[Any] | Versions], around: Surroundings) -> dict[str, Route]:
    routes = {}
    for part in parts:
        if not isinstance(part, _Hook | Versions):
            raise TypeError(f"{part!r} is no webhook; write `Validator(kind, validate)`")
        if part.path in routes:
            raise ValueError(f"two webhooks are at {part.path}; give one another `name`")
        if isinstance(part, Versions):
            route = Route(partial(convert, part), LARGEST_CONVERSION, _CONVERSION_SECONDS)
        else:
            route = Route(partial(admit, part, around), LARGEST_ADMISSION, part._timeout)
        routes[part.path] = route
    return routes


class Server:
    def __init__(self, routes: Mapping[str, Route], metrics: Metrics) -> None:
        self.is_leaving = False
        """It still answers, but is not ready, and keeps no connection."""
        self._routes = routes
        self._bytes_held = 0
        prefix = "controller_runtime_webhook_"
        self._requests = metrics.counter(f"{prefix}requests_total", "Reviews", "webhook", "code")
        self._latency = Histogram(
            f"{prefix}latency_seconds", "Length of a review", ["webhook"], registry=metrics.registry
        )

    @asynccontextmanager
    async def serving(
        self, address: Address, context: Callable[[], ssl.SSLContext]
    ) -> AsyncIterator[int]:
        """Gives the port. Raises `ListenError`."""
        with listen("webhooks", address) as listener:
            async with HttpsServer(self._answer, context, _RATION).serving(listener):
                log.info("Serving webhooks", port=(port := listener.getsockname()[1]))
                yield port

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.path == READY_PATH:
            status = HTTPStatus.SERVICE_UNAVAILABLE if self.is_leaving else HTTPStatus.OK
            return _Refusal(status, "stopping" if self.is_leaving else "ok").response
        if (route := self._routes.get(request.path)) is None:
            return _Refusal(HTTPStatus.NOT_FOUND, "there is no webhook at this path").response
        with self._latency.labels(request.path).time():
            try:
                answer = orjson.dumps(await self._review(request, route))
                response = web.Response(body=answer, content_type="application/json")
            except _Refusal as refusal:
                response = refusal.response
            except Exception:
                log.exception("Cannot answer a review", webhook=request.path)
                why = "the webhook failed; see the operator's log"
                response = _Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, why).response
        self._requests.labels(request.path, response.status).inc()
        if self.is_leaving:
            response.force_close()
        return response

    async def _review(self, request: web.BaseRequest, route: Route) -> object:
        if request.method != "POST":
            raise _Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "a review is sent with POST")
        if request.content_type != "application/json":
            raise _Refusal(HTTPStatus.BAD_REQUEST, "a review's Content-Type is application/json")
        body = bytearray()
        try:
            await self._read(request, route.largest, body)
            async with asyncio.timeout(seconds := route.seconds * _SHARE_OF_TIMEOUT):
                return await route.answer(orjson.loads(body))
        except orjson.JSONDecodeError as error:
            raise _Refusal(HTTPStatus.BAD_REQUEST, f"the body is not JSON: {error.msg}") from None
        except Malformed as error:
            raise _Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
        except TimeoutError:
            log.error("A webhook took too long", webhook=request.path, seconds=seconds)
            why = f"the webhook did not finish in {seconds:g} s"
            raise _Refusal(HTTPStatus.GATEWAY_TIMEOUT, why) from None
        finally:
            self._bytes_held -= len(body)

    async def _read(self, request: web.BaseRequest, largest: int, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while max(len(body), request.content_length or 0) <= largest:
                    if not (chunk := await request.content.readany()):
                        return
                    body += chunk
                    self._bytes_held += len(chunk)
                    if self._bytes_held > MOST_BYTES_AT_ONCE:
                        why = f"over {MOST_BYTES_AT_ONCE >> 20} MiB of reviews are under way"
                        raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, why)
        except TimeoutError:
            why = f"the body did not arrive in {_BODY_SECONDS} s"
            raise _Refusal(HTTPStatus.REQUEST_TIMEOUT, why) from None
        except (OSError, web.RequestPayloadError):
            raise _Refusal(HTTPStatus.BAD_REQUEST, "the body is cut off or garbled") from None
        why = f"a review here has at most {largest >> 20} MiB"
        raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, why)


async def from_folder(folder: Path) -> Callable[[], ssl.SSLContext]:
    """Raises `ListenError`."""
    certificate = Certificate(Path(folder), log)
    await certificate.load(or_self_sign=False)
    return certificate.current


@asynccontextmanager
async def serve_webhooks(
    *webhooks: Defaulter[Any] | Validator[Any] | Versions, address: str, certificates: Path
) -> AsyncIterator[int]:
    """Serve each at its `path`, with no manager and no cluster. Gives the port.

    `address` is `host:port`. `tls.crt` and `tls.key` in `certificates` are read again when they
    change. Raises `ManagerError` if it cannot start.
    """
    server = Server(routes_of(webhooks, Surroundings()), Metrics())
    try:
        async with server.serving(Address.parse(address), await from_folder(certificates)) as port:
            yield port
    except ListenError as error:
        raise ManagerError(str(error)) from error
