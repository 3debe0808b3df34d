"""The controller of RBLNDrivers: shared objects, a DaemonSet for each pool, and the status."""

import asyncio
from collections.abc import Iterable, Iterator

from attrs import Factory, define, evolve

from rbln_operator import Context, Controller, Index, Key, View, Watch
from rbln_operator.kinds import ConfigMap, DaemonSet, Node, Pod, Secret
from rbln_operator.kube import Conflict, KubeError, find_condition
from rbln_operator.rollout import Rollback
from rbln_operator.runtime import Cache, Pace, Right, changed, generation_changed

from .. import names
from ..api.policy import PolicySpec
from ..counting import counted
from ..installation import Installation
from ..stored import StoredPolicy, usable_policy
from ..upgrade import Npu
from . import fleet, manifests, status
from .backlog import Backlog
from .images import Finding, ImageChecks
from .instance import Instance, driver_sets, every_instance, instances_of, named_instance
from .objects import WORKERS, DaemonSets, NameTaken, Shared, check_name, view_of
from .pools import POOL_OF_POD, Pool, driver_image
from .revision import PodInputs, read_aliases, revision_of
from .router import routing_input
from .routing import Route
from .status import Nodes, PoolReport, Snapshot
from .takeover import Takeover, aliases_of_orphans, is_foreign

_PATIENCE_SECONDS = 30
"""How long a Ready condition may stand while a step is outstanding, before it names that step."""


@define
class _Pass:
    """One reconcile, and what it has learnt so far."""

    ctx: Context
    instance: Instance
    """With the spec to render, which during a rollback is not the user's."""
    policy: PolicySpec
    pools: list[PoolReport] = Factory(list)
    failures: list[Exception] = Factory(list)


class Reconciler:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._manifests = manifests.shared(installation)
        self._shared = Shared(map(view_of, self._manifests))
        self._rds_config = View(
            ConfigMap,
            namespace=installation.namespace,
            fields=f"metadata.name={manifests.RDS_CONFIG}",
        )
        self._shared_rds = Shared([self._rds_config])
        self._pods_by_digest = Index(installation.pods, _pool_and_digest)
        self._images = ImageChecks(installation.namespace)
        self._daemon_sets = DaemonSets(installation.daemon_sets)
        self._takeover = Takeover()
        self._rollback = Rollback(Npu(installation))
        self._backlog = Backlog(installation)
        self._waiting_since: dict[Key, float] = {}

    def controller(self) -> Controller:
        installation, after = self._installation, Pace.for_status()
        pull_secrets = View(Secret, namespace=installation.namespace)
        return Controller(
            Instance,
            counted("driver", self._reconcile),
            name="rblndriver",
            when=changed(_what_others_write),
            watches=[
                Watch(StoredPolicy, every_instance, when=generation_changed),
                Watch(Node, self._concerned_with, when=changed(routing_input), after=after),
                Watch(installation.daemon_sets, instances_of, after=after),
                *installation.tainted.watches(named_instance, after),
                *self._rollback.watches(after),
                *self._shared_rds.watches(),
                *self._shared.watches(),
            ],
            reads=[
                *fleet.INDEXES,
                installation.pods_by_node,
                installation.driver_sets,
                *installation.tainted.reads,
                self._pods_by_digest,
                *self._rollback.reads,
            ],
            rights=[
                Right(installation.daemon_sets, "create patch delete"),
                Right(self._rds_config, "delete"),
                Right(Instance, "update", subresource="finalizers"),
                *([Right(pull_secrets, "get")] if installation.image_check else []),
                *self._rollback.rights,
                *self._shared_rds.rights(),
                *self._shared.rights(),
            ],
            gone=self._forget,
            workers=WORKERS,
        )

    async def _forget(self, key: Key, _: Context) -> None:
        self._backlog.forget(key)
        self._waiting_since.pop(key, None)

    async def _reconcile(self, instance: Instance, ctx: Context) -> None:
        if instance.terminating:
            return
        policy = usable_policy(ctx.cache)
        if policy is None or instance.problem:
            await self._report(ctx, Snapshot(instance=instance, has_policy=policy is not None))
            await self._keep_on_delete(ctx, instance)
            return
        work = _Pass(ctx, instance, policy.spec)
        try:
            await self._keep_on_delete(ctx, instance)
            work.instance = await self._rollback.choose(instance, policy.spec.upgrades, ctx)
            await self._shared.keep(ctx, instance, self._manifests)
            await self._keep_rds_config(work)
            await self._keep_pools(work)
        except KubeError as error:
            work.failures.append(error)
        # A lost race is no failure to report: the retry wins it.
        if not any(isinstance(failure, Conflict) for failure in work.failures):
            # In this order, or a node that is routed in between would be missing from both.
            unrouted = await self._backlog.unrouted(ctx.cache, instance, policy)
            await self._report(ctx, evolve(self._observe(work), unrouted=unrouted))
        for failure in work.failures:
            if isinstance(failure, KubeError):
                raise failure

    # Acting.

    async def _keep_on_delete(self, ctx: Context, instance: Instance) -> None:
        """Restore `OnDelete`, also where nothing else is written, as while an image is missing."""
        for each in driver_sets(ctx.cache, self._installation, instance.name):
            if each.update_strategy != "OnDelete":
                await ctx.client.patch(each, {"spec": {"updateStrategy": {"type": "OnDelete"}}})

    async def _keep_rds_config(self, work: _Pass) -> None:
        ctx, rds, namespace = work.ctx, work.policy.rds, self._installation.namespace
        existing = ctx.cache.get(self._rds_config, Key(namespace, manifests.RDS_CONFIG))
        if rds and rds.enabled:
            wanted = manifests.rds_config(rds, namespace)
            # An apply would keep another writer's keys, and the disks in them get formatted.
            if existing and (extra := existing.data.keys() - wanted["data"].keys()):
                await ctx.client.patch(existing, {"data": dict.fromkeys(extra)})
            await self._shared_rds.keep(ctx, work.instance, [wanted])
        elif existing:
            # Without it, an RDS pod that restarts would choose disks by itself.
            pools = map(fleet.pool_of, ctx.cache.all(self._installation.daemon_sets))
            if not any(pool and pool.rds for pool in pools):
                await ctx.client.delete(existing)

    async def _keep_pools(self, work: _Pass) -> None:
        ctx, instance = work.ctx, work.instance
        pools = {pool.name: pool for pool in fleet.wanted_pools(ctx.cache, instance.name)}
        pod_inputs = {
            name: PodInputs.of(instance.spec, work.policy, p) for name, p in pools.items()
        }
        untaken = {}
        for each in driver_sets(ctx.cache, self._installation, instance.name):
            if is_foreign(each) and not each.terminating:
                inputs = pod_inputs.get(each.labels.get(POOL_OF_POD, ""))
                try:
                    wait = await self._takeover.adopt(ctx, instance, each, inputs)
                except KubeError as error:
                    work.failures.append(error)
                    wait = "it could not be taken over"
                if wait:
                    untaken[each.name] = wait

        for name, pool in pools.items():
            try:
                work.pools.append(await self._keep_pool(work, pool, pod_inputs[name], untaken))
            except (KubeError, NameTaken) as error:
                work.failures.append(error)

        is_troubled = ctx.cache.count(fleet.WITHOUT_FAMILY, instance.name)
        if not is_troubled and not any(pool.missing for pool in work.pools):
            for each in driver_sets(ctx.cache, self._installation, instance.name):
                if self._is_stale(ctx.cache, instance.name, each):
                    await self._daemon_sets.delete(ctx, each)

    def _is_stale(self, cache: Cache, owner: str, daemon_set: DaemonSet) -> bool:
        name = daemon_set.labels.get(POOL_OF_POD, "")
        return not (
            is_foreign(daemon_set)
            or cache.count(fleet.PLACED, f"{owner}/{name}")
            or any(pool.name == name for pool in fleet.wanted_pools(cache, owner))
        )

    async def _keep_pool(
        self, work: _Pass, pool: Pool, inputs: PodInputs, untaken: dict[str, str]
    ) -> PoolReport:
        ctx, instance, installation = work.ctx, work.instance, self._installation
        report = _blank_report(ctx.cache, instance, pool)
        existing = ctx.cache.get(installation.daemon_sets, Key(installation.namespace, report.name))
        check_name(existing, instance.name, names.DRIVER)
        carried = bool(existing and any(c.image == inputs.image for c in existing.containers))
        finding: Finding | None = Finding("found")
        if installation.image_check:
            proven = carried and existing is not None and status.state_of(existing) == "ready"
            finding = self._images.look_up(
                ctx, instance.key, inputs.image, inputs.pull_secrets, proven=proven
            )
        report = evolve(report, checking=finding is None)

        if finding and finding.state == "missing":
            return evolve(report, missing=True, unreadable_secrets=finding.unreadable_secrets)
        if finding is None and not carried:
            return evolve(report, waiting="the registry is being asked for its image")
        if report.name in untaken:
            return evolve(report, waiting=untaken[report.name])
        if existing is None and untaken:  # which may still select this pool's nodes
            return evolve(report, waiting=f"it waits for the takeover of {min(untaken)}")
        if existing and existing.terminating:
            return evolve(report, waiting="its former DaemonSet is still being deleted")
        if existing:
            aliases = read_aliases(existing.annotations)
        else:
            pods = ctx.cache.find(self._pods_by_digest, f"{instance.name}/{pool.name}")
            aliases = await aliases_of_orphans(ctx, pods, inputs)
        manifest = manifests.daemon_set(instance, pool, inputs, aliases, installation)
        await self._daemon_sets.write(ctx, manifest, instance)
        return report

    # Observing and reporting.

    def _observe(self, work: _Pass) -> Snapshot:
        cache, name, installation = work.ctx.cache, work.instance.name, self._installation
        daemon_sets = driver_sets(cache, installation, name)
        left_behind = sum(self._count_outdated(cache, name, each) for each in daemon_sets)

        def nodes(index: Index[Node]) -> Nodes:
            first = cache.first(index, name, status.MOST_NODES)
            return Nodes(cache.count(index, name), [node.name for node in first])

        # Routing goes on during a pass, and may have made pools that the next one will serve.
        pools = {pool.name: pool for pool in work.pools}
        for pool in fleet.wanted_pools(cache, name):
            blank = _blank_report(cache, work.instance, pool)
            pools.setdefault(blank.name, evolve(blank, waiting="it is being created"))
        smd = cache.get(installation.daemon_sets, Key(installation.namespace, names.smd_set(name)))
        covered = {
            each.name: fleet.coverage(cache, installation, each)
            for each in filter(None, (*daemon_sets, smd))
        }
        return Snapshot(
            instance=work.instance,
            failure="; ".join(map(str, work.failures)),
            pools=list(pools.values()),
            daemon_sets={each.name: covered[each.name].daemon_set for each in daemon_sets},
            smd=covered[smd.name].daemon_set if smd else None,
            gaps={each: coverage.gaps for each, coverage in covered.items()},
            owned=cache.count(fleet.PLACED, name),
            arriving=cache.count(fleet.ARRIVING, name),
            without_family=nodes(fleet.WITHOUT_FAMILY),
            without_system=nodes(fleet.WITHOUT_SYSTEM),
            tied=nodes(fleet.TIED),
            left_behind=0 if work.policy.upgrades.auto_upgrade else left_behind,
            auto_upgrade=work.policy.upgrades.auto_upgrade,
        )

    def _count_outdated(self, cache: Cache, owner: str, daemon_set: DaemonSet) -> int:
        pool = f"{owner}/{daemon_set.labels.get(POOL_OF_POD)}"
        current = cache.count(self._pods_by_digest, f"{pool}/{revision_of(daemon_set).digest}")
        return cache.count(self._pods_by_digest, pool) - current

    def _concerned_with(self, node: Node, _: Cache) -> Iterable[Key]:
        return {*(Key("", name) for name in Route.of(node).instances), *self._backlog.waiting}

    async def _report(self, ctx: Context, seen: Snapshot) -> None:
        key, began_with = seen.instance.key, (seen.instance.uid, seen.instance.generation)
        fresh = ctx.cache.get(Instance, key)
        if fresh is None or (fresh.uid, fresh.generation) != began_with:
            return  # the pass for the new spec is queued
        seen = evolve(seen, instance=fresh)
        readiness, now = status.judge(seen), asyncio.get_running_loop().time()
        left = 0.0
        if status.may_wait(seen, readiness):
            left = self._waiting_since.setdefault(key, now) + _PATIENCE_SECONDS - now
        else:
            self._waiting_since.pop(key, None)
        if left > 0:
            ctx.enqueue(key, after=left)
        new = status.next_status(
            seen, None if left > 0 else readiness, self._installation.namespace
        )
        await ctx.set_status(fresh, new)
        if event := status.news(fresh.status, new):
            record = ctx.events.normal if new.state == "ready" else ctx.events.warning
            record(fresh, *event)
            ctx.log.info("An RBLNDriver changed state", driver=key.name, reason=readiness.reason)


def _what_others_write(instance: Instance) -> object:
    smd_error = find_condition(instance.status.conditions, status.SMD_ERROR)
    return instance.generation, instance.status.smd, smd_error


def _blank_report(cache: Cache, instance: Instance, pool: Pool) -> PoolReport:
    return PoolReport(
        name=f"{instance.name}-{pool.name}",
        nodes=cache.count(fleet.PLACED, f"{instance.name}/{pool.name}"),
        image=driver_image(instance.spec, pool.platform),
    )


def _pool_and_digest(pod: Pod) -> Iterator[str]:
    if fleet.is_driver(pod):
        pool = f"{pod.labels.get(names.INSTANCE)}/{pod.labels.get(POOL_OF_POD)}"
        yield from (pool, f"{pool}/{revision_of(pod).digest}")
