"""What `run(operator)` and `rbln-operator new` make of their arguments."""

import json
import signal
import sys
from pathlib import Path

import pytest
import yaml
from scheduler.app import operator as scheduler

from rbln_controllers.cli import main as rbln_operator
from rbln_operator import Controller, Dependents, Key, Operator, Resource, View, with_finalizer
from rbln_operator.deploy import manifests_for, rbac_for
from rbln_operator.deploy._command import main
from rbln_operator.kinds import ConfigMap, Node, Pod, Secret
from rbln_operator.kube import Definition, Forbidden, metadata_of
from rbln_operator.manifests import to_yaml
from rbln_operator.nodes import near_miss_warner
from rbln_operator.runtime import Right
from rbln_operator.runtime._election import Lease
from rbln_operator.webhooks._configuration import CONFIGURATIONS


async def nothing(*_):
    pass


def rules_of(manifests):
    return sorted(
        " ".join(
            [
                role["metadata"].get("namespace", "*"),
                *rule["resources"],
                *rule.get("resourceNames", ()),
                ":",
                *rule["verbs"],
            ]
        )
        for role in manifests
        for rule in role.get("rules", ())
    )


def test_rights_are_those_declared_where_they_are_needed():
    controller = Controller(
        ConfigMap,
        with_finalizer("a.example/b", nothing, nothing),
        owns=[metadata_of("networking.k8s.io/v1", "NetworkPolicy")],
        reads=[Node, View(Secret, namespace="vault", fields="metadata.name=key")],
        writes=[Pod],
        rights=[Right(Pod, "create", subresource="eviction")],
    )
    assert rules_of(rbac_for(Operator("op", controller), namespace="home", namespaces=["a"])) == [
        "* nodes : get list watch",
        "a configmaps : get list patch watch",
        "a configmaps/finalizers : update",
        "a events : create patch",
        "a networkpolicies : create delete get list patch watch",
        "a pods : create delete get patch update",
        "a pods/eviction : create",
        "home events : create patch",
        "home leases : create",
        "home leases op : get list update watch",
        "vault secrets key : get list watch",
    ]


def test_dependents_keep_the_plural_and_the_scope_of_their_kinds():
    class Redis(
        Resource, api_version="a.example/v1", definition=Definition(plural="redis", scope="Cluster")
    ):
        pass

    operator = Operator("op", Controller(Node, nothing, owns=Dependents(Redis).views))
    rules = rules_of(rbac_for(operator, namespace="home", namespaces=["a"]))
    assert "* redis : create delete get list patch watch" in rules


async def test_kubectl_reads_printed_text_as_text(cluster):
    texts = ["y", "N", "on", "1e3", "0o7", "0x1F", "1_0", "08", ".5", "1.", "null", "2030-01-01"]
    wanted = ConfigMap(Key("default", "n"), data={text: text for text in texts})
    await cluster.kubectl("apply", "-f-", stdin=to_yaml(wanted.to_manifest()))
    assert (await cluster.get(ConfigMap, wanted.key)).data == wanted.data


async def test_with_cert_manager_the_operator_may_write_no_key_or_bundle(cluster):
    own, given = (
        manifests_for(scheduler, image="i", namespace="default", certificate=name)
        for name in ("", "tls")
    )
    assert set(rules_of(own)) - set(rules_of(given)) == {
        "* customresourcedefinitions schedules.jobs.example : get list patch watch",
        "* mutatingwebhookconfigurations default.scheduler : get list patch watch",
        "* validatingwebhookconfigurations default.scheduler : get list patch watch",
        "default secrets : create",
        "default secrets scheduler-webhook-keys : get list patch watch",
    }
    injected = [each["kind"] for each in given if "default/tls" in json.dumps(each["metadata"])]
    assert injected == [
        "CustomResourceDefinition",
        *(kind.kind for kind in CONFIGURATIONS.values()),
    ]
    assert "Namespace" not in [each["kind"] for each in given]
    await cluster.kubectl("apply", "--dry-run=server", "-f-", stdin=yaml.safe_dump_all(given))


def test_namespaces_are_taken_as_people_type_them(capsys):
    outputs = []
    for words in (
        ["--namespaces=a,b"],
        ["-namespaces", " b, a,"],
        ["--namespaces=a", "--namespaces=b"],
    ):
        assert main(scheduler, ["manifests", "--image=i", *words]) == 0
        outputs.append(capsys.readouterr().out)
    assert len(set(outputs)) == 1
    assert "--namespaces=a,b" in outputs[0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--namespaces="], "'' is no name of a namespace"),
        (["--namespaces=a;b"], "'a;b' is no name of a namespace"),
        (["--namespace=a"], "unrecognized arguments"),
        (["--log-level=loud"], "invalid choice"),
        (["--metrics-bind-address=8080"], "is not host:port"),
        (["--metrics-cert-path=/no/such"], "is no folder"),
        (["manifests"], "--image"),
    ],
)
def test_a_wrong_flag_is_named(capsys, words, cause):
    with pytest.raises(SystemExit, match="2"):
        main(scheduler, words)
    assert cause in capsys.readouterr().err


ON_A_LAPTOP = """
from rbln_operator import Controller, Operator, View, run
from rbln_operator.kinds import ConfigMap, Secret
from rbln_operator.webhooks import Denied, Validator

async def copy(obj, ctx):
    await ctx.apply(Secret(obj.key))

async def refuse(request):
    raise Denied("not here")

mine = View(ConfigMap, labels="mine")
run(Operator("laptop", Controller(mine, copy), webhooks=[Validator(mine, refuse)]))
"""


async def test_a_run_from_a_laptop_follows_its_flags_and_leaves_no_webhook(cluster):
    plane, other = cluster.control_plane, await cluster.namespace("team-a")
    seen, unseen = [
        await cluster.create(ConfigMap(Key(ns, "a"), labels={"mine": ""}))
        for ns in (other, "default")
    ]
    flags = [f"--kubeconfig={plane.kubeconfig}", "--context=test-cluster", f"--namespaces={other}"]
    flags += [f"--leader-election-namespace={other}", "--log-level=DEBUG", "--log-format=console"]
    env = plane.environ | {"KUBECONFIG": "/nowhere"}
    process = plane.spawn([sys.executable, "-c", ON_A_LAPTOP, *flags], name="laptop", env=env)
    try:
        await cluster.wait_for(Secret, seen.key)
        assert await cluster.get(Lease, Key(other, "laptop"))
        with pytest.raises(Forbidden, match="not here"):
            await cluster.patch(seen, {"data": {"a": "b"}})
        await cluster.patch(unseen, {"data": {"a": "b"}})
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(90) == 0, process.log()
    assert "\tServing webhooks\t" in process.log()
    assert await cluster.get(Secret, unseen.key) is None
    await cluster.patch(seen, {"data": {"a": "b"}})


def test_a_project_is_named_after_its_folder(tmp_path):
    folder = tmp_path / "My_Proxies"
    (folder / ".git").mkdir(parents=True)
    assert rbln_operator(["new", str(folder), "--kind=Proxy", "--library", str(tmp_path)]) == 0
    assert (
        'Operator("my-proxies", controller, crds=[Proxy])'
        in (folder / "my_proxies/app.py").read_text()
    )
    api = (folder / "my_proxies/api.py").read_text()
    assert '"my-proxies.example/v1", definition=Definition(plural="proxies")' in api
    assert (folder / "requirements.txt").read_text().endswith(f" @ {tmp_path.as_uri()}\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["taken"], "has files in it"),
        (["taken/file"], "cannot write to"),
        (["operator"], "like operator-operator"),
        (["yaml"], "like yaml-operator"),
        (["1st"], "cannot name an operator"),
        (["a", "--kind=web site"], "in CamelCase"),
        (["a", "--kind=Key"], "a new word"),
        (["a", "--group=apps"], "a domain of yours"),
        (["a", "--library=missing.whl"], "neither a URL nor a file"),
    ],
)
def test_a_project_that_could_not_work_is_not_begun(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    Path("taken").mkdir()
    Path("taken/file").touch()
    assert rbln_operator(["new", *words]) == 1
    assert cause in capsys.readouterr().err
    assert [each.name for each in tmp_path.rglob("*")] == ["taken", "file"]


def test_the_warner_of_near_misses_may_note_them_on_nodes():
    operator = Operator("op", near_miss_warner("warner", labels=["example.com/skip"]))
    assert "* nodes : get list patch watch" in rules_of(rbac_for(operator, namespace="home"))
