"""Applying, repairing, adopting and removing the operands, on the real control plane."""

import pytest
from attrs import evolve

from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.operands import OperandInputs
from rbln_controllers.rbln.policy import controllers
from rbln_controllers.rbln.releases import V0_6
from rbln_controllers.rbln.simulation import add_npu_node
from rbln_operator import Client, View
from rbln_operator.kinds import ConfigMap, DaemonSet, Node
from rbln_operator.kube import Unstructured, encode, metadata_of, owned_by
from tests.rbln.policy.world import (
    ALL_BUT_DRA,
    NAMESPACE,
    OFF,
    ON,
    POLICY,
    WholeDaemonSet,
    component,
    edit,
    events_of,
    own,
    policy,
    reaches,
    ready,
    relabel,
    requests,
)

pytestmark = pytest.mark.usefixtures("nfd")

RBAC = "rbac.authorization.k8s.io/v1"
Role, ClusterRole = Unstructured.of(RBAC, "Role"), Unstructured.of(RBAC, "ClusterRole")
Service = Unstructured.of("v1", "Service")
DeviceClass = Unstructured.of("resource.k8s.io/v1", "DeviceClass")
KINDS = [
    metadata_of(api_version, kind)
    for api_version, kinds in {
        "apps/v1": "DaemonSet",
        "v1": "ServiceAccount ConfigMap Service",
        RBAC: "Role RoleBinding ClusterRole ClusterRoleBinding",
        "resource.k8s.io/v1": "DeviceClass",
    }.items()
    for kind in kinds.split()
]
VALIDATOR = "rbln-operator-validator"
OF_THE_VALIDATOR = {
    f"{kind}/{VALIDATOR}"
    for kind in (
        "DaemonSet",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "ClusterRole",
        "ClusterRoleBinding",
    )
}
VM = {"rebellions.ai/npu.workload.config": "vm-passthrough"}


async def controlled_by(cluster, owner):
    found = [obj for kind in KINDS for obj in await cluster.list(kind)]
    return {
        f"{obj.kind}/{obj.name}": obj
        for obj in found
        if obj.controller and obj.controller.uid == owner.uid
    }


async def test_a_mixed_cluster_becomes_ready_settles_and_is_cleared_again(
    cluster, kubelets, registry, installation
):
    node = await add_npu_node(kubelets, "box")
    await add_npu_node(kubelets, "vm", labels=VM)
    await kubelets.add_node("plain")
    await cluster.create(policy(registry, **ALL_BUT_DRA))
    async with cluster.running(*controllers(installation)):
        found = await ready(cluster)
        assert (found.status.state, found.status.namespace) == ("ready", NAMESPACE)
        assert [(c.name, c.workload_type, c.desired, c.ready) for c in found.status.components] == [
            ("rbln-npu-family", "container", 1, 1),
            ("rbln-vfio-manager", "vm-passthrough", 1, 1),
            ("rbln-npu-feature-discovery", "container", 1, 1),
            ("rbln-metrics-exporter", "container", 1, 1),
            ("rbln-device-plugin", "container", 1, 1),
            ("rbln-sandbox-device-plugin", "vm-passthrough", 1, 1),
            ("rbln-container-toolkit", "container", 1, 1),
            (VALIDATOR, "container", 1, 1),
        ]
        assert [tuple(encode(w).values()) for w in found.status.workloads] == [
            ("container", 1, 6, 6, "ready"),
            ("vm-passthrough", 1, 2, 2, "ready"),
        ]
        assert await events_of(cluster, found, "AllActiveWorkloadsReady") == [
            ("Normal", "AllActiveWorkloadsReady", 1)
        ]

        # Wake both controllers for nothing, then for something: only that is asked for.
        mark = cluster.control_plane.audit.mark()
        await relabel(cluster, node, {"team": "a"})
        await cluster.create(ConfigMap(own("rbln-unrelated")))
        await edit(cluster, rds={"enabled": False})
        await ready(cluster)
        assert [(r.verb, r.resource, r.subresource) for r in requests(cluster, mark)] == [
            ("patch", "rblnclusterpolicies", "status")
        ]
        before = await controlled_by(cluster, found)

    # A restart changes no object and repeats no event.
    mark = cluster.control_plane.audit.mark()
    await edit(cluster, rds=None)
    async with cluster.running(*controllers(installation)):
        await ready(cluster)
        after = await controlled_by(cluster, found)
        assert {name: obj.resource_version for name, obj in after.items()} == {
            name: obj.resource_version for name, obj in before.items()
        }
        assert not [
            r for r in requests(cluster, mark) if r.verb == "delete" or r.resource == "events"
        ]

        await edit(cluster, **dict.fromkeys(ALL_BUT_DRA, OFF))
        await reaches(cluster, "WorkloadUncovered", "vm-passthrough: 1 node(s)")
        left = await controlled_by(cluster, found)
        assert left.keys() == OF_THE_VALIDATOR
        assert left[f"DaemonSet/{VALIDATOR}"].generation == 1
        assert (await cluster.get(Node, "box")).labels["rebellions.ai/npu.deploy.device-plugin"]

        await cluster.delete(found, propagation="Foreground")
        await cluster.wait_until_gone(found)
        for obj in left.values():
            await cluster.wait_until_gone(obj)


async def test_drift_in_any_object_is_repaired(cluster, kubelets, registry, installation):
    await add_npu_node(kubelets, "box")
    await cluster.create(policy(registry, metricsExporter=ON, containerToolkit=ON))
    async with cluster.running(*controllers(installation)):
        found = await ready(cluster)
        for kind, key, part, patch in [
            (Service, own("rbln-metrics-exporter-service"), "spec", {"selector": {"app": "x"}}),
            (
                Service,
                own("rbln-metrics-exporter-service"),
                "spec",
                {"publishNotReadyAddresses": True},
            ),
            (Role, own(VALIDATOR), "rules", []),
            (ClusterRole, VALIDATOR, "rules", []),
            (
                Unstructured.of("v1", "ConfigMap"),
                own("rbln-container-toolkit-entrypoint"),
                "data",
                {"entrypoint.sh": "exit 1", "added": "by hand"},
            ),
            (
                Unstructured.of("nfd.k8s-sigs.io/v1alpha1", "NodeFeatureRule"),
                "rbln-npu-family",
                "spec",
                {"rules": []},
            ),
            (WholeDaemonSet, own(VALIDATOR), "spec", {"template": {"spec": {"hostPID": False}}}),
            (
                WholeDaemonSet,
                own(VALIDATOR),
                "spec",
                {"template": {"spec": {"nodeSelector": {"added": "by-hand"}}}},
            ),
        ]:
            right = await cluster.get(kind, key)
            content = right.to_manifest()[part]
            assert (await cluster.patch(right, {part: patch})).to_manifest().get(part) != content
            await cluster.wait_for(
                kind, key, lambda now, p=part, c=content: now.to_manifest().get(p) == c
            )

        for obj in (await controlled_by(cluster, found)).values():
            await cluster.delete(obj)
            await cluster.wait_for(type(obj), obj.key, lambda now, old=obj: now.uid != old.uid)

        # What an administrator may do to a DaemonSet stays.
        await cluster.kubectl("-n", NAMESPACE, "rollout", "restart", f"daemonset/{VALIDATOR}")
        by_hand = {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 7}}}
        await cluster.patch(await cluster.get(DaemonSet, own(VALIDATOR)), {"spec": by_hand})
        await edit(cluster, podDefaults={"tolerations": [{"operator": "Exists"}]})
        await ready(cluster)
        spec = (await cluster.get(WholeDaemonSet, own(VALIDATOR))).to_manifest()["spec"]
        assert spec["template"]["spec"]["tolerations"] == [{"operator": "Exists"}]
        assert spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"] == 7
        assert "kubectl.kubernetes.io/restartedAt" in spec["template"]["metadata"]["annotations"]


async def test_what_the_vendors_operator_left_is_adopted_or_pruned(
    cluster, kubelets, registry, installation
):
    await add_npu_node(kubelets, "box")
    await cluster.create(policy(registry, devicePlugin=ON, npuFeatureDiscovery=ON))
    await cluster.create(policy(registry, "the-vendors-choice"))
    ours = await cluster.get(RBLNClusterPolicy, POLICY)
    theirs = await cluster.get(RBLNClusterPolicy, "the-vendors-choice")
    traced = {"enabled": True, "otlpEndpoint": "collector:4317", "labels": {"old": "label"}}
    earlier = policy(registry, devicePlugin=traced, npuFeatureDiscovery=ON, metricsExporter=ON)
    site = OperandInputs(spec=RBLNClusterPolicy.from_manifest(earlier).spec, namespace=NAMESPACE)
    async with Client(cluster.connection, field_manager="npu-operator") as vendor:
        for operand in V0_6.operands:
            for manifest in map(encode, operand.objects(site)):
                if (manifest["kind"], operand.id) == ("DaemonSet", "npu-feature-discovery"):
                    of_0_3 = {"app": operand.name}
                    manifest["spec"]["selector"]["matchLabels"] = of_0_3
                    manifest["spec"]["template"]["metadata"]["labels"] = of_0_3
                await vendor.create(
                    owned_by(manifest, theirs if operand.id == "device-plugin" else ours)
                )
        obsolete = await vendor.create(ConfigMap(own("rbln-sandbox-device-plugin-config")))
    before = {ds.name: ds for ds in await cluster.list(View(DaemonSet, namespace=NAMESPACE))}

    async with cluster.running(*controllers(installation)):
        await ready(cluster)

    after = {ds.name: ds for ds in await cluster.list(View(DaemonSet, namespace=NAMESPACE))}
    assert after.keys() == {VALIDATOR, "rbln-device-plugin", "rbln-npu-feature-discovery"}
    assert (after[VALIDATOR].uid, after[VALIDATOR].generation) == (before[VALIDATOR].uid, 1)
    plugin = after["rbln-device-plugin"]
    assert plugin.uid == before[plugin.name].uid
    assert [owner.uid for owner in plugin.owners] == [ours.uid]
    assert (plugin.containers[0].env, plugin.labels) == ({"USE_GENERIC_RESOURCE_NAME": "true"}, {})
    assert after["rbln-npu-feature-discovery"].uid != before["rbln-npu-feature-discovery"].uid
    assert await controlled_by(cluster, theirs) == {}
    assert not [name for name in await controlled_by(cluster, ours) if "exporter" in name]
    assert await cluster.get(ConfigMap, obsolete.key) is None


async def test_a_failing_operand_is_named_once_and_stops_no_other(
    cluster, kubelets, registry, installation
):
    await add_npu_node(kubelets, "box")
    holder = await cluster.create(ConfigMap(own("someone-elses")))
    taken = await cluster.create(
        owned_by(ConfigMap(own("rbln-container-toolkit-entrypoint")), holder)
    )
    invalid = {"enabled": True, "tolerations": [{"operator": "Sometimes"}]}
    await cluster.create(policy(registry, metricsExporter=invalid, containerToolkit=ON))
    async with cluster.running(*controllers(installation)):
        await cluster.wait_for(DaemonSet, own(VALIDATOR), lambda ds: ds.ready == 1)
        found = await reaches(cluster, "ComponentApplyFailed", "rbln-metrics-exporter: ")
        assert "Sometimes" in component(found, "rbln-metrics-exporter").message
        assert "ConfigMap someone-elses" in component(found, "rbln-container-toolkit").message
        assert (await cluster.get(ConfigMap, taken.key)).data == {}

        await edit(cluster, metricsExporter={"tolerations": None}, containerToolkit=OFF)
        await ready(cluster)
        assert await cluster.get(ConfigMap, taken.key)
        assert await events_of(cluster, found, "AllActiveWorkloadsReady") == [
            ("Normal", "AllActiveWorkloadsReady", 1),
            ("Warning", "ComponentApplyFailed", 1),
        ]


async def test_device_classes_follow_the_drivers_name_and_foreign_ones_stay(
    cluster, kubelets, registry, installation
):
    async def classes():
        return {each.name for each in await cluster.list(DeviceClass)}

    await add_npu_node(kubelets, "box")
    await add_npu_node(kubelets, "vm", labels=VM)
    await cluster.create(policy(registry, draKubeletPlugin=ON))
    async with cluster.running(*controllers(installation)):
        found = await ready(cluster)
        assert component(found, "rbln-dra-kubelet-plugin").ready == 2
        assert [w.component_count for w in found.status.workloads] == [3, 1]
        assert await classes() == {"npu.rebellions.ai", "vfio-npu.rebellions.ai"}
        assert [each.type for each in found.status.conditions] == ["Ready", "ReadyForNextRelease"]

        await edit(cluster, draKubeletPlugin={"driverName": "npu.example.com"})
        await ready(cluster)
        assert await classes() == {"npu.example.com", "vfio-npu.example.com"}

        by_hand = {"metadata": {"name": "npu.rebellions.ai"}, "spec": {}}
        await cluster.create({"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", **by_hand})
        await edit(cluster, draKubeletPlugin=None)
        await reaches(cluster, "WorkloadUncovered")
        assert await classes() == {"npu.rebellions.ai"}
        assert (await controlled_by(cluster, found)).keys() == OF_THE_VALIDATOR


async def test_the_toolkit_is_set_up_for_the_runtime_of_the_npu_nodes_or_of_openshift(
    cluster, kubelets, registry, installation
):
    async def runtime():
        toolkit = await cluster.get(DaemonSet, own("rbln-container-toolkit"))
        return toolkit.containers[0].env["RBLN_CTK_DAEMON_RUNTIME"]

    card = {"feature.node.kubernetes.io/pci-1eff.present": "true"}
    await kubelets.add_node("npu", labels=card, container_runtime="docker://27.1")
    await kubelets.add_node("plain", container_runtime="containerd://1.7")
    await cluster.create(policy(registry, containerToolkit=ON, devicePlugin=ON))
    async with cluster.running(*controllers(evolve(installation, openshift=True))):
        await ready(cluster)
        assert await runtime() == "crio"
        role = await cluster.get(Role, own("rbln-device-plugin"))
        assert role.to_manifest()["rules"][0]["resourceNames"] == ["privileged"]

    async with cluster.running(*controllers(installation)):
        await edit(cluster, rds={})
        await ready(cluster)
        assert await runtime() == "docker"
        assert await cluster.get(Role, role.key) is None
