"""What the images of the vendor's release 0.7 need, where that differs from 0.6."""

from functools import partial

import pytest

from rbln_controllers.rbln import rsmd
from rbln_controllers.rbln.api.components import Validator
from rbln_operator.kube import encode
from tests.rbln.driver.test_manifests import driver
from tests.rbln.operands import rendering
from tests.rbln.operands.rendering import containers, env, grants, mounts, runs
from tests.rbln.operands.test_contracts import NODE_NAME, SYS, V

ON = {"enabled": True}
objects, pod = (
    partial(each, deviceConfigManager=ON) for each in (rendering.objects, rendering.pod)
)
WHERE = [NODE_NAME, "OPERATOR_NAMESPACE=<metadata.namespace>"]
VALIDATOR = "docker.io/rebellions/rbln-npu-operator-validator:v0.7.0"


@pytest.mark.parametrize(
    ("component", "on_vm_nodes"),
    [
        ("device-plugin", []),
        ("metrics-exporter", []),
        ("npu-feature-discovery", []),
        ("device-config-manager", []),
        ("dra-kubelet-plugin", ["CLUSTER_POLICY_NAME=the-policy"]),
        ("sandbox-device-plugin", ["DEFAULT_WORKLOAD_TYPE=container"]),
    ],
)
def test_the_gate_is_the_only_init_container(component, on_vm_nodes):
    spec = pod(component)
    [gate] = spec["initContainers"]
    assert (gate["name"], gate["image"]) == ("component-gate", VALIDATOR)
    assert runs(gate) == ["rbln-validator", "gate", "--component", component]
    assert gate["securityContext"] == {"privileged": True, "runAsUser": 0}
    assert env(gate) == WHERE + on_vm_nodes
    assert mounts(spec, gate) == {f"{V} from-host", *([f"{SYS} ro"] if on_vm_nodes else [])}


@pytest.mark.parametrize(
    ("component", "lists_drivers"),
    [
        ("device-plugin", False),
        ("metrics-exporter", False),
        ("npu-feature-discovery", False),
        ("container-toolkit", False),
        ("dra-kubelet-plugin", True),
        ("sandbox-device-plugin", True),
    ],
)
def test_what_waits_for_the_driver_may_read_its_node_and_pods(component, lists_drivers):
    made, name = objects(component), f"rbln-{component}-node-viewer"
    drivers = {"rebellions.ai/rblndrivers": "list"} if lists_drivers else {}
    assert grants(made[f"ClusterRole/{name}"]) == {"/nodes": "get", **drivers}
    assert grants(made[f"Role/{name}"]) == {"/pods": "list"}
    for kind in ("Role", "ClusterRole"):
        binding = made[f"{kind}Binding/{name}"]
        assert (binding["roleRef"]["name"], binding["subjects"][0]["name"]) == (
            name,
            f"rbln-{component}",
        )
    assert made.keys() > rendering.objects(component).keys()


@pytest.mark.parametrize("component", ["container-toolkit", "operator-validator"])
def test_the_check_of_the_driver_is_told_where_it_runs_whatever_the_user_says(component):
    validator = {"version": "v0.7.0", "env": [{"name": "NODE_NAME", "value": "mine"}]}
    for each in containers(pod(component, validator=validator)):
        assert (set(WHERE) <= set(env(each))) == (each["name"] == "driver-validation")


def test_the_device_config_manager():
    settings = ON | {"imagePullSecrets": ["b", "a"], "logging": {"level": "debug"}}
    settings["env"] = [{"name": "RECONCILE_INTERVAL", "value": "1m"}]
    validator = {"version": "v0.7.0", "imagePullSecrets": ["a", "c"]}
    options = {"deviceConfigManager": settings, "validator": validator}
    spec = pod("device-config-manager", **options)
    [main] = spec["containers"]
    assert main["image"] == "docker.io/rebellions/k8s-device-config-manager:latest"
    assert ("command" in main, main["args"]) == (False, ["reconcile-partition-state"])
    assert main["securityContext"]["seLinuxOptions"] == {"level": "s0"}
    assert (spec["hostNetwork"], "hostPID" in spec) == (True, False)
    assert [each["name"] for each in spec["imagePullSecrets"]] == ["b", "a", "c"]
    assert env(main) == [
        "DEFAULT_WORKLOAD_TYPE=container",
        *WHERE,
        "RECONCILE_INTERVAL=1m",
        "RBLN_DEVICE_CONFIG_MANAGER_LOG_LEVEL=debug",
    ]
    assert mounts(spec, main) == {V, SYS, "host-root / dir at /host ro from-host"}
    assert grants(objects("device-config-manager")["ClusterRole/rbln-device-config-manager"]) == {
        "/nodes": "get list watch patch update",
        "/nodes/status": "patch",
        "/pods": "get list watch delete",
        "/pods/eviction": "create",
        "apps/daemonsets": "get list watch",
        "resource.k8s.io/resourceslices": "list",
        "resource.k8s.io/resourceclaims": "get",
        "rebellions.ai/rblndrivers": "list",
    }


def test_the_dra_plugin_offers_six_classes_and_outlasts_a_change_of_workload():
    made = objects("dra-kubelet-plugin", draKubeletPlugin=ON | {"driverName": "left.over"})
    classes = {
        name.removeprefix("DeviceClass/"): each["spec"].get("extendedResourceName")
        for name, each in made.items()
        if each["kind"] == "DeviceClass"
    }
    assert classes == {
        **{f"npu{vf}.rebellions.ai": f"rebellions.ai/npu{vf}" for vf in ("", "-vf1", "-vf4")},
        **{f"vfio-npu{vf}.rebellions.ai": None for vf in ("", "-vf1", "-vf4")},
    }
    assert made["ClusterRole/rbln-dra-kubelet-plugin-role"]["rules"][-1] == {
        "apiGroups": ["rebellions.ai"],
        "resources": ["rblnclusterpolicies"],
        "verbs": ["get"],
        "resourceNames": ["the-policy"],
    }
    assert pod("dra-kubelet-plugin") == pod("dra-kubelet-plugin", workloadType="vm-passthrough")
    assert "DRIVER_NAME" not in str(pod("dra-kubelet-plugin"))
    assert "USE_GENERIC_RESOURCE_NAME" not in str(pod("device-plugin"))


def test_rsmd_waits_with_the_validators_program():
    validator = Validator(version="v0.7.0", image_pull_secrets=("for-the-validator",))
    spec = encode(rsmd.daemon_set(driver(), "3.4.1", "ns", validator))["spec"]["template"]["spec"]
    [wait] = spec["initContainers"]
    assert (wait["image"], runs(wait)) == (VALIDATOR, ["rbln-validator", "driver-ready"])
    assert (env(wait), wait["securityContext"]) == (WHERE, {"privileged": True})
    assert mounts(spec, wait) == {f"{V} from-host"}
    assert spec["imagePullSecrets"][-1] == {"name": "for-the-validator"}
