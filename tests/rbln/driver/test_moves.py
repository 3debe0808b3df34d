"""Nodes that change their owner or their pool, on a real control plane."""

from rbln_controllers.rbln import names, placement
from rbln_controllers.rbln.api import RBLNDriver
from rbln_controllers.rbln.driver.status import ready_condition
from rbln_controllers.rbln.placement import Placement
from rbln_controllers.rbln.simulation import publish_driver
from tests.rbln.driver.scene import DRIVERS, POOL, READY, SMD


async def test_a_busy_node_keeps_its_driver_until_the_rollout_moves_it(scene):
    node = await scene.add_node("a", {"env": "canary", "zone": "a"})
    await scene.add_policy(autoUpgrade=True)
    await scene.add_driver()
    async with scene.operator():
        await scene.reason(READY)
        pod = scene.pod("a")

        canary = await scene.add_driver("canary", "3.1.0", nodeSelector={"env": "canary"})
        status = await scene.reason(READY, "canary", saying="yet to move 1 node")
        assert [pool.name for pool in status.node_pools] == [f"canary-{POOL}"]
        assert scene.daemon_set("canary-smd").annotations[names.VERSION] == "3.1.0"
        assert placement.pending(scene.node("a")) == Placement("canary", POOL)

        rival = await scene.add_driver("rival", nodeSelector={"zone": "a"})
        for name in ("canary", "rival"):
            await scene.reason("ConflictingNodeSelector", name, saying="1 node (a)")
        assert placement.NEXT not in scene.node("a").annotations
        await scene.until(lambda: not scene.daemon_set("canary-smd"))

        await scene.cluster.delete(rival)
        await scene.reason(READY, "canary", saying="yet to move")
        await scene.edit_policy(driver={"upgradePolicy": {"autoUpgrade": False}})
        await scene.reason(READY, "canary", saying="waits for autoUpgrade")
        assert placement.pending(scene.node("a")) == Placement("canary", POOL)
        assert scene.pod("a").uid == pod.uid

        metadata = {"labels": {names.OWNER: "canary"}, "annotations": {placement.NEXT: None}}
        await scene.cluster.patch(node, {"metadata": metadata})  # as the rollout does
        await scene.reason(READY, "canary", saying="1 of 1")
        await scene.reason(READY, saying="owns no node")
        await scene.cluster.wait_for(
            RBLNDriver, "rbln-driver", lambda d: (d.status.node_pools, d.status.smd) == ((), None)
        )

        await scene.cluster.delete(canary)
        await scene.reason(READY, saying="1 of 1")
        await scene.until(lambda: scene.events(node) == ["DriverOwnerChanged"] * 2)


async def test_each_kernel_has_its_pool_which_outlasts_an_absence_of_labels(scene):
    kernels = {"x86": "6.1.0.x86_64", "arm": "6.1.0.aarch64"}
    for name, kernel in kernels.items():
        await scene.add_node(name, kernel=kernel)
        for version in ("3.0.0", "3.1.0"):
            publish_driver(scene.registry, version, kernel=kernel)
    await scene.add_policy(autoUpgrade=True)
    await scene.add_driver(nodeSelector={names.FAMILY: "atom"})
    async with scene.operator():
        await scene.reason(READY, saying="2 of 2")
        for name, kernel in kernels.items():
            assert scene.pod(name).containers[0].image.endswith(f":3.0.0-{kernel}-ubuntu22.04")
        pod, labels = scene.pod("arm"), scene.node("arm").labels
        arm = scene.daemon_set(pod.controller.name)
        x86 = scene.daemon_set(scene.pod("x86").controller.name)

        await scene.label("x86", {names.KERNEL: "5.15.0-100-generic"})
        await scene.cluster.wait_until_gone(x86)
        await scene.until(lambda: scene.pod("x86") and scene.pod("x86").controller.name == DRIVERS)
        assert scene.daemon_set(arm.name).generation == arm.generation

    discovered = (names.FAMILY, names.OS_ID, names.OS_VERSION, names.KERNEL)
    await scene.label("arm", dict.fromkeys(discovered))
    async with scene.operator():
        publish_driver(scene.registry, "3.1.0")
        await scene.edit(version="3.1.0")
        status = await scene.reason(READY, saying="2 of 2")
        assert "older" not in ready_condition(status).message
        await scene.until(
            lambda: ":3.1.0-6.1.0.aarch64" in scene.daemon_set(arm.name).containers[0].image
        )
        await scene.until(lambda: scene.daemon_set(SMD).annotations[names.VERSION] == "3.1.0")
    assert scene.node("arm").labels[names.POOL] == labels[names.POOL]
    assert scene.pod("arm").uid == pod.uid
