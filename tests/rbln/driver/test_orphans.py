"""Objects that are deleted without their dependents, and come back with new UIDs."""

from rbln_controllers.rbln import controllers, names, simulation
from rbln_controllers.rbln.driver import takeover
from rbln_controllers.rbln.driver.revision import revision_of
from rbln_controllers.rbln.installation import Installation
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import load_connection, metadata_of
from tests.rbln.driver.scene import DRIVERS, READY
from tests.rbln.driver.test_takeover import SPEC, running_pods
from tests.rbln.fleet import NAMESPACE, OLD
from tests.rbln.vendor import Vendor


async def orphan(cluster, obj):
    await cluster.delete(obj, propagation="Orphan")
    await cluster.wait_until_gone(obj)


async def until_routed(cluster, node):
    """A stray annotation is removed by a pass that begins after all that came before."""
    tie = "rebellions.ai/npu.driver.tie"
    await cluster.patch(Node(Key("", node)), {"metadata": {"annotations": {tie: "stray"}}})
    return await cluster.wait_for(Node, node, lambda found: tie not in found.annotations)


async def test_no_pod_goes_when_an_owner_is_orphaned_and_made_again(fleet, cluster, registry):
    def are_all_owned():
        objects = (*fleet.seen.all(DaemonSet), *fleet.seen.all(Pod))
        uids = {each.uid for each in (*objects, fleet.driver, fleet.policy) if each}
        ours = (each for each in objects if each.namespace == NAMESPACE)
        return all(each.controller and each.controller.uid in uids for each in ours)

    async with cluster.running(*controllers(Installation(namespace=NAMESPACE))):
        await fleet.install(1)
        await fleet.until(lambda: fleet.driver.status.state == "ready")
        pods, cordons = fleet.seen.all(Pod), []
        fleet.seen.on_change(Node, lambda c: c.new and cordons.append(c.new.unschedulable))

        await orphan(cluster, fleet.driver)
        assert (await until_routed(cluster, "n01")).labels[names.OWNER] == "rbln-driver"
        await orphan(cluster, fleet.policy)
        await cluster.create(simulation.driver_manifest(registry, OLD))
        await cluster.create(simulation.policy_manifest(registry, autoUpgrade=True))
        await fleet.until(are_all_owned)

        for daemon_set in fleet.seen.all(DaemonSet):
            await orphan(cluster, daemon_set)
            await cluster.wait_for(DaemonSet, daemon_set.key, lambda new: new.ready == 1)
        await fleet.until(are_all_owned)
        await fleet.until_on(OLD)
        await fleet.until(lambda: fleet.driver.status.state == "ready")
    assert all(map(fleet.is_alive, pods))
    assert not any(cordons)


async def test_a_cache_that_has_yet_to_show_the_deletion_puts_no_owner_back(scene, proxy):
    cluster, account = scene.cluster, metadata_of("v1", "ServiceAccount")
    await scene.add_node("a")
    await scene.add_policy()
    driver = await scene.add_driver()
    async with scene.operator(connection=load_connection(proxy.kubeconfig)):
        await scene.reason(READY)
        pods, since = await running_pods(scene, "a"), len(proxy.requests)
        with proxy.hold_watches("/rblndrivers"):
            await orphan(cluster, driver)
            await proxy.seen(
                lambda each: each.method == "GET" and each.path.endswith("s/rbln-driver"),
                since=since,
            )
            await until_routed(cluster, "a")
        await until_routed(cluster, "a")
        assert (await cluster.get(account, scene.key("rbln-driver"))).owners == ()
        assert await running_pods(scene, "a") == pods

        await cluster.delete(scene.daemon_set())
        await scene.until(lambda: names.OWNER not in scene.node("a").labels)


async def test_a_daemon_set_that_is_made_again_knows_the_vendors_pods(scene, monkeypatch):
    monkeypatch.setattr(takeover, "LABEL_SECONDS", 1)
    await scene.add_node("a")
    await scene.add_policy(autoUpgrade=True)
    await scene.add_driver(**SPEC)
    async with Vendor(scene.cluster, scene.installation.namespace) as vendor:
        await vendor.serve(["a"])
    pods = await running_pods(scene, "a")
    async with scene.operator():
        await scene.reason(READY)
        await orphan(scene.cluster, old := scene.daemon_set())
        await scene.until(lambda: (new := scene.daemon_set()) and new.uid != old.uid and new.ready)
        assert revision_of(scene.daemon_set()).digest == revision_of(scene.pod("a")).digest
        assert await running_pods(scene, "a") == pods

        # The strategy is put back also where nothing else is written.
        for edit, reason in (({}, READY), ({"version": "9.9.9"}, "DriverImageNotFound")):
            await scene.edit(**edit)
            await scene.reason(reason)
            rolling = {"spec": {"updateStrategy": {"type": "RollingUpdate"}}}
            await scene.cluster.patch(scene.daemon_set(), rolling)
            await scene.cluster.wait_for(
                DaemonSet, scene.key(DRIVERS), lambda found: found.update_strategy == "OnDelete"
            )
