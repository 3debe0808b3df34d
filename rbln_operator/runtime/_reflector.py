"""Keeps a store equal to the server: list, watch, and recover from whatever happens.

After etcd is restored from a backup, the server accepts a watch at a version of the lost history,
and is silent about all that was undone. So a watch is simply resumed only if it ran its full time.
After a cut, the server must first show that it knows the last change that we saw. After an outage,
the view is listed afresh.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from random import Random
from typing import Generic, NamedTuple

from ..kube import (
    ApiError,
    ConfigError,
    ConnectionFailed,
    Expired,
    Forbidden,
    Key,
    KubeError,
    Manifest,
    TooManyRequests,
    Unauthorized,
    UnknownKind,
    Unreachable,
    VersionTooLarge,
)
from ..kube._decoder import Page
from ..kube._errors import Malformed, error_from_status
from ..kube._feed import Feed, read_pages
from ..kube._resource import R, key_of
from ..telemetry import get_logger
from ._errors import ManagerError
from ._slices import in_slices
from ._store import Store, number

log = get_logger("cache")

_WATCH_SECONDS = (300, 600)
_SHORTEST_HEALTHY_WATCH = 1
# A watch that ends further than this from its time has not been ended by the server's timer.
_ON_TIME = 2
# Jitter may double a pause, and work should resume within a minute of the server's return.
_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_RESETS_AFTER = 0.8, 15, 120
_MISSING_KIND_PAUSE = 10
# A burst of events arrives without a wait, and the Lease must be renewed meanwhile.
_EVENTS_BETWEEN_YIELDS = 10
_RESTORED = "etcd seems to have been restored from a backup; listing afresh"
_END_OF_LIST = "k8s.io/initial-events-end"


class _Sighting(NamedTuple):
    """An object as the server last showed it. The version of an absent one is empty."""

    key: Key = Key("default", "any-name")
    version: str = ""


class Reflector(Generic[R]):
    """With `await_kind`, the view is optional: unserved or forbidden, it reads as empty.

    `on_restore` is called when the server has lost a change that it had shown.
    """

    def __init__(
        self,
        feed: Feed,
        store: Store[R],
        *,
        random: Random,
        await_kind: Callable[[], Awaitable[None]] | None = None,
        on_restore: Callable[[], None] = lambda: None,
    ) -> None:
        self.synced = asyncio.Event()
        self.error: KubeError | None = None
        """The failure that keeps the store from being kept up to date just now."""
        self.listeners: list[Callable[[], None]] = []
        """Each is called when `problem` or `is_blind` may have changed."""
        self.last_contact: float | None = None
        """When, on the loop's clock, the server last said anything."""
        self.await_kind = await_kind
        self._feed = feed
        self._store = store
        self._random = random
        self._on_restore = on_restore
        self._version = ""
        self._latest = _Sighting()
        self._doubt = self._distrust = ""
        self._interruption: asyncio.Timeout | None = None
        self._pause = _FIRST_PAUSE
        self._last_paused = float("-inf")

    @property
    def problem(self) -> str:
        """Why a listed store cannot be relied on. Empty if it can."""
        if self.await_kind and isinstance(self.error, UnknownKind | Forbidden):
            return ""
        return str(self.error or self._distrust or self._doubt)

    @property
    def is_blind(self) -> bool:
        """Whether the store may be wrong. A kind that has lost its CRD is rightly empty."""
        is_gone = isinstance(self.error, UnknownKind) and not self._store.objects
        return bool(self.problem) and not is_gone

    async def run(self) -> None:
        """Never returns. Raises only if the first list is refused for lack of permission."""
        while True:
            try:
                async with asyncio.timeout(None) as self._interruption:
                    if self._version:
                        await self._watch()
                    elif not await self._stream_list_and_watch():
                        await self._list()
            except TimeoutError:
                self._version = ""  # the watch may have gone on for a moment
                self._note(self.error, _RESTORED)
            except KubeError as error:
                self._interruption = None
                await self._recover(error)
            finally:
                self._interruption = None

    def list_afresh(self) -> None:
        """Give up the present watch, because etcd seems to have been restored."""
        if self._version:
            self._version = ""
            self._note(self.error, _RESTORED)
            if self._interruption and not self._interruption.expired():
                self._interruption.reschedule(_now())

    def distrust(self, why: str) -> None:
        """Take the store for wrong whatever the server says, until `why` is empty."""
        self._distrust = why
        self._note(self.error, self._doubt)

    async def list_once(self) -> None:
        """In place of `run`: fill the store, and leave it at that."""
        try:
            if page := await self._feed.picked_from_many():
                listed = self._begin_list()
                await self._take(listed, page)
                await self._publish(listed, page.version)
            else:
                await self._list_whole()
        except (UnknownKind, Forbidden) as error:
            if not self.await_kind:
                raise
            self.error = error

    async def _list_whole(self) -> None:
        try:
            await self._list_pages()
        except (Expired, VersionTooLarge):
            await self._list_pages()

    async def _list(self) -> None:
        await self._list_whole()
        if not self._version:  # an aggregated API may have no versions to watch from
            await asyncio.sleep(self._next_pause())

    async def _list_pages(self) -> None:
        listed = self._begin_list()
        await self._publish(listed, await read_pages(self._feed, partial(self._take, listed)))

    async def _take(self, listed: dict[Key, R | None], page: Page) -> None:
        self._heard()
        await in_slices(page.items, partial(self._put, listed))

    async def _stream_list_and_watch(self) -> bool:
        """False if the server cannot stream a list."""
        for _ in range(2):
            try:
                started, seconds = _now(), self._seconds()
                async with self._feed.watch("", seconds, list_first=True) as stream:
                    events = self._checked(stream)
                    if await self._collect(events):
                        await self._follow(events)
                        self._watch_ended(started, seconds)
                        return True
            except (Unreachable, TooManyRequests, UnknownKind, ConfigError):
                raise
            except KubeError as error:
                # A list would make a view that cannot be watched look healthy until it fails again.
                is_needed = self.synced.is_set() and not self.await_kind
                if self._version or (isinstance(error, Forbidden) and not is_needed):
                    raise
                if not isinstance(error, Expired | VersionTooLarge):
                    break
        return False

    async def _collect(self, events: AsyncIterator[tuple[str, Manifest]]) -> bool:
        listed = self._begin_list()
        async for event, raw in events:
            metadata = raw["metadata"]
            if event == "DELETED":
                listed.pop(key_of(raw), None)
                self._latest = _Sighting(key_of(raw))
            elif event != "BOOKMARK":
                self._put(listed, raw)
            elif (metadata.get("annotations") or {}).get(_END_OF_LIST) == "true":
                await self._publish(listed, metadata["resourceVersion"])
                return True
        return False

    def _begin_list(self) -> dict[Key, R | None]:
        self._store.begin_list()
        self._latest = _Sighting()
        return {}

    def _put(self, listed: dict[Key, R | None], raw: Manifest) -> None:
        obj = self._store.project(raw, listed=True)
        key = key_of(raw) if obj is None else obj.key  # the object's own key, not a copy
        listed[key], version = obj, raw["metadata"].get("resourceVersion", "")
        if number(version) > number(self._latest.version):
            self._latest = _Sighting(key, version)

    async def _publish(self, listed: dict[Key, R | None], version: str) -> None:
        store, is_first = self._store, not self.synced.is_set()
        if is_first:
            await in_slices(listed.items(), lambda item: store.preload(*item))
        self._version = version
        self._recovered()
        same = store.replace(listed, version)
        self.synced.set()
        if not is_first:
            await in_slices(same, store.repeat)

    async def _watch(self) -> None:
        if self._doubt and not await self._is_same_history():
            log.info("The server has lost changes, as after a restore", view=str(self._store.view))
            self._version = ""
            self._on_restore()
            return
        started, seconds, version = _now(), self._seconds(), self._version
        try:
            async with self._feed.watch(version, seconds) as stream:
                self._heard()
                self._recovered()
                await self._follow(self._checked(stream))
        except (Unreachable, Malformed):
            raise
        except ConnectionFailed as error:
            log.debug("Watch was cut", view=str(self._store.view), error=str(error))
        self._watch_ended(started, seconds)
        if self._version == version and _now() - started < _SHORTEST_HEALTHY_WATCH:
            self._version = ""
            await asyncio.sleep(self._next_pause())

    def _watch_ended(self, started: float, seconds: int) -> None:
        if (lasted := _now() - started) >= _SHORTEST_HEALTHY_WATCH:
            # Controllers wait for a view in doubt. If scattered faults added up to long pauses,
            # one or another of a controller's views would always be in doubt.
            self._pause = _FIRST_PAUSE
        if abs(lasted - seconds) > _ON_TIME:
            self._note(self.error, "its watch was cut")

    async def _is_same_history(self) -> bool:
        try:
            return self._latest.version == await self._feed.version_at(
                self._latest.key, self._version
            )
        except VersionTooLarge:
            return False

    async def _follow(self, events: AsyncIterator[tuple[str, Manifest]]) -> None:
        async for event, raw in events:
            self._version = raw["metadata"]["resourceVersion"]
            if event == "BOOKMARK":
                self._store.advance(self._version)
            else:
                self._latest = _Sighting(key_of(raw), "" if event == "DELETED" else self._version)
                self._store.observe(raw, deleted=event == "DELETED")

    async def _checked(
        self, stream: AsyncIterator[Manifest]
    ) -> AsyncIterator[tuple[str, Manifest]]:
        """The stream's events, until it ends or is cut. An `ERROR` event is raised."""
        count = 0
        try:
            async for event in stream:
                if event["type"] == "ERROR":
                    raise error_from_status(event["object"])
                self._heard()
                yield event["type"], event["object"]
                count += 1
                if count % _EVENTS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
        except Malformed:
            raise
        except ConnectionFailed:
            return

    async def _recover(self, error: KubeError) -> None:
        view, pause = str(self._store.view), self._next_pause()
        if not isinstance(error, TooManyRequests):
            self._version = ""
        if isinstance(error, Malformed):
            self._feed.give_up_protobuf()
        if isinstance(error, ApiError):
            pause = max(pause, error.retry_after or 0)

        if isinstance(error, Expired | VersionTooLarge):
            log.debug("Listing afresh", view=view, error=str(error))
            self._note(self.error, "its watch cannot be resumed; listing afresh")
        elif self.await_kind and isinstance(error, UnknownKind | Forbidden):
            self._note(error)
            self._store.begin_list()
            self._store.replace({}, "")
            self.synced.set()
            if isinstance(error, UnknownKind):
                await self.await_kind()
        elif not self.synced.is_set() and isinstance(error, Forbidden | Unauthorized | ConfigError):
            cure = "; grant it list and watch" if isinstance(error, Forbidden) else ""
            raise ManagerError(f"cannot watch {view}: {error}{cure}") from error
        else:
            if str(error) != str(self.error):
                # A server also answers 429 for a moment after a CRD is installed.
                report = log.info if isinstance(error, TooManyRequests) else log.error
                report("Cannot watch; will keep trying", view=view, error=str(error))
            self._note(error, self._doubt)
        await asyncio.sleep(
            min(pause, _MISSING_KIND_PAUSE) if isinstance(error, UnknownKind) else pause
        )

    def _recovered(self) -> None:
        if self.error:
            log.info("Watching", view=str(self._store.view))
        self._note(None)

    def _note(self, error: KubeError | None, doubt: str = "") -> None:
        self.error, self._doubt = error, doubt
        for listener in self.listeners:
            listener()

    def _next_pause(self) -> float:
        if _now() - self._last_paused > _PAUSE_RESETS_AFTER:
            self._pause = _FIRST_PAUSE
        pause, self._last_paused = self._pause, _now()
        self._pause = min(pause * 2, _LONGEST_PAUSE)
        return pause * (1 + self._random.random())

    def _seconds(self) -> int:
        return self._random.randrange(*_WATCH_SECONDS)

    def _heard(self) -> None:
        self.last_contact = _now()


def _now() -> float:
    return asyncio.get_running_loop().time()
