"""Leader election on a Lease, by client-go's protocol, so that Go contenders are kept out too."""

import asyncio
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from random import Random
from uuid import uuid4

from attrs import evolve, field, frozen

from ..kube import (
    AlreadyExists,
    Client,
    Conflict,
    Forbidden,
    Invalid,
    Key,
    KubeError,
    NotFound,
    Resource,
    View,
)
from ..telemetry import Metrics, get_logger
from ._errors import LeadershipLost, ManagerError
from ._reflector import Reflector
from ._store import Change, Store, number

log = get_logger("election")

# A timer may fire a hair early, and waiting for just that hair would spin.
_SHORTEST_WAIT = 0.001


@frozen
class Election:
    """The Lease that decides which replica leads. Leave the times alone unless you test them."""

    name: str
    namespace: str = field(default="", kw_only=True)
    """Default: the connection's namespace, which in a pod is the pod's own."""
    duration: float = field(default=15, kw_only=True)
    """How long a rival waits, after the last renewal that it saw."""
    renew_deadline: float = field(default=10, kw_only=True)
    """How long the leader keeps trying to renew."""
    retry_period: float = field(default=2, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not self.duration > self.renew_deadline > 1.2 * self.retry_period > 0:
            raise ValueError("an election needs duration > renew_deadline > 1.2 * retry_period > 0")


@frozen(kw_only=True)
class LeaseSpec:
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    acquire_time: str = ""
    renew_time: str = ""
    lease_transitions: int = 0


class Lease(Resource, api_version="coordination.k8s.io/v1"):
    spec: LeaseSpec = LeaseSpec()


class Elector:
    """Give it a client of its own, so that renewals never queue behind reconciles.

    The Lease changes every few seconds, so any restore of etcd sets it back. `on_restore` is told.
    `on_stale_server` is then told whether the API server still has its cache from before.
    """

    def __init__(
        self,
        election: Election,
        client: Client,
        metrics: Metrics,
        random: Random,
        on_restore: Callable[[], None] = lambda: None,
        on_stale_server: Callable[[bool], None] = lambda _: None,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid4()}"
        self._election = election
        self._client = client
        self._random = random
        self._on_restore = on_restore
        self._on_stale_server = on_stale_server
        self._may_be_stale = False
        self._key = Key(
            election.namespace or client.connection.namespace or "default", election.name
        )
        self._view = View(
            Lease, namespace=self._key.namespace, fields=f"metadata.name={election.name}"
        )
        self._leading = metrics.leading.labels(election.name)
        self._slow_renewals = metrics.slow_renewals.labels(election.name)
        self._lease: Lease | None = None
        self._free_at = -math.inf
        self._changed = asyncio.Event()
        self._safe_until = -math.inf
        self._has_claimed = False

    def check(self) -> None:
        """Raise unless no rival can be leading yet. After a stall, this notices before `hold`."""
        if _now() >= self._safe_until:
            raise LeadershipLost(f"lost the Lease {self._key}: it was not renewed in time")

    async def acquire(self) -> Lease:
        """Wait, watching the Lease, until it is ours."""
        store = Store(self._view)
        store.subscribe(self._on_change)
        feed = self._client._feed(self._view)
        reflector = Reflector(feed, store, random=self._random, on_restore=self._on_restore)
        try:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(reflector.run())
                await reflector.synced.wait()
                lease = await self._campaign()
                watching.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        with suppress(KubeError):
            await self._check_server()
        self._leading.set(1)
        log.info("Leading", lease=str(self._key), identity=self.identity)
        return lease

    async def hold(self) -> None:
        """Renew the Lease for as long as that works, then raise `LeadershipLost`."""
        try:
            while True:
                left = max(self._safe_until - _now(), _SHORTEST_WAIT)
                await asyncio.sleep(min(self._election.retry_period, left))
                self.check()
                try:
                    async with asyncio.timeout_at(self._safe_until):
                        await self._renew()
                        await self._check_server()
                except (KubeError, TimeoutError) as error:
                    log.info("Could not renew the Lease", error=str(error) or "timed out")
        finally:
            self._leading.set(0)

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when nothing will write any more."""
        self._safe_until = -math.inf
        self._leading.set(0)
        if not self._has_claimed:
            return
        try:
            async with asyncio.timeout(self._election.renew_deadline / 2):
                try:
                    await self._vacate()
                except Conflict:
                    await self._vacate()
        except (KubeError, TimeoutError) as error:
            log.info("Could not release the Lease; it will expire", error=str(error) or "timed out")

    async def _vacate(self) -> None:
        # Read first: a claim that was cancelled may have been stored all the same.
        lease, now = await self._client.get(Lease, self._key), _micro_time()
        if lease is not None and lease.spec.holder_identity == self.identity:
            spec = evolve(
                lease.spec,
                holder_identity="",
                lease_duration_seconds=1,
                acquire_time=now,
                renew_time=now,
            )
            await self._client.update(lease.replace(spec=spec))

    async def _campaign(self) -> Lease:
        announced = None
        while True:
            self._changed.clear()
            if (wait := self._free_at - _now()) > 0:
                if self._lease and announced != (holder := self._lease.spec.holder_identity):
                    log.info("Standing by", lease=str(self._key), leader=holder)
                    announced = holder
                # Not `wait_for`, which before Python 3.12 can swallow a cancellation.
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(wait, _SHORTEST_WAIT)):
                        await self._changed.wait()
                continue
            try:
                try:
                    return await self._claim()
                except (Conflict, AlreadyExists):
                    if not await self._catch_up():
                        raise
            except KubeError as error:
                self._refuse_if_hopeless(error)
                log.info("Could not take the Lease", error=str(error))
                await asyncio.sleep(self._election.retry_period * self._random.uniform(1, 2.2))

    async def _catch_up(self) -> bool:
        """A rival was quicker, or our watch is behind. Whether there is anything new to go by."""
        known, lease = self._lease, await self._read()
        if self._changed.is_set():
            return True  # the watch spoke meanwhile, and may be ahead of this answer
        self._observe(lease)
        return (known and known.resource_version) != (lease and lease.resource_version)

    async def _read(self) -> Lease | None:
        known, lease = self._lease, await self._client.get(Lease, self._key)
        before, now = (number(each.resource_version) if each else 0 for each in (known, lease))
        if now < before:
            log.info("The Lease is gone or set back, as after a restore", lease=str(self._key))
            self._may_be_stale = True
            self._on_restore()
        return lease

    async def _check_server(self) -> None:
        """An API server that has run through a restore serves every watch from the lost history."""
        if self._may_be_stale and self._lease:
            written = number(self._lease.resource_version)
            cached = await self._client._feed(self._view).not_older_than("0")
            self._may_be_stale = any(
                number(each["metadata"]["resourceVersion"]) > written for each in cached
            )
            self._on_stale_server(self._may_be_stale)

    def _refuse_if_hopeless(self, error: KubeError) -> None:
        if isinstance(error, Forbidden):
            cure = "grant get, list, watch, create and update on leases there"
        elif isinstance(error, NotFound) and error.details.get("kind") == "namespaces":
            cure = "create the namespace"
        elif isinstance(error, Invalid):
            cure = "choose another name"
        else:
            return
        self._has_claimed = False
        raise ManagerError(f"cannot take the Lease {self._key}: {error}; {cure}")

    def _on_change(self, change: Change[Lease]) -> None:
        self._observe(change.new)

    def _observe(self, lease: Lease | None) -> None:
        """A record is timed by our own clock, from first sight: the holder's clock is no use."""
        known, self._lease = self._lease, lease
        if lease is None:
            if known is not None:
                # Deleting the Lease does not stop its holder, whoever that was in the end.
                duration = max(known.spec.lease_duration_seconds, self._election.duration)
                self._free_at = _now() + duration
        elif lease.spec.holder_identity in (None, "", self.identity):
            self._free_at = -math.inf
        elif known is None or lease.spec != known.spec:
            self._free_at = _now() + lease.spec.lease_duration_seconds
        self._changed.set()

    async def _renew(self) -> None:
        with suppress(KubeError):
            await self._claim()
            return
        self._slow_renewals.inc()
        self._observe(lease := await self._read())
        if lease is not None and (holder := lease.spec.holder_identity) != self.identity:
            self._safe_until = -math.inf
            raise LeadershipLost(f"lost the Lease {self._key} to {holder or 'nobody'}")
        await self._claim()

    async def _claim(self) -> Lease:
        """Write ourselves into the Lease, on condition that it is as we last saw it."""
        started, now, lease, election = _now(), _micro_time(), self._lease, self._election
        self._has_claimed = True
        spec = LeaseSpec(holder_identity=self.identity, acquire_time=now)
        if lease is not None:
            is_ours = lease.spec.holder_identity == self.identity
            transitions = lease.spec.lease_transitions + 1
            spec = lease.spec if is_ours else evolve(spec, lease_transitions=transitions)
        spec = evolve(spec, renew_time=now, lease_duration_seconds=math.ceil(election.duration))
        if lease is None:
            lease = await self._client.create(Lease(self._key, spec=spec))
        else:
            lease = await self._client.update(lease.replace(spec=spec))
        self._observe(lease)
        # Counted from before the request, since a rival counts from when it sees the write.
        self._safe_until = started + min(
            election.retry_period + election.renew_deadline,
            (election.renew_deadline + election.duration) / 2,
        )
        return lease


def _now() -> float:
    return asyncio.get_running_loop().time()


def _micro_time() -> str:
    """The server insists on six fraction digits."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
