"""Each kind of request, on the real API server."""

import asyncio
import logging

import pytest

from rbln_operator import Client, Key, Resource, View
from rbln_operator.kinds import ConfigMap, Node, Pod, Secret
from rbln_operator.kube import (
    AlreadyExists,
    ApiError,
    Conflict,
    ConnectionFailed,
    Invalid,
    NotFound,
    TooManyRequests,
    UnknownKind,
    Unstructured,
    load_connection,
    metadata_of,
)
from tests.kube.objects import CONTAINER, manifest, pod

KEY = Key("default", "thing")
THING = ConfigMap(KEY, labels={"suite": "client"}, data={"a": "1"})


@pytest.fixture
async def client(proxy):
    async with Client(load_connection(proxy.kubeconfig)) as client:
        yield client


def methods(proxy):
    return [request.method for request in proxy.requests if "/namespaces/" in request.path]


async def test_an_object_is_created_read_replaced_and_deleted(client):
    assert await client.get(ConfigMap, KEY) is None
    created = await client.create(THING)
    assert await client.get(ConfigMap, KEY) == created
    assert (await client.get(metadata_of("v1", "ConfigMap"), KEY)).uid == created.uid
    updated = await client.update(created.replace(data={"b": "2"}))
    assert await client.list(View(ConfigMap, labels="suite=client")) == [updated]
    assert updated.data == {"b": "2"}
    assert (await client.delete(updated), await client.delete(updated)) == (True, False)


async def test_refusals_are_told_apart(client):
    stale = await client.create(THING)
    await client.patch(stale, {"data": {"a": "2"}})
    with pytest.raises(AlreadyExists):
        await client.create(THING)
    with pytest.raises(Conflict):
        await client.update(stale)
    with pytest.raises(NotFound):
        await client.patch(ConfigMap(Key("default", "absent")), {})
    with pytest.raises(Invalid) as invalid:
        await client.create(ConfigMap(Key("default", "Not Valid")))
    assert invalid.value.causes[0].field == "metadata.name"


@pytest.mark.parametrize("key", ["bare", Key("default", ".."), Key("default", "a/status")])
async def test_a_key_that_would_address_something_else_is_refused(client, proxy, key):
    with pytest.raises(ValueError, match=r"is namespaced|cannot be the name"):
        await client.get(ConfigMap, key)
    assert methods(proxy) == []


async def test_a_busy_server_is_asked_again_only_if_it_says_when(client, proxy):
    proxy.reject(429, retry_after=0, method="POST", times=2)
    await client.create(THING)
    proxy.reject(503, method="PATCH", times=1)
    with pytest.raises(ApiError, match="503"):
        await client.patch(THING, {})
    assert methods(proxy) == ["POST"] * 3 + ["PATCH"]


async def test_a_cut_write_is_not_repeated_but_a_cut_read_is(client, proxy):
    proxy.cut(after=True, path="/configmaps", times=2)
    with pytest.raises(ConnectionFailed):
        await client.create(THING)
    assert await client.get(ConfigMap, KEY)
    assert methods(proxy) == ["POST", "GET", "GET"]


async def test_a_merge_patch_replaces_lists_and_a_strategic_one_merges_them(client):
    await client.create(manifest("v1", "ServiceAccount", KEY.name, secrets=[{"name": "a"}]))
    account = await client.get(Unstructured.of("v1", "ServiceAccount"), KEY)

    async def secrets(patch, style):
        patched = await client.patch(account, patch, style=style)
        return sorted(secret["name"] for secret in patched.to_manifest().get("secrets", ()))

    assert await secrets({"secrets": [{"name": "b"}]}, "strategic") == ["a", "b"]
    assert await secrets({"secrets": [{"name": "c"}]}, "merge") == ["c"]
    addition = {"op": "add", "path": "/secrets/-", "value": {"name": "d"}}
    assert await secrets([addition], "json") == ["c", "d"]
    assert await secrets({"secrets": None}, "merge") == []


@pytest.mark.parametrize("style", ["merge", "strategic", "json"])
async def test_any_patch_can_be_conditional(client, style):
    change = [{"op": "add", "path": "/data/a", "value": "2"}]
    patch = change if style == "json" else {"data": {"a": "2"}}
    first = await client.create(THING)
    assert (await client.patch(first, patch, style=style, if_unchanged=True)).data == {"a": "2"}
    with pytest.raises(Conflict):
        await client.patch(first, patch, style=style, if_unchanged=True)
    with pytest.raises(ValueError, match="read from the cluster"):
        await client.patch(THING, patch, style=style, if_unchanged=True)


async def test_status_goes_to_its_subresource(client):
    await client.create(pod(KEY.name))
    running = {"status": {"phase": "Running"}}
    assert (await client.patch(Pod(KEY), running)).phase == "Pending"
    assert (await client.patch(Pod(KEY), running, subresource="status")).phase == "Running"


async def test_apply_owns_exactly_its_fields_and_takes_anothers_only_by_force(client, cluster):
    first = await client.apply(THING.replace(data={"a": "1", "b": "1"}))
    assert (await client.apply(first)).resource_version == first.resource_version
    await cluster.patch(THING, {"data": {"a": "theirs", "c": "theirs"}})
    with pytest.raises(Conflict, match=r'"test".*\.data\.a'):
        await client.apply(THING, force=False)
    assert (await client.apply(THING)).data == {"a": "1", "c": "theirs"}


async def test_modify_asks_again_after_a_conflict_five_times_in_all(client, cluster, proxy):
    def double(obj):
        return {"data": {"a": obj.data["a"] * 2}}

    stale = await cluster.create(THING)
    await cluster.patch(stale, {"data": {"a": "x"}})
    assert await client.modify(stale, lambda _: None) is stale
    assert (await client.modify(stale, double)).data == {"a": "xx"}
    assert methods(proxy) == ["PATCH", "GET", "PATCH"]

    conflicts = proxy.reject(409, method="PATCH")
    with pytest.raises(Conflict):
        await client.modify(stale, double)
    assert conflicts.hits == 5


async def test_neither_modify_nor_delete_touches_a_successor(client):
    old = await client.create(THING)
    await client.delete(old)
    assert await client.add_finalizer(old, "example.com/a") is None
    new = await client.create(THING)
    assert await client.add_finalizer(old, "example.com/a") is None
    with pytest.raises(Conflict):
        await client.delete(old)
    assert await client.get(ConfigMap, KEY) == new


async def test_a_delete_can_be_conditional_and_can_wait_for_dependents(client, proxy):
    stale = await client.create(THING.replace(finalizers=("example.com/a",)))
    fresh = await client.patch(stale, {"data": {"a": "2"}})
    with pytest.raises(Conflict):
        await client.delete(stale, if_unchanged=True)
    assert await client.delete(fresh, if_unchanged=True, propagation="Foreground")
    assert b'"propagationPolicy":"Foreground"' in proxy.requests[-1].body
    assert (await client.get(ConfigMap, KEY)).terminating


async def test_finalizers_removed_at_the_same_moment_both_go_and_no_other(client, cluster):
    a, b, c = (f"example.com/{name}" for name in "abc")
    held = await client.add_finalizer(await client.create(THING.replace(finalizers=(a, b))), c)
    await asyncio.gather(client.remove_finalizer(held, a), cluster.remove_finalizer(held, b))
    assert (await client.get(ConfigMap, KEY)).finalizers == (c,)


async def test_eviction_obeys_a_budget_at_once_and_spares_a_successor(client, cluster, kubelets):
    labels = {"app": "guarded"}
    await kubelets.add_node("one")
    await cluster.create(pod(KEY.name, labels=labels))
    guarded = await cluster.wait_for(Pod, KEY, lambda p: p.ready)
    spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    budget = await cluster.create(manifest("policy/v1", "PodDisruptionBudget", "guard", spec=spec))
    with pytest.raises(TooManyRequests) as refused:
        await client.evict(guarded)
    assert "guard" in refused.value.cause("DisruptionBudget").message

    await cluster.delete(budget)
    with pytest.raises(Conflict):
        await client.evict(guarded.replace(uid="its-predecessor"))
    await client.evict(guarded, dry_run=True)
    assert not (await cluster.get(Pod, KEY)).terminating
    await client.evict(guarded)
    await cluster.wait_until_gone(guarded)
    with pytest.raises(NotFound):
        await client.evict(guarded)


async def test_an_eviction_does_not_wait_out_a_retry_after(client, proxy):
    busy = proxy.reject(429, retry_after=0, path="/eviction")
    with pytest.raises(TooManyRequests):
        await client.evict(Pod(KEY))
    assert busy.hits == 1


async def test_a_dry_run_stores_nothing_and_logs_no_secret(cluster, caplog):
    caplog.set_level(logging.INFO, "client")
    before = await cluster.create(THING)
    await cluster.create(pod(KEY.name, nodeName="one"))
    async with Client(cluster.connection, dry_run=True) as client:
        await client.create(Secret(KEY, data={"password": "aHVudGVyMg=="}))
        await client.update(before.replace(data={"a": "2"}))
        await client.apply(THING.replace(data={"a": "3"}))
        assert (await client.patch(before, {"data": {"a": "4"}})).data == {"a": "4"}
        await client.delete(before)
        await client.evict(Pod(KEY))
    assert (await cluster.get(ConfigMap, KEY), await cluster.get(Secret, KEY)) == (before, None)
    assert not (await cluster.get(Pod, KEY)).terminating
    assert caplog.messages == ["Would write"] * 6
    assert "aHVudGVyMg" not in str([record.fields for record in caplog.records])


async def test_discovery_asks_for_a_group_once_and_again_at_each_miss(client, proxy):
    class Absent(Resource, api_version="v1"):
        pass

    assert not proxy.requests
    assert await asyncio.gather(*map(client.is_namespaced, [Pod, Node])) == [True, False]
    assert len(proxy.requests) == 1
    for _ in range(2):
        with pytest.raises(UnknownKind, match="does not serve Absent"):
            await client.list(Absent)
    assert [request.path for request in proxy.requests] == ["/api/v1"] * 3


async def test_a_listed_whole_object_can_be_changed_and_written_back(client):
    await client.create(pod(KEY.name, nodeName="one", labels={"old": "x"}))
    [listed] = await client.list(View(Unstructured.of("v1", "Pod"), namespace="default"))
    assert "managedFields" not in listed.to_manifest()["metadata"]
    updated = await client.update(listed.replace(labels={}, annotations={"new": "x"}))
    assert (updated.labels, updated.annotations) == ({}, {"new": "x"})
    assert updated.to_manifest()["spec"]["containers"][0].items() >= CONTAINER.items()


async def test_a_review_which_has_no_name_is_answered(client):
    head = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    review = await client.create(head | {"metadata": {}})
    assert review.to_manifest()["status"]["userInfo"]["username"] == "operator"
