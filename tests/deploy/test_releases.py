"""Which of the vendor's releases the chart renders, and with what."""

import pytest
import yaml

from rbln_controllers.rbln.api.policy import PolicySpec
from rbln_controllers.rbln.releases import RELEASES, release_of
from rbln_operator.kube import decode
from tests.deploy.chart import CHART
from tests.deploy.test_chart import DEPLOYMENT, NAME, POLICY, pod_of

FALLBACK = {"rbln-driver": "3.5.1"}
BUILT_IN = {"rbln-driver-atom": "3.4.1", "rbln-driver-rebel100": "3.7.0"}
OWN_REBEL = '{rebel100: {image: {tag: "3.7.0"}, nodeSelector: {a: b}}}'


def drivers_in(objects):
    return {name: each["spec"] for (kind, name), each in objects.items() if kind == "RBLNDriver"}


def test_the_chart_and_the_operator_know_the_same_releases():
    table = yaml.safe_load((CHART / "releases.yaml").read_text())
    for listed, release in zip(table, RELEASES, strict=True):
        defaults = listed["defaults"]
        assert listed["name"] == release.name
        assert defaults["validator"]["image"]["tag"] == release.validator_tag
        assert {each.path for each in release.dropped} <= set(listed["lacks"])
        instances = defaults["driver"].get("instances", {})
        assert tuple(f"rbln-driver-{family}" for family in instances) == release.built_in
        for family, instance in instances.items():
            assert instance["image"]["tag"] == release.drivers[family]


@pytest.mark.parametrize(
    ("values", "of_driver", "release", "drivers"),
    [
        # Values that were written for 0.6 stay on it.
        ("", "", "0.6", FALLBACK),
        ("", "instances: ", "0.6", FALLBACK),
        ("", f"instances: {OWN_REBEL}", "0.6", FALLBACK | {"rbln-driver-rebel100": "3.7.0"}),
        ("deviceConfigManager: {}\nvalidator: {updateStrategy: {}}", "", "0.6", FALLBACK),
        ("global: {imagePullSecrets: [of-a-parent-chart]}", "", "0.6", FALLBACK),
        ("vfioManager: {enabled: true}\ndevicePlugin: {image: {tag: v0.6.0}}", "", "0.6", FALLBACK),
        (
            "devicePlugin: {image: {tag: v0.6.0}}\nmetricsExporter: {image: {tag: v0.4.0}}",
            "",
            "0.6",
            FALLBACK,
        ),
        (
            "devicePlugin: {image: {tag: v0.6.0}}\nvalidator: {image: {tag: latest}}",
            "",
            "0.6",
            FALLBACK,
        ),
        # Tags alone never cost a release its RBLNDriver.
        ("validator: {image: {tag: v0.7.2}}", "", "0.7", FALLBACK),
        ("devicePlugin: {image: {tag: v0.6.0}}", "", "0.7", FALLBACK),
        ("vendorRelease: 0.7", "", "0.7", BUILT_IN),
        ("vendorRelease: ' v0.7.0'\nvalidator: {image: {tag: ''}}", "", "0.7", BUILT_IN),
        ("deviceConfigManager: {enabled: false}", "", "0.7", BUILT_IN),
        ("validator: {updateStrategy: {type: OnDelete, rollingUpdate: null}}", "", "0.7", BUILT_IN),
        ("", "instances: {atom: {image: {tag: '9'}}}", "0.7", BUILT_IN | {"rbln-driver-atom": "9"}),
        ("", "instances: {atom: null}", "0.7", {"rbln-driver-rebel100": "3.7.0"}),
        ("", "deployDefault: true, instances: {atom: null, rebel100: null}", "0.7", FALLBACK),
        ("vendorRelease: '0.6'\ndeviceConfigManager: {enabled: true}", "", "0.6", FALLBACK),
    ],
)
def test_the_values_alone_tell_the_release(chart, values, of_driver, release, drivers):
    objects = chart.render(f"{values}\ndriver: {{enabled: true, {of_driver}}}")
    spec = objects[POLICY]["spec"]
    assert release_of(decoded := decode(spec, PolicySpec)).name == release
    assert decoded.validator.version.startswith((f"v{release}.", "latest"))
    assert ("vfioManager" in spec, "deviceConfigManager" in spec) == (
        release == "0.6",
        release == "0.7",
    )
    assert {name: each["version"] for name, each in drivers_in(objects).items()} == drivers


def test_values_reused_from_a_chart_without_releases_stay_on_0_6(chart):
    reused = (
        "{vendorRelease: null, global: null, driver: {instances: {atom: null, rebel100: null}}}"
    )
    assert chart.render(reused) == chart.render()
    assert chart.render()[POLICY]["spec"]["vfioManager"]["version"] == "v1.0.1"


def test_0_7_has_its_own_tags_and_names_what_is_left_over(chart):
    values = """
        vendorRelease: "0.7"
        vfioManager: {enabled: false}
        devicePlugin: {useGenericResourceName: true}
        draKubeletPlugin: {driverName: npu.example.com}
        containerToolkit: {image: {tag: v0.2.6}}
        driver: {enabled: true, image: {tag: "3.5.1"}, instances: {atom: {nodeSelector: {a: b}}}}
        """
    objects = chart.render(values)
    spec, atom = objects[POLICY]["spec"], drivers_in(objects)["rbln-driver-atom"]
    assert {name: each["version"] for name, each in spec.items() if "version" in each} == {
        "validator": "v0.7.0",
        "devicePlugin": "v0.6.0",
        "draKubeletPlugin": "v0.3.0",
        "sandboxDevicePlugin": "v0.2.0",
        "metricsExporter": "v0.5.0",
        "npuFeatureDiscovery": "v0.3.0",
        "containerToolkit": "v0.2.6",
        "deviceConfigManager": "v0.1.0",
    }
    assert "useGenericResourceName" not in spec["devicePlugin"]
    assert "driverName" not in spec["draKubeletPlugin"]
    assert atom["nodeSelector"] == {"rebellions.ai/npu.family": "atom", "a": "b"}
    assert atom["manager"]["version"] == "v0.4.0"
    warnings = (line for line in chart.notes(values).splitlines() if line.startswith("WARNING"))
    assert [line.split()[1] for line in warnings] == [
        "vfioManager",
        "devicePlugin.useGenericResourceName",
        "draKubeletPlugin.driverName",
        "containerToolkit.image.tag",
        "driver.image.tag",
    ]


@pytest.mark.parametrize(
    ("of_driver", "named"),
    [
        ("", "rbln-driver"),
        ("image: {tag: '3.5.1'}", None),
        ("nodeSelector: {rebellions.ai/npu.family: rebel100}", None),
        ("instances: {a: {nodeSelector: {rebellions.ai/npu.family: atom}}}", "rbln-driver-a"),
    ],
)
def test_the_notes_warn_where_the_default_driver_would_reach_atom_nodes(chart, of_driver, named):
    notes = chart.notes(f"driver: {{enabled: true, {of_driver}}}")
    assert f"and {named} would give it to ATOM" in notes if named else "WARNING" not in notes


def test_pull_secrets_are_joined_and_of_equal_names_the_last_keeps_its_place(chart):
    objects = chart.render(
        """
        vendorRelease: "0.7"
        global: {imagePullSecrets: [a, {name: b}]}
        operator: {imagePullSecrets: [c]}
        crds: {upgrade: {imagePullSecrets: [{name: a}]}}
        devicePlugin: {imagePullSecrets: [a]}
        driver:
          enabled: true
          manager: {imagePullSecrets: [m]}
          instances: {atom: {imagePullSecrets: [own]}}
        """
    )

    def of_pod(*key):
        return [each["name"] for each in pod_of(objects[key])["imagePullSecrets"]]

    assert of_pod(*DEPLOYMENT) == ["a", "b", "c"]
    assert of_pod("Job", f"{NAME}-crd-upgrade") == ["b", "c", "a"]
    spec, drivers = objects[POLICY]["spec"], drivers_in(objects)
    assert spec.pop("devicePlugin")["imagePullSecrets"] == ["b", "a"]
    assert [each["imagePullSecrets"] for each in spec.values() if "image" in each] == [
        ["a", "b"]
    ] * 7
    assert drivers["rbln-driver-atom"]["imagePullSecrets"] == ["a", "b", "own"]
    assert drivers["rbln-driver-rebel100"]["imagePullSecrets"] == ["a", "b", "drivercred"]
    assert drivers["rbln-driver-atom"]["manager"]["imagePullSecrets"] == ["m"]
