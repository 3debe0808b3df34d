"""Which release a policy is, and what follows for its nodes. Nothing here needs a cluster."""

import pytest

from rbln_controllers.rbln import partitions
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.keys import KEYS
from rbln_controllers.rbln.policy import hazards, labels
from rbln_controllers.rbln.policy.fleet import Group, NpuNodes, Some
from rbln_controllers.rbln.policy.labels import Layout
from rbln_controllers.rbln.releases import V0_6, V0_7
from rbln_controllers.rbln.stored import StoredPolicy
from rbln_controllers.rbln.upgrade import Npu
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.rollout._engine.pools import Pools
from tests.drafts import draft_of
from tests.rbln.operands.rendering import REQUIRED
from tests.rbln.policy.test_labels import CARD, SERVED, VM, WORKLOAD, merged
from tests.rbln.policy.world import CONTAINER_LABELS, DEPLOY, ON, PAUSED, VM_LABELS, deployed

MANAGER, PARTITION = "device-config-manager", "rebellions.ai/npu.partition"
ON_0_6, WITH, WITHOUT = (
    Layout(V0_6, "container"),
    Layout(V0_7, "container", True),
    Layout(V0_7, "container"),
)
PLUGINS, OF_DRIVER = {"dra-kubelet-plugin", "sandbox-device-plugin"}, {"driver", "rbln-smd"}
WHOLE_VM = {*PLUGINS, *OF_DRIVER, MANAGER}


def stored(**spec):
    whole = {name: {} for name in REQUIRED} | spec
    return StoredPolicy.from_manifest({"metadata": {"name": "p"}, "spec": whole})


def tagged(version, **spec):
    return stored(validator={"version": version}, **spec)


@pytest.mark.parametrize(
    ("tags", "release"),
    [
        (["v0.6.0", "v0.5.9", "latest", "", "sha256:0.7", "main-0.7", "2026.12.18.0"], V0_6),
        (["v0.7.0", "0.7", " V0.7.1 ", "v0.7.0-rc1", "v0.10.0", "v1.0.0", "v0.7.0@sha256:0"], V0_7),
    ],
)
def test_the_validators_tag_tells_the_release(tags, release):
    assert {tagged(tag).release for tag in tags} == {release}


def test_a_device_config_manager_tells_it_too_and_refuses_an_earlier_validator():
    assert stored().spec.validator.version == "v0.6.0"
    assert stored(deviceConfigManager={}).spec.validator.version == "v0.7.0"
    assert tagged("latest", deviceConfigManager={}).release is V0_7
    for tag in ("v0.6.0", "0.5.2"):
        refused = tagged(tag, deviceConfigManager={})
        assert refused.spec is None
        assert refused.problem.startswith(f"spec.validator.version is {tag},")
    assert "needs deviceConfigManager.enabled" in tagged("v0.7.0", workloadType=VM).problem


def test_what_a_release_has_dropped_has_no_effect_and_is_named():
    old = {"devicePlugin": {"useGenericResourceName": False}}
    old["draKubeletPlugin"] = {"driverName": "npu.example.com"}
    before, after = stored(**old), tagged("v0.7.0", **old)
    assert (before.spec.device_class, before.left_over) == ("npu.example.com", ())
    assert (after.spec.device_class, after.spec.vfio_manager) == ("npu.rebellions.ai", None)
    nodes = NpuNodes(discovered=True, groups={VM: Group()})
    foretold = list(hazards.of_move(before.spec, WITH, nodes, []))
    assert foretold == list(hazards.present(after.spec, WITH, after.left_over, nodes, []))
    assert [each.split()[0] for each in foretold] == [
        "vfioManager",
        "devicePlugin.useGenericResourceName",
        "draKubeletPlugin.driverName",
    ]


def test_dropping_fields_changes_no_other():
    upgrades = {"maxParallelUpgrades": 0, "podDeletion": {"timeoutSeconds": 0}}
    spec = {"driver": {"upgradePolicy": upgrades}, "vfioManager": None, "podDefaults": {}}
    spec["draKubeletPlugin"] = {"healthcheckPort": 0, "version": "", "updateStrategy": {}}
    read = stored(**spec, metricsExporter={"enabled": False}, validator={"version": ""}).spec
    assert V0_7.reading_of(read) == read


@pytest.mark.parametrize(
    ("layout", "nodes", "driver", "saying"),
    [
        (WITH, {}, ("atom", "3.4.1"), ""),
        (ON_0_6, {}, ("atom", "3.0.0"), ""),
        (ON_0_6, {}, ("atom", "3.5.1"), "3.5.1 to atom nodes, but the drivers of release 0.6 are"),
        (WITH, {"with_unasked_functions"}, None, "would remove the virtual functions of a,"),
        (WITHOUT, {"with_unasked_functions"}, None, ""),
        (WITHOUT, {"asking_for_functions"}, None, "asks for virtual functions on a,"),
        (WITH, {"asking_for_functions", "changing"}, None, ""),
        (WITHOUT, {"changing"}, None, "has left a in mid-change"),
    ],
)
def test_a_hazard_is_named_only_where_it_is_one(layout, nodes, driver, saying):
    fleet = NpuNodes(discovered=True, groups={}, **dict.fromkeys(nodes, Some(1, ("a",))))
    drivers = [hazards.Driver("d", *driver)] if driver else []
    found = list(hazards.present(stored().spec, layout, (), fleet, drivers))
    assert [saying in each for each in found] == ([True] if saying else [])


def vm_node(*components):
    return {WORKLOAD: VM, **{DEPLOY + name: "true" for name in components}}


@pytest.mark.parametrize(
    ("before", "layout", "in_use", "expected"),
    [
        ({}, WITH, False, {*CONTAINER_LABELS, MANAGER}),
        ({DEPLOY + MANAGER: "true"}, WITHOUT, False, CONTAINER_LABELS),
        (vm_node(), WITH, True, WHOLE_VM),
        (vm_node(), WITHOUT, False, set()),
        (SERVED | vm_node(), WITHOUT, False, CONTAINER_LABELS),
        (SERVED | vm_node(), WITH, True, WHOLE_VM),
        (vm_node(*WHOLE_VM), WITHOUT, False, WHOLE_VM - {MANAGER}),
        (vm_node(*VM_LABELS), WITH, True, {*PLUGINS, MANAGER}),
        (vm_node(*VM_LABELS), WITH, False, WHOLE_VM),
        (vm_node(*WHOLE_VM), ON_0_6, True, VM_LABELS | OF_DRIVER),
        (vm_node(*WHOLE_VM), ON_0_6, False, VM_LABELS),
        (vm_node(*WHOLE_VM) | {WORKLOAD: "VM"}, WITH, False, WHOLE_VM),
    ],
)
def test_deploy_labels_follow_the_release(before, layout, in_use, expected):
    node = Node(Key("", "n"), labels={CARD: "true", **before})
    after = node.replace(labels=merged(node.labels, labels.changes(node, layout, in_use=in_use)))
    assert deployed(after.labels).keys() == expected
    assert labels.changes(after, layout, in_use=in_use) == {}


@pytest.mark.parametrize("resource", ["rebellions.ai/RBLN-CA25_VF", "rebellions.ai/npu-vf4"])
def test_the_manager_stays_off_virtual_functions_until_a_label_says_what_is_wanted(resource):
    node = Node(Key("", "n"), labels={CARD: "true"}, extended_resources={resource: "0"})
    assert DEPLOY + MANAGER not in labels.changes(node, WITH)
    for wanted in ("pf", "vf4"):
        asked = node.replace(labels={CARD: "true", PARTITION: wanted})
        assert labels.changes(asked, WITH)[DEPLOY + MANAGER] == "true"


@pytest.mark.parametrize(
    ("deploy", "condition", "note", "saying"),
    [
        ("true", "True", "", ""),
        (PAUSED, "False", "", "NPUPartitionReady"),
        ("true", None, "", "NPUPartitionReady"),
        ("true", "True", "transition-pfs", "transition-pfs"),
        ("true", "True", "cordoned-by", "cordoned-by"),
        ("false", "False", "cordoned-by", ""),
    ],
)
def test_a_node_is_unsettled_until_its_manager_is_done(deploy, condition, note, saying):
    node = Node(
        Key("", "n"),
        labels={DEPLOY + MANAGER: deploy},
        annotations={f"{PARTITION}.cordoned-by": "", f"{PARTITION}.{note}": "any"},
        extended_conditions={"NPUPartitionReady": condition} if condition else {},
    )
    found = partitions.unsettled(node) or partitions.unprepared(node, V0_7)
    assert (saying in found, bool(found)) == (True, bool(saying))


def test_only_0_7_evicts_virtual_machines_and_minds_the_partition_label():
    npu = Npu(Installation(namespace="ns"), acts=False)
    node = Node(Key("", "n"), labels={f"{DEPLOY}driver": "true", PARTITION: "none"})
    old, new = draft_of(stored()), draft_of(stored(deviceConfigManager=ON))
    assert npu.settings(old).devices.ignored_classes == ("vfio-npu.rebellions.ai",)
    devices = npu.settings(new).devices
    assert (len(devices.device_classes), devices.ignored_classes) == (6, ())
    assert (npu.unprepared(node, old), "pf, vf1, vf4" in npu.unprepared(node, new)) == ("", True)


@pytest.mark.parametrize(("note", "is_adopted"), [("", True), ("the-manager", False)])
def test_nobody_adopts_the_cordon_of_a_manager_at_work(note, is_adopted):
    notes = {KEYS.claims.key: "a-helper", f"{PARTITION}.cordoned-by": note}
    node = Node(Key("", "n"), annotations=notes, unschedulable=True)
    assert KEYS.cleaning(node, adopt=True).applied_to(node).unschedulable != is_adopted


def test_a_vm_node_with_neither_plugin_is_known_to_fail_before_it_starts():
    def daemon_set(component):
        pod_labels = {"app.kubernetes.io/name": "rbln-npu-operator"}
        pod_labels["app.kubernetes.io/component"] = component
        return DaemonSet(Key("ns", component), pod_labels=pod_labels)

    def obstacle(*components):
        pools = Pools(Npu(Installation(namespace="ns"), acts=False))
        node = Node(Key("", "n"), labels=vm_node(*WHOLE_VM))
        cache = draft_of(*map(daemon_set, components))
        return pools.replacement(cache, node, daemon_set("rbln-driver")).unplaceable

    assert obstacle("operator-validator") == "a DaemonSet whose pod can validate such a node"
    assert obstacle("operator-validator", "sandbox-device-plugin") == ""
