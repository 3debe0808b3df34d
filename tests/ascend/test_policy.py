"""The policy's operands, labels and status, on the real control plane."""

import pytest

from rbln_controllers.ascend.api import Advertised
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import Invalid, metadata_of
from tests.ascend.fleet import DISCOVERED, NFD, NPU, OLD
from tests.rbln.driver.test_orphans import orphan
from tests.rbln.fleet import NAMESPACE

PRESENT = "openfuyao.com/npu.present"
PLUGIN = ("name", "ascend-device-plugin-ds")


async def test_the_components_are_deployed_reported_and_removed(site, operator, cluster):
    async with operator():
        await site.add_node("a1", {"huawei.com/Ascend310P-VPro": 2, NPU: 0, "acme.example/x": 1})
        await site.create_policy(
            daemonsets={},
            driver={"imageSpec": {"registry": f"{site.registry}/drivers"}},
            trainer={"managed": True, "imageSpec": {"tag": "v1"}},
        )
        await site.until_condition("Ready", "RegistryMissing", "spec.exporter.imageSpec.registry")
        await site.until_on(OLD, "a1")
        assert site.policy.status.phase == "NotReady"

        await site.set_spec(daemonsets={"imageSpec": {"registry": site.registry}})
        await site.until_condition("Ready", "Reconciled")
        await site.until(lambda: len(site.seen.all(DaemonSet)) == 4)
        images = {each.name: each.containers[0].image for each in site.seen.all(DaemonSet)}
        assert images == {
            "npu-driver": f"{site.registry}/drivers/npu-driver-installer:25.5.0",
            "ascend-runtime-containerd": f"{site.registry}/npu-container-toolkit:latest",
            "ascend-device-plugin": f"{site.registry}/ascend-k8sdeviceplugin:v7.3.0",
            "npu-exporter": f"{site.registry}/npu-exporter:v7.3.0",
        }
        status = site.policy.status
        holds = {each.type: each.status for each in status.conditions}
        assert (status.phase, holds["Ready"], holds["Error"]) == ("Ready", "True", "False")
        assert status.namespace == NAMESPACE
        assert status.resources == (Advertised("huawei.com/Ascend310P-VPro", 1),)
        assert site.component("trainer").state.type == "unmanaged"
        assert await cluster.get(metadata_of("node.k8s.io/v1", "RuntimeClass"), "ascend")

        await site.set_spec(exporter={"managed": False}, driver={"managed": False})
        await site.until(lambda: not site.seen.get(DaemonSet, Key(NAMESPACE, "npu-exporter")))
        await site.until(lambda: site.component("exporter").state.type == "unmanaged")
        await site.until(lambda: site.policy.status.driver_upgrade is None)
        assert site.component("exporter").prev_state.type == "running"


async def test_hami_nodes_get_all_but_our_plugin_and_two_plugins_are_a_conflict(
    site, operator, cluster
):
    hami = {"app.kubernetes.io/component": "hami-ascend-device-plugin"}
    async with operator():
        await site.add_node("shared", ascend="on")
        await site.install("whole")
        await site.add_pod("hami-1", "shared", **hami)
        await site.until_on(OLD, "shared")
        await site.until(lambda: site.pod("shared", "app", "ascend-runtime-containerd"))
        await site.until(lambda: site.pod("whole", *PLUGIN))
        await site.until_condition("Ready", "Reconciled")
        assert site.pod("shared", *PLUGIN) is None

        stray = await site.add_pod("hami-2", "whole", **hami)
        conflict = await site.until_condition("Ready", "ComponentConflict", "whole runs")
        assert "default/hami-2" in conflict.message
        assert site.policy.status.phase == "NotReady"

        await cluster.delete(stray)
        await site.set_spec(dra={"managed": True})
        await site.until_condition("Error", "ComponentConflict", "and dra both select whole.")
        await site.set_spec(dra={"nodeSelector": {"ascend": "on"}})
        await site.until_condition("Ready", "Reconciled")


async def test_a_hand_set_label_yields_to_discovery_once_no_pod_needs_the_driver(
    site, operator, kubelets, cluster
):
    by_hand = {PRESENT: "true", "accelerator": "huawei-Ascend310"}
    async with operator():
        await kubelets.add_node("a1", labels=by_hand, resources={NPU: 8})
        await site.install()
        await site.until_on(OLD, "a1")
        job = await site.add_pod("job", "a1", limits={NPU: 1})
        assert by_hand.items() <= site.node("a1").labels.items()

        await site.edit("a1", labels={f"{NFD}kernel-version.major": "6"})
        await site.until(lambda: "accelerator" not in site.node("a1").labels)
        assert PRESENT in site.node("a1").labels
        await cluster.delete(job)
        await site.until(lambda: PRESENT not in site.node("a1").labels)

        await site.edit("a1", labels=DISCOVERED)
        await site.until(lambda: site.node("a1").labels.get(PRESENT) == "")


async def test_only_a_policy_named_cluster_is_accepted(site, cluster):
    manifest = {"apiVersion": "npu.openfuyao.com/v1", "kind": "NPUClusterPolicy"}
    with pytest.raises(Invalid, match="name it cluster"):
        await cluster.create(manifest | {"metadata": {"name": "second"}})


async def test_a_node_of_another_runtime_than_containerd_is_warned_of(site, operator):
    async with operator():
        await site.install("usual")
        await site.kubelets.add_node("odd", labels=DISCOVERED, container_runtime="cri-o://1.31")
        await site.until(lambda: site.node("odd") and site.events("odd", "UnsupportedRuntime"))
        assert not site.events("usual", "UnsupportedRuntime")


async def test_a_node_that_a_taint_leaves_without_pods_is_named(site, operator, cluster):
    taint = {"key": "team", "effect": "NoSchedule"}
    async with operator():
        await site.install("a1", "a2")
        await site.until_condition("Ready", "Reconciled")
        await cluster.patch(site.node("a2"), {"spec": {"taints": [taint]}})
        await cluster.delete(site.driver("a2"))
        gap = "driver: 1 of 2 pods of npu-driver are ready. It has no Ready pod on a2, as it does"
        await site.until_condition("Ready", "NodesTainted", f"{gap} not tolerate the taint team:")
        await site.until(lambda: site.component("exporter").state.type == "running")

        await cluster.delete(site.pod("a2", "app", "npu-exporter"))
        await site.until(lambda: site.component("exporter").state.reason == "NodesTainted")
        await cluster.patch(site.node("a2"), {"spec": {"taints": None}})
        await site.until_condition("Ready", "Reconciled")


async def test_orphaned_pods_are_adopted_and_stay_on_delete(site, operator, cluster):
    drivers = Key(NAMESPACE, "npu-driver")
    async with operator():
        await site.install("a1")
        await site.until_condition("Ready", "Reconciled")
        pod, cordons = site.driver("a1"), []
        site.seen.on_change(Node, lambda c: c.new and cordons.append(c.new.unschedulable))

        await orphan(cluster, site.policy)
        await site.create_policy()
        await cluster.wait_for(DaemonSet, drivers, lambda found: found.controller)
        await orphan(cluster, await cluster.get(DaemonSet, drivers))
        await cluster.wait_for(DaemonSet, drivers, lambda found: found.ready)
        await site.until_on(OLD, "a1")

        await site.set_spec(daemonsets=None)
        await site.until_condition("Ready", "RegistryMissing")
        rolling = {"spec": {"updateStrategy": {"type": "RollingUpdate"}}}
        await cluster.patch(DaemonSet(drivers), rolling)
        await cluster.wait_for(DaemonSet, drivers, lambda d: d.update_strategy == "OnDelete")
    assert site.is_alive(pod)
    assert not any(cordons)
