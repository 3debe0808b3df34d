"""Which changes on a real API server wake a controller, and for which keys."""

from itertools import count

import pytest

from rbln_operator import Controller, Key, Resource, View, Watch
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.kube import Forbidden, load_connection, metadata_of
from rbln_operator.runtime import Backoff, KeyedController, generation_changed, matching, owners
from tests.runtime.reconciling import Calls

NAMESPACE = "watches"
MAPS, SECRETS = (View(kind, namespace=NAMESPACE) for kind in (ConfigMap, Secret))
Budget = metadata_of("policy/v1", "PodDisruptionBudget")
ClusterRole = metadata_of("rbac.authorization.k8s.io/v1", "ClusterRole")


def key(name):
    return Key(NAMESPACE, name)


@pytest.fixture(autouse=True)
async def namespace(cluster):
    await cluster.namespace(NAMESPACE)


def child(name, *references, **labels):
    # The finalizer keeps the garbage collector from removing the child of a made-up owner.
    metadata = {"namespace": NAMESPACE, "name": name, "finalizers": ["test.example/keep"]}
    metadata |= {"ownerReferences": references, "labels": labels}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}


def reference(name, api_version="v1", kind="ConfigMap", controller=True):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "name": name,
        "uid": f"any-{name}",
        "controller": controller,
    }


def budget(name):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"minAvailable": 1},
    }


async def test_an_object_is_reconciled_when_found_added_changed_and_deleted(cluster):
    calls = Calls()
    old = await cluster.create(ConfigMap(key("old")))
    async with cluster.running(Controller(MAPS, calls, gone=calls)):
        assert await calls.next() == old
        new = await cluster.create(ConfigMap(key("new")))
        assert await calls.next() == new
        await cluster.patch(new, {"data": {"a": "b"}})
        assert (await calls.next()).data == {"a": "b"}
        await cluster.delete(new)
        assert await calls.next() == new.key


async def test_a_child_wakes_its_controlling_owner_by_group_and_kind_alone(cluster):
    calls = Calls()
    async with cluster.running(Controller(MAPS, calls, owns=[SECRETS], gone=calls)):
        await cluster.create(child("a", reference("mere-owner", controller=False)))
        await cluster.create(child("b", reference("other-group", "other.example/v1")))
        await cluster.create(child("c", reference("other-kind", kind="Service")))
        await cluster.create(child("d", reference("other-version", "v2")))
        await cluster.create(child("e", reference("last")))
        assert set(await calls.before(key("last"))) == {key("other-version")}


async def test_all_owners_can_be_woken_and_a_cluster_scoped_one_has_no_namespace(cluster):
    calls, roles = Calls(), View(ClusterRole, labels="none=such")
    watch = Watch(SECRETS, owners(roles, controller_only=False))
    references = [
        reference(name, ClusterRole.api_version, "ClusterRole", controller=name == "boss")
        for name in ("boss", "uncle")
    ]
    async with cluster.running(KeyedController("c", calls, watches=[watch], reads=[roles])):
        await cluster.create(child("a", *references))
        assert [await calls.next(), await calls.next()] == [Key("", "boss"), Key("", "uncle")]


def targets(obj, _cache):
    return [key(name) for name in obj.labels["for"].split(".")]


async def test_an_update_is_mapped_as_it_was_and_as_it_is_with_each_key_once(cluster):
    calls = Calls()
    async with cluster.running(KeyedController("c", calls, watches=[Watch(SECRETS, targets)])):
        secret = await cluster.create(Secret(key("s"), labels={"for": "a.b.first"}))
        assert await calls.before(key("first")) == [key("a"), key("b")]
        await cluster.patch(secret, {"metadata": {"labels": {"for": "b.c.last"}}})
        assert await calls.before(key("last")) == [key(name) for name in ("a", "b", "first", "c")]


async def test_a_predicate_runs_before_the_mapper(cluster):
    calls, mapped = Calls(), []

    def keys(obj, _cache):
        mapped.append(obj.name)
        return [obj.key]

    watch = Watch(SECRETS, keys, when=matching("wanted"))
    async with cluster.running(KeyedController("c", calls, watches=[watch])):
        await cluster.create(Secret(key("ignored")))
        await cluster.create(Secret(key("last"), labels={"wanted": ""}))
        assert (await calls.before(key("last")), mapped) == ([], ["last"])


async def test_a_broken_predicate_or_mapper_costs_only_the_state_that_broke_it(cluster, caplog):
    def passes(change):
        return 1 / (change.objects[0].name != "breaks-predicate")

    def keys(obj, cache):
        return obj.key if obj.name == "bare-key" else targets(obj, cache)

    calls = Calls()
    controller = KeyedController("c", calls, watches=[Watch(SECRETS, keys, when=passes)])
    async with cluster.running(controller, expect=[ZeroDivisionError, KeyError, TypeError]):
        for name in ("breaks-predicate", "bare-key", "unlabelled"):
            secret = await cluster.create(Secret(key(name)))
        await cluster.patch(secret, {"metadata": {"labels": {"for": "last"}}})
        assert await calls.before(key("last")) == []
    errors = {record.exc_info[0] for record in caplog.records if record.exc_info}
    assert errors == {ZeroDivisionError, TypeError, KeyError}


async def test_the_generation_filter_drops_status_writes_but_not_a_namesake(cluster):
    calls, view = Calls(), View(Budget, namespace=NAMESPACE)
    first = await cluster.create(budget("b"))
    async with cluster.running(Controller(view, calls, when=generation_changed)):
        assert (await calls.next()).uid == first.uid
        await cluster.patch(first, {"status": {"currentHealthy": 7}}, subresource="status")
        await cluster.create(budget("last"))
        assert (await calls.next()).name == "last"

        await cluster.delete(first)
        second = await cluster.create(budget("b"))
        seen = await calls.next()
        assert (seen.uid, seen.generation) == (second.uid, first.generation)


async def test_a_namesake_made_during_an_outage_is_reconciled_with_a_fresh_back_off(cluster, proxy):
    calls, view = Calls(), View(Budget, namespace=NAMESPACE)
    tries = count(1)

    async def reconcile(obj, ctx):
        if next(tries) < 30:  # by then a retry would take days
            ctx.enqueue(obj.key)
        else:
            await calls(obj.uid, ctx)
        raise Forbidden({})

    first = await cluster.create(budget("b"))
    controller = Controller(view, reconcile, when=generation_changed, backoff=Backoff(longest=1e6))
    async with cluster.running(controller, connection=load_connection(proxy.kubeconfig)):
        assert await calls.next() == first.uid
        with proxy.hold_watches():
            await cluster.delete(first)
            second = await cluster.create(budget("b"))
            proxy.expire_watch(times=1)
            proxy.cut_watches()
        assert [await calls.next(), await calls.next()] == [second.uid] * 2


async def test_an_object_that_cannot_be_read_is_not_taken_for_gone(cluster):
    class Numbered(Resource, api_version="v1", kind="ConfigMap"):
        number: int = 0

        @classmethod
        def project(cls, raw):
            return {"number": int(raw["data"]["number"])}

    calls, view = Calls(), View(Numbered, namespace=NAMESPACE)
    await cluster.create(ConfigMap(key("odd"), data={"number": "many"}))
    async with cluster.running(Controller(view, calls, owns=[SECRETS], gone=calls)):
        await cluster.create(child("a", reference("odd")))
        await cluster.create(child("b", reference("last")))
        assert await calls.before(key("last")) == []


async def test_a_fresh_change_overtakes_what_was_found_at_start_up(cluster):
    calls = Calls()

    async def reconcile(obj, ctx):
        if obj.name == "old-0":
            await ctx.client.create(ConfigMap(key("fresh")))
        await calls(obj.name, ctx)

    for number in range(3):
        await cluster.create(ConfigMap(key(f"old-{number}")))
    async with cluster.running(Controller(MAPS, reconcile)):
        assert await calls.before("old-2") == ["old-0", "fresh", "old-1"]


async def test_a_delayed_watch_makes_one_reconcile_of_a_burst(cluster):
    calls = Calls()

    async def reconcile(subject, ctx):
        if subject.name == "burst":
            for number in range(5):
                await ctx.client.create(Secret(key(f"s{number}")))
            ctx.enqueue(key("meanwhile"))
        elif subject.name == "meanwhile":
            ctx.enqueue(key("all"))
            ctx.enqueue(key("last"))
        await calls(subject.name, ctx)

    watch = Watch(SECRETS, lambda *_: [key("all")], after=3600)
    controller = KeyedController("c", reconcile, watches=[watch], start_with=[key("burst")])
    async with cluster.running(controller):
        assert await calls.before("last") == ["burst", "meanwhile", "all"]


async def test_a_watch_can_skip_the_objects_that_are_there_at_the_start(cluster):
    calls = Calls()
    await cluster.create(ConfigMap(key("old")))
    watches = [Watch(MAPS, at_start=False)]
    async with cluster.running(KeyedController("late", calls, watches=watches)):
        await cluster.create(ConfigMap(key("new")))
        await cluster.patch(ConfigMap(key("old")), {"data": {"a": "b"}})
        assert [await calls.next(), await calls.next()] == [key("new"), key("old")]
