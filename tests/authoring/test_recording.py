"""`reconcile_once`, which needs no cluster."""

import pytest

from rbln_operator import Controller, Dependents, Key, Requeue, View, owned_by, with_finalizer
from rbln_operator.kinds import ConfigMap, Node, Pod, Secret
from rbln_operator.testing import RecordedEvent, reconcile_once

SUBJECT = Secret(Key("default", "s"), uid="1")


def said(done):
    return [f"{w.verb} {w.kind} {w.key} {w.subresource}".strip() for w in done.writes]


async def test_every_kind_of_write_is_noted_in_order():
    maps = Dependents(ConfigMap)

    async def reconcile(obj, ctx):
        await maps.keep(ctx, obj, [ConfigMap(Key("default", "wanted"))])
        [pod] = ctx.cache.all(View(Pod, labels="ours"))
        await ctx.client.evict(pod)
        await ctx.client.modify(await ctx.client.get(Node, pod.node), lambda _: {"spec": {"a": 1}})
        made = await ctx.client.create(ConfigMap(Key("default", "made"), data={"a": "1"}))
        await ctx.client.update(made)
        await ctx.client.request("POST", "/elsewhere", {})
        ctx.events.warning(obj, "Why", "Because")
        return Requeue(after=5)

    guarded = with_finalizer("a.example/b", reconcile, reconcile)
    controller = Controller(Secret, guarded, owns=maps.views, reads=[View(Pod, labels="ours")])
    given = [
        owned_by(ConfigMap(Key("default", "stale")), SUBJECT),
        Pod(Key("default", "p"), labels={"ours": ""}, node="n"),
        Pod(Key("default", "other")),
        Node(Key("", "n")),
    ]
    done = await reconcile_once(controller, SUBJECT, given=given)
    assert said(done) == [
        "patch Secret default/s",
        "delete ConfigMap default/stale",
        "apply ConfigMap default/wanted",
        "create Pod default/p eviction",
        "patch Node n",
        "create ConfigMap default/made",
        "update ConfigMap default/made",
        "create  /elsewhere",
    ]
    assert done.writes[0].body["metadata"]["finalizers"] == ["a.example/b"]
    assert done.events == [RecordedEvent("Warning", SUBJECT.key, "Why", "Because")]
    assert done.requeue == Requeue(after=5)


async def test_a_key_alone_is_an_object_that_has_gone():
    async def gone(key, ctx):
        await ctx.client.delete(ConfigMap(key))

    done = await reconcile_once(Controller(Secret, gone, gone=gone), SUBJECT.key)
    assert said(done) == ["delete ConfigMap default/s"]


async def test_what_only_a_server_could_answer_is_refused():
    async def ask(obj, ctx):
        await ctx.client.subresource(obj, "scale")

    with pytest.raises(LookupError, match="use the `cluster` fixture"):
        await reconcile_once(Controller(Secret, ask), SUBJECT)
    with pytest.raises(ValueError, match="would never see default/s"):
        await reconcile_once(Controller(View(Secret, labels="other"), ask), SUBJECT)
