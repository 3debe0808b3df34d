"""On OpenShift, keeps a node's MachineConfigPool from rebooting it in mid-maintenance."""

import asyncio
from collections.abc import Iterable
from typing import Any

from rbln_operator import Client, Context, Controller, Index, Key, Resource, View, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import EMPTY, Manifest, UnknownKind, Unstructured, metadata_of
from rbln_operator.runtime import Backoff, Cache, Right, changed, content_changed

from .api import POOL_LABEL, POOL_PAUSED, NodeMaintenance, Phase
from .request import is_released, phase_of
from .steps import PoolFacts

_API_VERSION = "machineconfiguration.openshift.io/v1"
_DESIRED_CONFIG = "machineconfiguration.openshift.io/desiredConfig"
_MachineConfig = metadata_of(_API_VERSION, "MachineConfig")
_Infrastructure = Unstructured.of("config.openshift.io/v1", "Infrastructure")


class MachineConfigPool(Resource, api_version=_API_VERSION):
    paused: bool = False
    updating: bool = False

    @property
    def is_marked(self) -> bool:
        """If it is paused, that is our doing."""
        return self.annotations.get(POOL_PAUSED) == "true"

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        spec, status = raw.get("spec") or EMPTY, raw.get("status") or EMPTY
        wanted, applied = ((part.get("configuration") or EMPTY) for part in (spec, status))
        return {
            "paused": bool(spec.get("paused")),
            "updating": wanted.get("name") != applied.get("name"),
        }


def _pools_needed_by(request: NodeMaintenance) -> list[str]:
    """A request that is `Pending` again needs none. One that has lost its status still does."""
    name = request.labels.get(POOL_LABEL)
    has_let_go = phase_of(request) is Phase.PENDING or is_released(request)
    return [name] if name and not has_let_go else []


BY_POOL = Index(NodeMaintenance, _pools_needed_by)


async def has_machine_config_pools(client: Client) -> bool:
    """OpenShift has, unless its control plane is hosted. Any failure is raised, not guessed at."""
    try:
        await client.is_namespaced(MachineConfigPool)
        infrastructure = await client.get(_Infrastructure, "cluster")
    except UnknownKind:
        return False
    status = infrastructure.to_manifest().get("status") if infrastructure else None
    return (status or EMPTY).get("controlPlaneTopology") != "External"


async def unpause(client: Client, pool: MachineConfigPool) -> None:
    patch = {"metadata": {"annotations": {POOL_PAUSED: None}}, "spec": {"paused": False}}
    await client.patch(pool, patch, if_unchanged=True)


class Pools:
    """A pool is paused by us for as long as a request in progress has its name in a label."""

    def __init__(self) -> None:
        # Without the lock, a request could take a pool for paused while it is being unpaused.
        self._lock = asyncio.Lock()

    def controller(self) -> Controller:
        """For the pools of requests that have gone without unpausing them."""

        async def reconcile(pool: MachineConfigPool, ctx: Context) -> None:
            await self.settle(pool.name, ctx)

        def its_pool(request: NodeMaintenance, _: Cache) -> Iterable[Key]:
            return [Key("", name) for name in _pools_needed_by(request)]

        return Controller(
            MachineConfigPool,
            reconcile,
            name="maintenance-pools",
            when=content_changed,
            watches=[Watch(NodeMaintenance, its_pool, when=changed(_pools_needed_by))],
            reads=[BY_POOL],
            rights=[Right(MachineConfigPool, "patch"), Right(_MachineConfig, "get")],
            backoff=Backoff(longest=5),
        )

    async def pause_for(self, request: NodeMaintenance, node: Node, ctx: Context) -> PoolFacts:
        """Find the node's pool; once the request is labelled with it, pause it if that is safe."""
        if not (name := request.labels.get(POOL_LABEL)):
            return await _find_pool(node, ctx.client)
        await self.settle(name, ctx)
        if (pool := ctx.cache.get(MachineConfigPool, name)) is None:
            obstacle = "to exist"
        elif not pool.paused:
            obstacle = "to finish its update"
        elif not pool.is_marked:
            obstacle = "to be unpaused by whoever paused it"
        else:
            return PoolFacts(name=name)
        return PoolFacts(name=name, obstacle=f"MachineConfigPool {name} {obstacle}")

    async def settle(self, name: str, ctx: Context) -> None:
        async with self._lock:
            if (pool := ctx.cache.get(MachineConfigPool, name)) is None:
                return
            requests = ctx.cache.find(BY_POOL, name)
            if any(phase_of(request) is Phase.SCHEDULED for request in requests):
                if not (pool.paused or pool.updating):
                    mark = {"annotations": {POOL_PAUSED: "true"}}
                    patch = {"metadata": mark, "spec": {"paused": True}}
                    await ctx.client.patch(pool, patch, if_unchanged=True)
            elif pool.is_marked and not requests:
                live = await ctx.client.list(View(NodeMaintenance, labels=f"{POOL_LABEL}={name}"))
                if not any(map(_pools_needed_by, live)):
                    await unpause(ctx.client, pool)


async def _find_pool(node: Node, client: Client) -> PoolFacts:
    if not (rendered := node.annotations.get(_DESIRED_CONFIG)):
        return PoolFacts()  # no pool manages this node
    config = await client.get(_MachineConfig, rendered)
    for owner in config.owners if config else ():
        if owner.is_a(MachineConfigPool):
            return PoolFacts(name=owner.name)
    obstacle = f"MachineConfig {rendered[:253]} to exist and to belong to a MachineConfigPool"
    return PoolFacts(obstacle=obstacle, watched=False)
