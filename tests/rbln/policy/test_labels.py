"""Which labels a node gets, whatever it has."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_controllers.rbln.policy import labels as decide
from rbln_controllers.rbln.policy.labels import Layout
from rbln_controllers.rbln.releases import V0_6
from rbln_operator import Key
from rbln_operator.kinds import Node
from tests.rbln.policy.world import CONTAINER_LABELS, DEPLOY, PAUSED, VM_LABELS, deployed

NFD = "feature.node.kubernetes.io/"
CARD, VENDOR_ONLY = f"{NFD}pci-1200_1eff.present", f"{NFD}pci-1eff.present"
KERNEL = f"{NFD}kernel-version.full"
PRESENT, WORKLOAD = "rebellions.ai/npu.present", "rebellions.ai/npu.workload.config"
ENABLED = "rebellions.ai/npu-driver-upgrade-enabled"
DRIVER, SKIP = f"{DEPLOY}driver", f"{DEPLOY}skip"
RUNTIME = "rebellions.ai/npu.container-runtime"
VM = "vm-passthrough"
SERVED = {PRESENT: "true", **{DEPLOY + name: "true" for name in CONTAINER_LABELS}}


def merged(old, patch):
    return {key: value for key, value in {**old, **patch}.items() if value is not None}


def after(labels, default="container", auto_upgrade=False, annotations=()):
    node = Node(Key("", "n"), labels=labels, annotations=dict(annotations))
    patch = (decide.patch(node, Layout(V0_6, default), auto_upgrade=auto_upgrade) or {}).get(
        "metadata", {}
    )
    return node.replace(**{part: merged(getattr(node, part), patch[part]) for part in patch})


@pytest.mark.parametrize(
    ("labels", "default", "expected"),
    [
        ({CARD: "true"}, "container", CONTAINER_LABELS),
        ({VENDOR_ONLY: "true"}, VM, VM_LABELS),
        ({CARD: "false"}, "container", set()),
        ({CARD: "true", WORKLOAD: "container"}, VM, CONTAINER_LABELS),
        ({CARD: "true", WORKLOAD: VM, **SERVED}, "container", VM_LABELS),
        ({CARD: "true", WORKLOAD: "vm"}, "container", CONTAINER_LABELS),
        ({CARD: "true", WORKLOAD: "Container"}, VM, VM_LABELS),
        ({CARD: "true", WORKLOAD: "Container", **SERVED}, VM, CONTAINER_LABELS),
        ({CARD: "true", **SERVED, SKIP: "true"}, "container", set()),
        ({CARD: "true", **SERVED, SKIP: "True"}, "container", CONTAINER_LABELS),
        ({**SERVED, DRIVER: "pre-installed"}, "container", CONTAINER_LABELS - {"rbln-smd"}),
        ({CARD: "true", f"{DEPLOY}rbln-daemon": "true"}, "container", CONTAINER_LABELS),
        ({**SERVED, KERNEL: "6.8"}, "container", set()),
        ({**SERVED, f"{NFD}pci-1200_1eff_1250.present": "true"}, "container", CONTAINER_LABELS),
        ({**SERVED, f"{NFD}pci-1eff_1250.present": "true"}, "container", CONTAINER_LABELS),
        ({**SERVED, f"{NFD}pci-0300_10de.present": "true"}, "container", set()),
        (SERVED, "container", CONTAINER_LABELS),
        ({**SERVED, f"{NFD}from-a-third-party": "true"}, "container", CONTAINER_LABELS),
        ({**SERVED, SKIP: "true"}, "container", set()),
        ({KERNEL: "6.8", DRIVER: "pre-installed"}, "container", {"driver"}),
    ],
)
def test_deploy_labels_follow_the_card_and_the_workload(labels, default, expected):
    assert deployed(after(labels, default).labels).keys() == expected


def pci_labels(*fields):
    """One for each way to set NFD's `deviceLabelFields`, with the places of its fields."""
    for count in range(1, 6):
        for chosen in combinations(range(5), count):
            yield chosen, {f"{NFD}pci-{'_'.join(fields[n] for n in chosen)}.present": "true"}


def test_every_form_of_the_pci_label_that_has_the_vendor_shows_a_card():
    for chosen, label in pci_labels("1200", "1eff", "1220", "1eff", "0000"):
        if 1 in chosen:
            assert deployed(after(label).labels).keys() == CONTAINER_LABELS, label
        if {0, 1, 2} & set(chosen) and chosen != (0, 4):
            assert decide.has_card(SERVED | label), label
    for chosen, label in pci_labels("1200", "10de", "1eff", "10de", "1eff"):
        assert not (1 in chosen and decide.shows_card(label)), label


@pytest.mark.parametrize(
    ("reported", "labels", "expected"),
    [
        ("cri-o://1.31", {}, "crio"),
        ("", {RUNTIME: "crio"}, "crio"),
        ("docker://27.1", {RUNTIME: "crio"}, "docker"),
        ("containerd://1.7.2-k3s1", {RUNTIME: "crio"}, None),
        ("cri-o://1.31", {RUNTIME: "crio", f"{DEPLOY}container-toolkit": PAUSED}, "crio"),
        ("cri-o://1.31", {RUNTIME: "crio", SKIP: "true"}, None),
    ],
)
def test_a_node_of_another_runtime_than_containerd_is_labelled_so(reported, labels, expected):
    node = Node(Key("", "n"), labels={CARD: "true", **labels}, container_runtime=reported)
    patch = decide.patch(node, Layout(V0_6, "container"), auto_upgrade=False)
    assert merged(node.labels, patch["metadata"]["labels"]).get(RUNTIME) == expected


@pytest.mark.parametrize(
    ("labels", "auto_upgrade", "expected"),
    [
        ({}, True, "true"),
        ({}, False, None),
        ({SKIP: "true"}, True, None),
        ({WORKLOAD: VM}, True, None),
        ({DRIVER: "pre-installed"}, True, None),
        ({DRIVER: "false"}, True, None),
    ],
)
def test_upgrades_are_enabled_only_where_our_driver_runs(labels, auto_upgrade, expected):
    for annotations in ({}, {ENABLED: "true"}):
        node = after({CARD: "true", **labels}, "container", auto_upgrade, annotations)
        assert node.annotations.get(ENABLED) == expected


VALUES = st.sampled_from(["true", "false", "", PAUSED, "pre-installed"])
any_labels = st.fixed_dictionaries(
    {"team": st.just("a"), f"{DEPLOY}not-ours": st.just("true")},
    optional={
        **dict.fromkeys([CARD, PRESENT, SKIP], st.sampled_from(["true", "false"])),
        **{DEPLOY + name: VALUES for name in sorted(CONTAINER_LABELS | VM_LABELS)},
        KERNEL: st.just("6.8"),
        WORKLOAD: st.sampled_from(["container", VM, "", "VM"]),
    },
)
any_default = st.sampled_from(["container", VM])
seeded = settings(max_examples=300, deadline=None, derandomize=True, database=None)


@seeded
@given(any_labels, any_default, st.booleans())
def test_one_write_settles_a_node_and_overwrites_nobodys_value(labels, default, auto_upgrade):
    node = after(labels, default, auto_upgrade)
    assert decide.patch(node, Layout(V0_6, default), auto_upgrade=auto_upgrade) is None
    for key in labels.keys() - {PRESENT}:
        is_ours = key.removeprefix(DEPLOY) in CONTAINER_LABELS | VM_LABELS
        assert node.labels.get(key) in ((labels[key], None) if is_ours else (labels[key],))


@seeded
@given(any_labels, any_default)
def test_a_driver_goes_only_on_the_users_word_or_with_its_card(labels, default):
    labels |= {DRIVER: "true"}
    told = labels.get(SKIP) == "true" or labels.get(WORKLOAD, default) == VM
    lost = labels.get(CARD) != "true" and (KERNEL in labels or CARD in labels)
    assert DRIVER in after(labels, default).labels or told or lost


@seeded
@given(any_labels, any_default)
def test_no_label_is_lost_or_changed_while_no_node_shows_a_card(labels, default):
    node = Node(Key("", "n"), labels=labels)
    patch = decide.patch(node, Layout(V0_6, default), auto_upgrade=False, discovered=False) or {
        "metadata": {}
    }
    assert set(patch["metadata"].get("labels", {}).values()) <= {"true"}
