"""What the vendor's images rely on, and the hashes that decide on a rollout."""

import copy
import re

import pytest
from attrs import evolve

from rbln_controllers.rbln import names, rsmd
from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.driver import manifests
from rbln_controllers.rbln.driver.instance import Instance
from rbln_controllers.rbln.driver.pools import Platform, pool_for
from rbln_controllers.rbln.driver.revision import (
    PodInputs,
    read_aliases,
    revision_of,
    write_aliases,
)
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.simulation import policy_manifest
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import decode, encode
from tests.rbln import vendor

UBUNTU = Platform("atom", "ubuntu", "22.04", "5.15.0-100-generic")
RHEL = Platform("atom", "rhel", "9.6", "5.14.0-570.12.1.el9_6.x86_64")
SPEC = {
    "version": "3.4.1",
    "env": [{"name": "MODE", "value": "fast"}],
    "resources": {"limits": {"memory": "1Gi"}},
    "tolerations": [{"key": "npu", "operator": "Exists"}],
    "imagePullSecrets": ["login"],
    "annotations": {"team": "ml"},
}


class Nowhere:
    host = "registry.example"


def policy(**upgrade_policy):
    return RBLNClusterPolicy.from_manifest(policy_manifest(Nowhere, **upgrade_policy)).spec


def driver(**spec):
    return RBLNDriver.from_manifest({"metadata": {"name": "main"}, "spec": SPEC | spec})


def revision(rds=False, **spec):
    return PodInputs.of(driver(**spec).spec, policy(), pool_for(UBUNTU, rds, []))


def rendered(platform=UBUNTU, rds=False, openshift=False, aliases=None, **spec):
    pool, installation = (
        pool_for(platform, rds, []),
        Installation(namespace="ns", openshift=openshift),
    )
    inputs = PodInputs.of(driver(**spec).spec, policy(), pool)
    return encode(manifests.daemon_set(driver(**spec), pool, inputs, aliases or {}, installation))


def pod_of(daemon_set):
    return daemon_set["spec"]["template"]["spec"]


def test_the_driver_daemon_set_is_the_vendors_but_for_selector_wrapper_and_probe_name():
    expected = copy.deepcopy(vendor.driver_daemon_set(driver(), policy(), UBUNTU.labels, "ns"))
    theirs = revision_of(DaemonSet.from_manifest(expected))
    ours = rendered(aliases=dict(zip(revision().revision(), theirs, strict=True)))

    pod = pod_of(expected)
    pod["nodeSelector"] = {
        "rebellions.ai/npu.deploy.driver": "true",
        "rebellions.ai/npu.driver.owner": "main",
        "rebellions.ai/npu.driver.pool": "atom-ubuntu22.04-5.15.0-100-generic",
    }
    pod["containers"][0] |= {
        "command": ["/bin/sh", "-c", manifests.script("entrypoint.sh"), "entrypoint"],
        "args": ["/opt/rebellions/bin/rbln-driver", "init"],
        "lifecycle": {
            "preStop": {"exec": {"command": ["/bin/sh", "-c", manifests.script("pre-stop.sh")]}}
        },
    }
    probe = manifests.shared(Installation(namespace="ns"))[-1]
    assert re.fullmatch(r"rbln-driver-startup-probe-[0-9a-f]{16}", probe["metadata"]["name"])
    assert probe["immutable"]
    pod["volumes"][-1]["configMap"]["name"] = probe["metadata"]["name"]
    assert ours["spec"] == expected["spec"]

    added = (
        ours["metadata"].pop("annotations").items()
        ^ expected["metadata"].pop("annotations").items()
    )
    assert ours["metadata"] == expected["metadata"]
    assert dict(added).keys() == {
        "rebellions.ai/driver-version",
        "rebellions.ai/npu.driver.platform",
        "rebellions.ai/driver-revision-aliases",
    }


def test_the_rsmd_daemon_set_is_the_vendors_but_for_its_script_and_a_writable_sys():
    expected = vendor.smd_daemon_set(driver(), "ns")
    expected["metadata"]["annotations"] = {"rebellions.ai/driver-version": "3.4.1"}
    [wait], [daemon] = pod_of(expected)["initContainers"], pod_of(expected)["containers"]
    wait["command"].append(manifests.script("wait-for-driver.sh"))
    del wait["args"], daemon["volumeMounts"][1]["readOnly"]
    assert encode(rsmd.daemon_set(driver(), "3.4.1", "ns")) == expected


def test_an_rds_pool_binds_the_disks_of_its_node():
    pod = pod_of(rendered(rds=True))
    [_, select], [container] = pod["initContainers"], pod["containers"]
    assert (select["name"], select["env"][0]["name"]) == ("rds-bind-config-select", "NODE_NAME")
    assert select["image"] == "docker.io/rebellions/rbln-k8s-driver-manager:latest"
    assert select["volumeMounts"] == [
        {"name": "rds-bind-config", "mountPath": "/rds-bind-config", "readOnly": True},
        {"name": "rds-bind-conf", "mountPath": "/rds-bind-conf"},
    ]
    assert {"name": "RBLN_RDS_BINDING", "value": "enabled"} in container["env"]
    assert container["volumeMounts"][-1] == {
        "name": "rds-bind-conf",
        "mountPath": "/etc/rebellions/rblnfs-bind.conf",
        "subPath": "rblnfs-bind.conf",
        "readOnly": True,
    }
    config_map = {"name": "rbln-driver-rds-bind-config", "optional": True}
    assert pod["volumes"][-2:] == [
        {"name": "rds-bind-config", "configMap": config_map},
        {"name": "rds-bind-conf", "emptyDir": {}},
    ]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({}, []),
        (
            {"platform": RHEL},
            [(path, path) for path in ("/etc/pki/entitlement", "/etc/rhsm", "/etc/yum.repos.d")],
        ),
        (
            {"openshift": True},
            [
                ("/etc/yum.repos.d", "/etc/yum.repos.d"),
                ("/etc/pki/entitlement", "/var/run/secrets/etc-pki-entitlement"),
                ("/etc/rhsm", "/var/run/secrets/rhsm"),
            ],
        ),
    ],
)
def test_red_hat_hosts_lend_their_entitlements(where, expected):
    pod = pod_of(rendered(**where))
    names_ = [f"subscription-config-{number}" for number in range(len(expected))]
    assert pod["volumes"][8:] == [
        {"name": name, "hostPath": {"path": source, "type": "Directory"}}
        for name, (source, _) in zip(names_, expected, strict=True)
    ]
    assert pod["containers"][0]["volumeMounts"][5:] == [
        {"name": name, "mountPath": target, "readOnly": True}
        for name, (_, target) in zip(names_, expected, strict=True)
    ]


def test_the_managers_settings_reach_it():
    inputs = PodInputs.of(
        driver(manager={"version": "sha256:ab", "imagePullSecrets": ["hub", "login"]}).spec,
        policy(podDeletion={"force": True, "deleteEmptyDirData": True}),
        pool := pool_for(UBUNTU, False, []),
    )
    manifest = encode(
        manifests.daemon_set(driver(), pool, inputs, {}, Installation(namespace="ns"))
    )
    [manager] = DaemonSet.from_manifest(manifest).init_containers
    assert manager.image == "docker.io/rebellions/rbln-k8s-driver-manager@sha256:ab"
    assert manager.env["NPU_POD_EVICTION_FORCE"] == "true"
    assert manager.env["NPU_POD_EVICTION_DELETE_EMPTYDIR_DATA"] == "true"
    assert pod_of(manifest)["imagePullSecrets"] == [{"name": "login"}, {"name": "hub"}]


def test_no_release_changes_the_hashes_of_a_spec():
    """If this fails, the change would upgrade every node of every user. Undo it."""
    assert revision().revision() == (
        "5e16542a9424fee333718b2324320a292b7e9e54f97b9c1fb397296a1e6f6c37",
        "2b962fd6dce474c31bf2077fa2fe42c1e26c12a8f6acfc11f3acab5468b8d8c8",
    )
    assert revision(env=[], resources=None, tolerations=[], imagePullSecrets=[]).revision() == (
        "022753e294e393d82d2705bfe08c21c5161cbe6896d225e65d6cde1db2107aee",
        "ce2bc6311a2106e3feb6f8e8f71839c4dafad53137ba30baa18de3ee86809d9e",
    )


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        ({"version": "3.5.0"}, "both"),
        ({"registry": "mirror.example"}, "both"),
        ({"imagePullPolicy": "Always"}, "both"),
        ({"env": []}, "both"),
        ({"resources": {"limits": {"memory": "2Gi"}}}, "both"),
        ({"rds": True}, "both"),
        ({"manager": {"version": "v0.4.0"}}, "template"),
        ({"manager": {"imagePullSecrets": ["hub"]}}, "template"),
        ({"tolerations": []}, "template"),
        ({"imagePullSecrets": []}, "template"),
        ({"priorityClassName": "high"}, "template"),
        ({"annotations": {}, "nodeSelector": {"a": "b"}, "smd": {"image": "other"}}, "neither"),
        ({"resources": {"limits": {"memory": "1024Mi"}, "requests": {"cpu": "0.25"}}}, "neither"),
        ({"env": [*SPEC["env"], {"name": "RBLN_DRIVER_READY_FILE", "value": "x"}]}, "neither"),
    ],
)
def test_only_what_the_driver_loads_changes_the_digest(edit, changes):
    differs = [
        a != b for a, b in zip(revision().revision(), revision(**edit).revision(), strict=True)
    ]
    assert differs == [changes == "both", changes != "neither"]


def test_a_revision_survives_being_stored():
    assert decode(encode(revision()), PodInputs) == revision()


def test_only_the_latest_aliases_are_kept():
    aliases = {f"ours{number}": f"theirs{number}" for number in range(40)}
    annotations = {"rebellions.ai/driver-revision-aliases": write_aliases(aliases)}
    assert read_aliases(annotations) == dict(list(aliases.items())[-16:])


def test_rsmd_never_runs_ahead_of_the_driver():
    old, new = (DaemonSet(Key("ns", v), annotations={names.VERSION: v}) for v in ("1", "2"))
    foreign = evolve(old, annotations={})
    assert rsmd.target_version("2", [old], old) == "1"
    assert rsmd.target_version("2", [old], None) == "1"
    assert rsmd.target_version("2", [old, new], old) == "2"
    assert rsmd.target_version("2", [foreign], foreign) is None


@pytest.mark.parametrize(
    ("name", "spec", "reason", "names_this"),
    [
        ("n" * 64, {}, "InvalidSpec", "63"),
        ("a", {"nodeSelector": {names.OWNER: "a"}}, "InvalidSpec", names.OWNER),
        ("a", {"nodeSelector": {names.DEPLOY_DRIVER: "true"}}, "InvalidSpec", names.DEPLOY_DRIVER),
        ("a", {"nodeSelector": {names.POOL: "p"}}, "InvalidSpec", names.POOL),
        ("a", {"version": 3.1}, "InvalidSpec", "spec.version"),
        ("a", {"version": " "}, "Error", "spec.version"),
        ("a", {"version": "sha256:ab"}, "Error", "spec.version"),
        ("a", {"image": "/"}, "Error", "spec.image"),
        ("a", {"image": "driver@sha256:ab"}, "Error", "spec.image"),
        ("a", {"image": "rebellions/rbln-driver:3.4.1"}, "Error", "spec.image"),
    ],
)
def test_an_unusable_spec_is_explained(name, spec, reason, names_this):
    problem = Instance.from_manifest({"metadata": {"name": name}, "spec": SPEC | spec}).problem
    assert problem.reason == reason
    assert names_this in problem.message
