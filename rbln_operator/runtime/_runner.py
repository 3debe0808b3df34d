"""A controller at work: changes become keys, and workers reconcile them."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any
from uuid import uuid4

from ..kube import Conflict, Key, KubeError, Resource
from ..kube._resource import group_of
from ..kube._view import as_view
from ..telemetry import log_context
from ..telemetry._traces import annotate, span
from ._cache import Informers
from ._context import Context
from ._controller import Controller, KeyedController, Requeue, Watch, own_key
from ._errors import LeadershipLost, TerminalError
from ._queue import LOW_PRIORITY
from ._store import Change
from ._tasks import Tasks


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
        self._active = metrics.active_workers.labels(name)
        metrics.max_workers.labels(name).set(controller._workers)

    def start(self, workers: Tasks) -> None:
        """Call it once the cache is synced, so that mappers see all of it."""
        for watch in self._controller._watches:
            self._ctx._informers[watch.view].store.subscribe(partial(self._enqueue, watch))
        for key in self._controller._start_with:
            self._queue.add(key)
        for _ in range(self._controller._workers):
            workers.start(self._work(), f"worker of {self._controller.name}")

    def close(self) -> None:
        """Start no further reconcile."""
        self._queue.close()

    def _enqueue(self, watch: Watch[Any], change: Change[Any]) -> None:
        if change.old and not change.new and watch.keys is own_key:
            self._queue.forget(change.old.key)  # a namesake does not inherit the back-off
        if watch.when is None or watch.when(change):
            priority = LOW_PRIORITY if change.replayed else 0
            for key in dict.fromkeys(k for obj in change.objects for k in self._keys(watch, obj)):
                self._queue.add(key, priority=priority, after=watch.after)

    def _keys(self, watch: Watch[Any], obj: Resource) -> Iterable[Key]:
        """A mapper that fails on one side of an update still maps the other."""
        try:
            keys = tuple(watch.keys(obj, self._ctx.cache))
            if not all(isinstance(key, Key) for key in keys):
                raise TypeError(f"a mapper returns a list of Key, not {keys!r}")
        except Exception:
            self._ctx.log.exception("A mapper failed", kind=obj.kind, key=str(obj.key))
            return ()
        return keys

    async def _work(self) -> None:
        while item := await self._queue.get():
            key, priority = item
            name, reconcile_id = self._controller.name, str(uuid4())
            about = {"controller": name, **key._asdict(), "reconcileID": reconcile_id}
            try:
                with (
                    log_context(**about, **self._subject(key)),
                    span(f"reconcile {name}", about),
                    self._active.track_inprogress(),
                    self._time.time(),
                ):
                    result = await self._reconcile(key, priority)
                    self._results[result].inc()
                    annotate({"result": result})
            finally:
                self._queue.done(key)
            # A reconcile that only reads the cache never suspends, and would starve the Lease.
            await asyncio.sleep(0)

    def _subject(self, key: Key) -> dict[str, object]:
        """The log keys by which controller-runtime names what is reconciled."""
        reference = {field: value for field, value in key._asdict().items() if value}
        if not isinstance(self._controller, Controller):
            return {"object": reference}
        kind = as_view(self._controller._watches[0].view).kind
        group = group_of(kind.api_version)
        return {"controllerGroup": group, "controllerKind": kind.kind, kind.kind: reference}

    async def _reconcile(self, key: Key, priority: int) -> str:
        """Run the reconciler, requeue the key as it asks, and name the result."""
        limit = asyncio.timeout(self._controller._timeout)
        try:
            async with limit:
                requeue = await self._controller._reconcile(key, self._ctx)
            if limit.expired():
                raise TimeoutError  # the reconciler swallowed its cancellation
            if not isinstance(requeue, Requeue | None):
                raise TypeError(f"a reconciler returns None or Requeue, not {requeue!r}")
        except LeadershipLost:
            raise
        except Exception as error:
            self._report(error, timed_out=limit.expired())
            if limit.expired() or not isinstance(error, TerminalError):
                self._queue.retry(key, priority=priority)
            return "error"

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
