"""The vendor's release 0.7 on a control plane. Gates and the device config manager are played."""

import re
from pathlib import Path

import pytest

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import metadata_of
from tests.rbln.fleet import NAMESPACE, NEW, OLD
from tests.rbln.partitioner import CORDONED, LABEL, partitioner_on
from tests.rbln.policy.world import ON, VM_LABELS, deployed, policy, reaches, ready
from tests.rbln.upgrade.test_eviction import claiming, offer_devices

MANAGER, VM = "device-config-manager", {names.WORKLOAD: "vm-passthrough"}
PAGE = Path(__file__).parents[3] / "docs/vendor-releases.md"
WHOLE_CARD = "rebellions.ai/RBLN-CA25_PF"
ClusterRole = metadata_of("rbac.authorization.k8s.io/v1", "ClusterRole")
DeviceClass = metadata_of("resource.k8s.io/v1", "DeviceClass")


@pytest.fixture(autouse=True)
async def operator(fleet, operating):
    async with operating():
        yield


def of_0_7(fleet, **spec):
    host = fleet.registry.host
    manager, validator = ON | {"registry": host}, {"registry": host, "version": "v0.7.0"}
    return {"vfioManager": None, "deviceConfigManager": manager, "validator": validator} | spec


async def install(fleet, upgrades=(), **spec):
    driver = {"upgradePolicy": {"autoUpgrade": True, **dict(upgrades)}}
    await fleet.cluster.create(policy(fleet.registry, driver=driver, **spec))
    await fleet.cluster.create(simulation.driver_manifest(fleet.registry, OLD))


async def edit(fleet, **spec):
    await fleet.cluster.patch(await fleet.until(lambda: fleet.policy), {"spec": spec})


def daemon_set(fleet, component):
    return fleet.seen.get(DaemonSet, Key(NAMESPACE, f"rbln-{component}"))


async def add_machine(fleet, node):
    limits = {"limits": {WHOLE_CARD: 1}}
    containers = [{"name": "compute", "image": fleet.image, "resources": limits}]
    return await fleet.add_pod(f"vm-on-{node}", node, containers=containers)


async def test_a_move_from_0_6_and_back_costs_no_driver_job_or_virtual_machine(
    fleet, cluster, kubelets
):
    await fleet.add_nodes(1)
    await simulation.add_npu_node(kubelets, "vm", labels=VM)
    await install(fleet, devicePlugin=ON, sandboxDevicePlugin=ON, vfioManager=ON)
    await fleet.until_on(OLD)
    assert (await ready(cluster)).status.vendor_release == "0.6"
    machine = await add_machine(fleet, "vm")
    untouched = [fleet.operand("n01", names.DRIVER), fleet.job("n01")]
    foretold = await fleet.until_condition("ReadyForNextRelease", "HazardsFound", "VM nodes vm get")
    for hazard in ("vfioManager has no effect", "deployDefault", "3.0.0 to atom nodes"):
        assert hazard in foretold.message
    asked = re.findall(r"kubectl get rblnclusterpolicy -o jsonpath='(.*)'", PAGE.read_text())
    answers = [await cluster.kubectl("get", "rcp", f"-o=jsonpath={path}") for path in asked]
    assert [answers[0], "VM nodes vm get" in answers[1]] == ["0.6", True]

    await edit(fleet, deviceConfigManager=ON)
    await reaches(cluster, "InvalidSpec", "spec.validator.version is v0.6.0")
    assert daemon_set(fleet, "device-plugin").generation == 1

    # Without the manager the VM node is left as it is, and the other is served.
    with kubelets.slow_stop(labels=f"{names.COMPONENT}=vfio-manager"):
        await edit(fleet, **of_0_7(fleet, deviceConfigManager={"enabled": False}))
        found = await reaches(cluster, "WorkloadUncovered", "nothing binds the NPUs of vm")
        assert found.status.vendor_release == "0.7"
        await fleet.until(
            lambda: (
                (pod := fleet.operand("n01", "device-plugin"))
                and pod.ready
                and pod.init_containers[0].name == "component-gate"
            )
        )
        assert deployed(fleet.node("vm").labels).keys() == VM_LABELS - {"vfio-manager"}
        await edit(fleet, **of_0_7(fleet))
        found = await reaches(cluster, "WorkloadProgressing", f"rbln-{MANAGER}")
        assert "waits for DaemonSet rbln-vfio-manager" in str(found.status.components)
        assert daemon_set(fleet, MANAGER) is None

    async with partitioner_on(kubelets, "n01", "vm"):
        await ready(cluster)
        await fleet.until_condition("Hazards", "HazardsFound", "VM nodes vm get")
        assert await cluster.get(ClusterRole, "rbln-vfio-manager") is None
        assert fleet.is_alive(machine)
        assert names.DEPLOY_DRIVER not in fleet.node("vm").labels

        await cluster.delete(machine)
        await fleet.until_state("vm", "upgrade-done")
        await ready(cluster)
        untouched += [await add_machine(fleet, "vm"), fleet.operand("vm", names.DRIVER)]
        smd = daemon_set(fleet, "driver-smd")
        assert smd.init_containers[0].image.endswith("rbln-npu-operator-validator:v0.7.0")
        assert await cluster.get(ClusterRole, "rbln-smd-driver-reader")

    await edit(fleet, deviceConfigManager=None, vfioManager=ON, validator={"version": "v0.6.0"})
    assert (await ready(cluster)).status.vendor_release == "0.6"
    await fleet.until_condition("Hazards", "HazardsFound", "VM nodes vm lose")
    for name in (f"rbln-{MANAGER}", "rbln-device-plugin-node-viewer"):
        assert await cluster.get(ClusterRole, name) is None
    assert all(map(fleet.is_alive, untouched))


async def test_a_change_of_partition_keeps_its_cordon_and_counts_as_unavailable(
    fleet, cluster, kubelets
):
    await fleet.add_nodes(2)
    changing, other = fleet.names
    async with partitioner_on(kubelets, *fleet.names) as partitioner:
        limits = {"maxParallelUpgrades": 2, "maxUnavailable": 1}
        await install(fleet, limits, **of_0_7(fleet, devicePlugin=ON))
        await fleet.until_on(OLD)
        await ready(cluster)
        drivers = [fleet.operand(name, names.DRIVER) for name in fleet.names]

        partitioner.may_finish.clear()
        await fleet.edit(changing, labels={LABEL: "vf4"})
        await fleet.until(lambda: fleet.note(changing, CORDONED))
        await fleet.set_version(NEW)
        await fleet.until_waiting("to finish a change of partition")
        await fleet.until_waiting("1 nodes are unavailable")
        assert [fleet.state(name) for name in fleet.names] == ["upgrade-required"] * 2

        await fleet.set_policy(maxUnavailable=2)
        await fleet.until_on(NEW, other)
        node = await cluster.get(Node, changing)
        assert (node.unschedulable, node.annotations[KEYS.claims.key]) == (True, MANAGER)
        assert fleet.is_alive(drivers[0])

        partitioner.may_finish.set()
        await fleet.until_on(NEW)
    node = fleet.node(changing)
    assert (node.unschedulable, node.labels[LABEL]) == (False, "vf4")
    assert node.extended_resources["rebellions.ai/npu-vf4"] == "32"


async def test_a_rollout_evicts_by_all_classes_and_a_vm_node_is_proven_by_its_plugin(
    fleet, cluster, kubelets
):
    await fleet.add_nodes(2, jobs=False)
    await fleet.edit("n01", labels=VM)
    await simulation.add_npu_node(kubelets, "odd", labels=VM | {LABEL: "none"})
    async with partitioner_on(kubelets, *fleet.names, "odd"):
        await install(fleet, **of_0_7(fleet, draKubeletPlugin=ON))
        await fleet.until(lambda: (p := fleet.operand("n01", names.DRA_PLUGIN)) and p.ready)
        await fleet.until_on(OLD, "n02")
        await fleet.until_state("odd", "upgrade-done")
        await fleet.until_condition("Hazards", "HazardsFound", "no plugin can start on odd")
        assert len(await cluster.list(DeviceClass)) == 6
        attributes = {"type": {"string": "vfio"}, "vf": {"bool": True}}
        attributes["partitionMode"] = {"string": "vf4"}
        await offer_devices(cluster, "npu.rebellions.ai", attributes=attributes)
        machine = await claiming(fleet, "machine", "vfio-npu-vf4.rebellions.ai")
        spared = fleet.operand("odd", names.DRIVER)

        with kubelets.never_ready(node="n01", labels=f"{names.COMPONENT}={names.DRA_PLUGIN}"):
            await fleet.set_version(NEW)
            await fleet.until_waiting("validation (pod rbln-dra-kubelet-plugin-")
            assert await cluster.get(Pod, machine.key) is None
        await fleet.until_state("n01", "upgrade-done")
        await fleet.until_on(NEW, "n02")
        await fleet.until_waiting(f"the label {LABEL} to be one of pf, vf1, vf4: odd")
    assert NEW in fleet.operand("n01", names.DRIVER).containers[0].image
    assert fleet.is_alive(spared)


async def test_an_update_strategy_comes_before_its_template_and_outlasts_its_field(fleet, cluster):
    async def strategy_after(**plugin):
        await edit(fleet, devicePlugin=plugin)
        await reaches(cluster, "WorkloadProgressing", "waiting for rbln-device-plugin")
        found = await cluster.get(DaemonSet, Key(NAMESPACE, "rbln-device-plugin"))
        return found.update_strategy, found.rolling_update

    await fleet.add_nodes(1, jobs=False)
    await cluster.create(policy(fleet.registry, devicePlugin=ON))
    await ready(cluster)
    pod = await fleet.until(lambda: fleet.operand("n01", "device-plugin"))

    assert await strategy_after(version="b", updateStrategy={"type": "OnDelete"}) == (
        "OnDelete",
        {},
    )
    assert await strategy_after(version="c", updateStrategy=None) == ("OnDelete", {})
    assert not (await cluster.get(Pod, pod.key)).terminating

    await edit(fleet, devicePlugin={"updateStrategy": {"rollingUpdate": {"maxUnavailable": "25%"}}})
    await ready(cluster)
    found = await cluster.get(DaemonSet, Key(NAMESPACE, "rbln-device-plugin"))
    assert found.rolling_update == {"maxUnavailable": "25%", "maxSurge": "0"}
