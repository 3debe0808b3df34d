"""The cache as a reconciler meets it, on the real API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from attrs import frozen

from rbln_operator import Index, Key, Manager, Resource, View, Watch, crd_for
from rbln_operator.kinds import ConfigMap, Pod, Secret
from rbln_operator.kube import Definition, Forbidden, UnknownKind, load_connection, metadata_of
from rbln_operator.runtime import KeyedController, ManagerError, NotWatched, _reflector
from tests.kube.objects import pod
from tests.runtime.reconciling import context

MAPS = View(ConfigMap, namespace="default", labels="suite=cache")
BY_COLOUR = Index(MAPS, lambda c: c.data.get("colours", "").split())
A, B = Key("default", "a"), Key("default", "b")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_reflector, "_FIRST_PAUSE", 0.02)
    monkeypatch.setattr(_reflector, "_LONGEST_PAUSE", 0.2)


def config_map(key, **data):
    return ConfigMap(key, labels={"suite": "cache"}, data=data)


async def idle(key, ctx):
    pass


async def test_indexes_follow_updates_and_deletes_and_match_exactly(cluster):
    a = await cluster.create(config_map(A, colours="red blue"))
    b = await cluster.create(config_map(B, colours="red"))
    async with cluster.mirror(BY_COLOUR) as seen:
        assert (seen.find(BY_COLOUR, "red"), seen.first(BY_COLOUR, "red", 1)) == ([a, b], [a])
        assert (seen.count(BY_COLOUR, "red"), seen.find(BY_COLOUR, "re")) == (2, [])
        await cluster.patch(a, {"data": {"colours": "green"}})
        await cluster.delete(b)
        await seen.until(lambda: seen.values(BY_COLOUR) == ["green"])


async def test_what_is_filtered_out_is_absent_and_what_is_not_cached_is_an_error(cluster):
    await cluster.create(ConfigMap(A))
    async with cluster.mirror(MAPS) as seen:
        assert seen.get(MAPS, A) is None
        with pytest.raises(NotWatched, match="outside the cached ConfigMap in default"):
            seen.get(MAPS, Key("kube-system", "a"))
        with pytest.raises(NotWatched, match=r"Secret is not cached.*ctx\.client"):
            seen.all(Secret)
        with pytest.raises(NotWatched, match="cached: ConfigMap in default"):
            seen.all(ConfigMap)
        with pytest.raises(NotWatched, match="index"):
            seen.find(BY_COLOUR, "red")


async def test_controllers_share_one_watch_for_equal_views(cluster, proxy):
    same = View(ConfigMap, namespace="default", labels="suite=cache")
    one = KeyedController("one", idle, watches=[Watch(MAPS)])
    two = KeyedController("two", idle, watches=[Watch(same)], reads=[BY_COLOUR])
    async with cluster.running(one, two, connection=load_connection(proxy.kubeconfig)):
        assert sum("limit" in request.query for request in proxy.requests) == 1


async def test_our_own_writes_are_read_at_once_while_the_watch_lags(cluster, proxy):
    metadata = View(metadata_of("v1", "ConfigMap"), labels="suite=cache")
    async with context(cluster, proxy, BY_COLOUR, metadata) as ctx:
        cache, client, heard = ctx.cache, ctx.client, []
        ctx._informers[MAPS].store.subscribe(lambda change: heard.append(change.new))
        with proxy.hold_watches():
            red = await client.create(config_map(A, colours="red"))
            assert (cache.find(BY_COLOUR, "red"), cache.get(metadata, A).uid) == ([red], red.uid)
            blue = await client.patch(red, {"data": {"colours": "blue"}})
            assert (cache.get(MAPS, A), cache.values(BY_COLOUR)) == (blue, ["blue"])
            await client.patch(blue, {"metadata": {"labels": {"suite": None}}})
            assert cache.all(MAPS) == cache.all(metadata) == []
            back = await client.patch(blue, {"metadata": {"labels": {"suite": "cache"}}})
            await client.delete(back)
            assert cache.get(MAPS, A) is None
        last = await cluster.create(config_map(B))
        await ctx.until(lambda: cache.get(MAPS, B))
    assert heard == [red, blue, None, back, None, last]


async def test_our_deletion_shows_as_terminating_until_nothing_holds_the_object(cluster, proxy):
    running = View(Pod, fields="status.phase!=Failed")
    async with context(cluster, proxy, MAPS, running) as ctx:
        cache, client = ctx.cache, ctx.client
        with proxy.hold_watches():
            held = await client.create(config_map(A).replace(finalizers=("example.com/hold",)))
            await client.delete(held)
            assert cache.get(MAPS, A).terminating
            await client.remove_finalizer(cache.get(MAPS, A), "example.com/hold")
            assert cache.get(MAPS, A) is None

            await client.create(pod("a", nodeName="one"))
            await client.delete(cache.get(running, A))
            assert cache.get(running, A).terminating
            await client.delete(cache.get(running, A), grace_seconds=0)
            assert cache.get(running, A) is None

            await client.create(pod("b", nodeName="one"))
            failed = {"status": {"phase": "Failed"}}
            await client.patch(cache.get(running, B), failed, subresource="status")
            assert cache.get(running, B) is None


async def test_an_object_that_does_not_fit_its_class_costs_only_itself(cluster, caplog):
    @frozen
    class Data:
        needed: str

    class Strict(Resource, api_version="v1", kind="ConfigMap"):
        data: Data

    view = View(Strict, labels="suite=cache")
    bad = await cluster.create(config_map(A, other="x"))
    async with cluster.mirror(view) as seen:
        await cluster.create(config_map(B, needed="x"))
        await seen.until(lambda: seen.get(view, B))
        assert seen.unreadable(view) == {A: "cannot read ConfigMap 'a': data.needed: is missing"}
        await cluster.patch(bad, {"data": {"needed": "x"}})
        await seen.until(lambda: seen.get(view, A))
    assert caplog.messages == ["Ignoring an object that cannot be read"]


@asynccontextmanager
async def installed(cluster, kind):
    crd = await cluster.create(crd_for(kind))
    try:
        async with cluster.mirror(kind):
            pass
        yield
    finally:
        await cluster.delete(crd)
        await cluster.wait_until_gone(crd)


async def test_a_crd_installed_late_is_waited_for_by_name(cluster):
    class Late(Resource, api_version="cache.example/v1"):
        pass

    manager = Manager(
        KeyedController("late", idle, watches=[Watch(Late)]), connection=cluster.connection
    )
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(manager.run())
        while not manager.cache.error(Late):
            await cluster.server_version()
        [problem] = manager._readiness()
        assert "does not serve Late (cache.example/v1); install its CRD" in problem
        async with installed(cluster, Late):
            await manager.synced.wait()
            assert not manager._readiness()
            manager.stop()


async def test_an_optional_view_comes_and_goes_with_its_crd_whatever_the_plural(
    cluster, proxy, caplog
):
    class Policy(
        Resource, api_version="cache.example/v1", definition=Definition(plural="policies")
    ):
        pass

    def watches_crds(request):
        return request.watch and request.path.endswith("customresourcedefinitions")

    view = metadata_of("cache.example/v1", "Policy")
    async with context(cluster, proxy, Watch(view, optional=True)) as ctx:
        assert ctx.cache.all(view) == []
        assert isinstance(ctx.cache.error(view), UnknownKind)
        await proxy.seen(watches_crds)
        mark = len(proxy.requests)
        async with installed(cluster, Policy):
            await cluster.create(Policy(A))
            await ctx.until(lambda: ctx.cache.get(view, A))
            assert ctx.cache.error(view) is None
            caplog.clear()
            assert [request.path for request in proxy.requests[:mark]] == [
                "/version",
                "/apis/cache.example/v1",
                "/apis/apiextensions.k8s.io/v1",
                *["/apis/apiextensions.k8s.io/v1/customresourcedefinitions"] * 2,
            ]
            # Without a version, this server would end the watch at once, and we would poll.
            assert int(proxy.requests[mark - 1].query["resourceVersion"]) > 0
            mark = len(proxy.requests)
        await proxy.seen(watches_crds, since=mark)
        assert ctx.cache.all(view) == []
    assert not caplog.records


async def test_missing_permission_fails_the_manager_unless_the_view_is_optional(cluster):
    nobody = load_connection(cluster.control_plane.kubeconfig_for("nobody", groups=()))
    needy = KeyedController("needy", idle, watches=[Watch(Secret)])
    with pytest.raises(ManagerError, match=r"cannot watch Secret.*grant it list and watch"):
        await Manager(needy, connection=nobody).run()

    modest = KeyedController("modest", idle, watches=[Watch(Secret, optional=True)])
    async with cluster.running(modest, connection=nobody) as manager:
        assert isinstance(manager.cache.error(Secret), Forbidden)


async def test_a_watch_that_dies_fails_the_manager(cluster, monkeypatch):
    monkeypatch.setattr(_reflector.Reflector, "_watch", lambda _: 1 / 0)
    controller = KeyedController("doomed", idle, watches=[Watch(MAPS)])
    with pytest.raises(ZeroDivisionError):
        await Manager(controller, connection=cluster.connection).run()
