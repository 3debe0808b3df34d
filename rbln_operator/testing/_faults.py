"""Which requests a fault strikes, and the answers that it makes up."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypedDict

import orjson
from aiohttp import web

from ._serving import SeenRequest

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    409: "Conflict",
    410: "Expired",
    413: "RequestEntityTooLarge",
    422: "Invalid",
    429: "TooManyRequests",
    500: "InternalError",
    503: "ServiceUnavailable",
    504: "Timeout",
}

Effect = Callable[[web.Request, SeenRequest], Awaitable[web.StreamResponse | None]]
"""Answers a request, or returns None to let it go on."""


class Limits(TypedDict, total=False):
    """The keywords that narrow a fault. `FaultProxy` explains them."""

    method: str | None
    path: str | None
    watch: bool | None
    query: Callable[[Mapping[str, str]], object] | None
    times: int | None


class Fault:
    """A fault that a `FaultProxy` has been given."""

    hits: int
    """How many requests it has struck."""

    def __init__(
        self,
        *,
        method: str | None = None,
        path: str | None = None,
        watch: bool | None = None,
        query: Callable[[Mapping[str, str]], object] | None = None,
        times: int | None = None,
    ) -> None:
        self.hits = 0
        self._method, self._path, self._watch, self._query = method, path, watch, query
        self._times = times
        self._removed = False
        self._first: SeenRequest | None = None
        self._struck = asyncio.Event()

    def remove(self) -> None:
        """Strike no more requests. Those already struck stay as they are."""
        self._removed = True

    async def hit(self, *, timeout: float = 60) -> SeenRequest:
        """Wait for the first request that it strikes, which may have come already."""
        try:
            await asyncio.wait_for(self._struck.wait(), timeout)
        except TimeoutError:
            raise TimeoutError(f"no request met the fault within {timeout} s") from None
        assert self._first is not None
        return self._first

    def _strikes(self, request: SeenRequest) -> bool:
        """Whether it applies to `request`, which then counts as a hit."""
        if (
            self._removed
            or (self._times is not None and self.hits >= self._times)
            or (self._method is not None and self._method.upper() != request.method)
            or (self._path is not None and self._path not in request.path)
            or (self._watch is not None and self._watch != request.watch)
            or (self._query is not None and not self._query(request.query))
        ):
            return False
        self.hits += 1
        self._first = self._first or request
        self._struck.set()
        return True


def rejection(code: int, retry_after: int | None, status: Mapping[str, Any]) -> web.Response:
    body = _status(code, f"the fault proxy answered {code}") | dict(status)
    headers = {}
    if retry_after is not None:
        headers["Retry-After"] = str(retry_after)
        body["details"] = {"retryAfterSeconds": retry_after, **body.get("details", {})}
    return web.json_response(body, status=code, headers=headers)


def expired_watch() -> web.Response:
    event = {"type": "ERROR", "object": _status(410, "too old resource version")}
    return web.Response(body=orjson.dumps(event) + b"\n", content_type="application/json")


def _status(code: int, message: str) -> dict[str, Any]:
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": _REASONS.get(code, ""),
        "code": code,
    }
