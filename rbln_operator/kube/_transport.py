"""HTTP to the API server: bytes in, bytes out, and only the retries that are safe."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from attrs import define, field
from yarl import URL

from ..telemetry import get_logger
from ..telemetry._traces import annotate, request_span
from ._answers import error_from_response
from ._batching import Batching, pause
from ._connection import Connection
from ._credentials import Identity
from ._errors import ApiError, ConnectionFailed, Unauthorized, Unreachable
from ._failures import NETWORK_ERRORS, explain, was_cut
from ._framing import framing_of
from ._http import Warnings, error_body, keepalive_socket, retry_after

MOST_RETRIES = 10
POOL_SIZE = 100

_LONGEST_PLAIN_BODY = 2**19
_RETRY_CUT_AFTER = 1
_CONNECT_TIMEOUT = 30
# Well below the API server's 90 s and the usual load balancer's 60 s. A write sent on a
# connection that the other side is just dropping would fail, and may not be replayed.
_DROP_IDLE_AFTER = 15

log = get_logger(__name__)


@define
class _Call:
    """A request, and how far its latest attempt got."""

    method: str
    url: URL
    headers: dict[str, str]
    timeout: float
    body: bytes | None = field(default=None, repr=False)
    before_send: Callable[[], None] | None = None
    streaming: bool = False
    may_reauthenticate: bool = True
    started: float = 0
    in_doubt: bool = False
    """An earlier attempt at this write got a 5xx, and so may have taken effect."""
    sent: bool = False
    cut: bool = False
    distrusted: bool = False
    """The server's certificate failed verification, so nothing was sent."""
    retry_after: int | None = None


class _Escape(Exception):
    """Carries an error out through aiohttp, which would otherwise act on it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Withheld(_Escape):
    """`before_send` raised."""


class Transport:
    """A pool of connections to one API server, opened on first use.

    `timeout` bounds each attempt. `on_response(method, code)` is told of each attempt, with the
    code "<error>" if no answer came. Redirects are never followed.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        timeout: float = 60,
        on_response: Callable[[str, str], None] | None = None,
    ) -> None:
        self._server = connection.server
        self._route = connection._route
        self._timeout = timeout
        self._on_response = on_response or (lambda method, code: None)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._streams: set[aiohttp.ClientResponse] = set()
        self._warnings = Warnings()
        self._closed = False
        self.takes_protobuf = True

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        obey_retry_after: bool = True,
        before_send: Callable[[], None] | None = None,
    ) -> bytes:
        """The body of a 2xx answer to a request for `path`, which is already percent-encoded.

        Tries again, up to MOST_RETRIES times, after a 429 or 5xx that has a Retry-After, and after
        a GET is cut; once after a 401, if there are new credentials; and after the server's
        certificate fails, if there is a new authority. A write that is cut is never sent again.

        `before_send` runs in each attempt once it has credentials and a connection, just before its
        first byte goes out. What it raises ends the request. Otherwise raises ApiError,
        Unreachable, ConnectionFailed, or ConfigError if no credentials can be had.
        """
        headers = self._accepting(accept)
        if body is not None:
            headers["Content-Type"] = content_type
        call = _Call(method, self._url(path, query), headers, self._timeout, body, before_send)
        for _ in range(MOST_RETRIES):
            try:
                return await self._fetch(call)
            except ApiError as error:
                is_busy = error.code == 429 or error.code >= 500
                if not (obey_retry_after and is_busy) or call.retry_after is None:
                    raise
                call.in_doubt |= method != "GET" and error.code >= 500
                delay, cause = call.retry_after, str(error)
            except ConnectionFailed as error:
                if method != "GET" or not call.cut or self._closed:
                    raise
                delay, cause = _RETRY_CUT_AFTER, str(error)
            log.debug("Retrying a request", method=method, path=path, after=delay, error=cause)
            await asyncio.sleep(delay)
        return await self._fetch(call)

    @asynccontextmanager
    async def stream(
        self,
        path: str,
        *,
        query: Mapping[str, str] | None,
        accept: str = "application/json",
        deadline: float,
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """GET `path`, and give the frames that each chunk completes, as it arrives.

        Entering raises as `request` does, but tries again only with new credentials or a new
        authority. Iteration ends with the server's answer. It raises ConnectionFailed if the stream
        is cut, if a frame is too long, or `deadline` seconds after the request was made.
        """
        opening = self._opened(path, query, accept, min(deadline, self._timeout))
        async with opening as (response, started):
            # One timer for the stream, since one for each read would cost as much as the read.
            expiry = asyncio.get_running_loop().call_at(started + deadline, _time_out, response)
            try:
                async with aclosing(self._frames(response, deadline)) as frames:
                    yield frames
            finally:
                expiry.cancel()

    @asynccontextmanager
    async def chunks(
        self, path: str, *, query: Mapping[str, str]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Like `stream`, but the bytes as they come, for as long as they do."""

        async def read() -> AsyncGenerator[bytes, None]:
            while chunk := await self._next_chunk(response, self._timeout):
                yield chunk

        async with (
            self._opened(path, query, "*/*", self._timeout) as (response, _),
            aclosing(read()) as chunks,
        ):
            yield chunks

    @asynccontextmanager
    async def _opened(
        self, path: str, query: Mapping[str, str] | None, accept: str, timeout: float
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, float]]:
        """A stream, and when it was asked for."""
        call = _Call(
            "GET", self._url(path, query), self._accepting(accept), timeout, streaming=True
        )
        response = await self._open(call)
        self._streams.add(response)
        try:
            yield response, call.started
        finally:
            self._streams.discard(response)
            _drop_tracebacks(response.content.exception())
            response.close()

    async def close(self) -> None:
        """Close every connection, for good. Whatever is in flight raises ConnectionFailed."""
        self._closed = True
        self._cut_streams()
        await self._route.credentials.detach(self._cut_streams)
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _accepting(self, accept: str) -> dict[str, str]:
        if not self.takes_protobuf:
            accept = ",".join(each for each in accept.split(",") if "protobuf" not in each)
        return {"Accept": accept}

    def _url(self, path: str, query: Mapping[str, str] | None) -> URL:
        suffix = f"?{urlencode(query, quote_via=quote)}" if query else ""
        return URL(f"{self._server}{path}{suffix}", encoded=True)

    async def _fetch(self, call: _Call) -> bytes:
        with request_span(call.method, call.url.path):
            response = await self._open(call)
            try:
                async with asyncio.timeout_at(call.started + call.timeout):
                    return await response.read()
            except NETWORK_ERRORS as error:
                raise self._failure(call, error) from None
            finally:
                response.release()

    async def _open(self, call: _Call) -> aiohttp.ClientResponse:
        """A 2xx answer whose body is still to be read."""
        self._check_open()
        credentials = self._route.credentials
        credentials.attach(self._cut_streams)
        identity = await credentials.current()
        try:
            return await self._attempt(call, identity)
        except Unauthorized:
            if not call.may_reauthenticate:
                raise
            call.may_reauthenticate = False
            if identity == await credentials.replace(identity):
                raise
        except ConnectionFailed:
            if not call.distrusted or identity == credentials.reread_authority():
                raise
        return await self._open(call)

    async def _attempt(self, call: _Call, identity: Identity) -> aiohttp.ClientResponse:
        self._check_open()
        call.started = asyncio.get_running_loop().time()
        call.sent = call.cut = call.distrusted = False
        login = {"Authorization": identity.authorization} if identity.authorization else {}
        try:
            async with asyncio.timeout_at(call.started + call.timeout):
                response = await self._session(call.streaming).request(
                    call.method,
                    call.url,
                    data=_payload(call.body),
                    headers=call.headers | login,
                    ssl=identity.tls,
                    server_hostname=self._route.tls_server_name,
                    proxy=self._route.proxy,
                    allow_redirects=False,
                    trace_request_ctx=call,
                )
        except (_Escape, *NETWORK_ERRORS) as caught:
            error = caught.error if isinstance(caught, _Escape) else caught
            if isinstance(caught, _Withheld):
                raise error from error.__cause__
            self._on_response(call.method, "<error>")
            raise self._failure(call, error) from None
        self._on_response(call.method, str(response.status))
        annotate({"http.response.status_code": response.status})
        self._warnings.note(response)
        if 200 <= response.status < 300:
            return response
        call.retry_after = retry_after(response)
        body = await error_body(response, call.started + call.timeout)
        raise error_from_response(response.status, body, call.retry_after)

    async def _frames(
        self, response: aiohttp.ClientResponse, deadline: float
    ) -> AsyncGenerator[list[bytes], None]:
        framing, batching = framing_of(response.content_type), Batching()
        while chunk := await self._next_chunk(response, deadline):
            if frames := framing.split(chunk):
                yield frames
                if batching.is_due(frames) and response.connection:
                    await pause(response.connection.transport)
        if framing.is_midway():
            raise self._explain(ConnectionResetError(), sent=True, timeout=deadline)

    async def _next_chunk(self, response: aiohttp.ClientResponse, deadline: float) -> bytes:
        try:
            return await response.content.readany()
        except NETWORK_ERRORS as error:
            raise self._explain(error, sent=True, timeout=deadline) from None

    def _cut_streams(self) -> None:
        """End watches. Also done for a new client certificate, which they would outlive."""
        for response in self._streams:
            response.close()

    def _check_open(self) -> None:
        if self._closed:
            raise Unreachable(f"cannot connect to {self._server}: this client is closed")

    def _failure(self, call: _Call, error: BaseException) -> ConnectionFailed:
        call.cut = was_cut(error)
        call.distrusted = isinstance(error, aiohttp.ClientConnectorCertificateError)
        connecting = isinstance(error, aiohttp.ConnectionTimeoutError)
        timeout = _CONNECT_TIMEOUT if connecting else call.timeout
        return self._explain(error, sent=call.sent or call.in_doubt, timeout=timeout)

    def _explain(self, error: BaseException, *, sent: bool, timeout: float) -> ConnectionFailed:
        return explain(error, self._server, self._route.proxy, sent=sent, timeout=timeout)

    def _session(self, streaming: bool) -> aiohttp.ClientSession:
        """Streams hold their connections for minutes, so they have a pool of their own."""
        if streaming not in self._sessions:
            trace = aiohttp.TraceConfig()
            trace.on_request_headers_sent.append(_about_to_send)
            self._sessions[streaming] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0 if streaming else POOL_SIZE,
                    keepalive_timeout=_DROP_IDLE_AFTER,
                    socket_factory=keepalive_socket,
                ),
                headers={
                    "User-Agent": "rbln-operator",
                    "Accept-Encoding": "gzip" if self._route.compress else "identity",
                },
                skip_auto_headers=["Content-Type"],
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
                middlewares=[_never_replay],
                trace_configs=[trace],
            )
        return self._sessions[streaming]


def _time_out(response: aiohttp.ClientResponse) -> None:
    response.content.set_exception(TimeoutError())


def _drop_tracebacks(error: BaseException | None) -> None:
    """They lead back to the connection, which would wait for a full garbage collection."""
    while error and error.__traceback__:
        error.__traceback__ = None
        error = error.__cause__


def _payload(body: bytes | None) -> bytes | io.BytesIO | None:
    """aiohttp sends a file piece by piece, and warns of large bytes, which would hold the loop."""
    return io.BytesIO(body) if body and len(body) > _LONGEST_PLAIN_BODY else body


async def _about_to_send(_session: object, trace: Any, _params: object) -> None:
    """Despite the signal's name, aiohttp calls this just before it writes the headers."""
    call: _Call = trace.trace_request_ctx
    if call.before_send:
        try:
            call.before_send()
        except Exception as error:
            raise _Withheld(error) from None
    call.sent = True


async def _never_replay(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hide a lost connection from aiohttp, which would send a PUT or a DELETE again."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Escape(error) from None
