"""Lifts the holds whose requests have gone without giving their nodes back."""

from collections.abc import Iterable

from rbln_operator import Context, Controller, Key, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import metadata_of
from rbln_operator.runtime import Backoff, Cache, Right, changed

from .api import NodeMaintenance
from .installation import Installation
from .request import (
    STARTED_BY_NODE,
    has_started,
    holder_of,
    holds_on,
    is_over,
    is_placed,
    is_released,
    request_of,
)

# Metadata can be read even of a request whose spec or status cannot.
_AnyRequest = metadata_of(NodeMaintenance.api_version, NodeMaintenance.kind)


def abandoned_holds_controller(installation: Installation) -> Controller:
    async def lift(node: Node, ctx: Context) -> None:
        if any(not is_placed(each, node) for each in _at_work(node, ctx.cache)):
            return  # it is about to list itself again, and must find its cordon in place
        abandoned = [each for each in sorted(holds_on(node)) if await _is_abandoned(each, ctx)]
        if abandoned:
            await installation.released(node, abandoned).write(ctx.client, node)
            ctx.log.info("Lifted holds whose requests are gone", node=node.name, holds=abandoned)

    return Controller(
        Node,
        lift,
        name="maintenance-holds",
        when=changed(holds_on),
        watches=[Watch(NodeMaintenance, _its_node, when=changed(_standing))],
        reads=[STARTED_BY_NODE],
        rights=[Right(Node, "patch")],
        backoff=Backoff(longest=5),
    )


async def _is_abandoned(holder: str, ctx: Context) -> bool:
    if (key := request_of(holder)) is None:
        return True
    if (request := ctx.cache.get(NodeMaintenance, key)) and holder_of(request) == holder:
        return is_over(request) and not has_started(request)  # Ready goes before the cordon
    # A cache that lacks the request may only be behind, and somebody may be at work on the node.
    live = await ctx.client.get(_AnyRequest, key)
    return live is None or holder_of(live) != holder or is_over(live)


def _at_work(node: Node, cache: Cache) -> list[NodeMaintenance]:
    return [each for each in cache.find(STARTED_BY_NODE, node.name) if not is_released(each)]


def _standing(request: NodeMaintenance) -> object:
    return is_over(request), is_released(request), has_started(request)


def _its_node(request: NodeMaintenance, _: Cache) -> Iterable[Key]:
    return (Key("", request.spec.node_name),)
