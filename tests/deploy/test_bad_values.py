"""Values as people write them are refused by name, before anything reaches the cluster."""

import pytest

from rbln_controllers.rbln import KINDS
from rbln_operator.testing import ClusterError
from tests.deploy.chart import SAMPLES


def driver(text):
    return f"driver: {{enabled: true, {text}}}"


def instance(text, key="a"):
    return driver(f"instances: {{{key}: {text}}}")


def upgrades(text):
    return f"driver: {{upgradePolicy: {{{text}}}}}"


@pytest.mark.parametrize(
    ("values", "field", "fix"),
    [
        (driver("image: {tag: 3.10}"), "driver.image.tag", "quotes"),
        (
            instance("{image: {tag: 3.10}, nodeSelector: {a: b}}"),
            "driver.instances.a.image.tag",
            "quotes",
        ),
        ("operator: {image: {tag: 1234567}}", "operator.image.tag", "quotes"),
        (driver('image: {tag: ""}'), "driver.image.tag", "set it"),
        ("devicePlugn: {}", "devicePlugn", "not allowed"),
        (upgrades("autoupgrade: true"), "autoupgrade", "not allowed"),
        (upgrades('autoUpgrade: "false"'), "autoUpgrade", "boolean"),
        ("operator: {logging: {level: warn}}", "level", "error|info|debug"),
        ("sandboxDevicePlugin:\n  # enabled: true", "sandboxDevicePlugin", "remove the empty key"),
        ("driver:", "driver", "remove the empty key"),
        ("operator: {registryCA: {key: certs/ca.crt}}", "registryCA/key", "does not match"),
        ("nfd: {enabled: true}", "nfd.enabled", "release of its own"),
        (upgrades("maxParallelUpgrades: 0"), "maxParallelUpgrades", "unlimited"),
        (upgrades("drain: {enable: true}"), "drain", "npuPodDeletion.deleteEmptyDirData"),
        (upgrades("podDeletion: {force: true}"), "podDeletion", "write npuPodDeletion"),
        ("daemonsets: {labels: {a: b}}", "daemonsets", "podDefaults"),
        ("partitionManager: {enabled: true}", "partitionManager", "write deviceConfigManager"),
        ("vendorRelease: 0.8", "vendorRelease", "0.6 or 0.7"),
        ("{vendorRelease: 0.7, validator: {image: {tag: v0.6.0}}}", "validator.image.tag", "0.6"),
        ("{vendorRelease: 0.6, validator: {image: {tag: v0.7.1}}}", "validator.image.tag", "0.7"),
        ("{vendorRelease: 0.7, global: {imagePullSecrets: a}}", "global.imagePullSec", "a list"),
        ("{vendorRelease: 0.7, global: {imagePullSecrets: [{}]}}", "global.image", "give it one"),
        ("{vendorRelease: 0.7, global: {imagePullSecrets: ['']}}", "global.image", "give it one"),
        (
            "{vendorRelease: 0.7, workloadType: vm-passthrough, vfioManager: {enabled: true}}",
            "workloadType",
            "deviceConfigManager.enabled",
        ),
        (
            "validator: {updateStrategy: {type: OnDelete, rollingUpdate: {maxUnavailable: 2}}}",
            "validator.updateStrategy.rollingUpdate",
            "remove it",
        ),
        ("workloadType: vm-passthrough", "workloadType", "vfioManager.enabled"),
        ("draKubeletPlugin: {enabled: true}", "devicePlugin", "disable one"),
        (driver("deployDefault: false"), "driver.deployDefault", "add an instance"),
        (instance("{nodeSelector: {a: b}}", key="Atom"), "instances.Atom", "lowercase"),
        (instance("{nodeSelector: {a: b}}", key="a" * 41), "a" * 41, "at most 40"),
        (instance("null"), "driver.instances.a", "add one"),
        (instance("{nodeSelector: {a: b, env: }}"), "a.nodeSelector", "no valid value for env"),
        (instance("{nodeSelector: {env: canary.}}"), "a.nodeSelector", "no valid value for env"),
        (instance("{nodeSelector: {a: b}, upgradePolicy: {}}"), "upgradePolicy", "not allowed"),
        (
            instance("{nodeSelector: {rebellions.ai/npu.driver.owner: b}}"),
            "driver.instances.a.nodeSelector uses rebellions.ai/npu.driver.owner",
            "remove it",
        ),
        (
            driver('nodeSelector: {rebellions.ai/npu.deploy.driver: "true"}'),
            "driver.nodeSelector uses rebellions.ai/npu.deploy.driver",
            "remove it",
        ),
    ],
)
def test_a_refusal_names_the_value_and_the_fix(chart, values, field, fix):
    refusal = chart.refusal(values)
    assert field in refusal
    assert fix in refusal


@pytest.mark.parametrize(
    ("repository", "why"),
    [
        ("", "is required"),
        ("rebellions/rbln-npu-operator", "the vendor's image"),
        ("mirror/rebellions/rbln-npu-operator", "the vendor's image"),
        ("registry.example/operator", "operator.image.registry"),
        ("ours/operator:v1", "operator.image.tag"),
    ],
)
def test_the_operators_image_must_be_the_users_own(chart, repository, why):
    assert why in chart.refusal("", f"--set=operator.image.repository={repository}")


def test_a_version_on_the_command_line_keeps_its_zero(chart):
    objects = chart.render("", "--set=driver.enabled=true,driver.image.tag=3.10")
    assert objects["RBLNDriver", "rbln-driver"]["spec"]["version"] == "3.10"


@pytest.mark.parametrize(
    ("sample", "right", "wrong", "answer"),
    [
        ("driver.yaml", '"3.4.1"', "3.10", r"spec\.version.* must be of type string"),
        ("driver.yaml", "imagePullSecrets", "imagePullSecret", 'unknown field "spec.imagePullSe'),
        ("policy-container.yaml", "podDeletion", "npuPodDeletion", "write podDeletion"),
    ],
)
async def test_a_mistake_in_a_sample_manifest_is_refused(cluster, sample, right, wrong, answer):
    await cluster.install(*KINDS)
    text = (SAMPLES / sample).read_text().replace(right, wrong)
    with pytest.raises(ClusterError, match=answer):
        await cluster.kubectl("create", "--dry-run=server", "-f-", stdin=text)
