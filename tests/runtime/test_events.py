"""Events as a real API server stores them."""

import asyncio
from contextlib import asynccontextmanager
from random import Random
from uuid import UUID

from rbln_operator import Client, Key, View
from rbln_operator.kinds import ConfigMap
from rbln_operator.kube import Unstructured, load_connection, metadata_of
from rbln_operator.runtime import Recorder

Event = Unstructured.of("v1", "Event")
ClusterRole = metadata_of("rbac.authorization.k8s.io/v1", "ClusterRole")


@asynccontextmanager
async def recording(client):
    recorder = Recorder(client, "tester", Random(1))
    async with asyncio.TaskGroup() as tasks:
        sending = tasks.create_task(recorder._run())
        yield recorder
        await recorder._flushed()
        sending.cancel()


async def events_of(cluster, obj):
    view = View(Event, fields=f"involvedObject.uid={obj.uid}")
    return [event.to_manifest() for event in await cluster.list(view)]


async def test_kubectl_describe_shows_an_event(cluster):
    subject = await cluster.create(ConfigMap(Key("kube-public", "described")))
    async with recording(cluster) as recorder:
        recorder.warning(subject, "Blank", "spec.text is blank")
    (event,) = await events_of(cluster, subject)
    name, _, stamp = event["metadata"]["name"].partition(".")
    assert (event["metadata"]["namespace"], name) == subject.key
    assert int(stamp, 16) > 1e18
    described = await cluster.kubectl("describe", "-n", "kube-public", "configmap/described")
    kind, reason, _age, source, message = described.splitlines()[-1].split(maxsplit=4)
    assert (kind, reason, source, message) == ("Warning", "Blank", "tester", "spec.text is blank")


async def test_a_repeat_is_counted_and_an_expired_event_is_made_again(cluster):
    subject = await cluster.create(ConfigMap(Key("default", "repeated")))
    async with recording(cluster) as recorder:
        for _ in range(3):
            recorder.normal(subject, "Seen", "again")
        await recorder._flushed()
        (event,) = await events_of(cluster, subject)
        assert event["count"] == 3
        assert event["lastTimestamp"] >= event["firstTimestamp"]

        await cluster.delete(Event.from_manifest(event))
        recorder.normal(subject, "Seen", "again")
    assert [event["count"] for event in await events_of(cluster, subject)] == [4]


async def test_a_cluster_scoped_object_with_an_odd_name_gets_its_event_in_default(cluster):
    subjects = [ClusterRole(Key("", name), uid=name[:5]) for name in ("system:odd", "x" * 253)]
    async with recording(cluster) as recorder:
        for subject in subjects:
            recorder.normal(subject, "Seen", "한" * 5000)
    for subject in subjects:
        (event,) = await events_of(cluster, subject)
        assert event["metadata"]["namespace"] == "default"
        assert UUID(event["metadata"]["name"])
        assert "namespace" not in event["involvedObject"]


async def test_an_event_whose_answer_was_lost_is_stored_once(cluster, proxy):
    subject = await cluster.create(ConfigMap(Key("default", "in-doubt")))
    cut = proxy.cut(after=True, method="POST", times=1)
    async with Client(load_connection(proxy.kubeconfig)) as client, recording(client) as recorder:
        recorder.normal(subject, "Seen", "once")
    assert [request.method for request in proxy.requests].count("POST") == cut.hits + 1 == 2
    assert len(await events_of(cluster, subject)) == 1
