"""Meeting DaemonSets that the vendor's operator, or another release of ours, has made."""

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.driver import manifests, takeover
from rbln_controllers.rbln.driver.revision import revision_of
from rbln_operator.kinds import Node
from rbln_operator.kube import load_connection
from tests.rbln.driver.scene import DRIVERS, POOL, READY, SMD
from tests.rbln.vendor import Vendor

# Much of this is respelt by the server when it stores a template.
SPEC = {
    "env": [
        {"name": "MODE", "value": "fast"},
        {"name": "EMPTY", "value": ""},
        {"name": "HOST", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
    ],
    "resources": {"limits": {"cpu": 2, "memory": "1024Mi"}, "requests": {"cpu": "0.5"}},
    "tolerations": [{"key": "npu", "operator": "Exists"}],
    "annotations": {"team": "ml"},
}


@pytest.fixture
async def vendor(scene, monkeypatch):
    monkeypatch.setattr(takeover, "LABEL_SECONDS", 2)
    async with Vendor(scene.cluster, scene.installation.namespace) as vendor:
        yield vendor


async def running_pods(scene, *nodes):
    """The UIDs of the nodes' driver and RSMD pods, once they are all ready."""

    def ready():
        pods = [scene.pod(node, kind) for node in nodes for kind in (names.DRIVER, names.SMD)]
        return all(pod and pod.ready for pod in pods) and {pod.uid for pod in pods}

    return await scene.until(ready)


async def test_a_takeover_restarts_nothing_and_a_revert_finds_the_vendors_hashes(scene, vendor):
    await scene.add_node("a")
    await scene.add_node("b", {names.RDS_PRESENT: "true"})
    await scene.add_policy(autoUpgrade=True)
    await scene.edit_policy(rds={"enabled": True})
    await scene.add_driver(**SPEC)
    await scene.edit(manager={"imagePullSecrets": ["unused-by-the-vendor"]})
    await vendor.serve(["a", "b"])
    pods, pools = await running_pods(scene, "a", "b"), (DRIVERS, f"{DRIVERS}-rds")
    theirs = [revision_of(scene.daemon_set(name)) for name in pools]

    mark = scene.cluster.control_plane.audit.mark()
    async with scene.operator():
        await scene.reason(READY, saying="2 of 2")
        writes = scene.cluster.control_plane.audit.requests(user="operator", since=mark)
        assert not [r for r in writes if r.verb == "delete"]
        assert [revision_of(scene.daemon_set(name)) for name in pools] == theirs
        pod = (await scene.whole("DaemonSet", DRIVERS, "apps/v1"))["spec"]["template"]["spec"]
        assert pod["nodeSelector"] == manifests.node_selector("rbln-driver", POOL)
        assert "affinity" not in pod
        smd = (await scene.whole("DaemonSet", SMD, "apps/v1"))["spec"]["template"]["spec"]
        assert "args" not in smd["initContainers"][0]

        await scene.edit(env=[], annotations=None)
        await scene.until(lambda: "team" not in scene.daemon_set().annotations)
        await scene.until(lambda: "MODE" not in scene.daemon_set().containers[0].env)
        assert set(revision_of(scene.daemon_set())).isdisjoint(theirs[0])

    async with scene.operator():
        await scene.edit(env=SPEC["env"])
        await scene.until(lambda: [revision_of(scene.daemon_set(name)) for name in pools] == theirs)
        await scene.reason(READY)
    assert await running_pods(scene, "a", "b") == pods
    assert scene.events(scene.seen.get(Node, "a")) == []


async def test_a_spec_edited_between_the_operators_is_a_new_revision(scene, vendor):
    await scene.add_node("a")
    await scene.add_policy()
    await scene.add_driver(**SPEC)
    await vendor.serve(["a"])
    pods, theirs = await running_pods(scene, "a"), revision_of(scene.daemon_set())
    await scene.edit(resources={"limits": {"cpu": 3}})
    async with scene.operator():
        await scene.reason(READY, saying="older driver still runs on 1 node")
        assert set(revision_of(scene.daemon_set())).isdisjoint(theirs)

        await scene.edit(resources={"limits": {"cpu": 2}}, tolerations=[])
        await scene.until(lambda: revision_of(scene.daemon_set()).digest == theirs.digest)
        assert revision_of(scene.daemon_set()).template != theirs.template
    assert await running_pods(scene, "a") == pods


async def test_a_selector_changes_only_when_each_of_its_nodes_has_our_label(scene, vendor, proxy):
    await scene.add_node("b")
    await scene.add_node("c")
    await scene.add_policy()
    await scene.add_driver()
    await vendor.serve(["b", "c"])
    pods = await running_pods(scene, "b", "c")
    refusal = proxy.reject(403, method="PATCH", path="/nodes/b")
    async with scene.operator(connection=load_connection(proxy.kubeconfig)):
        await scene.reason("DriverPoolNotReady", saying="waits for node b to get the label")
        await scene.until(lambda: names.POOL in scene.node("c").labels)
        assert scene.daemon_set().generation == 1
        refusal.remove()
        await scene.reason(READY)
    assert await running_pods(scene, "b", "c") == pods


async def test_a_release_with_another_template_leaves_every_pod_current(scene, monkeypatch):
    await scene.add_node("a")
    await scene.add_policy(autoUpgrade=True)
    await scene.add_driver(**SPEC)
    with monkeypatch.context() as earlier:
        volumes, extra = manifests._volumes, {"name": "since-removed", "emptyDir": {}}
        earlier.setattr(manifests, "_volumes", lambda *args: [*volumes(*args), extra])
        async with scene.operator():
            await scene.reason(READY)
    pods, before = await running_pods(scene, "a"), scene.daemon_set()

    async with scene.operator():
        await scene.until(lambda: scene.daemon_set().observed_generation > before.generation)
    assert "since-removed" not in str(await scene.whole("DaemonSet", DRIVERS, "apps/v1"))
    assert revision_of(scene.daemon_set()) == revision_of(before)
    assert await running_pods(scene, "a") == pods
