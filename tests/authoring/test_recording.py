"""`reconcile_once`, which needs no cluster."""

import pytest

from rbln_operator import Controller, Dependents, Key, Requeue, View, owned_by, with_finalizer
from rbln_operator.kinds import ConfigMap, Node, Pod, Secret
from rbln_operator.kube import Definition, Resource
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


async def test_a_cluster_scoped_custom_kind_and_a_dry_run():
    class Issuer(Resource, api_version="a.example/v1", definition=Definition(scope="Cluster")):
        pass

    async def reconcile(obj, ctx):
        await ctx.apply(Issuer(Key("", "i")))
        await ctx.client.create(ConfigMap(obj.key), dry_run=True)

    done = await reconcile_once(Controller(Secret, reconcile), SUBJECT)
    assert [(str(each.key), each.dry_run) for each in done.writes] == [
        ("i", False),
        ("default/s", True),
    ]


async def test_what_would_fail_or_differ_under_a_manager_does_not_pass():
    async def seconds(obj, ctx):
        return 60

    async def fail():
        raise KeyError("in a task")

    async def start(obj, ctx):
        ctx.start_task(fail())

    with pytest.raises(TypeError, match="returns None or Requeue"):
        await reconcile_once(Controller(Secret, seconds), SUBJECT)
    with pytest.raises(KeyError, match="in a task"):
        await reconcile_once(Controller(Secret, start), SUBJECT)
    on_a_node = Controller(Secret, start, reads=[View(Pod, fields="spec.nodeName=a")])
    with pytest.raises(ValueError, match="only a manifest can tell"):
        await reconcile_once(on_a_node, SUBJECT, given=[Pod(SUBJECT.key, node="b")])
