"""Leader election on a Lease, by client-go's protocol, so that Go contenders are kept out too."""

import asyncio
import math
import socket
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
    Key,
    KubeError,
    NotFound,
    Resource,
    View,
)
from ..telemetry import Metrics, get_logger
from ._errors import LeadershipLost, ManagerError
from ._reflector import Reflector
from ._store import Change, Store

log = get_logger("election")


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
    """Give it a client of its own, so that renewals never queue behind reconciles."""

    def __init__(
        self, election: Election, client: Client, metrics: Metrics, random: Random
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid4()}"
        self._election = election
        self._client = client
        self._random = random
        self._key = Key(
            election.namespace or client.connection.namespace or "default", election.name
        )
        self._leading = metrics.leading.labels(election.name)
        self._slow_renewals = metrics.slow_renewals.labels(election.name)
        self._lease: Lease | None = None
        self._first_seen = 0.0
        self._changed = asyncio.Event()
        self._safe_until = -math.inf
        self._has_claimed = False

    def check(self) -> None:
        """Raise unless no rival can be leading yet. After a stall, this notices before `hold`."""
        if _now() >= self._safe_until:
            raise LeadershipLost(f"lost the Lease {self._key}: it was not renewed in time")

    async def acquire(self) -> Lease:
        """Wait, watching the Lease, until it is ours."""
        view = View(Lease, namespace=self._key.namespace, fields=f"metadata.name={self._key.name}")
        store = Store(view)
        store.subscribe(self._on_change)
        reflector = Reflector(self._client._feed(view), store, random=self._random)
        try:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(reflector.run())
                await reflector.synced.wait()
                lease = await self._campaign()
                watching.cancel()
        except* ManagerError as failures:
            raise failures.exceptions[0] from None
        self._leading.set(1)
        log.info("Leading", lease=str(self._key), identity=self.identity)
        return lease

    async def hold(self) -> None:
        """Renew the Lease for as long as that works, then raise `LeadershipLost`."""
        try:
            while True:
                await asyncio.sleep(min(self._election.retry_period, self._safe_until - _now()))
                self.check()
                try:
                    async with asyncio.timeout_at(self._safe_until):
                        await self._renew()
                except (KubeError, TimeoutError) as error:
                    log.info("Could not renew the Lease", error=str(error) or "timed out")
        finally:
            self._leading.set(0)

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when nothing will write any more."""
        self._safe_until = -math.inf
        if not self._has_claimed:
            return
        try:
            # Read first: a renewal that was cancelled may have been stored all the same.
            for _ in range(2):
                lease = await self._client.get(Lease, self._key)
                if lease is None or lease.spec.holder_identity != self.identity:
                    return
                now = _micro_time()
                spec = evolve(
                    lease.spec,
                    holder_identity="",
                    lease_duration_seconds=1,
                    acquire_time=now,
                    renew_time=now,
                )
                with suppress(Conflict):
                    await self._client.update(lease.replace(spec=spec))
                    return
        except KubeError as error:
            log.info("Could not release the Lease; it will expire", error=str(error))

    async def _campaign(self) -> Lease:
        announced = None
        while True:
            self._changed.clear()
            if (wait := self._time_to_wait()) > 0:
                if self._lease and announced != (holder := self._lease.spec.holder_identity):
                    log.info("Standing by", lease=str(self._key), leader=holder)
                    announced = holder
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), wait)
                continue
            try:
                with suppress(Conflict, AlreadyExists):
                    return await self._claim()
                # A rival was quicker, or our watch is behind.
                self._observe(await self._client.get(Lease, self._key))
            except KubeError as error:
                self._refuse_if_hopeless(error)
                log.info("Could not take the Lease", error=str(error))
                await asyncio.sleep(self._election.retry_period * self._random.uniform(1, 2.2))

    def _refuse_if_hopeless(self, error: KubeError) -> None:
        if isinstance(error, Forbidden):
            cure = "grant get, list, watch, create and update on leases there"
        elif isinstance(error, NotFound) and error.details.get("kind") == "namespaces":
            cure = "create the namespace"
        else:
            return
        raise ManagerError(f"cannot take the Lease {self._key}: {error}; {cure}")

    def _time_to_wait(self) -> float:
        """By our own clock, from when we first saw the record: the holder's clock is no use."""
        if self._lease is None or self._lease.spec.holder_identity in (None, "", self.identity):
            return 0
        return self._first_seen + self._lease.spec.lease_duration_seconds - _now()

    def _on_change(self, change: Change[Lease]) -> None:
        self._observe(change.new)

    def _observe(self, lease: Lease | None) -> None:
        if lease is None or self._lease is None or lease.spec != self._lease.spec:
            self._first_seen = _now()
        self._lease = lease
        self._changed.set()

    async def _renew(self) -> None:
        with suppress(KubeError):
            await self._claim()
            return
        self._slow_renewals.inc()
        self._observe(lease := await self._client.get(Lease, self._key))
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
