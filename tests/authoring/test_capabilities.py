"""Several namespaces, the rest of the API, timers and outside events."""

import asyncio
import ssl

import orjson
import pytest
from aiohttp import web

from rbln_operator import Client, Controller, Dependents, Index, Key, Operator, View
from rbln_operator.deploy import rbac_for
from rbln_operator.kinds import ConfigMap, Node, Pod, Secret
from rbln_operator.kube import metadata_of
from rbln_operator.kube._further import LONGEST_LOG_LINE
from rbln_operator.runtime import KeyedController, NotWatched
from rbln_operator.testing._pki import Authority
from rbln_operator.testing._running import running
from tests.runtime.reconciling import Calls
from tests.runtime.scripted import Lock, ScriptedClient, now, scripted_manager

KEY = Key("default", "further")


@pytest.fixture
async def spread(cluster):
    """A labelled ConfigMap in each of three namespaces."""
    places = [await cluster.namespace(f"team-{each}") for each in "abc"]
    return [await cluster.create(ConfigMap(Key(each, "x"), labels={"team": ""})) for each in places]


async def test_one_view_over_two_namespaces(cluster, spread):
    view = View(ConfigMap, namespaces=["team-b", "team-a"], labels="team")
    by_name = Index(view, lambda each: [each.name])
    assert await cluster.list(view) == spread[:2]
    async with cluster.mirror(by_name) as cache:
        assert cache.find(by_name, "x") == spread[:2]
        with pytest.raises(NotWatched, match="outside the cached ConfigMap in team-a, team-b"):
            cache.get(view, spread[2].key)
        assert await cluster.delete_all(view) == 2
        await cache.until(lambda: not cache.count(by_name, "x"))
    assert await cluster.list(View(ConfigMap, labels="team")) == spread[2:]


async def test_a_kind_that_turns_out_to_have_no_namespace_is_seen_once(cluster, monkeypatch):
    monkeypatch.setattr("rbln_operator.kube._crd.CLUSTER_SCOPED", ())
    view, heard = View(Node, namespaces=["a", "b"]), []
    node = await cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}})
    assert len(await cluster.list(view)) == 1
    async with cluster.mirror(view) as cache:
        cache.on_change(view, heard.append)
        await cluster.delete(node)
        await cache.until(lambda: not cache.all(view))
    assert [bool(each.new) for each in heard] == [True, False]


async def test_an_operator_in_two_namespaces_has_no_cluster_wide_right(cluster, spread):
    secrets = Dependents(Secret)

    async def copy(obj, ctx):
        await secrets.keep(ctx, obj, [Secret(obj.key)])
        assert ctx.cache.get(secrets.views[0], obj.key), "its own write shows at once"

    operator = Operator(
        "copier", Controller(View(ConfigMap, labels="team"), copy, owns=secrets.views)
    )
    places = ["team-a", "team-b"]
    kinds = {each["kind"] for each in rbac_for(operator, namespace="copier", namespaces=places)}
    assert kinds == {"ServiceAccount", "Role", "RoleBinding"}
    async with cluster.running(operator, namespaces=places):
        for each in spread[:2]:
            first = await cluster.wait_for(Secret, each.key)
            await cluster.delete(first)
            await cluster.wait_for(Secret, each.key, lambda now, first=first: now.uid != first.uid)
    assert await cluster.get(Secret, spread[2].key) is None


@pytest.fixture
async def logging_pod(cluster, tmp_path):
    """A pod on a stand-in kubelet, which logs what is put in the queue, until None."""
    written, queries = asyncio.Queue(), []

    async def serve(request):
        queries.append(dict(request.query))
        await (response := web.StreamResponse()).prepare(request)
        while (chunk := await written.get()) is not None:
            await response.write(chunk)
        return response

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*Authority(tmp_path / "pki").server())
    await (runner := web.ServerRunner(web.Server(serve), shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
    }
    await cluster.create(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "status": status}
    )
    spec = {"nodeName": "n", "containers": [{"name": "main", "image": "localhost/i"}]}
    await cluster.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": KEY._asdict(), "spec": spec}
    )
    yield Pod(KEY), written.put_nowait, queries
    await runner.cleanup()


async def test_a_log_is_read_whole_or_followed(cluster, logging_pod):
    pod, write, queries = logging_pod
    korean = "한".encode()
    for chunk in (
        b"a\r\n\n" + korean[:1],
        korean[1:] + b"\xff\n",
        b"x" * (LONGEST_LOG_LINE + 1),
        None,
    ):
        write(chunk)
    lines = [line async for line in cluster.logs(pod, tail=0, container="main")]
    assert lines == ["a", "", "한\ufffd", "x" * LONGEST_LOG_LINE, "x"]

    following = cluster.logs(pod, follow=True)
    for word in ("one", "two"):
        write(f"{word}\n".encode())
        assert await anext(following) == word
    await following.aclose()
    assert queries == [{"tailLines": "0"}, {"follow": "true"}]


async def test_any_subresource_and_any_path(cluster):
    account = await cluster.get(metadata_of("v1", "ServiceAccount"), Key("default", "default"))
    granted = await cluster.subresource(account, "token", {"spec": {}}, method="POST")
    assert granted["status"]["token"].count(".") == 2
    assert await cluster.request("GET", "/livez") == b"ok"

    maps = "/api/v1/namespaces/default/configmaps"
    await cluster.request("POST", maps, {"metadata": {"name": KEY.name}, "data": {"a": "1"}})
    async with Client(cluster.connection, dry_run=True) as dry:
        await dry.request("DELETE", f"{maps}/{KEY.name}", {"gracePeriodSeconds": 0})
        await dry.request("DELETE", f"{maps}/{KEY.name}")
    changed = await cluster.request("PATCH", f"{maps}/{KEY.name}", {"data": {"a": None, "b": "2"}})
    assert orjson.loads(changed)["data"] == {"b": "2"}


async def test_a_resync_passes_the_filter(cluster):
    calls, view = Calls(), View(ConfigMap, labels="resynced")
    stored = await cluster.create(ConfigMap(KEY, labels={"resynced": ""}))
    async with cluster.running(Controller(view, calls, when=lambda _: False, resync=0.01)):
        assert [await calls.next(), await calls.next()] == [stored, stored]


@pytest.mark.looptime
async def test_keys_come_by_the_clock_and_from_a_source_that_fails(monkeypatch):
    seen, starts = [], []

    async def note(key, _):
        seen.append((key.name, round(now())))

    async def outside(_):
        starts.append(now())
        if len(starts) < 4:
            raise ConnectionError
        await asyncio.sleep(40)
        yield Key("", "outside")

    controller = KeyedController(
        "c", note, watches=[], start_with=[KEY], resync=30, sources=[outside]
    )
    async with running(
        scripted_manager(monkeypatch, ScriptedClient(Lock()), controller), (ConnectionError,)
    ):
        await asyncio.sleep(80)
    assert [round(each) for each in starts] == [0, 1, 3, 7]
    assert seen == [("further", 0), ("further", 30), ("outside", 47), ("further", 60)]
