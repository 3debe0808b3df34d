"""Who may scrape. The API server decides, and is asked as seldom as is safe."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, TypeAlias, TypeVar

import orjson
from attrs import define

from ._logs import get_logger

log = get_logger("metrics")

V = TypeVar("V")
Json: TypeAlias = Mapping[str, Any]
Review: TypeAlias = Callable[[Json], Awaitable[Json]]
"""Creates a review on the API server, and gives its status."""

MOST_REMEMBERED = 256
_TOKEN_SECONDS, _ALLOW_SECONDS, _DENY_SECONDS = 60, 300, 30
_REVIEW_SECONDS = 10
_FAILURE_SECONDS = 2
# Reviews of tokens that have never been let in: how many at once, and how many a second.
_PER_PEER, _IN_ALL = (10, 1), (30, 5)


class _Answer(NamedTuple):
    value: "asyncio.Future[Any]"
    expires: float


@define
class _Allowance:
    burst: float
    rate: float
    full_at: float = float("-inf")

    def take(self) -> bool:
        full_at = max(self.full_at, _now())
        if (full_at - _now()) * self.rate > self.burst - 1:
            return False
        self.full_at = full_at + 1 / self.rate
        return True


class _Unanswered(Exception):
    pass


class Access:
    """A scraper that was let in once is not crowded out by any number of other tokens."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._scrapers: dict[Hashable, _Answer] = {}
        self._strangers: dict[Hashable, _Answer] = {}
        self._verdicts: dict[Hashable, _Answer] = {}
        self._peers: dict[Hashable, _Allowance] = {}
        self._everybody = _Allowance(*_IN_ALL)
        self._asking: set[asyncio.Task[Any]] = set()

    async def check(self, authorization: str, peer: str, path: str) -> HTTPStatus:
        """The status of the answer to a GET with this `Authorization` header."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token or not token.isascii():
            return HTTPStatus.UNAUTHORIZED
        digest = hashlib.sha256(token.encode()).digest()
        table = self._scrapers if digest in self._scrapers else self._strangers
        if table is self._strangers and not _is_fresh(table, digest) and not self._may_ask(peer):
            return HTTPStatus.TOO_MANY_REQUESTS
        try:
            user = await self._remembered(table, digest, lambda: self._identify(token))
            allowed = user is not None and await self._remembered(
                self._verdicts, (orjson.dumps(user), path), lambda: self._authorize(user, path)
            )
        except _Unanswered:
            return HTTPStatus.INTERNAL_SERVER_ERROR
        if answer := table.pop(digest, None):
            _keep(self._scrapers if allowed else self._strangers, digest, answer)
        if user is None:
            return HTTPStatus.UNAUTHORIZED
        return HTTPStatus.OK if allowed else HTTPStatus.FORBIDDEN

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)

    def _may_ask(self, peer: str) -> bool:
        allowance = self._peers.get(peer) or _Allowance(*_PER_PEER)
        _keep(self._peers, peer, allowance)
        return allowance.take() and self._everybody.take()

    async def _identify(self, token: str) -> tuple[Json | None, float]:
        status = await self._ask("authentication", "TokenReview", {"token": token})
        return status.get("user") if status.get("authenticated") else None, _TOKEN_SECONDS

    async def _authorize(self, user: Json, path: str) -> tuple[bool, float]:
        spec = {
            "user": user.get("username"),
            **{name: user.get(name) for name in ("uid", "groups", "extra")},
            "nonResourceAttributes": {"path": path, "verb": "get"},
        }
        status = await self._ask("authorization", "SubjectAccessReview", spec)
        return (True, _ALLOW_SECONDS) if status.get("allowed") else (False, _DENY_SECONDS)

    async def _ask(self, group: str, kind: str, spec: Json) -> Json:
        review = {"apiVersion": f"{group}.k8s.io/v1", "kind": kind, "metadata": {}, "spec": spec}
        async with asyncio.timeout(_REVIEW_SECONDS):
            return await self._review(review)

    async def _remembered(
        self,
        table: dict[Hashable, _Answer],
        key: Hashable,
        ask: Callable[[], Awaitable[tuple[V, float]]],
    ) -> V:
        """Requests that come together share one review, which goes on if they hang up."""

        async def find_out() -> V | _Unanswered:
            value: V | _Unanswered
            try:
                value, seconds = await ask()
            except Exception as error:
                log.error("Cannot review a scrape", error=str(error) or repr(error))
                value, seconds = _Unanswered(), _FAILURE_SECONDS
            _keep(table, key, _Answer(task, _now() + seconds))
            return value

        if not _is_fresh(table, key):
            task = asyncio.create_task(find_out(), name="review of a scrape")
            self._asking.add(task)
            task.add_done_callback(self._asking.discard)
            _keep(table, key, _Answer(task, float("inf")))
        value: V | _Unanswered = await asyncio.shield(table[key].value)
        if isinstance(value, _Unanswered):
            raise _Unanswered
        return value


def _is_fresh(table: Mapping[Hashable, _Answer], key: Hashable) -> bool:
    return key in table and _now() < table[key].expires


def _keep(table: dict[Hashable, V], key: Hashable, value: V) -> None:
    """A full table forgets what was used longest ago."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MOST_REMEMBERED:
        del table[next(iter(table))]


def _now() -> float:
    return asyncio.get_running_loop().time()
