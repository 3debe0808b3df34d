"""`ctx.apply` and `ctx.set_status`: a request when something differs, and only then."""

import pytest
from attrs import frozen

from rbln_operator import Key, Resource, View
from rbln_operator.kinds import ConfigMap, DaemonSet
from rbln_operator.kube import Conflict, Unstructured, metadata_of
from tests.kube.objects import daemon_set
from tests.runtime.reconciling import context

KEY = Key("default", "applied")
WANTED = ConfigMap(KEY, data={"text": "ours"})
EDIT = {"data": {"text": "theirs"}}


def patches(proxy):
    return sum(request.method == "PATCH" for request in proxy.requests)


async def test_apply_asks_again_only_for_a_new_manifest_an_edit_or_a_deletion(cluster, proxy):
    async with context(cluster, proxy, ConfigMap) as ctx:

        async def apply_twice(wanted):
            await ctx.apply(wanted)
            await ctx.apply(wanted)
            assert (await cluster.get(ConfigMap, KEY)).data == wanted.data
            return patches(proxy)

        assert await apply_twice(WANTED.replace(data={"old": "x"})) == 1
        assert await apply_twice(WANTED) == 2
        edited = await cluster.patch(WANTED, EDIT)
        await ctx.until(lambda: ctx.cache.get(ConfigMap, KEY) == edited)
        assert await apply_twice(WANTED) == 3
        await cluster.delete(edited)
        await ctx.until(lambda: not ctx.cache.get(ConfigMap, KEY))
        assert await apply_twice(WANTED) == 4


async def test_apply_takes_no_notice_of_status_but_repairs_spec_and_metadata(cluster, proxy):
    wanted = daemon_set(KEY.name)
    wanted["metadata"] |= {"labels": {"ours": "yes"}, "finalizers": ["example.com/ours"]}
    drifts = [
        {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "other"}]}}}},
        {"metadata": {"labels": None}},
        {"metadata": {"finalizers": None}},
    ]
    async with context(cluster, proxy, DaemonSet) as ctx:

        def cached():
            return ctx.cache.get(DaemonSet, KEY)

        await ctx.apply(wanted)
        await ctx.until(lambda: cached().observed)
        await ctx.apply(wanted)
        assert patches(proxy) == 1

        def ours(obj):
            return obj.containers, obj.labels, obj.finalizers

        right = ours(cached())
        for drift in drifts:
            await cluster.patch(cached(), drift)
            await ctx.until(lambda: ours(cached()) != right)
            await ctx.apply(wanted)
            assert ours(cached()) == right


@pytest.mark.parametrize("deleted", [False, True])
async def test_apply_repairs_what_one_view_shows_while_another_lags(cluster, proxy, deleted):
    prompt, lagging = ConfigMap, View(ConfigMap, namespace="default")
    async with context(cluster, proxy, lagging, prompt) as ctx:
        with proxy.hold_watches("/namespaces/default/"):
            await ctx.apply(WANTED)
            await (cluster.delete(WANTED) if deleted else cluster.patch(WANTED, EDIT))
            await ctx.until(lambda: ctx.cache.get(prompt, KEY) != ctx.cache.get(lagging, KEY))
            await ctx.apply(WANTED)
    assert (await cluster.get(ConfigMap, KEY)).data == WANTED.data


async def test_apply_repairs_an_object_that_was_made_unreadable(cluster, proxy):
    @frozen
    class Data:
        text: str

    class Strict(Resource, api_version="v1", kind="ConfigMap"):
        data: Data

    view = View(Strict, fields=f"metadata.name={KEY.name}")
    async with context(cluster, proxy, view) as ctx:
        await ctx.apply(WANTED)
        await cluster.patch(WANTED, {"data": None})
        await ctx.until(lambda: ctx.cache.unreadable(view))
        await ctx.apply(WANTED)
        assert not ctx.cache.unreadable(view)


async def test_apply_sets_the_owner_and_always_asks_for_what_is_not_cached(cluster, proxy):
    owner = await cluster.create(ConfigMap(Key("default", "owner")))
    async with context(cluster, proxy, metadata_of("v1", "Secret")) as ctx:
        await ctx.apply(WANTED, owner=owner)
        await ctx.apply(WANTED, owner=owner)
    assert ((await cluster.get(ConfigMap, KEY)).controller.uid, patches(proxy)) == (owner.uid, 2)


async def test_a_dry_run_reaches_neither_cluster_nor_cache_and_is_not_repeated(cluster, proxy):
    before = await cluster.create(WANTED.replace(**EDIT))
    async with context(cluster, proxy, ConfigMap, dry_run=True) as ctx:
        await ctx.apply(WANTED)
        await ctx.apply(WANTED)
        await ctx.client.delete(before)
        assert ctx.cache.get(ConfigMap, KEY) == await cluster.get(ConfigMap, KEY) == before
    assert patches(proxy) == 1


async def test_status_is_written_only_on_a_change_and_never_from_a_stale_object(cluster, proxy):
    @frozen
    class Status:
        phase: str = ""
        message: str = ""

    class Volume(Resource, api_version="v1", kind="PersistentVolume"):
        status: Status = Status()

    spec = {
        "capacity": {"storage": 1},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/v"},
    }
    head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume"}}
    await cluster.create(head | {"spec": spec})
    async with context(cluster, proxy, Volume) as ctx:
        stale = ctx.cache.get(Volume, "volume")
        failed = await ctx.set_status(stale, Status("Failed", "why"))
        assert await ctx.set_status(failed, Status("Failed", "why")) is failed
        await ctx.set_status(failed, Status("Available"))
        assert (ctx.cache.get(Volume, "volume").status, patches(proxy)) == (Status("Available"), 2)
        with pytest.raises(Conflict):
            await ctx.set_status(stale, Status("Released"))
        with pytest.raises(TypeError, match="declares no `status`"):
            await ctx.set_status(WANTED, Status())


async def test_a_write_is_projected_once_for_the_caller_and_the_cache(cluster, proxy):
    async with context(cluster, proxy, ConfigMap) as ctx:
        written = await ctx.client.create(ConfigMap(Key("default", "once"), data={"a": "1"}))
        assert written is ctx.cache.get(ConfigMap, written.key)
        whole = await ctx.client.patch(Unstructured.of("v1", "ConfigMap")(written.key), {})
        assert whole.to_manifest()["data"] == {"a": "1"}
