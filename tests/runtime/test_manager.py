"""A manager's start and its probes, on a real control plane."""

import asyncio
from itertools import pairwise

import aiohttp
import pytest

from rbln_operator import Controller, Key, Manager, Resource, View, crd_for
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import load_connection
from rbln_operator.runtime import KeyedController, ManagerError
from rbln_operator.runtime._reflector import Reflector
from rbln_operator.telemetry._listening import Address

MAPS = View(ConfigMap, labels="test=manager")
ANY_PORT = "127.0.0.1:0"


class Latecomer(Resource, api_version="manager.example/v1"):
    """Its CRD is installed while a manager waits."""


class Absentee(Resource, api_version="absent.example/v1"):
    """Its CRD is never installed."""


async def nothing(_obj, _ctx):
    pass


def config_map(name):
    return ConfigMap(Key("default", name), labels={"test": "manager"})


async def probe(manager, path):
    url = f"http://127.0.0.1:{manager.probe_port}{path}"
    async with aiohttp.ClientSession() as session, session.get(url) as answer:
        return answer.status, await answer.text()


async def probe_until(manager, path, text):
    """The status of the first answer that has the text."""
    async with asyncio.timeout(60):
        while True:
            if manager.probe_port and text in (answer := await probe(manager, path))[1]:
                return answer[0]
            await asyncio.sleep(0.02)


async def test_no_reconcile_starts_until_every_view_is_listed(cluster, proxy):
    secrets, seen = View(Secret, labels="test=manager"), asyncio.Queue()

    async def reconcile(_obj, ctx):
        seen.put_nowait((len(ctx.cache.all(MAPS)), len(ctx.cache.all(secrets))))

    for name in "abc":
        await cluster.create(config_map(name))
    await cluster.create(Secret(Key("default", "s"), labels={"test": "manager"}))
    proxy.delay(0.5, path="/secrets", times=1)
    controller = Controller(MAPS, reconcile, reads=[secrets])
    async with cluster.running(controller, connection=load_connection(proxy.kubeconfig)):
        assert await seen.get() == (3, 1)


async def test_a_missing_crd_makes_it_unready_by_name_until_the_crd_comes(cluster):
    manager = Manager(
        Controller(Latecomer, nothing), connection=cluster.connection, probes=ANY_PORT
    )
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(manager.run())
        assert await probe_until(manager, "/readyz", "does not serve Latecomer") == 503
        assert await probe(manager, "/healthz") == (200, "ok")
        await cluster.apply(crd_for(Latecomer))
        await manager.leading.wait()
        assert await probe(manager, "/readyz") == (200, "ok")
        manager.stop()


async def test_it_is_unready_until_the_server_has_answered(proxy):
    controller = KeyedController("c", nothing, watches=[], start_with=[Key("", "once")])
    manager = Manager(controller, connection=load_connection(proxy.kubeconfig), probes=ANY_PORT)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(manager.run())
        await proxy.stall().hit()
        assert await probe(manager, "/readyz") == (503, "starting")
        manager.stop()


async def test_a_cache_that_never_syncs_fails_the_manager_and_says_why(cluster):
    manager = Manager(Controller(Absentee, nothing), connection=cluster.connection, sync_timeout=1)
    with pytest.raises(ManagerError, match=r"^gave up after 1 s: Absentee: "):
        await manager.run()


async def test_an_outage_makes_it_unready_but_not_unhealthy(cluster, proxy):
    options = {"connection": load_connection(proxy.kubeconfig), "probes": ANY_PORT}
    async with cluster.running(Controller(MAPS, nothing), **options) as manager:
        outage = proxy.reject(500)
        proxy.cut_watches()
        assert await probe_until(manager, "/readyz", "ConfigMap") == 503
        assert await probe(manager, "/healthz") == (200, "ok")
        outage.remove()
        assert await probe_until(manager, "/readyz", "ok") == 200


async def test_a_dead_watch_fails_the_health_check_and_then_the_manager(cluster, monkeypatch):
    reconciling, die, probed = (asyncio.Event() for _ in range(3))
    healthy_run = Reflector.run

    async def doomed_run(reflector):
        watching = asyncio.create_task(healthy_run(reflector))
        await die.wait()
        watching.cancel()
        raise RuntimeError("the watch died")

    async def reconcile(_obj, _ctx):
        reconciling.set()
        try:
            await probed.wait()
        finally:
            await probed.wait()

    await cluster.create(config_map("a"))
    monkeypatch.setattr(Reflector, "run", doomed_run)
    manager = Manager(Controller(MAPS, reconcile), connection=cluster.connection, probes=ANY_PORT)
    run = asyncio.create_task(manager.run())
    await reconciling.wait()
    die.set()
    assert await probe_until(manager, "/healthz", "the watch died") == 503
    assert await probe(manager, "/readyz") == (503, "stopping")
    probed.set()
    with pytest.raises(RuntimeError, match="the watch died"):
        await run


async def test_a_burst_of_changes_lets_other_tasks_run_and_costs_few_reconciles(cluster, proxy):
    reconciled, at_each_turn = [], [0]

    async def reconcile(obj, _ctx):
        reconciled.append(obj.data.get("n"))

    connection = load_connection(proxy.kubeconfig)
    subject = await cluster.create(config_map("busy"))
    changes = []
    controller = Controller(MAPS, reconcile, when=lambda change: changes.append(change) or True)
    async with cluster.running(controller, connection=connection):
        with proxy.hold_watches():
            for number in range(300):
                await cluster.patch(subject, {"data": {"n": str(number)}})
        async with asyncio.timeout(60):
            while "299" not in reconciled:
                await asyncio.sleep(0)
                at_each_turn.append(len(changes))
    assert max(later - sooner for sooner, later in pairwise(at_each_turn)) <= 100
    assert len(reconciled) < len(changes) == 301


@pytest.mark.parametrize(
    ("text", "address"),
    [(":8081", ("", 8081)), ("127.0.0.1:0", ("127.0.0.1", 0)), ("[::1]:80", ("::1", 80))],
)
def test_a_probe_address_is_host_and_port(text, address):
    assert (Address.parse(text), str(Address.parse(text))) == (address, text)


@pytest.mark.parametrize("text", ["8081", "host:", ":http", ":65536", ":-1"])
def test_any_other_probe_address_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="is not host:port, as in :8081"):
        Address.parse(text)
