"""What lies between an operator and the server: its requests and its watches, with their faults."""

import asyncio
from collections import deque
from contextvars import ContextVar
from random import Random

import orjson
from attrs import define

from rbln_operator import Client
from rbln_operator.kube import ApiError, ConnectionFailed
from rbln_operator.kube._discovery import Endpoint
from rbln_operator.kube._resource import key_of
from tests.shared_fleet.server import Request, at_revision, selection

RECONCILE = ContextVar("the reconcile that is running")
CLUSTER_SCOPED = ("Node", "Policy", "Driver", "ResourceSlice")
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_DELAY, _LATE_LANDING = 8, 20


@define
class Rates:
    """For each fault, the share of requests that meet it."""

    delayed: float = 0
    lost: float = 0
    answer_lost: float = 0
    lands_after_its_timeout: float = 0
    crash: float = 0
    heartbeat: float = 0
    """The node that is written gets a new resource version just before."""

    @property
    def longest_delay(self):
        """Of a request and its answer."""
        late = _LATE_LANDING if self.lands_after_its_timeout else 0
        return late + (2 * _DELAY if self.delayed else 0.1)


class Dice(dict):
    """A stream of random numbers for each name.

    With one stream for all, the order in which a set of strings is walked would change what a
    seed does, and so would every request that the product adds or saves.
    """

    def __init__(self, seed):
        self._seed = seed

    def __missing__(self, name):
        self[name] = stream = Random(f"{self._seed} {name}")
        return stream


class ModelClient(Client):
    """The real client, down to where it would open a connection."""

    def __init__(self, world, process, hooks):
        self.dry_run, self.field_manager, self._hooks = False, process.name, hooks
        self._transport = self._discovery = _Transport(world, process)


class _Transport:
    def __init__(self, world, process):
        self._world, self._process = world, process
        self._loop = asyncio.get_running_loop()

    async def endpoint(self, api_version, kind):
        return Endpoint("", kind, kind, kind not in CLUSTER_SCOPED)

    async def request(self, method, path, *, query=None, body=None, content_type="", **_):
        request = _parsed(method, path, query or {}, body and orjson.loads(body))
        if "apply" in content_type:
            request = request._replace(verb="apply")
        world, rates = self._world, self._world.rates
        dice = world.dice[request.by.holder, request.kind, request.name]
        answer = self._loop.create_future()
        world.sent(request)

        def meets(rate):
            return dice.random() < rate

        way = dice.uniform(0.1, _DELAY) if meets(rates.delayed) else dice.uniform(0.002, 0.03)
        if meets(rates.lost):
            self._loop.call_later(way, self._cut, request, answer, "is lost")
        else:
            if meets(rates.lands_after_its_timeout):
                self._loop.call_later(way, self._cut, request, answer, "times out, and travels on")
                way += dice.uniform(0.1, _LATE_LANDING)
            # A timer and not this task makes the request land, so that it outlives a crash.
            self._loop.call_later(way, self._land, request, answer, dice)
        if meets(rates.crash):
            self._loop.call_later(way * dice.choice([0.5, 1.001]), world.crash, self._process)
        return await answer

    def _land(self, request, answer, dice):
        world, rates = self._world, self._world.rates
        if request.kind == "Node" and dice.random() < rates.heartbeat:
            world.cluster.heartbeat(request.name)
        if request.verb in ("get", "list"):
            request.by.read[request.kind] = world.server.revision
        try:
            outcome = orjson.dumps(world.server.answer(request))
        except ApiError as error:
            world.trace.note(request.by, request, "is refused:", error)
            outcome = error
        if dice.random() < rates.answer_lost:
            self._cut(request, answer, "has landed, but its answer is lost")
        elif dice.random() < rates.delayed:
            self._loop.call_later(dice.uniform(0.1, _DELAY), _settle, answer, outcome)
        else:
            _settle(answer, outcome)

    def _cut(self, request, answer, how):
        self._world.trace.note(request.by, request, how)
        _settle(answer, ConnectionFailed("no answer came"))


def _settle(answer, outcome):
    if answer.done():
        return
    if isinstance(outcome, Exception):
        answer.set_exception(outcome)
    else:
        answer.set_result(outcome)


def _parsed(method, path, query, body):
    parts, namespace = path.split("/")[1:], ""
    if parts[0] == "namespaces":
        _, namespace, *parts = parts
    kind, name, subresource = (*parts, "", "")[:3]
    verb = _VERBS[method]
    if subresource == "eviction":
        verb, subresource = "evict", ""
    elif verb == "create":
        name = body["metadata"].get("name") or body["metadata"]["generateName"]
    elif not name:
        verb = "list"
    return Request(verb, kind, namespace, name, subresource, query, body, RECONCILE.get())


class WatchStream:
    """Stands in for the reflector of one store. Events come in order, but as late as it likes."""

    def __init__(self, server, store, dice):
        view = store.view
        self.kind = view.kind.kind
        self.lag = 0
        """The most seconds that an event takes, beyond the usual moment."""
        self._server, self._store, self._dice = server, store, dice
        self._contains = selection(view.namespace, view.labels, view.fields)
        self._loop = asyncio.get_running_loop()
        self._pending = deque()
        self._timer = None
        self.relist()

    def __str__(self):
        return str(self._store.view)

    @property
    def stuck_at(self):
        """The revision up to which the store is complete, or None if it lacks nothing."""
        return self._pending[0][1] - 1 if self._pending else None

    def relist(self):
        """As after a 410: the events that were under way are never seen."""
        self.close()
        store, objects = self._store, filter(self._contains, self._server.all(self.kind))
        store.begin_list()
        listed = {key_of(obj): store.project(obj) for obj in objects}
        store.replace(listed, str(self._server.revision))

    def close(self):
        self._pending.clear()
        if self._timer:
            self._timer.cancel()

    def offer(self, write):
        if write.new and self._contains(write.new):
            obj, deleted = write.new, False
        elif write.old and self._contains(write.old):
            obj, deleted = at_revision(write.old, write.revision), True
        else:
            return
        due = self._loop.time() + 0.001 + self._dice.random() * (self.lag + 0.02)
        self._pending.append((due, write.revision, obj, deleted))
        if len(self._pending) == 1:
            self._timer = self._loop.call_at(due, self._deliver)

    def _deliver(self):
        _, _, obj, deleted = self._pending.popleft()
        self._store.observe(obj, deleted=deleted)
        if self._pending:
            self._timer = self._loop.call_at(self._pending[0][0], self._deliver)
