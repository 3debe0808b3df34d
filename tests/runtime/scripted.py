"""Stand-ins for the client, for tests on a virtual clock, where a socket would be in the way."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from rbln_operator import Key, Manager
from rbln_operator.kube import AlreadyExists, Conflict
from rbln_operator.runtime._election import Lease, LeaseSpec

LEASE = Key("default", "lock")
CONNECTION = SimpleNamespace(server="https://scripted.invalid", namespace="default")


def now():
    return asyncio.get_running_loop().time()


async def forever():
    await asyncio.Event().wait()


class Lock:
    """One Lease, with compare-and-swap. `history` has (time, spec) for each write."""

    def __init__(self):
        self.lease = None
        self.history = []
        self.watches = []

    @property
    def holder(self):
        return self.lease.spec.holder_identity

    def write(self, holder, duration=15, **fields):
        """As another contender would."""
        self.store(LeaseSpec(holder_identity=holder, lease_duration_seconds=duration, **fields))

    def store(self, spec):
        self.history.append((now(), spec))
        self.lease = Lease(LEASE, uid="uid", resource_version=str(len(self.history)), spec=spec)
        self._announce("MODIFIED", self.lease)
        return self.lease

    def delete(self):
        self.history.append((now(), None))
        last, self.lease = self.lease.replace(resource_version=str(len(self.history))), None
        self._announce("DELETED", last)

    def _announce(self, event, lease):
        for watch in self.watches:
            watch.put_nowait({"type": event, "object": lease.to_manifest()})


class ScriptedClient:
    """Reaches a `Lock`, and notes Events.

    `before[verb]` and `after[verb]` are awaited around the verb's effect, and may raise.
    """

    connection = CONNECTION

    def __init__(self, lock):
        self.lock = lock
        self.calls, self.events = [], []
        self.before, self.after = {}, {}
        self.stale = None
        """The Lease in the API server's cache, if that has stopped following etcd."""
        self.watch_flows = asyncio.Event()
        self.watch_flows.set()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def server_version(self):
        return await self._call("version", lambda: "v1")

    async def get(self, _kind, _key):
        return await self._call("get", lambda: self.lock.lease)

    async def create(self, obj):
        def effect():
            if self.lock.lease:
                raise AlreadyExists({})
            return self.lock.store(obj.spec)

        if isinstance(obj, Lease):
            return await self._call("create", effect)
        return await self._call("event", lambda: self.events.append((now(), obj)))

    async def patch(self, obj, patch):
        return await self._call("patch", lambda: self.events.append((now(), patch)))

    async def update(self, obj):
        def effect():
            if not self.lock.lease or self.lock.lease.resource_version != obj.resource_version:
                raise Conflict({})
            return self.lock.store(obj.spec)

        return await self._call("update", effect)

    async def _call(self, verb, effect):
        self.calls.append((now(), verb))
        await self.before.get(verb, _turn)()
        result = effect()
        await self.after.get(verb, _turn)()
        return result

    def _feed(self, _view):
        return self

    async def not_older_than(self, _version):
        return await self._call("list", lambda: [(self.stale or self.lock.lease).to_manifest()])

    @asynccontextmanager
    async def watch(self, _version, _seconds, *, list_first):
        async def events():
            while True:
                event = await queue.get()
                await self.watch_flows.wait()
                yield event

        queue = asyncio.Queue()
        if self.lock.lease:
            queue.put_nowait({"type": "ADDED", "object": self.lock.lease.to_manifest()})
        end = {
            "resourceVersion": str(len(self.lock.history)),
            "annotations": {"k8s.io/initial-events-end": "true"},
        }
        queue.put_nowait({"type": "BOOKMARK", "object": {"metadata": end}})
        self.lock.watches.append(queue)
        try:
            yield events()
        finally:
            self.lock.watches.remove(queue)


def raising(error, times=float("inf")):
    """A step for `before` or `after`."""

    async def step():
        nonlocal times
        await _turn()
        if (times := times - 1) >= 0:
            raise error

    return step


def scripted_manager(monkeypatch, client, *controllers, **options):
    """A manager whose every request goes to `client`. Its controllers can watch nothing."""
    monkeypatch.setattr("rbln_operator.runtime._manager.Client", lambda *_, **__: client)
    return Manager(*controllers, connection=CONNECTION, **options)


async def _turn():
    await asyncio.sleep(0)
