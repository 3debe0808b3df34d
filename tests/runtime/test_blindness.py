"""A manager that cannot see says so, holds still, and recovers."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack

from rbln_operator import Controller, Key, Resource, View
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import load_connection
from rbln_operator.kube._crd import crd_name
from rbln_operator.runtime import Election, generation_changed
from rbln_operator.testing import Cluster, ControlPlane, FaultProxy
from tests.runtime.reconciling import Calls
from tests.runtime.test_manager import ANY_PORT, probe, probe_until

# The test's own control plane may be away for longer than an ordinary Lease lasts.
PATIENT = Election(
    "restored", namespace="default", duration=200, renew_deadline=150, retry_period=0.5
)


class Wish(Resource, api_version="blindness.example/v1"):
    spec: Mapping[str, str] | None = None


class Granter:
    """Keeps a ConfigMap of its own equal to the Wish, and is woken only by a new generation."""

    def __init__(self, name):
        self.key = Key("default", name)
        maps = View(ConfigMap, namespace="default", fields=f"metadata.name={name}")
        self.controller = Controller(Wish, self.grant, when=generation_changed, reads=[maps])

    async def grant(self, wish, ctx):
        await ctx.apply(ConfigMap(self.key, data=wish.spec), owner=wish)

    async def granted(self, cluster, text):
        await cluster.wait_for(ConfigMap, self.key, lambda it: it.data["for"] == text, timeout=60)


async def advance_version(cluster, past):
    key, version = Key("default", "noise"), 0
    while version <= past:
        noise = await cluster.apply(Secret(key, annotations={"after": str(version)}))
        version = int(noise.resource_version)
    return version


async def test_managers_are_at_work_again_after_etcd_is_restored(monkeypatch):
    """One meets the outage. Two notice only a cut: before and after the versions overtake."""
    monkeypatch.setattr("rbln_operator.runtime._reflector._LONGEST_PAUSE", 0.8)
    async with AsyncExitStack() as stack:
        plane = stack.enter_context(ControlPlane())
        cluster = await stack.enter_async_context(Cluster(plane))
        await cluster.install(Wish)
        wish = await cluster.create(Wish(Key("default", "wish"), spec={"for": "saved"}))

        async def start(name, **options):
            granter = Granter(name)
            running = cluster.running(granter.controller, probes=ANY_PORT, **options)
            granter.manager = await stack.enter_async_context(running)
            await granter.granted(cluster, "saved")
            return granter

        async def start_behind_a_proxy(name):
            proxy = await stack.enter_async_context(FaultProxy(plane))
            return await start(name, connection=load_connection(proxy.kubeconfig)), proxy

        direct = await start("direct", lease=PATIENT)
        behind, first_proxy = await start_behind_a_proxy("behind")
        overtaken, second_proxy = await start_behind_a_proxy("overtaken")
        backup = plane.back_up()
        await advance_version(cluster, past=int(wish.resource_version) + 300)
        lost = await cluster.patch(wish, {"spec": {"for": "lost"}})
        for each in (direct, behind, overtaken):
            await each.granted(cluster, "lost")

        first_proxy.stall_watches(), second_proxy.stall_watches()
        restoring = asyncio.create_task(asyncio.to_thread(plane.restore, backup))
        assert await probe_until(direct.manager, "/readyz", "Wish") == 503
        await restoring
        wish = await cluster.patch(wish, {"spec": {"for": "new"}})
        assert int(wish.resource_version) < int(lost.resource_version)
        assert wish.generation == lost.generation
        first_proxy.cut_watches()
        await direct.granted(cluster, "new")
        await behind.granted(cluster, "new")

        await advance_version(cluster, past=int(lost.resource_version) + 200)
        second_proxy.cut_watches()
        await overtaken.granted(cluster, "new")
        for each in (direct, behind, overtaken):
            assert await probe_until(each.manager, "/readyz", "ok") == 200

        # An API server that runs through a restore goes on serving what was lost.
        await asyncio.to_thread(plane.restore, backup, restart=False)
        assert await probe_until(direct.manager, "/readyz", "restart every kube-apiserver") == 503
        await asyncio.to_thread(plane.restart_api_server)
        await direct.granted(cluster, "saved")
        await cluster.patch(wish, {"spec": {"for": "last"}})
        await direct.granted(cluster, "last")


async def test_only_the_controllers_that_read_a_forbidden_view_wait_for_it(cluster, proxy):
    maps, secrets = (View(kind, labels="test=blindness") for kind in (ConfigMap, Secret))
    labels, seeing, secrets_seen = {"test": "blindness"}, Calls(), asyncio.Queue()

    async def count_secrets(_obj, ctx):
        secrets_seen.put_nowait(len(ctx.cache.all(secrets)))

    controllers = (
        Controller(maps, count_secrets, reads=[secrets], name="blind"),
        Controller(maps, seeing, name="seeing"),
    )
    connection = load_connection(proxy.kubeconfig)
    async with cluster.running(*controllers, connection=connection, probes=ANY_PORT) as manager:
        await proxy.seen(lambda r: "secrets" in r.path and "resourceVersion" in r.query)
        withdrawn = proxy.reject(403, path="/secrets")
        proxy.cut_watches("/secrets")
        await withdrawn.hit()
        assert await probe_until(manager, "/readyz", "Secret") == 503
        await cluster.create(Secret(Key("default", "unseen"), labels=labels))
        await cluster.create(ConfigMap(Key("default", "waits"), labels=labels))
        assert (await seeing.next()).name == "waits"
        withdrawn.remove()
        assert await secrets_seen.get() == 1
        assert await probe(manager, "/readyz") == (200, "ok")


async def test_a_crd_that_is_deleted_and_installed_again_is_followed_again(cluster):
    calls = Calls()
    await cluster.install(Wish)
    async with cluster.running(Controller(Wish, calls), probes=ANY_PORT) as manager:
        await cluster.kubectl("delete", "crd", crd_name(Wish))
        assert await probe_until(manager, "/readyz", "does not serve Wish") == 503
        await cluster.install(Wish)
        await cluster.create(Wish(Key("default", "again")))
        assert (await calls.next()).name == "again"
        assert await probe(manager, "/readyz") == (200, "ok")
