"""Lists and watches on the real API server, with faults on the way."""

import asyncio
import gc
import weakref
from contextlib import asynccontextmanager
from typing import Any

import pytest
from aiohttp import web
from attrs import evolve

from rbln_operator import Client, Key, Resource, View
from rbln_operator.kinds import ConfigMap, Node
from rbln_operator.kube import _feed, load_connection, metadata_of
from rbln_operator.kube._decoder import JSON, PROTOBUF
from rbln_operator.runtime import _reflector, mirror, snapshot
from tests.kube.protobufs import envelope, event, field

MAPS = View(ConfigMap, namespace="default", labels="suite=watching")
TOO_LARGE = {"details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}


class Blob(Resource, api_version="watching.example/v1"):
    spec: Any = None


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_reflector, "_SHORTEST_HEALTHY_WATCH", 0)
    monkeypatch.setattr(_reflector, "_FIRST_PAUSE", 0.02)
    monkeypatch.setattr(_reflector, "_LONGEST_PAUSE", 0.2)


def config_map(name, **data):
    return ConfigMap(Key("default", name), labels={"suite": "watching"}, data=data)


def names(seen, view=MAPS):
    return {obj.name for obj in seen.all(view)}


def lists(proxy, plural="configmaps"):
    return [r for r in proxy.requests if r.path.endswith(plural) and "limit" in r.query]


def is_resumed(request):
    return request.watch and "resourceVersion" in request.query


@asynccontextmanager
async def following(proxy, view=MAPS):
    async with Client(load_connection(proxy.kubeconfig)) as client, mirror(client, view) as seen:
        yield seen


@asynccontextmanager
async def established(cluster, proxy):
    """A mirror whose watch has delivered the object `first`."""
    async with following(proxy) as seen:
        await cluster.create(config_map("first"))
        await seen.until(lambda: names(seen) == {"first"})
        yield seen


async def test_a_server_that_cannot_stream_a_list_costs_one_request_and_no_pause(
    proxy, monkeypatch, caplog
):
    monkeypatch.setattr(_reflector, "_FIRST_PAUSE", 3600)
    async with following(proxy):
        await proxy.seen(is_resumed)
    discovery, stream, page, watch = proxy.requests
    selector = {"labelSelector": "suite=watching"}
    assert discovery.path == "/api/v1"
    assert stream.query["sendInitialEvents"] == "true"
    assert (page.path, page.query) == (watch.path, selector | {"limit": "100"})
    assert watch.path == "/api/v1/namespaces/default/configmaps"
    assert watch.query.items() >= (selector | {"allowWatchBookmarks": "true"}).items()
    assert not caplog.records


async def test_a_kind_without_a_watch_cache_streams_its_list(cluster, proxy):
    async def record(name):
        metadata = {"namespace": "default", "name": name, "labels": {"suite": "watching"}}
        about = {"involvedObject": {"namespace": "default"}}
        await cluster.create({"apiVersion": "v1", "kind": "Event", "metadata": metadata, **about})

    view = View(metadata_of("v1", "Event"), labels="suite=watching")
    await record("before")
    async with following(proxy, view) as seen:
        assert names(seen, view) == {"before"}
        await record("after")
        await seen.until(lambda: names(seen, view) == {"before", "after"})
    assert [request.watch for request in proxy.requests] == [False, True]


async def test_a_long_list_comes_in_pages_and_starts_over_if_a_later_one_expires(cluster, proxy):
    await asyncio.gather(*(cluster.create(config_map(f"n{n}")) for n in range(501)))
    proxy.reject(410, query=lambda query: "continue" in query, times=1)
    async with following(proxy) as seen:
        assert len(names(seen)) == 501
    proxy.reject(410, query=lambda query: "continue" in query, times=1)
    async with Client(load_connection(proxy.kubeconfig)) as client:
        assert len(await client.list(MAPS)) == 501
    assert ["continue" in page.query for page in lists(proxy)] == [False, True] * 4
    assert not any("resourceVersion" in page.query for page in lists(proxy))


async def test_a_cut_watch_resumes_from_its_last_event(cluster, proxy):
    async with established(cluster, proxy) as seen:
        mark, version = len(proxy.requests), seen.all(MAPS)[0].resource_version
        assert proxy.cut_watches() == 1
        await cluster.create(config_map("second"))
        await seen.until(lambda: names(seen) == {"first", "second"})
    check, watch = proxy.requests[mark:]
    assert check.query["fieldSelector"] == "metadata.name=first"
    assert check.query["resourceVersion"] == watch.query["resourceVersion"] == version


async def test_a_cut_watch_of_an_empty_view_or_an_odd_name_resumes_too(cluster, proxy):
    roles = View(
        metadata_of("rbac.authorization.k8s.io/v1", "ClusterRole"), labels="suite=watching"
    )
    async with following(proxy, roles) as seen, following(proxy, View(ConfigMap, labels="no=ne")):
        metadata = {"name": "a=b,c\\d", "labels": {"suite": "watching"}}
        await cluster.create(
            {"apiVersion": roles.kind.api_version, "kind": "ClusterRole", "metadata": metadata}
        )
        await seen.until(lambda: seen.all(roles))
        await proxy.seen(lambda request: is_resumed(request) and "configmaps" in request.path)
        mark = len(proxy.requests)
        proxy.cut_watches()
        for plural in ("clusterroles", "configmaps"):
            await proxy.seen(lambda r, p=plural: is_resumed(r) and p in r.path, since=mark)
    assert (len(lists(proxy, "clusterroles")), len(lists(proxy))) == (1, 1)


async def test_a_silent_connection_is_given_up_and_resumed(cluster, proxy, monkeypatch):
    monkeypatch.setattr(_reflector, "_WATCH_SECONDS", (300, 301))
    monkeypatch.setattr(_feed, "WATCH_MARGIN", -298.5)
    async with established(cluster, proxy) as seen:
        while not proxy.stall_watches():
            await proxy.seen(is_resumed, since=len(proxy.requests))
        await cluster.create(config_map("second"))
        await seen.until(lambda: names(seen) == {"first", "second"})
    assert len(lists(proxy)) == 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda proxy: proxy.reject(410, watch=True, times=1),
        lambda proxy: proxy.expire_watch(times=1),
        lambda proxy: proxy.reject(504, status=TOO_LARGE, watch=True, times=1),
    ],
    ids=["410 as a status", "410 as an event", "too large"],
)
async def test_a_version_that_is_no_good_brings_a_list_and_the_missed_changes(
    cluster, proxy, fault, caplog
):
    async with established(cluster, proxy) as seen:
        heard, [first] = [], seen.all(MAPS)
        seen.on_change(MAPS, lambda change: heard.append((change.old, change.new)))
        proxy.stall_watches()
        await cluster.delete(first)
        second = await cluster.create(config_map("second"))
        await cluster.create(ConfigMap(Key("default", "outside")))
        fault(proxy)
        mark = len(proxy.requests) + 2  # past the check, and the watch that fails
        proxy.cut_watches()
        resumed = await proxy.seen(is_resumed, since=mark)
    assert heard == [(None, first), (first, None), (None, second)]
    assert int(resumed.query["resourceVersion"]) > int(second.resource_version)
    assert (len(lists(proxy)), caplog.records) == (2, [])


async def test_throttling_brings_no_list(cluster, proxy):
    async with established(cluster, proxy) as seen:
        busy = proxy.reject(429, watch=True, times=2)
        proxy.cut_watches()
        await cluster.create(config_map("second"))
        await seen.until(lambda: names(seen) == {"first", "second"})
        assert (busy.hits, len(lists(proxy)), seen.error(MAPS)) == (2, 1, None)


async def test_an_outage_brings_a_list_since_etcd_may_have_been_restored(cluster, proxy):
    async with established(cluster, proxy) as seen:
        async with proxy.refuse_connections():
            await cluster.create(config_map("second"))
            await seen.until(lambda: seen.error(MAPS))
            assert names(seen) == {"first"}
        await seen.until(lambda: names(seen) == {"first", "second"})
        assert (len(lists(proxy)), seen.error(MAPS)) == (2, None)


async def test_the_cache_catches_up_after_the_api_server_restarts(cluster):
    async with cluster.mirror(MAPS) as seen:
        first = await cluster.create(config_map("first"))
        await seen.until(lambda: names(seen) == {"first"})
        await asyncio.to_thread(cluster.control_plane.restart_api_server)
        await cluster.delete(first)
        await cluster.create(config_map("second"))
        await seen.until(lambda: names(seen) == {"second"})


async def test_an_event_of_several_megabytes_comes_whole(cluster, proxy):
    text = "\x01" * 500_000  # six bytes each in JSON
    async with established(cluster, proxy) as seen:
        await cluster.create(config_map("big", text=text))
        big = await seen.until(lambda: seen.get(MAPS, Key("default", "big")))
    assert (big.data["text"] == text, len(lists(proxy))) == (True, 1)


async def test_an_object_nested_too_deep_to_parse_costs_only_itself(cluster, proxy):
    async def create(name, spec):
        head = f'"apiVersion":"{Blob.api_version}","kind":"Blob","metadata":{{"name":"{name}"}}'
        path = f"/apis/{Blob.api_version}/namespaces/default/blobs"
        await cluster._transport.request("POST", path, body=f'{{{head},"spec":{spec}}}'.encode())

    deep = '["]\\"",' * 1500 + "1" + "]" * 1500
    await cluster.install(Blob)
    await create("listed", deep)
    async with following(proxy, Blob) as seen:
        await create("watched", deep)
        await create("plain", "[1]")
        await seen.until(lambda: names(seen, Blob) == {"plain"})
        assert {key.name for key in seen.unreadable(Blob)} == {"listed", "watched"}
    assert len(lists(proxy, "blobs")) == 1
    # The clean-up could not parse them.
    await cluster.delete(Blob(Key("default", "listed")))
    await cluster.delete(Blob(Key("default", "watched")))


async def test_a_metadata_view_asks_for_nothing_else(cluster, proxy):
    view = View(metadata_of("v1", "ConfigMap"), labels="suite=watching")
    await cluster.create(config_map("listed", big="x"))
    async with following(proxy, view) as seen:
        await cluster.create(config_map("watched", big="x"))
        await seen.until(lambda: names(seen, view) == {"listed", "watched"})
    assert [request.headers["Accept"].split(",") for request in proxy.requests[2:]] == [
        [*(f"{each};as={shape};g=meta.k8s.io;v=v1" for each in (PROTOBUF, JSON)), JSON]
        for shape in ("PartialObjectMetadataList", "PartialObjectMetadata")
    ]


async def test_a_cut_watch_is_freed_without_a_garbage_collection(cluster, proxy):
    async with Client(load_connection(proxy.kubeconfig)) as client, mirror(client, MAPS) as seen:
        await cluster.create(config_map("first"))
        await seen.until(lambda: names(seen) == {"first"})
        [response] = map(weakref.ref, client._transport._streams)
        gc.disable()
        try:
            proxy.cut_watches()
            await cluster.create(config_map("second"))
            await seen.until(lambda: "second" in names(seen))
            assert response() is None
        finally:
            gc.enable()


NODES = View(Node, labels="suite=watching")


async def add_node(cluster, name):
    metadata = {"name": name, "labels": {"suite": "watching"}}
    await cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})


async def test_a_proxy_that_knows_only_json_is_read_as_well(cluster, proxy, monkeypatch):
    send = proxy._send
    monkeypatch.setattr(proxy, "_send", lambda r, seen: send(r, evolve(seen, headers={})))
    await add_node(cluster, "listed")
    async with following(proxy, NODES) as seen:
        await add_node(cluster, "watched")
        await seen.until(lambda: names(seen, NODES) == {"listed", "watched"})
    assert proxy.requests[-1].headers["Accept"].startswith(PROTOBUF)


@pytest.mark.parametrize("is_watch", [True, False])
async def test_malformed_protobuf_is_an_error_and_then_json_is_asked_for(
    cluster, proxy, caplog, is_watch
):
    async def garble(request, seen):
        if seen.headers["Accept"].startswith(PROTOBUF) and "sendInitialEvents" not in seen.query:
            cut = envelope("NodeList", field(1, field(2, "1")))[:-1]
            body = event("ADDED", "Node", b"\x0a\x7f") if is_watch else cut
            return web.Response(body=body, content_type=PROTOBUF)
        return None

    proxy._add(garble, {"path": "/nodes", "watch": is_watch})
    await add_node(cluster, "listed")
    async with following(proxy, NODES) as seen:
        await proxy.seen(lambda request: is_resumed(request) and request.headers["Accept"] == JSON)
        await add_node(cluster, "watched")
        await seen.until(lambda: names(seen, NODES) == {"listed", "watched"})
    [record] = [each for each in caplog.records if each.levelname == "ERROR"]
    assert "is not whole protobuf" in record.fields["error"]


@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_snapshot_picks_a_few_from_many_in_the_server_s_cache_unless_refused(
    cluster, proxy, monkeypatch, is_refused
):
    def is_cached(query):
        return query.get("resourceVersionMatch") == "NotOlderThan"

    monkeypatch.setattr(_feed, "_MANY", 1)
    for name in "abc":
        await cluster.create(ConfigMap(Key("default", f"other-{name}")))
    await cluster.create(config_map("picked"))
    proxy.reject(429, query=is_cached, times=int(is_refused))
    async with Client(load_connection(proxy.kubeconfig)) as client:
        assert names(await snapshot(client, MAPS)) == {"picked"}
    assert [is_cached(each.query) for each in proxy.requests[1:]] == [False, True, False][
        : 2 + is_refused
    ]
