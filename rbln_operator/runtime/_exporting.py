"""Metrics that are worked out when they are scraped, and so never outlive what they describe."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from prometheus_client import Metric

from ..kube import Key
from ..kube._view import ViewLike
from ..telemetry import Metrics, gauges, get_logger
from ._cache import Cache, Informers
from ._context import Context
from ._controller import Collect, KeyedController, Scrape
from ._store import Index

log = get_logger("metrics")

_TICK_SECONDS = 0.25


class Exporter(KeyedController):
    """Gives a manager `collect(scrape)`, for metrics that belong to no one controller."""

    def __init__(
        self, name: str, collect: Collect, *, reads: Sequence[ViewLike[Any] | Index[Any]] = ()
    ) -> None:
        super().__init__(
            name, _nothing, watches=(), reads=reads, start_with=[Key("", name)], collect=collect
        )


async def _nothing(_key: Key, _ctx: Context) -> None:
    pass


class ManagerCollector:
    """The state of a manager's cache, and all that its controllers collect."""

    def __init__(
        self, controllers: Sequence[KeyedController], informers: Informers, leading: asyncio.Event
    ) -> None:
        self._controllers = controllers
        self._informers = informers
        self._leading = leading
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()

    def collect(self) -> Iterator[Metric]:
        yield from self._of_cache()
        scrape = Scrape(Cache(self._informers), self._leading.is_set())
        for controller in self._controllers:
            try:
                yield from controller._collect(scrape) if controller._collect else ()
            except Exception:
                log.exception("Cannot collect metrics", controller=controller.name)

    def _of_cache(self) -> Iterator[Metric]:
        # Two projections of one kind have the same name.
        sizes: Counter[str] = Counter()
        silences: dict[str, float] = {}
        for informer in self._informers:
            view, reflector = str(informer.store.view), informer.reflector
            sizes[view] += len(informer.store.objects)
            if not (reflector.await_kind and reflector.error):  # optional, and not to be had
                silence = self._loop.time() - (reflector.last_contact or self._started)
                silences[view] = max(silence, silences.get(view, 0))
        yield gauges("rbln_operator_cache_objects", "Objects in the cache", sizes, "view")
        yield gauges(
            "rbln_operator_watch_silence_seconds",
            "Time since the watch last heard from the API server",
            silences,
            "view",
        )


async def measure_lag(metrics: Metrics) -> NoReturn:
    loop = asyncio.get_running_loop()
    while True:
        due = loop.time() + _TICK_SECONDS
        await asyncio.sleep(_TICK_SECONDS)
        metrics.loop_lag.observe(max(loop.time() - due, 0))
