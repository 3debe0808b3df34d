"""Lifts the holds whose requests have gone without giving their nodes back."""

from collections.abc import Iterable

from rbln_operator import Context, Controller, Key, Resource, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import metadata_of
from rbln_operator.runtime import Backoff, Cache, changed

from .api import NodeMaintenance
from .installation import Installation
from .request import holder_of, holds_on, is_over, request_of

# Metadata can be read even of a request whose spec or status cannot.
_AnyRequest = metadata_of(NodeMaintenance.api_version, NodeMaintenance.kind)


def abandoned_holds_controller(installation: Installation) -> Controller:
    async def lift(node: Node, ctx: Context) -> None:
        abandoned = [each for each in sorted(holds_on(node)) if await _is_abandoned(each, ctx)]
        if abandoned:
            await installation.released(node, abandoned).write(ctx.client, node)
            ctx.log.info("Lifted holds whose requests are gone", node=node.name, holds=abandoned)

    return Controller(
        Node,
        lift,
        name="maintenance-holds",
        when=changed(holds_on),
        watches=[Watch(NodeMaintenance, _its_node, when=changed(is_over))],
        backoff=Backoff(longest=5),
    )


async def _is_abandoned(holder: str, ctx: Context) -> bool:
    def stands_behind_it(request: Resource | None) -> bool:
        return request is not None and holder_of(request) == holder and not is_over(request)

    if (key := request_of(holder)) is None:
        return True
    # A cache that lacks the request may only be behind, and somebody may be at work on the node.
    return not (
        stands_behind_it(ctx.cache.get(NodeMaintenance, key))
        or stands_behind_it(await ctx.client.get(_AnyRequest, key))
    )


def _its_node(request: NodeMaintenance, _: Cache) -> Iterable[Key]:
    return (Key("", request.spec.node_name),)
