"""A controller at work: changes become keys, and workers reconcile them."""

import asyncio
from collections.abc import Iterable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

from ..kube import Conflict, Key, KubeError, Resource
from ..kube._resource import group_of
from ..kube._view import as_view
from ..telemetry._logs import LogContext
from ..telemetry._traces import annotate, is_tracing, span
from ._cache import Informers
from ._context import Context
from ._controller import Controller, KeyedController, Requeue, Source, Watch, own_key
from ._errors import LeadershipLost, TerminalError
from ._mishaps import mishap
from ._pace import Pace
from ._predicates import Predicate
from ._queue import LOW_PRIORITY
from ._slices import in_slices
from ._store import Change
from ._tasks import Tasks

_NO_LIMIT = nullcontext()
_SHORTEST_RECONCILE, _SECONDS_BETWEEN_YIELDS = 0.0001, 0.001
_FIRST_SOURCE_PAUSE, _LONGEST_SOURCE_PAUSE = 1, 60


def declare(controller: KeyedController, informers: Informers) -> None:
    """Make the cache hold all that the controller watches and reads."""
    watched = {as_view(watch.view) for watch in controller._watches}
    for watch in controller._watches:
        informers.add(as_view(watch.view), optional=watch.optional)
    for view in controller._reads:
        if view not in watched:
            informers.add(view)
    for index in controller._indexes:
        informers[index.view].store.add_index(index)


def checked(outcome: object) -> Requeue | None:
    if outcome is None or isinstance(outcome, Requeue):
        return outcome
    raise TypeError(f"a reconciler returns None or Requeue, not {outcome!r}")


def _passes(predicate: Predicate[Any], change: Change[Any]) -> bool:
    if predicate(change):
        return True
    # After a restore one generation may stand for two specs, so the object is met as at a start.
    old, new = change.old, change.new
    is_ambiguous = change.listed and old and new and old.generation == new.generation > 0
    return bool(is_ambiguous) and predicate(Change(None, new, replayed=True))


class _About:
    """What names one reconcile. Most are neither logged nor traced, so it is made on demand."""

    def __init__(self, controller: KeyedController, key: Key) -> None:
        self._controller, self._key = controller, key

    @cached_property
    def identity(self) -> dict[str, str]:
        name = self._controller.name
        return {"controller": name, **self._key._asdict(), "reconcileID": str(uuid4())}

    def log_fields(self) -> dict[str, object]:
        """With the keys by which controller-runtime names what is reconciled."""
        reference = {field: value for field, value in self._key._asdict().items() if value}
        if not isinstance(self._controller, Controller):
            return {**self.identity, "object": reference}
        kind = as_view(self._controller._watches[0].view).kind
        subject = {"controllerGroup": group_of(kind.api_version), "controllerKind": kind.kind}
        return {**self.identity, **subject, kind.kind: reference}


class Runner:
    def __init__(self, controller: KeyedController, ctx: Context) -> None:
        self._controller = controller
        self._ctx = ctx
        self._queue = ctx._queue
        metrics, name = ctx.metrics, controller.name
        self._results = {
            result: metrics.reconciles.labels(name, result)
            for result in ("success", "error", "requeue", "requeue_after")
        }
        self._errors = metrics.errors.labels(name)
        self._terminal_errors = metrics.terminal_errors.labels(name)
        self._panics = metrics.panics.labels(name)
        self._timeouts = metrics.timeouts.labels(name)
        self._time = metrics.reconcile_time.labels(name)
        metrics.active_workers.labels(name).set_function(lambda: self._queue.running)
        metrics.max_workers.labels(name).set(controller._workers)

    async def start(self, workers: Tasks) -> None:
        """Call it once the cache is synced, so that mappers see all of it."""
        self._hold_while_blind()
        for watch in self._controller._watches:
            store, handler = self._ctx._informers[watch.view].store, partial(self._enqueue, watch)
            present = store.listen(handler)
            await in_slices(present if watch.at_start else (), partial(store.introduce, handler))
        for key in self._controller._start_with:
            self._queue.add(key)
        for _ in range(self._controller._workers):
            workers.start(self._work(), f"worker of {self._controller.name}")
        for source in self._controller._sources:
            self._ctx.start_task(self._draw_from(source))
        if seconds := self._controller._resync:
            self._ctx.start_task(self._resync(seconds))
        await asyncio.sleep(0)

    def close(self) -> None:
        """Start no further reconcile."""
        self._queue.close()

    def _hold_while_blind(self) -> None:
        """No reconcile starts while a view of this controller's is known to be out of date."""
        controller = self._controller
        views = {*controller._reads, *(as_view(watch.view) for watch in controller._watches)}
        cached = (self._ctx._informers[view] for view in views)
        reflectors = [informer.reflector for each in cached for informer in each.informers]

        def follow() -> None:
            self._queue.hold(any(reflector.is_blind for reflector in reflectors))

        for reflector in reflectors:
            reflector.listeners.append(follow)
        follow()

    async def _resync(self, seconds: float) -> None:
        def again(watch: Watch[Any], obj: Resource) -> None:
            for key in self._keys(watch, Change(None, obj)):
                self._queue.add(key, priority=LOW_PRIORITY)

        while True:
            await asyncio.sleep(seconds)
            for watch in self._controller._watches:
                await in_slices(self._ctx.cache.all(watch.view), partial(again, watch))
            for key in self._controller._start_with:
                self._queue.add(key, priority=LOW_PRIORITY)

    async def _draw_from(self, source: Source) -> None:
        pause = _FIRST_SOURCE_PAUSE
        while True:
            try:
                async for key in source(self._ctx):
                    self._ctx.enqueue(key)
                    pause = _FIRST_SOURCE_PAUSE
                    await asyncio.sleep(0)  # a source that never waits would starve the Lease
                return
            except LeadershipLost:
                raise
            except Exception as error:
                self._ctx.log.exception("A source failed; will start it again", after=pause)
                mishap(error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_SOURCE_PAUSE)

    def _enqueue(self, watch: Watch[Any], change: Change[Any]) -> None:
        if change.old and not change.new and watch.keys is own_key:
            self._queue.forget(change.old.key)  # a namesake does not inherit the back-off
        if watch.when is None or _passes(watch.when, change):
            priority = LOW_PRIORITY if change.replayed else 0
            for key in self._keys(watch, change):
                after = watch.after() if isinstance(watch.after, Pace) else watch.after
                self._queue.add(key, priority=priority, after=after)

    def _keys(self, watch: Watch[Any], change: Change[Any]) -> Iterable[Key]:
        if watch.keys is own_key:
            return (change.objects[0].key,)
        return dict.fromkeys(key for obj in change.objects for key in self._mapped(watch, obj))

    def _mapped(self, watch: Watch[Any], obj: Resource) -> Iterable[Key]:
        """A mapper that fails on one side of an update still maps the other."""
        try:
            keys = tuple(watch.keys(obj, self._ctx.cache))
            if not all(isinstance(key, Key) for key in keys):
                raise TypeError(f"a mapper returns a list of Key, not {keys!r}")
        except Exception as error:
            self._ctx.log.exception("A mapper failed", kind=obj.kind, key=str(obj.key))
            mishap(error)
            return ()
        return keys

    async def _work(self) -> None:
        busy_seconds = 0.0
        while item := await self._queue.get():
            key, priority = item
            about = _About(self._controller, key)
            try:
                with LogContext(about.log_fields):
                    if is_tracing():
                        with span(f"reconcile {self._controller.name}", about.identity):
                            annotate({"result": (result := await self._reconcile(key, priority))})
                    else:
                        result = await self._reconcile(key, priority)
                self._results[result].inc()
            finally:
                self._time.observe(seconds := self._queue.done(key))
            busy_seconds += max(seconds, _SHORTEST_RECONCILE)
            if len(self._queue) and busy_seconds >= _SECONDS_BETWEEN_YIELDS:
                # A reconcile that only reads the cache never suspends, and would starve the Lease.
                await asyncio.sleep(0)
                busy_seconds = 0

    async def _reconcile(self, key: Key, priority: int) -> str:
        """Run the reconciler, requeue the key as it asks, and name the result."""
        seconds = self._controller._timeout
        limit = None if seconds is None else asyncio.timeout(seconds)
        try:
            async with limit or _NO_LIMIT:
                requeue = await self._controller._reconcile(key, self._ctx)
            if limit and limit.expired():
                raise TimeoutError  # the reconciler swallowed its cancellation
            checked(requeue)
        except LeadershipLost:
            raise
        except Exception as error:
            timed_out = limit is not None and limit.expired()
            self._report(error, timed_out=timed_out)
            mishap(error, (self, key))
            if timed_out or not isinstance(error, TerminalError):
                self._queue.retry(key, priority=priority)
            return "error"

        mishap(None, (self, key))
        if requeue is None:
            self._queue.forget(key)
            return "success"
        priority = priority if requeue.priority is None else requeue.priority
        if requeue.after is None:
            self._queue.retry(key, priority=priority)
            return "requeue"
        self._queue.forget(key)
        self._queue.add(key, priority=priority, after=requeue.after)
        return "requeue_after"

    def _report(self, error: Exception, *, timed_out: bool) -> None:
        log = self._ctx.log
        self._errors.inc()
        annotate({}, error=str(error) or repr(error))
        if timed_out:
            self._timeouts.inc()
            log.error("Reconcile timed out", seconds=self._controller._timeout)
        elif isinstance(error, TerminalError):
            self._terminal_errors.inc()
            log.error("Reconcile failed for good", error=str(error))
        elif isinstance(error, Conflict):
            log.debug("Reconcile lost a race; will retry", error=str(error))
        elif isinstance(error, KubeError):
            log.error("Reconcile failed; will retry", error=str(error))
        else:
            self._panics.inc()
            log.error("Reconcile raised; will retry", error=repr(error), exc_info=error)
