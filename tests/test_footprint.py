"""What a fleet costs, in counts: bytes kept, requests and reconciles."""

import gc
import tracemalloc
from functools import partial

import orjson
import pytest

from hack.benchmarks import objects
from rbln_controllers.rbln import controllers, names
from rbln_controllers.rbln.installation import Installation
from rbln_operator import View
from rbln_operator.kinds import ConfigMap, Node, Pod
from rbln_operator.kube import Key, Unstructured
from rbln_operator.nodes import WORKLOADS, Ledger, Workload
from rbln_operator.runtime import Mirror
from tests.rbln.fleet import NAMESPACE, NEW


def pod(number):
    return objects.bystander(number, "apps", f"node-{number % 50}", "localhost", "owner")


def node(number):
    labels = objects.node_labels(number)
    metadata = {"name": str(number), "labels": labels}
    return {"metadata": metadata, "status": {"images": objects.node_images("localhost")}}


@pytest.mark.parametrize(
    ("kind", "make", "most_bytes"),
    [
        (Workload, pod, 600),
        (Pod, pod, 1800),
        (Node, node, 4800),
        (Unstructured.of("v1", "Pod"), pod, 3600),
    ],
)
def test_the_bytes_kept_of_an_object(kind, make, most_bytes):
    lines = [orjson.dumps(make(number)) for number in range(1000)]
    tracemalloc.start()
    try:
        kept = [kind.from_manifest(orjson.loads(line)) for line in lines]
        gc.collect()
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used / len(kept) < most_bytes


async def test_large_objects_come_in_small_pages(cluster):
    for number in range(3):
        await cluster.create(ConfigMap(Key("default", f"c{number}"), data={"a": "a" * 10**6}))
    feed = cluster._feed(View(ConfigMap, namespace="default"))
    await feed.page()
    mark = cluster.control_plane.audit.mark()
    await feed.page()
    [request] = cluster.control_plane.audit.requests(since=mark)
    assert request.uri.endswith("limit=2")


async def test_a_node_takes_few_requests_and_unrelated_changes_cause_no_reconcile(fleet, cluster):
    audit, woken = cluster.control_plane.audit, []
    async with cluster.running(*controllers(Installation(namespace=NAMESPACE))) as manager:
        await fleet.install(4, maxParallelUpgrades=2)
        mark = audit.mark()
        await fleet.set_version(NEW)
        await fleet.until_on(NEW)
        requests = audit.requests(user="operator", since=mark)
        assert sum(each.resource in ("nodes", "pods") for each in requests) <= 4 * 17

        # Reconciles of the rollout may still be due, so this counts what wakes one.
        def note(watch, change, keys):
            if change.objects[0].name in ("n01", "visitor") and keys:
                woken.append((watch.view, keys))

        await fleet.until(lambda: all(map(fleet.job, fleet.names)))
        for runner in manager._runners:
            runner._keys = spying(runner._keys, note)
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}
        status = {"status": {"conditions": [beat]}}
        beaten = await cluster.patch(fleet.node("n01"), status, subresource="status")
        await fleet.add_pod("visitor", "n01")
        await until_cached(manager, beaten)
        assert woken == []

        await until_cached(manager, await cluster.patch(beaten, {"spec": {"unschedulable": True}}))
        assert woken


async def test_the_ledger_and_a_validator_at_rest_wake_nobody_else(fleet, cluster):
    woken = set()

    def note(controller, _watch, change, keys):
        obj = change.objects[-1]
        if keys and "touched" in obj.labels:
            woken.add((obj.kind, controller))

    async with cluster.running(*controllers(Installation(namespace=NAMESPACE))) as manager:
        await fleet.install(1)
        await fleet.set_version(NEW)
        await fleet.until_on(NEW)
        for runner in manager._runners:
            runner._keys = spying(runner._keys, partial(note, runner._controller.name))
        validators = View(Pod, labels=f"{names.COMPONENT}={names.VALIDATOR}")
        for obj in (*await cluster.list(validators), *await cluster.list(Ledger.view(NAMESPACE))):
            await manager._client.patch(obj, {"metadata": {"labels": {"touched": "yes"}}})
        assert woken == {("ConfigMap", "upgrade-controller")}


def spying(keys_of, note):
    def spy(watch, change):
        note(watch, change, keys := list(keys_of(watch, change)))
        return keys

    return spy


async def until_cached(manager, node):
    seen = Mirror(manager._informers)
    await seen.until(lambda: seen.get(Node, node.key).resource_version == node.resource_version)
    await seen.until(
        lambda: any(pod.name == "visitor" and pod.healthy for pod in seen.all(WORKLOADS))
    )
