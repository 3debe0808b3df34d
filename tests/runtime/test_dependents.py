"""Apply and prune, and the finalizer wrapper."""

import asyncio

import pytest

from rbln_operator import Controller, Dependents, Key, Requeue, View, owned_by, with_finalizer
from rbln_operator.kinds import ConfigMap, DaemonSet, Secret
from rbln_operator.kube import OwnershipError, metadata_of
from rbln_operator.manifests import cluster_role, daemon_set, rule
from tests.runtime.reconciling import context

RBAC = "rbac.authorization.k8s.io/v1"
FINALIZER = "demo.example/cleanup"


def config_map(name, **data):
    return ConfigMap(Key("default", f"dependent-{name}"), data=data)


async def owners(cluster):
    return [await cluster.create(Secret(Key("default", name))) for name in ("one", "two")]


async def names(cluster):
    maps = await cluster.list(View(ConfigMap, namespace="default"))
    return {each.name.removeprefix("dependent-") for each in maps}


async def test_only_the_owners_unwanted_objects_are_pruned_and_the_rest_cost_nothing(
    cluster, proxy
):
    (one, two), maps = await owners(cluster), Dependents(ConfigMap, namespace="default")
    await cluster.create(owned_by(config_map("from-before"), one))
    await cluster.create(config_map("nobodys"))
    async with context(cluster, proxy, *maps.views) as ctx:
        await maps.keep(ctx, two, [config_map("twos")])
        await maps.keep(ctx, one, [config_map("a"), config_map("b")])
        assert await names(cluster) == {"a", "b", "twos", "nobodys"}

        await maps.keep(ctx, one, [config_map("a")])
        assert await names(cluster) == {"a", "twos", "nobodys"}

        before = len(proxy.requests)
        await maps.keep(ctx, one, [config_map("a")])
        assert [each for each in proxy.requests[before:] if each.method != "GET"] == []


async def test_an_ownerless_object_is_made_exactly_ours_and_anothers_is_refused(cluster, proxy):
    (one, two), maps = await owners(cluster), Dependents(ConfigMap)
    found = await cluster.create(config_map("a", stray="x").replace(labels={"theirs": "kept"}))
    async with context(cluster, proxy, *maps.views) as ctx:
        await maps.apply(ctx, one, config_map("a", text="ours"))
        with pytest.raises(OwnershipError, match="controlled by Secret one"):
            await maps.apply(ctx, two, config_map("a", text="stolen"))
        await maps.remove(ctx, two, "ConfigMap", found.name)

    now = await cluster.get(ConfigMap, found.key)
    assert (now.data, now.labels) == ({"text": "ours"}, {"theirs": "kept"})
    assert (now.uid, now.controller.uid) == (found.uid, one.uid)


async def test_an_earlier_operators_daemon_set_keeps_its_strategy_and_nothing_else(cluster, proxy):
    def manifest(on_delete=False, **pod):
        pod["containers"] = [{"name": "main", "image": "none"}]
        return daemon_set(
            {"namespace": "default", "name": "a"}, {"a": "b"}, pod, on_delete=on_delete
        )

    (one, _), sets = await owners(cluster), Dependents(DaemonSet)
    await cluster.create(owned_by(manifest(on_delete=True, hostNetwork=True), one))
    async with context(cluster, proxy, *sets.views) as ctx:
        await sets.apply(ctx, one, manifest())

    now = await cluster.get(DaemonSet, Key("default", "a"))
    assert (now.update_strategy, now.host_network) == ("OnDelete", False)


async def test_what_an_owner_has_orphaned_is_not_given_back_to_it(cluster, proxy):
    (one, _), maps = await owners(cluster), Dependents(ConfigMap)
    async with context(cluster, proxy, *maps.views) as ctx:
        await maps.apply(ctx, one, wanted := config_map("a"))
        await cluster.delete(one, propagation="Orphan")
        await ctx.until(lambda: not ctx.cache.get(maps.views[0], wanted.key).owners)
        since = len(proxy.requests)
        await maps.apply(ctx, one, wanted)
        await ctx.apply(wanted, owner=one)
        assert [each for each in proxy.requests[since:] if each.method != "GET"] == []


async def test_a_singleton_inherits_and_prunes_what_its_predecessor_left(cluster, proxy):
    (one, two), maps = await owners(cluster), Dependents(ConfigMap, singleton=True)
    async with context(cluster, proxy, *maps.views) as ctx:
        await maps.keep(ctx, one, [config_map("a"), config_map("b")])
        await maps.keep(ctx, two, [config_map("a")])
    assert await names(cluster) == {"a"}
    assert [o.name for o in (await cluster.get(ConfigMap, config_map("a").key)).owners] == ["two"]


async def test_cluster_wide_kinds_are_kept_too_and_an_immutable_field_is_replaced(cluster, proxy):
    kinds = [metadata_of(RBAC, kind) for kind in ("ClusterRole", "ClusterRoleBinding")]
    grants = Dependents(*kinds, namespace="default")
    owner = await cluster.get(metadata_of("v1", "Namespace"), "default")
    async with context(cluster, proxy, *grants.views) as ctx:
        for name in ("old-role", "new-role"):
            wanted = cluster_role("reader", "default", [rule("", "nodes", "get")], name=name)
            await grants.keep(ctx, owner, wanted)
    assert await cluster.get(kinds[0], "old-role") is None
    bound = await cluster.kubectl("get", "clusterrolebinding/reader", "-o=jsonpath={.roleRef.name}")
    assert bound == "new-role"


async def test_a_finalizer_precedes_the_first_reconcile_and_outlasts_the_cleanup(cluster):
    held, cleanups, outcomes = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()

    async def reconcile(obj, ctx):
        held.put_nowait((await ctx.client.get(ConfigMap, obj.key)).finalizers)

    async def cleanup(obj, ctx):
        cleanups.put_nowait(obj)
        if isinstance(outcome := await outcomes.get(), Exception):
            raise outcome
        return outcome

    view = View(ConfigMap, labels="test=finalizer")
    async with cluster.running(Controller(view, with_finalizer(FINALIZER, reconcile, cleanup))):
        theirs = ("other.example/hold",)
        obj = config_map("held").replace(labels={"test": "finalizer"}, finalizers=theirs)
        obj = await cluster.create(obj)
        assert await held.get() == (*theirs, FINALIZER)

        await cluster.delete(obj)
        for outcome in (RuntimeError("not yet"), Requeue(after=0), None):
            await cleanups.get()
            assert FINALIZER in (await cluster.get(ConfigMap, obj.key)).finalizers
            outcomes.put_nowait(outcome)
        await cluster.wait_for(ConfigMap, obj.key, lambda now: now.finalizers == theirs)
    assert cleanups.empty()
