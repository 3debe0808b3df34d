"""Protobuf, JSON with the unread skipped, and whole JSON must all give the same objects."""

from collections.abc import Mapping
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import orjson
import pytest
from attrs import asdict, fields_dict, frozen
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hack.benchmarks.objects import bystander
from rbln_operator import Conditions, Key, Resource, View, Watch
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import (
    EMPTY,
    ApiError,
    DecodeError,
    Unstructured,
    VersionTooLarge,
    metadata_of,
)
from rbln_operator.kube._decoder import JSON, PROTOBUF, decoder, decoder_of
from rbln_operator.kube._errors import error_from_status
from rbln_operator.kube._messages import MESSAGES, fields_in_json
from rbln_operator.kube._paths import METADATA, paths_of
from rbln_operator.kube._resource import key_of
from rbln_operator.nodes import WORKLOADS, Workload
from rbln_operator.runtime import KeyedController
from tests.kube.protobufs import encoded, envelope, field
from tests.kube.samples import Sample

NOT_OF_NODES = ("namespace", "generation", "deletionGracePeriodSeconds")
OURS = {"pod": (Pod, Workload, metadata_of("v1", "Pod")), "node": (Node, metadata_of("v1", "Node"))}


@frozen
class Port:
    port: int
    protocol: Literal["TCP", "UDP"] = "TCP"


@frozen
class Spec:
    size: int | str | None = None
    share: float = 0
    since: datetime | None = None
    names: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    named: Mapping[str, Port] = EMPTY
    grid: tuple[tuple[int, ...], ...] = ()
    conditions: Conditions = ()


class Thing(Resource, api_version="decoding.example/v1"):
    spec: Spec = Spec()


@frozen
class Placement:
    node_name: str = ""


class Placed(Resource, api_version="v1", kind="Pod"):
    spec: Placement


def fields_of(obj):
    """With those that do not count for equality."""
    return repr(obj), obj


def outcome(kind, raw):
    try:
        return fields_of(kind.from_manifest(raw))
    except DecodeError as error:
        return str(error)


@pytest.mark.parametrize("what", OURS)
def test_every_way_of_decoding_gives_the_same_generated_object(what):
    for seed in range(300):
        raw = getattr(Sample(seed), what)()
        for kind in OURS[what]:
            message = "PartialObjectMetadata" if kind.metadata_only else kind.kind
            for body in (orjson.dumps(raw), envelope(message, encoded(message, raw))):
                assert outcome(kind, decoder_of(kind).object(body)) == outcome(kind, raw), seed


class Spied(dict):
    """Notes the path of each field that is asked for, be it there or not."""

    def __init__(self, values, path, asked):
        super().__init__(
            {name: spied(each, f"{path}{name}.", asked) for name, each in values.items()}
        )
        self._note = lambda name: asked.add(f"{path}{name}")

    def get(self, name, default=None):
        self._note(name)
        return super().get(name, default)

    def __getitem__(self, name):
        self._note(name)
        return super().__getitem__(name)

    def __contains__(self, name):
        self._note(name)
        return super().__contains__(name)


def spied(value, path, asked):
    if isinstance(value, list):
        return [spied(each, path, asked) for each in value]
    return Spied(value, path, asked) if isinstance(value, dict) else value


@pytest.mark.parametrize("kind", [Pod, Workload, Node])
def test_a_projection_asks_for_nothing_but_its_paths(kind):
    asked = set()
    for seed in range(50):
        kind.from_manifest(spied(getattr(Sample(seed), kind.kind.lower())(), "", asked))
    paths = paths_of(kind)
    beyond = {
        each
        for each in asked
        if not any(f"{p}.".startswith(f"{each}.") or each.startswith(f"{p}.") for p in paths)
    }
    assert (beyond, len(asked) > 20) == (set(), True)


SCALARS = (
    st.none() | st.booleans() | st.sampled_from([0, 7, 2**63 - 1, 0.5, "", "TCP", "2031-01-01"])
)
NAMES = st.sampled_from([*fields_dict(Spec), *fields_dict(Port), "unread"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.dictionaries(NAMES, VALUES, max_size=2).map(orjson.dumps))
@example(b'{"ports": [{"port": 1, "x": 2}], "named": {"a": {"port": 1}}, "grid": [[1], []]}')
@example(b'{"conditions": [{"type": "A", "status": "True", "lastTransitionTime": null}]}')
@example(b'{"size": 100000000000000000000, "share": 123456789012345670000}')
@example(b'{"x": ' + b"[" * 9000 + b"]" * 9000 + b"}")
def test_a_custom_resource_fits_or_fails_alike_when_the_unread_is_skipped(spec):
    body = b'{"metadata": {"name": "a", "resourceVersion": "1"}, "spec": %b}' % spec
    skipping, whole = decoder_of(Thing), decoder(Thing.api_version, "Thing", None)
    [item] = skipping.page(b'{"metadata": {}, "items": [%b]}' % body).items
    event = skipping.event(b'{"type": "ADDED", "object": %b}' % body)
    expected = outcome(Thing, whole.object(body))
    for raw in (skipping.object(body), item, event["object"]):
        assert outcome(Thing, raw) == expected


def test_what_no_field_declares_is_not_decoded():
    spec = {"ports": [{"port": 1, "x": 2}], "named": {"a": {"port": 1, "x": 2}}, "x": 2}
    body = orjson.dumps({"metadata": {"name": "a", "managedFields": [{}]}, "spec": spec, "x": 2})
    kept = {"ports": [{"port": 1}], "named": {"a": {"port": 1}}}
    assert decoder_of(Thing).object(body) == {"metadata": {"name": "a"}, "spec": kept}


def test_a_class_is_sent_the_least_that_serves_it():
    class Bare(Resource, api_version="decoding.example/v1"):
        pass

    class Free(Resource, api_version="v1", kind="Pod"):
        spec: Any

    class Further(Pod):
        @classmethod
        def project(cls, raw):
            return super().project(raw) | {"phase": raw["spec"]["hostname"]}

    class OwnReader(Pod):
        @classmethod
        def from_manifest(cls, raw):
            return super().from_manifest(raw)

    class Renamed(Pod):
        pass

    for kind in (Pod, Node, Workload, Placed, Renamed):
        assert decoder_of(kind).accept == f"{PROTOBUF},{JSON}"
    assert decoder_of(Bare).accept_list.startswith(f"{PROTOBUF};as=PartialObjectMetadataList;")
    assert (paths_of(Bare), Bare(Key("", "a")).to_manifest()["kind"]) == (METADATA, "Bare")
    for kind in (Free, Further, OwnReader, DaemonSet, Unstructured.of("v1", "Pod")):
        assert (paths_of(kind), decoder_of(kind).accept) == (None, JSON)


def test_a_hint_that_cannot_be_resolved_fails_only_the_objects_that_have_its_field():
    @frozen
    class Odd:
        part: "Unknown"  # noqa: F821

    class Holder(Resource, api_version="decoding.example/v1"):
        odd: Odd | None = None

    assert (
        Holder.from_manifest(decoder_of(Holder).object(b'{"metadata": {"name": "a"}}')).name == "a"
    )


def test_replicas_share_their_memory_and_are_workloads_like_any_other():
    class Named(Workload):
        node: str = "unbound"

        @cached_property
        def title(self):
            return self.name.title()

    pods = [bystander(number, "apps", f"node-{number}", "localhost", "1") for number in range(2)]
    first, second = map(Workload.from_manifest, pods)
    assert vars(first) is vars(second)
    assert (first.node, second.node, second.key) == ("node-0", "node-1", key_of(pods[1]))
    assert (
        first
        != second
        == copy(second)
        == second.replace()
        == Workload(**asdict(second, recurse=False))
    )
    assert [*fields_dict(Workload)][:3] == ["key", "uid", "resource_version"]
    named = list(map(Named.from_manifest, pods))
    assert [(n.node, n.title) for n in named] == [(w.node, w.name.title()) for w in (first, second)]


def test_an_annotation_of_a_manifest_that_was_written_by_hand_need_not_be_text():
    annotations = {"a": None, "b": 1, "c": ["d"]}
    assert (
        Thing.from_manifest({"metadata": {"annotations": annotations}}).annotations == annotations
    )


# On the real server.


def known_paths(message, prefix=""):
    """Every field that we have a number for."""
    for name, kind in fields_in_json(message).items():
        if (inner := kind.lstrip("[]")) not in MESSAGES:
            yield prefix + name
        else:
            yield from list(known_paths(inner, f"{prefix}{name}.")) or [f"{prefix}{name}."]


def paths_with_a_value(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from paths_with_a_value(each, path)
    elif isinstance(value, dict):
        yield from (path, f"{path}.")
        for name, each in value.items():
            yield from paths_with_a_value(each, f"{path}.{name}".lstrip("."))
    elif value:
        yield path


async def events_until(feed, since, last):
    found = []
    async with feed.watch(since, 60) as events:
        async for event in events:
            if event["type"] != "BOOKMARK":
                found.append(event["object"])
            if event["object"]["metadata"]["resourceVersion"] == last:
                break
    return found


@pytest.mark.parametrize("what", OURS)
async def test_the_protobuf_of_a_real_server_reads_as_its_json(cluster, what, monkeypatch):
    kind, owner = OURS[what][0], await cluster.get(metadata_of("v1", "Namespace"), "default")
    since = (await cluster._feed(View(kind)).page()).version
    for seed in range(40):
        raw = getattr(Sample(seed, owner.uid), what)()
        created = await cluster.create(raw)
        last = await cluster.patch(created, {"status": raw["status"]}, subresource="status")
        if seed % 5 == 0:
            await cluster.delete(created)
    last = await cluster.patch(last, {"metadata": {"labels": {"is": "last"}}})

    async def watched(reading):
        return await events_until(cluster._feed(View(kind), reading), since, last.resource_version)

    paths = frozenset(known_paths(kind.kind))
    known = decoder("v1", kind.kind, paths)
    in_protobuf = await watched(known)
    with monkeypatch.context() as patched:
        patched.setattr(cluster._transport, "takes_protobuf", False)
        assert (known.is_binary, in_protobuf) == (True, await watched(known))
    untried = paths - set(paths_with_a_value(in_protobuf))
    # A node has no use for these.
    assert untried <= {f"metadata.{name}" for name in NOT_OF_NODES if what == "node"}

    whole = await watched(decoder("v1", kind.kind, None))
    by_version = {raw["metadata"]["resourceVersion"]: raw for raw in whole}
    for each in OURS[what]:
        assert [outcome(each, raw) for raw in await watched(decoder_of(each))] == [
            outcome(each, raw) for raw in whole
        ]
        listed = [obj for obj in await cluster.list(each) if obj.resource_version in by_version]
        assert len(listed) > 20
        for obj in [*listed, await cluster.get(each, last.key)]:
            assert fields_of(obj) == outcome(each, by_version[obj.resource_version])


async def test_text_that_is_no_utf_8_reads_as_in_json(cluster):
    """Only protobuf can write it, as a kubelet does with a message that it has cut short."""
    note = field(12, field(1, "note") + field(2, "a☃".encode()[:-1] + b"b\xff"))
    body = envelope("ConfigMap", field(1, field(1, "garbled") + note))
    path, key = "/api/v1/namespaces/default/configmaps", Key("default", "garbled")
    await cluster._transport.request("POST", path, body=body, content_type=PROTOBUF)
    kinds = metadata_of("v1", "ConfigMap"), Unstructured.of("v1", "ConfigMap")
    read = [await cluster.get(kind, key) for kind in kinds]
    await cluster.delete(read[0])
    assert [each.annotations["note"] for each in read] == ["a\ufffd\ufffdb\ufffd"] * 2


async def test_a_refusal_in_protobuf_reads_as_in_json(cluster):
    node = await cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
    future = str(int(node.resource_version) + 10**9)

    async def refusals(kind):
        obj, feed, found = kind(node.key, resource_version="1"), cluster._feed(View(kind)), []
        for attempt in (
            cluster.patch(obj, {"metadata": {"labels": {"-": "a"}}}),
            cluster.patch(obj, {"spec": {}}, if_unchanged=True),
            cluster.patch(kind(Key("", "absent")), {}),
            cluster._feed(View(kind)).version_at(node.key, future),
        ):
            with pytest.raises(ApiError) as raised:
                await attempt
            found.append(raised.value)
        async with feed.watch("1", 60) as events:
            found.append(error_from_status((await anext(events))["object"]))
        assert isinstance(found[3], VersionTooLarge)
        return [
            (type(e), e.code, e.reason, e.message[:30], e.details, e.retry_after) for e in found
        ]

    assert await refusals(Node) == await refusals(Unstructured.of("v1", "Node"))


async def test_a_write_enters_every_cache_of_its_kind_whatever_class_made_it(cluster):
    bound = View(Placed, fields="spec.schedulerName=none")
    reading = KeyedController("reading", nothing, watches=[Watch(Pod)], reads=[bound, WORKLOADS])
    async with cluster.running(reading) as manager:
        raw = Sample(1).pod()
        raw["metadata"], raw["spec"]["nodeName"] = {"namespace": "default", "name": "a"}, "far"
        key = (await cluster.create(raw)).key
        written = await manager._client.patch(
            metadata_of("v1", "Pod")(key), {"metadata": {"labels": {"a": "b"}}}
        )
        cached = [manager.cache.get(view, key) for view in (Pod, bound, WORKLOADS)]
        assert {each.resource_version for each in cached} == {written.resource_version}
        assert cached == [await cluster.get(type(each), key) for each in cached]


async def nothing(key, ctx):
    pass
