"""What holds for the pods of every operand of release 0.6."""

import pytest

from rbln_operator.kinds import ResourceRequirements
from rbln_operator.manifests import with_default_requests
from tests.rbln.operands.rendering import daemon_set, objects, pod

COMPONENTS = [
    "device-plugin",
    "dra-kubelet-plugin",
    "metrics-exporter",
    "npu-feature-discovery",
    "container-toolkit",
    "operator-validator",
    "vfio-manager",
    "sandbox-device-plugin",
]
ANYWHERE = [{"operator": "Exists"}]


@pytest.mark.parametrize("component", COMPONENTS)
def test_names_selectors_and_pod_defaults(component):
    name = f"rbln-{component}"
    selector = {
        "app.kubernetes.io/name": "rbln-npu-operator",
        "app.kubernetes.io/component": component,
    }
    defaults = {"tolerations": ANYWHERE, "priorityClassName": "high"}
    made = daemon_set(component, podDefaults=defaults)
    template = made["spec"]["template"]
    spec = template["spec"]
    assert made["metadata"] == {"namespace": "ns", "name": name}
    assert made["spec"] == {"selector": {"matchLabels": selector}, "template": template}
    assert template["metadata"] == {"labels": selector}
    assert spec["nodeSelector"] == {f"rebellions.ai/npu.deploy.{component}": "true"}
    assert spec["serviceAccountName"] == spec["containers"][0]["name"] == name
    assert spec.items() >= defaults.items()
    assert not any("resources" in each for each in spec["initContainers"])

    on_openshift = objects(component, openshift=True)
    assert on_openshift[f"RoleBinding/{name}"]["subjects"][0]["name"] == name
    assert on_openshift[f"Role/{name}"]["rules"][-1] == {
        "apiGroups": ["security.openshift.io"],
        "resources": ["securitycontextconstraints"],
        "resourceNames": ["privileged"],
        "verbs": ["use"],
    }


def test_a_components_own_settings_win_but_not_over_the_selector():
    affinity = {"nodeAffinity": {}}
    made = daemon_set(
        "device-plugin",
        podDefaults={
            "labels": {"a": "default", "b": "default"},
            "annotations": {"note": "default"},
            "tolerations": ANYWHERE,
        },
        devicePlugin={
            "labels": {"b": "own", "app.kubernetes.io/name": "mine"},
            "annotations": {"note": "own"},
            "tolerations": [{"key": "npu"}],
            "affinity": affinity,
        },
    )
    template = made["spec"]["template"]
    assert made["metadata"]["labels"] == {
        "a": "default",
        "b": "own",
        "app.kubernetes.io/name": "mine",
    }
    assert template["metadata"]["labels"] == {
        "a": "default",
        "b": "own",
        **made["spec"]["selector"]["matchLabels"],
    }
    assert made["metadata"]["annotations"] == template["metadata"]["annotations"] == {"note": "own"}
    assert template["spec"]["tolerations"] == [{"key": "npu"}]
    assert template["spec"]["affinity"] == affinity


def test_the_validators_pull_secrets_go_where_its_image_does():
    own, validator = {"imagePullSecrets": ["own", "both"]}, {"imagePullSecrets": ["both", "v"]}

    def secrets(component):
        spec = pod(component, devicePlugin=own, vfioManager=own, validator=validator)
        return [secret["name"] for secret in spec["imagePullSecrets"]]

    assert secrets("device-plugin") == ["own", "both", "v"]
    assert secrets("vfio-manager") == ["own", "both"]
    assert secrets("operator-validator") == ["both", "v"]


def test_the_validator_is_not_restarted_by_what_does_not_concern_it():
    assert daemon_set("operator-validator") == daemon_set(
        "operator-validator",
        runtime="crio",
        devicePlugin={"version": "v9"},
        containerToolkit={"enabled": False},
        driver={"upgradePolicy": {"autoUpgrade": True, "podDeletion": {"force": True}}},
        rds={"enabled": True},
    )


@pytest.mark.parametrize(
    ("registry", "image", "version", "reference", "policy"),
    [
        ("r.example", "a/b", "v1", "r.example/a/b:v1", "Never"),
        (" r.example/ ", " /a/b ", " v1 ", "r.example/a/b:v1", "Never"),
        ("", "a/b", "v1", "a/b:v1", "Never"),
        ("r.example", "a", "", "r.example/a:latest", "Always"),
        ("r.example", "a", "latest", "r.example/a:latest", "Always"),
        ("r.example", "a", "sha256:ab", "r.example/a@sha256:ab", "Never"),
        ("r.example", "a", "@sha256:ab", "r.example/a@sha256:ab", "Never"),
        ("r.example", "a", "v1@sha256:ab", "r.example/a:v1@sha256:ab", "Never"),
    ],
)
def test_image_references(registry, image, version, reference, policy):
    given = {"registry": registry, "image": image, "version": version, "imagePullPolicy": "Never"}
    [main] = pod("device-plugin", devicePlugin=given)["containers"]
    assert (main["image"], main["imagePullPolicy"]) == (reference, policy)


@pytest.mark.parametrize(
    ("given", "requests"),
    [
        ({}, {"cpu": "250m", "memory": "40Mi"}),
        ({"requests": {"cpu": 2}}, {"cpu": 2, "memory": "40Mi"}),
        ({"limits": {"cpu": 1, "memory": "1e9"}}, {"cpu": "250m", "memory": "40Mi"}),
        ({"limits": {"cpu": "0.1", "memory": "40M"}}, {"cpu": "0.1", "memory": "40M"}),
    ],
)
def test_default_requests_never_exceed_a_limit(given, requests):
    filled = with_default_requests(ResourceRequirements(**given))
    assert (filled.requests, filled.limits) == (requests, given.get("limits", {}))
