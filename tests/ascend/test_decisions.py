"""What needs no cluster: labels, revisions, names, the reboot's script, and cleanup."""

import subprocess
import time
from pathlib import Path

import pytest

from rbln_controllers import ascend
from rbln_controllers.ascend.api import Spec
from rbln_controllers.ascend.labels import wanted
from rbln_controllers.ascend.names import KEYS, REBOOT
from rbln_controllers.ascend.operands import DRIVER
from rbln_controllers.ascend.upgrade import Ascend
from rbln_controllers.catalog import vendors
from rbln_controllers.maintenance import Installation
from rbln_controllers.rbln.keys import KEYS as RBLN
from rbln_operator import Key
from rbln_operator.kinds import Container, DaemonSet, Node, Pod
from rbln_operator.kube import decode, encode
from rbln_operator.nodes import Cordon, Devices, Edit, reboot_pod
from rbln_operator.rollout import RebootPolicy, Revision, State, UpgradePolicy
from rbln_operator.rollout._stages.driver import NodeDriver
from rbln_operator.rollout._stages.facts import Facts
from rbln_operator.rollout._stages.steps import Write
from rbln_operator.rollout._status.metrics import Telemetry
from rbln_operator.rollout._workflow import decide
from tests.ascend.fleet import APPROVAL, NFD, REQUIRED, STATE

PRESENT = "openfuyao.com/npu.present"
MASTER, WORKER = {"masterselector": "dls-master-node"}, {"workerselector": "dls-worker-node"}
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
SEEN = {f"{NFD}kernel-version.major": "6"}
BY_HAND = {PRESENT: "true", "accelerator": "huawei-Ascend310", "masterselector": "dls-master-node"}


def chip(device, value="true"):
    return {f"{NFD}pci-1200_19e5_{device}.present": value}


def npu(name):
    return {PRESENT: "", "accelerator": f"huawei-Ascend{name}"} | WORKER


@pytest.mark.parametrize(
    ("given", "by_hand", "expected"),
    [
        (chip("d100"), {}, npu("310")),
        (
            chip("d500") | {"kubernetes.io/arch": "amd64"},
            {},
            npu("310P") | {"host-arch": "huawei-x86"},
        ),
        (
            chip("d801") | {"kubernetes.io/arch": "arm64"},
            {},
            npu("910") | {"host-arch": "huawei-arm"},
        ),
        (chip("d806"), {}, npu("A5")),
        (chip("d803") | CONTROL_PLANE, {}, npu("910") | MASTER),
        (chip("d802"), BY_HAND, npu("910")),
        (chip("d802", "false"), {}, WORKER),
        (chip("1822"), {}, WORKER),
        ({f"{NFD}pci-1200_19e5.present": "true"}, {}, WORKER),
        ({f"{NFD}pci-1200_19e5.present": "true"}, BY_HAND, BY_HAND | WORKER),
        (CONTROL_PLANE, {}, MASTER),
        ({"node-role.kubernetes.io/master": ""} | SEEN, {}, WORKER),
        ({}, BY_HAND, BY_HAND | WORKER),
        (SEEN, BY_HAND, WORKER),
        (SEEN | {"accelerator": "nvidia-tesla-t4"}, {}, WORKER),
    ],
)
def test_labels_follow_discovery_where_it_has_been(given, by_hand, expected):
    node = Node(Key("", "n"), labels=given | by_hand)
    after = Edit(labels=wanted(node.labels)).applied_to(node)
    assert after.labels == given | expected
    assert not Edit(labels=wanted(after.labels)).changes(after)


def digest(**spec):
    daemon_set = DRIVER.objects(decode(spec, Spec), "ns")[-1]
    return Revision.of(DaemonSet.from_manifest(encode(daemon_set))).digest


def test_only_what_the_driver_loads_starts_a_rollout():
    assert digest() == "88c4745629b6ac0a", "a release must not reboot a fleet"
    assert digest(driver={"tolerations": [{"operator": "Exists"}]}) == digest()
    assert digest(daemonsets={"labels": {"a": "b"}}, exporter={"managed": False}) == digest()
    assert digest(driver={"version": "26.0.0", "imageSpec": {"tag": "25.5.0"}}) != digest()
    assert digest(driver={"env": [{"name": "A", "value": "b"}]}) != digest()


@pytest.mark.parametrize(
    "key", ["Ascend910", "Ascend910B4-1-core", "Ascend310P-memory", "npu", "npu-core", "vnpu-x"]
)
def test_every_family_of_resource_keys_counts(key):
    assert f"huawei.com/{key}".startswith(Ascend.resource_prefixes)
    assert not "huawei.com/roce".startswith(Ascend.resource_prefixes)


def test_rbln_keeps_its_holder_and_its_eleven_states():
    rebooting = Node(Key("", "n"), labels={RBLN.state: "node-reboot-required"})
    assert RBLN.holder == "driver-upgrade" != KEYS.holder
    assert len(RBLN.states) == 11
    assert RBLN.state_of(rebooting) is State.UNKNOWN


def at_the_gate():
    node = Node(
        Key("", "n"),
        labels={PRESENT: "", STATE: "node-reboot-required", REQUIRED: "true"},
        annotations={
            REBOOT.boot_id: "1",
            REBOOT.loaded: "d",
            KEYS.cause: "outdated",
            APPROVAL: "true",
        },
    )
    return Cordon.of(node, KEYS.claims).held_by(KEYS.holder).edit.applied_to(node)


def test_maintenance_sees_a_node_that_waits_for_its_reboot():
    site = Installation(namespace="", vendors=tuple(vendors()))
    assert site.upgrade_of(at_the_gate()) == "node-reboot-required"


async def test_cleanup_releases_a_node_that_keeps_an_uninstall_waiting():
    node, lifecycle = at_the_gate(), ascend.lifecycle()
    assert await lifecycle.holds(None, [node]) == {"n": "node-reboot-required"}

    after = lifecycle.release(node, set()).applied_to(node)
    assert (after.labels, after.annotations) == ({PRESENT: ""}, {APPROVAL: "true"})
    assert not after.unschedulable


@pytest.mark.parametrize("is_same_boot", [True, False])
def test_the_reboot_pod_ends_only_the_boot_that_it_was_made_for(tmp_path, is_same_boot):
    """Its shell can find one program, which is a stand-in that prints its arguments."""
    (tmp_path / "nsenter").write_text('#!/bin/sh\necho "would run: $*"\n')
    (tmp_path / "nsenter").chmod(0o755)
    present = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    source = DaemonSet(Key("ns", "driver"), containers=(Container("main", "image"),))
    pod = reboot_pod(Node(Key("", "n"), uid="u"), present if is_same_boot else "past", source, {})
    [container] = pod["spec"]["containers"]
    env = {each["name"]: each["value"] for each in container["env"]} | {"PATH": str(tmp_path)}

    said = subprocess.run(container["command"], env=env, capture_output=True, text=True, check=True)

    refusal = f"Not rebooting: the host's boot ID is {present}, not past.\n"
    reboot = "would run: --target 1 --mount -- systemctl reboot\n"
    assert said.stdout == (reboot if is_same_boot else refusal)


def test_only_an_engine_that_reboots_has_series_for_it():
    def label_values(keys, name):
        counts = dict.fromkeys(keys.states, 0)
        families = Telemetry(keys, time.time).collect(name, counts, {}, {})
        return {value for f in families for each in f.samples for value in each.labels.values()}

    ours, theirs = label_values(KEYS, "ascend-upgrade"), label_values(RBLN, "upgrade-controller")
    assert theirs - ours == {"upgrade-controller"}
    assert ours - theirs == {
        *("ascend-upgrade", "drain-required", "node-reboot-required", "approval", "reboot")
    }


@pytest.mark.parametrize("start", ["", "1200_"])
@pytest.mark.parametrize("end", ["", "_19e5", "_3000", "_19e5_3000"])
def test_every_form_of_the_pci_label_that_has_vendor_and_device_shows_the_chip(start, end):
    assert wanted({f"{NFD}pci-{start}19e5_d802{end}.present": "true"}) == npu("910")


@pytest.mark.parametrize(
    "form", ["1200", "19e5", "1200_19e5", "1200_19e5_19e5", "1200_19e5_19e5_3000", "1200_d802"]
)
def test_a_pci_label_in_another_form_takes_no_hand_set_label_away(form):
    assert PRESENT not in wanted({f"{NFD}pci-{form}.present": "true", PRESENT: ""})


def test_cleanup_takes_an_approval_only_if_its_reboot_was_ordered():
    def is_approved_after_cleanup(notes):
        notes |= {APPROVAL: "true"}
        node = Node(Key("", "a"), labels={STATE: "node-reboot-required"}, annotations=notes)
        return APPROVAL in ascend.lifecycle().release(node, set()).applied_to(node).annotations

    assert is_approved_after_cleanup({})
    assert not is_approved_after_cleanup({REBOOT.clock: "1"})


def play(notes, installed, target, *, holders=(), **reboot):
    """The failed node after all the writes that follow, and the step at which they end."""
    node = Node(Key("", "a"), boot_id="second", labels={STATE: "upgrade-failed"}, annotations=notes)
    for holder in (KEYS.holder, *holders):
        node = Cordon.of(node, KEYS.claims).held_by(holder).edit.applied_to(node)
    pod = Pod(Key("ns", "driver"), uid="pod", phase="Running", containers=(Container("main"),))
    driver = NodeDriver(pod=pod, installed=installed, target=target, loaded="v1")
    policy = UpgradePolicy(auto_upgrade=True)
    settings = {
        "keys": KEYS,
        "limits": policy,
        "procedure": policy,
        "reboot": RebootPolicy(**reboot),
    }
    while True:
        facts = Facts(
            node=node, now=0, devices=Devices(resource_prefixes=()), driver=driver, **settings
        )
        if not isinstance(step := decide(facts), Write):
            return node, step
        node = step.edit.applied_to(node)


def test_a_reboot_by_a_repairer_swaps_no_driver_under_the_repair():
    notes = {REBOOT.boot_id: "first", KEYS.attempted_revision: "v2"}
    _, step = play(notes, Revision("v2", "t"), Revision("v3", "t"), holders=["repair"])
    assert step.what == "repair to let go"


def test_the_retry_of_a_recovery_is_still_a_recovery():
    notes = {
        KEYS.cause: "recovery",
        KEYS.attempted_revision: "v1",
        KEYS.failure_step: "pod-restart-required",
    }
    node, _ = play(notes, Revision("v1", "old"), Revision("v1", "new"), unattended_upgrade=True)
    assert (node.labels[STATE], node.annotations[KEYS.cause]) == ("drain-required", "recovery")
