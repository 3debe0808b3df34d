"""`rbln-operator types`."""

import importlib.util
import subprocess
import sys

import pytest
import yaml

from hack.generate_types import MODULES, ROOT, generated
from rbln_controllers.cli import main
from rbln_operator import Key, crd_for
from rbln_operator.commands._types.model import Model, Wish
from rbln_operator.commands._types.rendering import rendered
from rbln_operator.commands._types.sources import from_cluster
from rbln_operator.kube import Unstructured

KEY = Key("default", "typed")
HOSTILE = '''Ends a docstring: """ \\N{x} \x1b[2J \\'''
AWKWARD = {
    "type": "object",
    "description": HOSTILE,
    "properties": {
        "labels": {"type": "string", "description": HOSTILE},
        "spec": {
            "type": "object",
            "required": ["class", "items"],
            "properties": {
                "class": {"type": "string", "enum": ["="]},
                "items": {
                    "type": "array",
                    "items": {"type": "object", "properties": {"a": {"type": "number"}}},
                },
                "podCIDRs": {"type": "array", "items": {"type": "string"}},
                "pod_cidrs": {"type": "boolean"},
                "allow": {"type": "array", "items": {"type": "string"}, "default": ["all"]},
                "3d-mode": {"x-kubernetes-int-or-string": True},
                "str": {"type": "string", "format": "date-time"},
                'x") ; import os #': {"type": "integer"},
                "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
                "any": {"x-kubernetes-preserve-unknown-fields": True},
                "byName": {
                    "type": "object",
                    "additionalProperties": {
                        "type": "object",
                        "properties": {"b": {"type": "integer"}},
                    },
                },
            },
        },
    },
}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "spec": {
        "group": "types.example",
        "scope": "Cluster",
        "names": {"kind": "Resource", "plural": "things"},
        "versions": [
            {"name": name, "storage": name == "v2", "schema": {"openAPIV3Schema": AWKWARD}}
            for name in ("v1", "v2")
        ],
    },
}


def imported(source, file, monkeypatch):
    file.write_text(source)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    monkeypatch.setitem(sys.modules, file.stem, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def types(tmp_path, capsys):
    """Runs the command on a file with this content."""

    def run(content, *wanted):
        (file := tmp_path / "crd.yaml").write_bytes(content)
        return main(["types", "-f", str(file), *wanted]), *capsys.readouterr()

    return run


def test_an_awkward_crd_gives_classes_that_lose_nothing(types, tmp_path, monkeypatch):
    _, source, _ = types(yaml.safe_dump(CRD).encode())
    kind = imported(source, tmp_path / "awkward.py", monkeypatch).ResourceV2
    spec = {
        "class": "=",
        "items": [{"a": 1.5}],
        "podCIDRs": ["a"],
        "pod_cidrs": False,
        "allow": [],
        "3d-mode": "50%",
        "str": "2030-01-01T00:00:00Z",
        'x") ; import os #': 0,
        "free": {"a": [1]},
        "any": [True],
        "byName": {"n": {"b": 2}},
    }
    whole = {"apiVersion": "types.example/v2", "kind": "Resource", "metadata": {"name": "a"}}
    whole |= {"labels": "not the metadata's", "spec": spec}
    assert kind.from_manifest(whole).to_manifest() == whole
    assert crd_for(kind)["metadata"]["name"] == "things.types.example"
    assert kind.definition.scope == "Cluster"
    assert "\x1b" not in source
    windows = yaml.safe_dump(CRD).replace("\n", "\r\n").encode("utf-16")
    assert types(windows) == (0, source, "")


def test_only_the_fields_asked_for_and_the_required_are_written(types):
    _, source, _ = types(yaml.safe_dump(CRD).encode(), "types.example/v1/resource.spec.by_name")
    assert 'api_version="types.example/v1"' in source
    assert [word in source for word in ("by_name:", "class_:", "free:", "labels_:")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("content", "wanted", "cause"),
    [
        (b"", "", "has no CustomResourceDefinition"),
        (b"a: [", "", "is not YAML or JSON"),
        (b"[" * 10_000, "", "is not YAML or JSON"),
        (b"kind: CustomResourceDefinition", "", "a CRD needs spec.group"),
        (yaml.safe_dump(CRD).replace("boolean", "Boolean").encode(), "", "the type 'Boolean'"),
        (None, "Other", "there is no kind Other"),
        (None, "types.example/v3/Resource", "types.example/v1/Resource or types.example/v2/"),
        (None, "Resource.spec.clas", "Resource.spec has no field clas; it has"),
        (None, "Resource.spec.class.x", "has no fields to choose from"),
        (None, "Resource..spec", "is not like Job"),
    ],
)
def test_bad_input_is_refused_with_its_cause(types, content, wanted, cause):
    given = yaml.safe_dump(CRD).encode() if content is None else content
    status, source, complaint = types(given, *wanted.split())
    assert (status, source) == (1, "")
    assert cause in complaint


@pytest.mark.parametrize("module", MODULES)
def test_our_generated_modules_are_current(control_plane, module):
    assert generated(module, control_plane.kubeconfig) == (ROOT / module).read_text()


async def test_whole_kinds_are_built_with_no_dict_and_pass_mypy(cluster, tmp_path, monkeypatch):
    wishes = [Wish.parse(each) for each in ("Deployment", "services", "batch/v1/Job", "Secret")]
    source = rendered(Model(await from_cluster(cluster, wishes), docstrings=True))
    k8s, labels = imported(source, tmp_path / "k8s.py", monkeypatch), {"app": "typed"}
    container = k8s.Container(
        name="c", image="localhost/i", resources=k8s.ResourceRequirements(limits={"cpu": 1})
    )
    volume = k8s.Volume(name="v", empty_dir=k8s.EmptyDirVolumeSource())

    def template(**more):
        pod = k8s.PodSpec(containers=[container], volumes=[volume], host_ipc=True, **more)
        return k8s.PodTemplateSpec(metadata=k8s.ObjectMeta(labels=labels), spec=pod)

    cluster.strict = True
    selector, port = (
        k8s.LabelSelector(match_labels=labels),
        k8s.ServicePort(port=80, target_port="web"),
    )
    for obj in (
        k8s.Deployment(
            KEY, spec=k8s.DeploymentSpec(replicas=0, selector=selector, template=template())
        ),
        k8s.Job(KEY, spec=k8s.JobSpec(suspend=True, template=template(restart_policy="Never"))),
        k8s.Service(KEY, spec=k8s.ServiceSpec(cluster_ip="None", ports=[port])),
    ):
        typed = await cluster.create(obj)
        whole = (await cluster.get(Unstructured.of(obj.api_version, obj.kind), KEY)).to_manifest()
        assert typed.to_manifest()["spec"] == whole["spec"]
    more = k8s.DeploymentSpec(replicas=1, selector=selector, template=template())
    assert (
        await cluster.apply(k8s.Deployment(KEY, spec=more), subresource="scale")
    ).spec.replicas == 1
    assert "hidden" not in repr(k8s.Secret(KEY, string_data={"a": "hidden"}))

    # In the checkout, where mypy has the library in its cache.
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "k8s.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert checked.stdout.startswith("Success"), checked.stdout + checked.stderr
