"""Runs controllers on one cache and under one Lease, and starts and stops it all in order."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlsplit

from ..kube import Client, Connection, Key, Manifest, Resource, load_connection
from ..kube._paths import Paths
from ..kube._view import namespace_list
from ..kube._writing import Hooks
from ..telemetry import Metrics, get_logger
from ..telemetry._listening import Address, ListenError
from ..telemetry._traces import tracing
from ._cache import Cache, Informers
from ._context import UNNAMED, Context
from ._controller import KeyedController
from ._election import Election, Elector
from ._errors import LeadershipLost, ManagerError
from ._events import Recorder
from ._exporting import Exporter, ManagerCollector, measure_lag
from ._misuse import require_each
from ._queue import WorkQueue
from ._runner import Runner, declare
from ._tasks import Tasks

log = get_logger("manager")

# A reconcile gets this long to end by itself, so that no write is in flight at the hand-over.
_FINISH_SECONDS = 2
_FLUSH_SECONDS = 0.5


class Manager:
    """Runs `controllers` until `stop` is called or something fails.

    - `connection`: default, `load_connection()`.
    - `name`: the field manager of its writes and the source of its events and traces.
    - `lease`: a Lease name or an `Election`. Without one, nothing keeps a second copy out.
    - `probes`: `host:port` for `/healthz` and `/readyz`.
    - `metrics_address`: `host:port` for `/metrics`, over HTTPS and for authorized tokens only.
    - `metrics_certificates`: the folder of its `tls.crt` and `tls.key`. Else it self-signs.
    - `services`: run on every replica, leading or not, once the cache is synced.
    - `dry_run`: log each write instead of making it. It takes no part in the election.
    - `strict`: have the server refuse a write with a field that it does not know.
    - `namespaces`: narrows each view that names no namespace of its own. Default: all.
    """

    def __init__(
        self,
        *controllers: KeyedController,
        connection: Connection | None = None,
        name: str = UNNAMED,
        lease: str | Election | None = None,
        probes: str | None = None,
        metrics_address: str | None = None,
        metrics_certificates: Path | None = None,
        services: Sequence[Callable[[Cache], Coroutine[Any, Any, None]]] = (),
        dry_run: bool = False,
        sync_timeout: float = 120,
        stop_timeout: float = 30,
        strict: bool = False,
        namespaces: Sequence[str] | None = None,
    ) -> None:
        require_each(controllers, KeyedController, "pass each `Controller(kind, reconcile)` singly")
        for taken, uses in Counter(controller.name for controller in controllers).items():
            if uses > 1:
                raise ValueError(f"two controllers are named {taken!r}; give one another `name`")
        connection, random = connection or load_connection(), Random()
        self.metrics = Metrics()
        self.probe_port: int | None = None
        self.metrics_port: int | None = None
        self.synced = asyncio.Event()
        """Set once the cache holds the cluster."""
        self.leading = asyncio.Event()
        """Set once the controllers run."""

        self._name = name
        self._strict = strict
        self._controllers = controllers
        self._services = services
        self._probes = Address.parse(probes) if probes else None
        self._metrics_address = Address.parse(metrics_address) if metrics_address else None
        self._certificates = metrics_certificates
        self._sync_timeout = sync_timeout
        self._stop_timeout = stop_timeout
        self._started = False
        self._stopping = asyncio.Event()
        self._failure: BaseException | None = None
        self._left_tasks_behind = False
        self._runners: list[Runner] = []
        self._servers: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        """Each serves from before the cache is listed until after the Lease is released."""
        self._startup, self._watches, self._background = (Tasks(self._fail) for _ in range(3))
        self._workers, self._renewal, self._recording = (Tasks(self._fail) for _ in range(3))

        hooks = _Following(self.metrics, connection, self._check_leadership)
        self._client = Client(
            connection, field_manager=name, dry_run=dry_run, strict=strict, _hooks=hooks
        )
        # Reviews store nothing, so a standby and a dry run make them too.
        self._reviewer = Client(connection, _hooks=_Counting(self.metrics, connection))
        self._clients = [self._client, self._reviewer]
        self._informers = hooks.informers = Informers(
            self._client, random, namespace_list(namespaces), strict=strict
        )
        self._events = Recorder(self._client, name, random)
        self.cache = Cache(self._informers)
        for controller in controllers:
            declare(controller, self._informers)

        self._elector: Elector | None = None
        if lease and not dry_run:
            election = Election(lease) if isinstance(lease, str) else lease
            client = Client(
                connection,
                field_manager=name,
                timeout=max(election.renew_deadline / 2, 1),
                _hooks=_Counting(self.metrics, connection),
            )
            self._clients.append(client)
            self._elector = Elector(
                election,
                client,
                self.metrics,
                random,
                on_restore=self._informers.list_afresh,
                on_stale_server=self._informers.note_stale_server,
            )

    async def run(self) -> None:
        """Return after `stop`. Raise what made it stop otherwise, once all has been shut down."""
        if self._started:
            raise ManagerError("a manager runs once; make a new one")
        self._started = True
        collector = ManagerCollector(self._controllers, self._informers, self.leading)
        self.metrics.registry.register(collector)
        async with tracing(self._name), AsyncExitStack() as stack:
            stack.callback(self.metrics.registry.unregister, collector)
            for client in self._clients:
                await stack.enter_async_context(client)
            try:
                await self._serve(stack)
            except ListenError as error:
                raise ManagerError(str(error)) from error
            stack.callback(self._cancel_all)  # in case the shutdown is itself cancelled
            self._startup.start(self._start(), "start-up")
            try:
                await self._stopping.wait()
            finally:
                await self._shut_down()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Make `run` finish its reconciles, release the Lease and return."""
        self._stopping.set()

    async def _serve(self, stack: AsyncExitStack) -> None:
        # The servers are imported here, since aiohttp's half for them is slow to import.
        if self._probes:
            from ..telemetry._probes import serve_probes

            server = serve_probes(self._probes, health=self._health, readiness=self._readiness)
            self.probe_port = await stack.enter_async_context(server)
        if self._metrics_address:
            from ..telemetry._endpoint import CERTIFICATES, serve_metrics

            server = serve_metrics(
                self._metrics_address,
                certificates=self._certificates or CERTIFICATES,
                review=self._review,
                exposition=self.metrics.exposition,
            )
            self.metrics_port = await stack.enter_async_context(server)
            self._watches.start(measure_lag(self.metrics), "event-loop lag")
            log.info("Serving metrics", port=self.metrics_port)
        for serve in self._servers:
            await stack.enter_async_context(serve())

    async def _review(self, review: Manifest) -> Manifest:
        return (await self._reviewer.create(review)).to_manifest().get("status") or {}

    async def _start(self) -> None:
        await self._client.server_version()  # a wrong address or credential fails at once
        self._informers.start(self._watches)
        try:
            async with asyncio.timeout(self._sync_timeout):
                await self._informers.synced()
        except TimeoutError:
            problems = "; ".join(self._informers.problems())
            raise ManagerError(f"gave up after {self._sync_timeout:g} s: {problems}") from None
        self.synced.set()
        for service in self._services:
            self._background.start(service(self.cache), "service")

        working = (each for each in self._controllers if not isinstance(each, Exporter))
        self._runners = [Runner(each, self._context(each)) for each in working]
        if self._elector:
            lease = await self._elector.acquire()
            self._renewal.start(self._elector.hold(), "Lease renewal")
            self._events.normal(lease, "LeaderElection", f"{self._elector.identity} became leader")
        self._recording.start(self._events._run(), "event recorder")
        for runner in self._runners:
            await runner.start(self._workers)
        self.leading.set()

    def _context(self, controller: KeyedController) -> Context:
        return Context(
            name=controller.name,
            informers=self._informers,
            client=self._client,
            events=self._events,
            metrics=self.metrics,
            queue=WorkQueue(controller.name, backoff=controller._backoff, metrics=self.metrics),
            tasks=self._background,
        )

    async def _shut_down(self) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._stop_timeout

        def left() -> float:
            return _FINISH_SECONDS if self._deposed else deadline - loop.time()

        if not self._failure:
            log.info("Stopping")
        self._stopping.set()
        for runner in self._runners:
            runner.close()
        await self._startup.stop(left())
        self._background.cancel()
        await self._workers.wait(min(_FINISH_SECONDS, left() / 2))
        stopped = await self._workers.stop(left()) & await self._background.wait(left())
        await self._watches.stop(left())
        if self.leading.is_set() and not self._deposed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self._events._flushed()
        await self._recording.stop(_FINISH_SECONDS)
        await self._renewal.stop(_FINISH_SECONDS)
        if not stopped:
            self._left_tasks_behind = True
            names = ", ".join(sorted({*self._workers.names(), *self._background.names()}))
            lease = ", so the Lease is left to expire" if self._elector else ""
            self._fail(ManagerError(f"{names} did not stop when cancelled{lease}"))
        elif self._elector and not self._deposed:
            await self._elector.release()

    def _cancel_all(self) -> None:
        for tasks in (self._startup, self._watches, self._background):
            tasks.cancel()
        for tasks in (self._workers, self._renewal, self._recording):
            tasks.cancel()

    @property
    def _deposed(self) -> bool:
        return isinstance(self._failure, LeadershipLost)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, LeadershipLost) and not self._deposed:
            self._failure = error
            for tasks in (self._workers, self._background, self._recording):
                tasks.cancel()
        self._failure = self._failure or error
        self._stopping.set()

    def _check_leadership(self) -> None:
        if self._elector:
            self._elector.check()

    def _health(self) -> list[str]:
        return [str(self._failure) or repr(self._failure)] if self._failure else []

    def _readiness(self) -> list[str]:
        if self._stopping.is_set():
            return ["stopping"]
        return self._informers.problems() or ([] if self.synced.is_set() else ["starting"])


class _Counting(Hooks):
    def __init__(self, metrics: Metrics, connection: Connection) -> None:
        self._requests = metrics.requests
        self._host = urlsplit(connection.server).netloc.rpartition("@")[2]

    def answered(self, method: str, code: str) -> None:
        self._requests.labels(code, method, self._host).inc()


class _Following(_Counting):
    """Lets writes through only while we lead, and shows them to the cache."""

    informers: Informers

    def __init__(self, metrics: Metrics, connection: Connection, fence: Callable[[], None]) -> None:
        super().__init__(metrics, connection)
        self._fence = fence

    def before_write(self) -> None:
        self._fence()

    def paths_kept(self, api_version: str, kind: str) -> Paths:
        return self.informers.paths_kept(api_version, kind)

    def stored(self, raw: Manifest) -> Sequence[Resource]:
        return self.informers.wrote(raw)

    def removed(self, api_version: str, kind: str, key: Key, uid: str) -> None:
        self.informers.removed(api_version, kind, key, uid)
