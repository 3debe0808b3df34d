"""Carries out one request's decisions. Whatever is remembered here only saves requests."""

import time
from typing import NamedTuple

from attrs import evolve

from rbln_operator import Context, Key, Requeue
from rbln_operator.kinds import Node
from rbln_operator.nodes import (
    WORKLOADS_BY_NODE,
    Evictor,
    budgets_around,
    live_workloads,
    pod_names,
)

from .api import DRAIN_CLOCK, POOL_LABEL, NodeMaintenance, Phase, RequestStatus
from .config import Config
from .decide import decide, stamp
from .drain import Attempt
from .installation import Installation
from .pools import Pools
from .request import has_started, holder_of, holds_on, is_released, is_wanted, phase_of
from .steps import AddOwner, BeginDrain, EditNode, Expire, Facts, PatchMetadata, SetStatus, Step

_STALE_CACHE_SECONDS = 2


class _Drain(NamedTuple):
    request_uid: str
    attempt: Attempt
    evictor: Evictor


class Actor:
    def __init__(self, installation: Installation, pools: Pools | None) -> None:
        self._installation = installation
        self._pools = pools
        self._drains: dict[Key, _Drain] = {}

    def forget(self, key: Key) -> None:
        self._drains.pop(key, None)

    async def advance(
        self, request: NodeMaintenance, config: Config, in_the_way: str | None, ctx: Context
    ) -> Requeue | None:
        """Take the request's next step. Whatever that changes brings the request up again."""
        facts = evolve(await self._observe(request, ctx), config=config, in_the_way=in_the_way)
        step = decide(facts, self._installation)
        if isinstance(step, BeginDrain) or (isinstance(step, SetStatus) and step.trusts_pods):
            live = await live_workloads(ctx, request.spec.node_name)
            if {pod.uid for pod in live} - {pod.uid for pod in facts.pods}:
                # If such a pod is gone before the cache has seen it, no event will say so.
                ctx.enqueue(request.key, after=_STALE_CACHE_SECONDS)
            facts = evolve(facts, pods=tuple(live))
            step = decide(facts, self._installation)
        await self._take(step, facts, ctx)
        if isinstance(step, SetStatus) and step.until is not None:
            return Requeue(after=step.until - time.time(), priority=0)
        return None

    async def _observe(self, request: NodeMaintenance, ctx: Context) -> Facts:
        name, phase = request.spec.node_name, phase_of(request)
        node = ctx.cache.get(Node, name)
        if node is None and has_started(request):
            node = await ctx.client.get(Node, name)  # the cache may only be behind
        facts = Facts(request=request, node=node, now=time.time())

        if self._pools and node and phase is Phase.SCHEDULED and is_wanted(request):
            facts = evolve(facts, pool=await self._pools.pause_for(request, node, ctx))
        elif self._pools and is_released(request) and POOL_LABEL in request.labels:
            await self._pools.settle(request.labels[POOL_LABEL], ctx)

        if phase in (Phase.WAIT, Phase.DRAINING):
            facts = evolve(facts, pods=tuple(ctx.cache.find(WORKLOADS_BY_NODE, name)))
        if phase is not Phase.DRAINING or request.spec.drain_spec is None:
            self.forget(request.key)
            return facts
        drain = self._drains.get(request.key)
        if drain is None or drain.request_uid != request.uid:
            drain = _Drain(request.uid, Attempt(request.spec.drain_spec), Evictor())
            self._drains[request.key] = drain
        budgets, refusals = budgets_around(ctx.cache, facts.pods), dict(drain.evictor.refusals)
        return evolve(facts, budgets=budgets, attempt=drain.attempt, refusals=refusals)

    async def _take(self, step: Step, facts: Facts, ctx: Context) -> None:
        request = facts.request
        match step:
            case PatchMetadata(metadata):
                await ctx.client.patch(request, {"metadata": metadata}, if_unchanged=True)
            case AddOwner(node):
                await _add_owner(request, node, ctx)
            case EditNode(node, edit):
                if holder_of(request) in holds_on(node) or await _is_current(request, ctx):
                    await edit.write(ctx.client, node)
            case Expire():
                # On condition, as the requestor may just have reported a failure.
                await ctx.client.delete(request, if_unchanged=True)
                ctx.events.normal(request, "Expired", "maxNodeMaintenanceTimeSeconds has passed")
            case BeginDrain(status, attempt, failure):
                request = await _report(request, status, ctx)
                clock = stamp(DRAIN_CLOCK, facts.now).metadata
                await ctx.client.patch(request, {"metadata": clock}, if_unchanged=True)
                self._drains[request.key] = _Drain(request.uid, attempt, Evictor())
                if not ctx.client.dry_run:
                    ctx.enqueue(request.key)  # neither write need have changed anything
                if failure:
                    ctx.events.warning(request, "DrainAttemptFailed", failure)
            case SetStatus():
                await _report(request, step.status, ctx)
                if step.staying:
                    names = pod_names(step.staying)
                    message = f"The filters match DaemonSet or static pods, which stay: {names}"
                    ctx.events.warning(request, "PodsNotEvicted", message)
                if step.evict:
                    drain = self._drains[request.key]
                    attempt = drain.attempt.with_pods(step.evict.pods)
                    self._drains[request.key] = drain._replace(attempt=attempt)
                    await drain.evictor.drain(ctx, request.key, step.evict)


async def _report(request: NodeMaintenance, status: RequestStatus, ctx: Context) -> NodeMaintenance:
    written = await ctx.set_status(request, status)
    if (phase := phase_of(written)) and phase is not phase_of(request):
        ctx.log.info("Request changed phase", node=request.spec.node_name, phase=phase)
        ctx.events.normal(written, "ConditionChanged", phase.value)
    return written


async def _is_current(request: NodeMaintenance, ctx: Context) -> bool:
    """A hold that is put back has no slot, so it must not be for a request that has ended."""
    live = await ctx.client.get(NodeMaintenance, request.key)
    return live is not None and live.resource_version == request.resource_version


async def _add_owner(request: NodeMaintenance, node: Node, ctx: Context) -> None:
    """Appended, because we keep too little of the other owners to write them back."""
    owner = {"apiVersion": node.api_version, "kind": node.kind, "name": node.name, "uid": node.uid}
    path = "/metadata/ownerReferences"
    where = {"path": f"{path}/-", "value": owner}
    addition = {"op": "add", **(where if request.owners else {"path": path, "value": [owner]})}
    await ctx.client.patch(request, [addition], style="json", if_unchanged=True)
