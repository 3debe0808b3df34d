"""What the RBLN operator objects to, and leaves behind besides the engine's holds."""

from collections.abc import Set
from functools import partial

from rbln_operator import Client
from rbln_operator.commands import AcceleratorLifecycle, Chore, list_if_served
from rbln_operator.kinds import Node
from rbln_operator.kube import metadata_of
from rbln_operator.nodes import Edit

from . import KINDS, names, placement, release_change, switch
from .driver.pools import PLATFORM
from .driver.routing import TIE
from .keys import KEYS

_NOTES = (names.UPGRADE_ENABLED, placement.NEXT, TIE, f"rbln-operator/{names.WARNER}")
# We set no finalizer. An early build of the vendor's operator set this one.
_FINALIZER = "rebellions.ai/clusterpolicy-cleanup"


class RblnLifecycle(AcceleratorLifecycle):
    def __init__(self) -> None:
        labels = [names.NPU_PRESENT, names.OWNER, names.POOL, names.RUNTIME]
        super().__init__(KEYS, _NOTES, labels=labels)

    def is_upgraded(self, node: Node) -> bool:
        return node.annotations.get(names.UPGRADE_ENABLED) == "true"

    async def objections(self, client: Client) -> list[str]:
        return await switch.objections(client) or await release_change.objections(client)

    async def chores(self, client: Client) -> list[Chore]:
        # The vendor's operator rewrites a DaemonSet only if this hash is not the one it expects.
        # Ours may be, and our selector would then stay.
        unstamp = {"metadata": {"annotations": {names.TEMPLATE_HASH: None}}}
        what = f"remove the annotation {names.TEMPLATE_HASH}"
        stamped = [
            Chore(each, what, partial(client.patch, each, unstamp))
            for each in await client.list(switch.DRIVER_SETS)
            if names.POOL in each.node_selector and names.TEMPLATE_HASH in each.annotations
        ]
        what = f"remove the finalizer {_FINALIZER}"
        finalized = [
            Chore(each, what, partial(client.remove_finalizer, each, _FINALIZER))
            for kind in KINDS
            for each in await list_if_served(client, metadata_of(kind.api_version, kind.kind))
            if _FINALIZER in each.finalizers
        ]
        return stamped + await super().chores(client) + finalized

    def release(self, node: Node, selected: Set[str]) -> Edit:
        # Any other value of a deploy label is an administrator's choice.
        deployed = [
            key
            for key, value in node.labels.items()
            if key.startswith(names.DEPLOY) and key != names.DEPLOY_SKIP
            if value in ("true", names.PAUSED)
        ]
        labels = dict.fromkeys(deployed)
        notes = {} if names.POOL in selected else {PLATFORM: None}
        return super().release(node, selected) | Edit(labels=labels, annotations=notes)
