"""Carries out one request's decisions. Whatever is remembered here only saves requests."""

import time
from contextlib import suppress

from attrs import evolve

from rbln_operator import Context, Key, Requeue
from rbln_operator.kinds import Node
from rbln_operator.kube import ApiError, Conflict, NotFound
from rbln_operator.nodes import (
    WORKLOADS,
    WORKLOADS_BY_NODE,
    Ledger,
    budgets_around,
    live_workloads,
    pod_names,
)

from .api import DRAIN_CLOCK, POOL_LABEL, NodeMaintenance, Phase, RequestStatus
from .config import Config
from .decide import PAST_THE_CORDON, decide
from .evictions import STALE_CACHE_SECONDS, Evictions
from .installation import Installation
from .pools import Pools
from .request import (
    BY_NODE,
    has_started,
    holder_of,
    holds_on,
    is_current,
    is_placed,
    is_released,
    is_wanted,
    phase_in,
    phase_of,
    request_of,
)
from .situation import in_phase, stamp
from .steps import AddOwner, BeginDrain, EditNode, Expire, Facts, PatchMetadata, SetStatus, Step

MOST_TOLD_PER_NODE = 10
"""If more requests were told who has their node, each turn would rewrite them all."""
_REQUOTE_SECONDS = 5
_LONGEST_QUOTE = 600


class Actor:
    def __init__(
        self, installation: Installation, pools: Pools | None, evictions: Evictions
    ) -> None:
        self._installation = installation
        self._pools = pools
        self._evictions = evictions
        self._quoted_at: dict[Key, float] = {}

    def forget(self, key: Key) -> None:
        self._evictions.forget(key)
        self._quoted_at.pop(key, None)

    async def advance(
        self, request: NodeMaintenance, config: Config, in_the_way: str | None, ctx: Context
    ) -> Requeue | None:
        """Take the request's next step. Whatever that changes brings the request up again."""
        try:
            facts = evolve(await self._observe(request, ctx), config=config, in_the_way=in_the_way)
            facts, step = await self._decide(facts, ctx)
            await self._take(step, facts, ctx)
        except ApiError as error:
            if not isinstance(error, Conflict | NotFound):
                await self._quote(error, request.key, ctx)
            raise
        self._quoted_at.pop(request.key, None)
        if isinstance(step, SetStatus) and step.until is not None:
            return Requeue(after=step.until - time.time(), priority=0)
        return None

    async def _quote(self, refusal: ApiError, key: Key, ctx: Context) -> None:
        """Put the refusal in the status, but seldom: each new wording would bring on a retry."""
        request, now = ctx.cache.get(NodeMaintenance, key), time.time()
        if request is None or now < self._quoted_at.get(key, 0) + _REQUOTE_SECONDS:
            return
        message = f"Waiting for the API server, which refuses the next step: {refusal}"
        status = in_phase(request, phase_of(request) or Phase.PENDING, message[:_LONGEST_QUOTE])
        with suppress(ApiError):  # the first refusal is the one to log
            await _report(request, status, ctx)
            self._quoted_at[key] = now

    async def _observe(self, request: NodeMaintenance, ctx: Context) -> Facts:
        cache, name, phase = ctx.cache, request.spec.node_name, phase_of(request)
        node, namespace = cache.get(Node, name), self._installation.namespace
        if node is None and has_started(request):
            node = await ctx.client.get(Node, name)  # the cache may only be behind
        is_crowded = cache.count(BY_NODE, name) > MOST_TOLD_PER_NODE
        facts = Facts(request=request, node=node, now=time.time(), is_crowded=is_crowded)
        facts = self._with_node(facts, node, ctx)

        if self._pools and node and phase is Phase.SCHEDULED and is_wanted(request):
            facts = evolve(facts, pool=await self._pools.pause_for(request, node, ctx))
        elif self._pools and is_released(request) and POOL_LABEL in request.labels:
            await self._pools.settle(request.labels[POOL_LABEL], ctx)

        if phase in PAST_THE_CORDON:
            own = cache.get(WORKLOADS, Key(namespace, self._installation.own_pod))
            facts = evolve(
                facts,
                pods=tuple(cache.find(WORKLOADS_BY_NODE, name)),
                own_controller=own.controller.uid if own and own.controller else "",
            )
        if (drain := self._evictions.drain_of(request, node)) is None:
            return facts
        return evolve(
            facts,
            budgets=budgets_around(cache, facts.pods),
            attempt=drain.attempt,
            refusals=dict(drain.evictor.refusals),
            awaits_return=drain.evictor.awaits_return(facts.pods),
        )

    def _with_node(self, facts: Facts, node: Node | None, ctx: Context) -> Facts:
        """Add the node; if it lacks the request's hold, also the ledger and any rivals."""
        if node is None or not has_started(facts.request) or is_placed(facts.request, node):
            return evolve(facts, node=node)
        ledger = Ledger.read(ctx.cache, self._installation.namespace)
        rivals = any(_is_of_a_request(hold, ctx) for hold in holds_on(node))
        return evolve(facts, node=node, ledger=ledger, rivals=rivals)

    async def _decide(self, facts: Facts, ctx: Context) -> tuple[Facts, Step]:
        """Decide, and again on a live read of whatever a cache cannot vouch for."""
        request = facts.request
        step = decide(facts, self._installation)
        if facts.node and isinstance(step, SetStatus) and _rests_on_the_node(request, step.status):
            node = await ctx.client.get(Node, request.spec.node_name)
            if node != facts.node:
                ctx.enqueue(request.key, after=STALE_CACHE_SECONDS)
                facts = self._with_node(facts, node, ctx)
                step = decide(facts, self._installation)
        if isinstance(step, BeginDrain) or (isinstance(step, SetStatus) and step.trusts_pods):
            live = await live_workloads(ctx, request.spec.node_name)
            if {pod.uid for pod in live} - {pod.uid for pod in facts.pods}:
                # If such a pod is gone before the cache has seen it, no event will say so.
                ctx.enqueue(request.key, after=STALE_CACHE_SECONDS)
            facts = evolve(facts, pods=tuple(live))
            step = decide(facts, self._installation)
        return facts, step

    async def _take(self, step: Step, facts: Facts, ctx: Context) -> None:
        request = facts.request
        match step:
            case PatchMetadata(metadata):
                await ctx.client.patch(request, {"metadata": metadata}, if_unchanged=True)
            case AddOwner(node):
                await _add_owner(request, node, ctx)
            case EditNode(node, edit):
                # A hold that is put back has no slot, so its request must not have ended.
                if is_placed(request, node) or await is_current(request, ctx.client):
                    await edit.write(ctx.client, node)
            case Expire():
                # On condition, as the requestor may just have reported a failure.
                await ctx.client.delete(request, if_unchanged=True)
                ctx.events.normal(request, "Expired", "maxNodeMaintenanceTimeSeconds has passed")
            case BeginDrain(status, attempt, failure):
                request = await _report(request, status, ctx)
                clock = stamp(DRAIN_CLOCK, facts.now).metadata
                await ctx.client.patch(request, {"metadata": clock}, if_unchanged=True)
                self._evictions.begin(request, attempt)
                if not ctx.client.dry_run:
                    ctx.enqueue(request.key)  # neither write need have changed anything
                if failure:
                    ctx.events.warning(request, "DrainAttemptFailed", failure)
            case SetStatus():
                request = await _report(request, step.status, ctx)
                if step.staying:
                    names = pod_names(step.staying)
                    message = f"The filters match DaemonSet or static pods, which stay: {names}"
                    ctx.events.warning(request, "PodsNotEvicted", message)
                if step.evict:
                    await self._evictions.evict(step.evict, request, ctx)


def _is_of_a_request(hold: str, ctx: Context) -> bool:
    key = request_of(hold)
    request = ctx.cache.get(NodeMaintenance, key) if key else None
    return request is not None and holder_of(request) == hold


def _rests_on_the_node(request: NodeMaintenance, status: RequestStatus) -> bool:
    """Whether the phase is about to change in a way that the node's cordon or holders decide."""
    before, after = phase_of(request), phase_in(status)
    if not has_started(request) or after is before or not is_wanted(request):
        return False
    return before in PAST_THE_CORDON or after is Phase.PENDING


async def _report(request: NodeMaintenance, status: RequestStatus, ctx: Context) -> NodeMaintenance:
    if status != request.status:  # NVIDIA's CRD drops the field, so it alone causes no write
        status = evolve(status, observed_generation=request.generation)
    written = await ctx.set_status(request, status)
    if (phase := phase_of(written)) and phase is not phase_of(request):
        ctx.log.info("Request changed phase", node=request.spec.node_name, phase=phase)
        ctx.events.normal(written, "ConditionChanged", phase.value)
    return written


async def _add_owner(request: NodeMaintenance, node: Node, ctx: Context) -> None:
    """The node is appended, because we keep too little of the other owners to write them back."""
    owner = {"apiVersion": node.api_version, "kind": node.kind, "name": node.name, "uid": node.uid}
    path = "/metadata/ownerReferences"
    where = {"path": f"{path}/-", "value": owner}
    addition = {"op": "add", **(where if request.owners else {"path": path, "value": [owner]})}
    await ctx.client.patch(request, [addition], style="json", if_unchanged=True)
