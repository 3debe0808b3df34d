"""Evicts for the requests that drain, and only for as long as each still asks for it."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from rbln_operator import Context, Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import Evictor, NodeDrain

from .api import NodeMaintenance, Phase
from .drain import Attempt
from .request import is_current, lacks_its_cordon, phase_of

STALE_CACHE_SECONDS = 2


class Drain(NamedTuple):
    request_uid: str
    attempt: Attempt
    evictor: Evictor


class _Round(NamedTuple):
    """Evictions that are being asked for, on the word of this request."""

    request: NodeMaintenance
    limit: asyncio.Timeout


class Evictions:
    def __init__(self) -> None:
        self._drains: dict[Key, Drain] = {}
        self._rounds: dict[Key, _Round] = {}

    def forget(self, key: Key) -> None:
        self._drains.pop(key, None)

    def drain_of(self, request: NodeMaintenance, node: Node | None) -> Drain | None:
        """A drain lasts through its attempts, or a pod that comes back would be evicted in each.

        An uncordon ends it: a pod that lands then has not found a way around the cordon.
        """
        spec, drain = request.spec.drain_spec, self._drains.pop(request.key, None)
        is_emptying = phase_of(request) in (Phase.WAIT, Phase.DRAINING)
        if spec is None or not is_emptying or lacks_its_cordon(request, node):
            return None
        if drain is None or drain.request_uid != request.uid:
            drain = Drain(request.uid, Attempt(spec), Evictor())
        self._drains[request.key] = drain
        return drain

    def begin(self, request: NodeMaintenance, attempt: Attempt) -> None:
        last = self._drains.get(request.key)
        evictor = last.evictor if last and last.attempt.spec == attempt.spec else Evictor()
        self._drains[request.key] = Drain(request.uid, attempt, evictor)

    async def evict(self, eviction: NodeDrain, request: NodeMaintenance, ctx: Context) -> None:
        if all(pod.terminating for pod in eviction.pods):
            return
        key = request.key
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                self._rounds[key] = _Round(request, limit)
                try:
                    if await _is_still_asked_for(request, ctx) and (drain := self._drains.get(key)):
                        attempt = drain.attempt.with_pods(eviction.pods)
                        self._drains[key] = drain._replace(attempt=attempt)
                        await drain.evictor.drain(ctx, key, eviction)
                        return
                finally:
                    self._rounds.pop(key, None)
        ctx.enqueue(key, after=STALE_CACHE_SECONDS)

    async def interrupt(self, key: Key, ctx: Context) -> None:
        """End a round at once if its request is deleted or edited, or its node is uncordoned."""
        if (running := self._rounds.get(key)) is None:
            return
        before, now = running.request, ctx.cache.get(NodeMaintenance, key)
        has_changed = now is None or now.generation != before.generation
        if has_changed or lacks_its_cordon(before, ctx.cache.get(Node, before.spec.node_name)):
            self._rounds.pop(key).limit.reschedule(0)


async def _is_still_asked_for(request: NodeMaintenance, ctx: Context) -> bool:
    """Read live, as a cache may not show a deletion, an edit or an uncordon yet."""
    node = await ctx.client.get(Node, request.spec.node_name)
    return not lacks_its_cordon(request, node) and await is_current(request, ctx.client)
