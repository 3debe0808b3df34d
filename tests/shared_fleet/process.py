"""An operator's process: the real runners, queues and stores, wired as `Manager` wires them."""

from collections import defaultdict
from random import Random

from attrs import Factory, define

from rbln_operator import Context
from rbln_operator.kube._writing import Hooks
from rbln_operator.runtime._cache import Informers
from rbln_operator.runtime._queue import WorkQueue
from rbln_operator.runtime._runner import Runner, declare
from rbln_operator.runtime._tasks import Tasks
from tests.shared_fleet.network import CLUSTER_SCOPED, RECONCILE, ModelClient, WatchStream
from tests.shared_fleet.operators import controllers_of

_UNUSED_RANDOM = Random(0)


@define
class Reconcile:
    """One run of a reconciler, and what it could know. Checks allow for that much and no more."""

    process: "Process"
    holder: str
    time: float
    began: int
    behind: dict
    """By kind, the revision that a lagging watch had reached when the run began."""
    read: dict = Factory(dict)
    """By kind, the revision of the run's latest live read."""

    def cached(self, kind):
        """The oldest revision that the cache may have shown."""
        return self.behind.get(kind, self.began)

    def checked(self, kind):
        """The revision after which not even a live read could have seen a change."""
        return self.read.get(kind, self.began)

    def __str__(self):
        return f"{self.holder}#{self.process.name}"


class Process(Hooks):
    """It leads from its start to its end. The Lease is left out, so two may lead at once."""

    def __init__(self, world, holders, name):
        self.holders, self.name = holders, name
        self._world = world
        self._tasks = Tasks(world.end)
        client = ModelClient(world, self, hooks=self)
        self._informers = informers = Informers(client, _UNUSED_RANDOM)
        self._runners = []
        for holder in holders:
            for controller in controllers_of(
                holder, has_driver_kind=holder in world.with_driver_kind
            ):
                controller._reconcile = self._attributed(controller._reconcile, holder)
                declare(controller, informers)
                metrics = _NoMetrics()
                ctx = Context(
                    name=controller.name,
                    informers=informers,
                    client=client,
                    events=_Events(world),
                    metrics=metrics,
                    queue=WorkQueue(controller.name, backoff=controller._backoff, metrics=metrics),
                    tasks=self._tasks,
                )
                self._runners.append(Runner(controller, ctx))
        for each in informers:
            each.feed.namespaced = each.store.view.kind.kind not in CLUSTER_SCOPED
        dice = world.dice["watches", name]
        self.watches = [WatchStream(world.server, each.store, dice) for each in informers]
        self._watches_of = defaultdict(list)
        for watch in self.watches:
            self._watches_of[watch.kind].append(watch)
        world.server.listeners.append(self._offer)
        self._tasks.start(self._start(), "start-up")

    def kill(self):
        self._world.server.listeners.remove(self._offer)
        for each in (*self.watches, *self._runners):
            each.close()
        self._tasks.cancel()

    def stored(self, raw):
        return self._informers.wrote(raw)

    def removed(self, api_version, kind, key, uid):
        self._informers.removed(api_version, kind, key, uid)

    async def _start(self):
        for runner in self._runners:
            await runner.start(self._tasks)

    def _offer(self, write):
        for watch in self._watches_of[write.kind]:
            watch.offer(write)

    def _attributed(self, reconcile, holder):
        async def run(key, ctx):
            self._world.count_reconcile()
            behind = {}
            for watch in self.watches:
                if (revision := watch.stuck_at) is not None:
                    behind[watch.kind] = min(revision, behind.get(watch.kind, revision))
            time, revision = self._world.loop.time(), self._world.server.revision
            RECONCILE.set(Reconcile(self, holder, time, revision, behind))
            return await reconcile(key, ctx)

        return run


class _Events:
    """An Event is not stored, but counts as a request."""

    def __init__(self, world):
        self._world = world

    def normal(self, obj, reason, message):
        self._world.requests.append((RECONCILE.get(), f"the event {reason} about {obj.name}"))

    warning = normal


class _NoMetrics:
    """Real metrics would cost more than the reconciles that they count."""

    def __getattr__(self, name):
        return self

    def _ignore(self, *_):
        return self

    labels = inc = observe = set = set_function = counter = _ignore
