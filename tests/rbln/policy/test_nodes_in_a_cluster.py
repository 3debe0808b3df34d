"""Node labels, their pause, and which policy counts, on the real control plane."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.openshift import is_openshift
from rbln_controllers.rbln.policy import controllers
from rbln_controllers.rbln.simulation import NodeFeatureRule, add_npu_node
from rbln_operator import Client, crd_for
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import Forbidden, Invalid, Unstructured, encode, load_connection
from tests.rbln.policy.world import (
    CONTAINER_LABELS,
    DEPLOY,
    NAMESPACE,
    ON,
    PAUSED,
    POLICY,
    VM_LABELS,
    component,
    deployed,
    edit,
    events_of,
    own,
    policy,
    reaches,
    ready,
    relabel,
    requests,
    serve,
    withdraw,
)

CARD = "feature.node.kubernetes.io/pci-1200_1eff.present"
PRESENT, ENABLED = "rebellions.ai/npu.present", "rebellions.ai/npu-driver-upgrade-enabled"
VALIDATOR = own("rbln-operator-validator")
WholePolicy = Unstructured.of("rebellions.ai/v1beta1", "RBLNClusterPolicy")


async def deploys(cluster, name, labels):
    return await cluster.wait_for(Node, name, lambda node: deployed(node.labels).keys() == labels)


async def test_a_node_from_its_discovery_to_the_loss_of_its_card(
    cluster, kubelets, registry, installation, nfd
):
    plain = await kubelets.add_node("plain")
    await cluster.create(policy(registry, driver={"upgradePolicy": {"autoUpgrade": True}}))
    async with cluster.running(*controllers(installation)):
        await reaches(cluster, "NodeFeatureDiscoveryNotFound", CARD)
        node = await add_npu_node(kubelets, "npu", labels={f"{DEPLOY}skip": "true"})
        await reaches(cluster, "NoRBLNNodesDiscovered")
        assert await cluster.get(DaemonSet, VALIDATOR) is None

        await relabel(cluster, node, {f"{DEPLOY}skip": None})
        await ready(cluster)
        node = await cluster.get(Node, "npu")
        assert deployed(node.labels) == dict.fromkeys(CONTAINER_LABELS, "true")
        assert (node.labels[PRESENT], node.annotations[ENABLED]) == ("true", "true")

        # NFD restarts, and takes along what feature discovery publishes through it.
        from_nfd = {key: value for key, value in node.labels.items() if key.startswith("feature.")}
        await relabel(cluster, node, dict.fromkeys([*from_nfd, PRESENT]))
        await reaches(cluster, "NodeFeatureDiscoveryNotFound")
        assert await cluster.wait_for(Node, "npu", lambda n: PRESENT in n.labels) == node.replace(
            labels={key: value for key, value in node.labels.items() if key not in from_nfd}
        )
        await relabel(cluster, node, from_nfd)

        await edit(cluster, driver={"upgradePolicy": None})
        await cluster.wait_for(Node, "npu", lambda n: ENABLED not in n.annotations)
        await edit(cluster, workloadType="vm-passthrough", vfioManager=ON, sandboxDevicePlugin=ON)
        await deploys(cluster, "npu", VM_LABELS)

        # The last card may be NFD's fault. The annotation's removal shows that a pass has ended.
        gone = {"labels": {CARD: None}, "annotations": {ENABLED: "true"}}
        await cluster.patch(node, {"metadata": gone})
        node = await cluster.wait_for(Node, "npu", lambda n: ENABLED not in n.annotations)
        assert (deployed(node.labels).keys(), node.labels[PRESENT]) == (VM_LABELS, "true")
        await add_npu_node(kubelets, "another")
        assert (await deploys(cluster, "npu", set())).labels[PRESENT] == "false"
    assert (await cluster.get(Node, "plain")).labels == plain.labels


async def test_a_pause_lasts_exactly_as_long_as_a_driver_manager_may_be_at_work(
    cluster, kubelets, registry, installation, nfd, proxy, monkeypatch
):
    monkeypatch.setattr("rbln_controllers.rbln.policy.pause._STATUS_LAG_SECONDS", 0.1)

    async def start_manager(name):
        image = f"{registry.host}/manager:1"
        spec = {
            "nodeName": "a",
            "initContainers": [{"name": "k8s-driver-manager", "image": image}],
            "containers": [{"name": "driver", "image": image}],
        }
        head = {"apiVersion": "v1", "kind": "Pod"}
        metadata = {"namespace": NAMESPACE, "name": name}
        await cluster.create({**head, "metadata": metadata, "spec": spec})

    killed = asyncio.Event()
    kubelets.init_steps["k8s-driver-manager"] = lambda *_: killed.wait()
    held = {f"{DEPLOY}device-plugin": PAUSED, f"{DEPLOY}metrics-exporter": "false"}
    for name in "abcde":
        await add_npu_node(kubelets, name, labels=held)
    await start_manager("first")
    await cluster.create(policy(registry))
    connection = load_connection(proxy.kubeconfig)
    async with cluster.running(*controllers(installation), connection=connection):
        await cluster.wait_for(DaemonSet, VALIDATOR, lambda validator: validator.ready == 5)
        await reaches(
            cluster,
            "WorkloadProgressing",
            "container: 5/5 node(s) paused by the driver manager: a, b, c and 2 more",
        )

        mark = cluster.control_plane.audit.mark()
        killed.set()
        await reaches(cluster, "WorkloadProgressing", "4/5 node(s) paused")
        labels = deployed((await cluster.get(Node, "a")).labels)
        assert (labels["device-plugin"], labels["metrics-exporter"]) == ("true", "false")
        about_nodes = [r for r in requests(cluster, mark) if r.resource in ("pods", "nodes")]
        assert [(r.verb, r.resource) for r in about_nodes] == [
            ("get", "nodes"),
            ("list", "pods"),
            ("patch", "nodes"),
        ]

        # A manager that the operator's cache does not show yet keeps its pause too. A label that
        # comes back for the second time proves that the first pass has ended.
        killed.clear()
        so_far = len(proxy.requests)
        with proxy.hold_watches(path="/pods"):
            await start_manager("second")
            node = await relabel(cluster, await cluster.get(Node, "a"), held)
            for _ in range(2):
                await relabel(cluster, node, {f"{DEPLOY}rbln-smd": None})
                await deploys(cluster, "a", CONTAINER_LABELS)
            assert not [r for r in proxy.requests[so_far:] if b'plugin":"true' in r.body]


async def test_a_node_that_cannot_be_labelled_is_named_and_stops_no_other(
    cluster, kubelets, registry, installation, nfd, proxy
):
    for name in ("good", "stuck"):
        await add_npu_node(kubelets, name)
    await cluster.create(policy(registry))
    refusal = proxy.reject(403, method="PATCH", path="/nodes/stuck")
    connection = load_connection(proxy.kubeconfig)
    async with cluster.running(*controllers(installation), connection=connection):
        await reaches(
            cluster, "WorkloadProgressing", "container: 1/2 node(s) yet to be labelled: stuck"
        )
        await deploys(cluster, "good", CONTAINER_LABELS)

        # From here on the operator's cache is stale, and its write must not undo this one.
        with proxy.hold_watches(path="/nodes"):
            await relabel(cluster, await cluster.get(Node, "stuck"), {f"{DEPLOY}driver": "false"})
            refusal.remove()
            node = await deploys(cluster, "stuck", CONTAINER_LABELS)
        assert node.labels[f"{DEPLOY}driver"] == "false"
        await ready(cluster)


async def test_the_oldest_policy_is_active_and_the_next_takes_over(
    cluster, kubelets, registry, installation, nfd
):
    await add_npu_node(kubelets, "npu")
    first = await cluster.create(policy(registry))
    vm = {"workloadType": "vm-passthrough", "vfioManager": ON, "sandboxDevicePlugin": ON}
    second = await cluster.create(policy(registry, "second", **vm))
    progress = dict.fromkeys(["total", "done", "inProgress", "pending", "skipped", "failed"], 0)
    upgrading = {
        "type": "DriverUpgradeInProgress",
        "status": "False",
        "reason": "Idle",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    of_the_upgrade = {"status": {"driverUpgrade": progress, "conditions": [upgrading]}}
    await cluster.patch(first, of_the_upgrade, subresource="status")
    async with cluster.running(*controllers(installation)):
        status = (await ready(cluster)).status
        assert (encode(status.driver_upgrade), encode(status.conditions[0])) == (
            progress,
            upgrading,
        )
        ignored = await reaches(cluster, "PolicyIgnored", POLICY, name="second")
        assert (ignored.status.state, ignored.status.components) == ("ignored", ())
        assert await cluster.get(DaemonSet, own("rbln-vfio-manager")) is None

        await cluster.delete(first)
        await ready(cluster, "second")
        await deploys(cluster, "npu", VM_LABELS)
        await cluster.wait_for(DaemonSet, VALIDATOR, lambda ds: ds.controller.uid == second.uid)
        assert await events_of(cluster, second, "AllActiveWorkloadsReady") == [
            ("Normal", "AllActiveWorkloadsReady", 1),
            ("Normal", "PolicyIgnored", 1),
        ]


@asynccontextmanager
async def under_another_schema(cluster):
    """Store anything, as the CRD of another release might have."""
    lax = crd_for(RBLNClusterPolicy)
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"] = anything
    del schema["x-kubernetes-validations"]
    probe = {
        "apiVersion": WholePolicy.api_version,
        "kind": WholePolicy.kind,
        "metadata": {"name": "probe"},
        "spec": {},
    }

    async def until_server_is(*, strict):
        # Nothing announces when a changed CRD takes effect.
        async with Client(cluster.connection, dry_run=True) as client:
            while True:
                try:
                    await client.create(probe)
                    if not strict:
                        return
                except Invalid:
                    if strict:
                        return

    await cluster.apply(lax)
    try:
        await until_server_is(strict=False)
        yield
    finally:
        await cluster.install(RBLNClusterPolicy)
        await until_server_is(strict=True)


async def test_a_policy_stored_under_another_schema_says_so_and_disturbs_nothing(
    cluster, kubelets, registry, installation, nfd
):
    async def is_invalid(saying):
        def says(found):
            conditions = found.to_manifest().get("status", {}).get("conditions", ())
            return any(c["reason"] == "InvalidSpec" and saying in c["message"] for c in conditions)

        return await cluster.wait_for(WholePolicy, POLICY, says)

    await add_npu_node(kubelets, "npu", labels={PRESENT: "true", f"{DEPLOY}driver": "true"})
    broken = policy(registry, workloadType="vm", devicePlugin={"enabled": "yes"})
    broken["spec"]["name"] = "rbln"
    async with under_another_schema(cluster):
        await cluster.create(broken)
    vm = {"workloadType": "vm-passthrough", "vfioManager": ON, "sandboxDevicePlugin": ON}
    await cluster.create(policy(registry, "second", **vm))

    mark = cluster.control_plane.audit.mark()
    async with cluster.running(*controllers(installation)):
        found = await is_invalid("spec.devicePlugin.enabled: expected bool")
        await reaches(cluster, "PolicyIgnored", name="second")
        await cluster.patch(found, {"spec": {"devicePlugin": {"enabled": False}}})
        await is_invalid("spec.workloadType is 'vm'; set it to container or vm-passthrough")
        written = {r.resource for r in requests(cluster, mark) if r.verb not in ("get", "list")}
        assert written <= {"rblnclusterpolicies", "events"}

        # A field of an older release that is already stored is no obstacle.
        await cluster.patch(found, {"spec": {"workloadType": "container"}})
        await ready(cluster)


async def test_the_family_rule_follows_nfds_apis_without_a_restart(
    cluster, kubelets, registry, installation
):
    async def family(matches):
        found = await cluster.wait_for(
            RBLNClusterPolicy,
            POLICY,
            lambda p: p.status and p.status.components and matches(component(p, "rbln-npu-family")),
        )
        return component(found, "rbln-npu-family")

    await withdraw(cluster, "nodefeaturerules.nfd.k8s-sigs.io")
    await add_npu_node(kubelets, "npu")
    await cluster.create(policy(registry))
    try:
        async with cluster.running(*controllers(installation)):
            await reaches(cluster, "WorkloadProgressing", "waiting for rbln-npu-family")
            unserved = await family(lambda c: c.state == "notReady")
            assert "neither nfd.k8s-sigs.io nor nfd.openshift.io" in unserved.message

            await cluster.install(NodeFeatureRule)
            await serve(cluster, "nfd.openshift.io", "NodeFeatureRule", "Namespaced")
            await family(lambda c: (c.state, c.desired, c.ready) == ("ready", 2, 2))
            kind = Unstructured.of("nfd.openshift.io/v1alpha1", "NodeFeatureRule")
            rule = await cluster.get(kind, own("rbln-npu-family"))
            assert rule.controller.name == POLICY

            node = await cluster.get(Node, "npu")
            rival = {"apiVersion": "v1", "kind": "Node", "name": "npu", "uid": node.uid}
            owners = {"ownerReferences": [rival | {"controller": True}]}
            await cluster.patch(rule, {"metadata": owners, "spec": {"rules": []}})
            await family(lambda c: c.ready == 1 and "controlled by Node npu" in c.message)
            await reaches(cluster, "WorkloadProgressing")
            assert (await cluster.get(kind, rule.key)).to_manifest()["spec"] == {"rules": []}
    finally:
        await withdraw(cluster, "nodefeaturerules.nfd.openshift.io")


async def test_openshift_is_known_by_its_cluster_version(cluster):
    assert not await is_openshift(cluster)
    crd = await serve(cluster, "config.openshift.io", "ClusterVersion", version="v1")
    try:
        assert not await is_openshift(cluster)
        head = {"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion"}
        await cluster.create({**head, "metadata": {"name": "version"}})
        assert await is_openshift(cluster)

        kubeconfig = cluster.control_plane.kubeconfig_for("nobody", groups=())
        async with Client(load_connection(kubeconfig)) as without_permission:
            with pytest.raises(Forbidden):
                await is_openshift(without_permission)
    finally:
        await withdraw(cluster, crd.name)
