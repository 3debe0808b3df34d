"""The workqueue: each key once, by priority, and never in two workers."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count
from typing import Generic, NamedTuple, TypeVar

from attrs import frozen

from ..telemetry import Metrics

K = TypeVar("K", bound=Hashable)

LOW_PRIORITY = -100
# After this many keys have overtaken the one that waited longest, it is that one's turn.
MOST_OVERTAKES = 9
_LARGEST_EXPONENT = 64


@frozen(kw_only=True)
class Backoff:
    """How long a key waits after a failure: `first` seconds, doubling up to `longest`."""

    first: float = 0.005
    longest: float = 1000
    per_second: float | None = None
    """If set, retries of all keys together also keep to this rate, after the first `burst`."""
    burst: int = 100


class _Place(NamedTuple):
    turn: int
    since: float


class _Delay(NamedTuple):
    timer: asyncio.TimerHandle
    priority: int


def _first_turn(lane: OrderedDict[K, _Place]) -> int:
    return next(iter(lane.values())).turn


class WorkQueue(Generic[K]):
    """A key is ready, delayed, or due again when its worker is done: one of these at most."""

    def __init__(
        self, name: str = "", *, backoff: Backoff | None = None, metrics: Metrics | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._backoff = backoff or Backoff()
        self._lanes: dict[int, OrderedDict[K, _Place]] = {}
        """The highest priority first."""
        self._ready: dict[K, int] = {}
        self._delayed: dict[K, _Delay] = {}
        self._dirty: dict[K, int] = {}
        self._running: dict[K, float] = {}
        self._failures: dict[K, int] = {}
        self._available = asyncio.Semaphore(0)
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._turns = count()
        self._overtakes = 0
        self._bucket_full_at = self._loop.time()
        self._closed = False

        self._name = name
        self._metrics = metrics = metrics or Metrics()
        self._adds = metrics.adds.labels(name, name)
        self._retries = metrics.retries.labels(name, name)
        self._queue_time = metrics.queue_time.labels(name, name)
        self._work_time = metrics.work_time.labels(name, name)
        metrics.unfinished.labels(name, name).set_function(lambda: sum(self._ages()))
        metrics.longest.labels(name, name).set_function(lambda: max(self._ages(), default=0))
        self._lane(0)

    def __len__(self) -> int:
        """How many keys are ready."""
        return len(self._ready)

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, key: K, *, priority: int = 0, after: float = 0) -> None:
        """Merged with an earlier add of the key: the sooner time and the higher priority win."""
        if self._closed:
            return
        if after > 0:
            self._retries.inc()
        if key in self._ready:
            self._promote(key, priority)
        elif key in self._dirty:
            self._dirty[key] = max(self._dirty[key], priority)
        else:
            due = self._loop.time() + after
            if delay := self._delayed.pop(key, None):
                priority = max(priority, delay.priority)
                if after > 0 and delay.timer.when() <= due:
                    # A timer set afresh at each add would never fire during a burst.
                    self._delayed[key] = _Delay(delay.timer, priority)
                    return
                delay.timer.cancel()
            if after > 0:
                self._delayed[key] = _Delay(self._loop.call_at(due, self._fire, key), priority)
            else:
                self._make_due(key, priority)

    def retry(self, key: K, *, priority: int = 0) -> None:
        """Add the key after a delay that grows with each retry since `forget`."""
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        delay = self._backoff.first * 2 ** min(failures, _LARGEST_EXPONENT)
        after = max(min(delay, self._backoff.longest), self._wait_for_token())
        self.add(key, priority=priority, after=after)

    def forget(self, key: K) -> None:
        """Start the key's retry delay over."""
        self._failures.pop(key, None)

    def hold(self, is_held: bool) -> None:
        """A queue that is held takes keys as ever, and hands out none."""
        if is_held and not self._closed:
            self._flowing.clear()
        else:
            self._flowing.set()

    async def get(self) -> tuple[K, int] | None:
        """The next key and its priority, or None once closed. Call `done` with the key."""
        await self._available.acquire()
        while not self._flowing.is_set():
            await self._flowing.wait()
        if self._closed:
            self._available.release()
            return None
        key, place = self._next_lane().popitem(last=False)
        self._running[key] = now = self._loop.time()
        self._queue_time.observe(now - place.since)
        return key, self._ready.pop(key)

    def done(self, key: K) -> float:
        """Returns the seconds for which the key was held."""
        self._work_time.observe(seconds := self._loop.time() - self._running.pop(key))
        if key in self._dirty:
            self._make_due(key, self._dirty.pop(key))
        return seconds

    def close(self) -> None:
        """Drop what is queued, ignore later adds, and send idle workers home."""
        self._closed = True
        for delay in self._delayed.values():
            delay.timer.cancel()
        for lane in self._lanes.values():
            lane.clear()
        self._delayed.clear()
        self._dirty.clear()
        self._ready.clear()
        self._flowing.set()
        self._available.release()

    def _fire(self, key: K) -> None:
        self._make_due(key, self._delayed.pop(key).priority)

    def _make_due(self, key: K, priority: int) -> None:
        if key in self._running:
            self._dirty[key] = priority
            return
        self._ready[key] = priority
        self._lane(priority)[key] = _Place(next(self._turns), self._loop.time())
        self._adds.inc()
        self._available.release()

    def _promote(self, key: K, priority: int) -> None:
        if priority > self._ready[key]:
            place = self._lanes[self._ready[key]].pop(key)
            self._lane(priority)[key] = place._replace(turn=next(self._turns))
            self._ready[key] = priority

    def _lane(self, priority: int) -> OrderedDict[K, _Place]:
        if priority not in self._lanes:
            lanes = {**self._lanes, priority: OrderedDict()}
            self._lanes = dict(sorted(lanes.items(), reverse=True))
            depth = self._metrics.depth.labels(self._name, self._name, str(priority))
            depth.set_function(self._lanes[priority].__len__)
        return self._lanes[priority]

    def _next_lane(self) -> OrderedDict[K, _Place]:
        lanes = [lane for lane in self._lanes.values() if lane]
        oldest = min(lanes, key=_first_turn) if len(lanes) > 1 else lanes[0]
        if oldest is lanes[0] or self._overtakes >= MOST_OVERTAKES:
            self._overtakes = 0
            return oldest
        self._overtakes += 1
        return lanes[0]

    def _wait_for_token(self) -> float:
        rate = self._backoff.per_second
        if rate is None:
            return 0
        now = self._loop.time()
        self._bucket_full_at = max(self._bucket_full_at, now) + 1 / rate
        return self._bucket_full_at - self._backoff.burst / rate - now

    def _ages(self) -> list[float]:
        now = self._loop.time()
        return [now - since for since in self._running.values()]
