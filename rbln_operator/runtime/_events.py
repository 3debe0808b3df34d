"""Kubernetes Events: recorded without waiting, counted when repeated, and held back in a flood."""

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import UTC, datetime
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

from attrs import Factory, define

from ..kube import (
    AlreadyExists,
    Client,
    ConnectionFailed,
    Key,
    KubeError,
    NotFound,
    Resource,
    metadata_of,
)
from ..telemetry import get_logger

log = get_logger("events")

V = TypeVar("V")

MOST_QUEUED = 1000
LONGEST_MESSAGE_BYTES = 1024
_TABLE_SIZE = 4096
_SIMILAR_LIMIT, _SIMILAR_WINDOW = 10, 600
_COMBINED = "(combined from similar events): "
_BURST, _REFILL_SECONDS = 25, 300
_TRIES, _RETRY_SECONDS = 12, 10
_VALID_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")

_Event = metadata_of("v1", "Event")


class _Topic(NamedTuple):
    """What similar events have in common."""

    api_version: str
    kind: str
    key: Key
    uid: str
    type: str
    reason: str


@define
class _History:
    tokens: float = _BURST
    last_seen: float | None = None
    messages: set[str] = Factory(set)


@define
class _Series:
    """One Event object and its repeats."""

    key: Key
    first_time: datetime
    count: int = 0
    stored: bool = False


class _Recent(Generic[V]):
    """A table that forgets what was used longest ago."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable, new: Callable[[], V]) -> V:
        self._entries[key] = value = self._entries.pop(key, None) or new()
        if len(self._entries) > _TABLE_SIZE:
            self._entries.popitem(last=False)
        return value


class Recorder:
    """Tells people what happened to an object, in `kubectl describe`. Never blocks or fails."""

    def __init__(self, client: Client, component: str, random: Random) -> None:
        self._client = client
        self._component = component
        self._random = random
        self._queue: asyncio.Queue[tuple[_Topic, str, datetime]] = asyncio.Queue(MOST_QUEUED)
        self._histories: _Recent[_History] = _Recent()
        self._series: _Recent[_Series] = _Recent()

    def normal(self, obj: Resource, reason: str, message: str) -> None:
        self._record(obj, "Normal", reason, message)

    def warning(self, obj: Resource, reason: str, message: str) -> None:
        self._record(obj, "Warning", reason, message)

    def _record(self, obj: Resource, severity: str, reason: str, message: str) -> None:
        topic = _Topic(obj.api_version, obj.kind, obj.key, obj.uid, severity, reason)
        try:
            self._queue.put_nowait((topic, _cut(message), datetime.now(UTC)))
        except asyncio.QueueFull:
            log.info("Dropping an event: too many are waiting", reason=reason, key=str(obj.key))

    async def _run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._publish(*event)
            finally:
                self._queue.task_done()

    async def _flushed(self) -> None:
        await self._queue.join()

    async def _publish(self, topic: _Topic, message: str, when: datetime) -> None:
        # The reason is part of the topic, so that a noisy one cannot use up another's allowance.
        history = self._histories.get(topic, _History)
        now = asyncio.get_running_loop().time()
        quiet = 0 if history.last_seen is None else now - history.last_seen
        history.last_seen = now
        history.tokens = min(history.tokens + quiet / _REFILL_SECONDS, _BURST)
        if quiet > _SIMILAR_WINDOW:
            history.messages.clear()

        combined = len(history.messages | {message}) >= _SIMILAR_LIMIT
        if not combined:
            history.messages.add(message)
        series = self._series.get(
            (topic, None if combined else message), lambda: _Series(_event_key(topic.key), when)
        )
        series.count += 1
        if history.tokens >= 1:
            history.tokens -= 1
            text = _cut(_COMBINED + message) if combined else message
            await self._deliver(topic, series, text, when)

    async def _deliver(self, topic: _Topic, series: _Series, message: str, when: datetime) -> None:
        latest = {"message": message, "count": series.count, "lastTimestamp": when}
        for attempt in range(1, _TRIES + 1):
            try:
                await self._write(topic, series, latest)
                return
            except KubeError as error:
                if attempt == _TRIES or not isinstance(error, ConnectionFailed):
                    log.error("Cannot record an event", reason=topic.reason, error=str(error))
                    return
            # A random first gap keeps all clients from returning at once.
            await asyncio.sleep(_RETRY_SECONDS * (self._random.random() if attempt == 1 else 1))

    async def _write(self, topic: _Topic, series: _Series, latest: dict[str, Any]) -> None:
        if series.stored:
            with suppress(NotFound):
                await self._client.patch(_Event(series.key), latest)
                return
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": series.key.namespace, "name": series.key.name},
            "involvedObject": {
                "apiVersion": topic.api_version,
                "kind": topic.kind,
                "namespace": topic.key.namespace or None,
                "name": topic.key.name,
                "uid": topic.uid,
            },
            "type": topic.type,
            "reason": topic.reason,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": series.first_time,
        }
        with suppress(AlreadyExists):  # an earlier try arrived after all
            await self._client.create(event | latest)
        series.stored = True


def _cut(message: str) -> str:
    return message.encode(errors="replace")[:LONGEST_MESSAGE_BYTES].decode(errors="ignore")


def _event_key(subject: Key) -> Key:
    name = f"{subject.name}.{time.time_ns():x}"
    is_valid = len(name) <= 253 and _VALID_NAME.fullmatch(name)
    return Key(subject.namespace or "default", name if is_valid else str(uuid4()))
