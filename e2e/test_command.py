"""The command as a person meets it: bad input, and running beside a real operator."""

import asyncio
import json
import signal
import socket
import subprocess

import pytest
import yaml

from e2e.harness import COMMAND, LEASE, Lease
from rbln_controllers.rbln import KINDS
from rbln_operator import crd_for
from rbln_operator.kube import Unstructured
from tests.rbln.fleet import NAMESPACE, NEW, OLD

Crd = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")


@pytest.fixture
def command(control_plane, tmp_path):
    """Runs the command to its end. A variable that is given as None is unset."""

    async def run(*words, **env):
        env = control_plane.environ | {"HOME": str(tmp_path), "OPERATOR_NAMESPACE": NAMESPACE} | env
        env = {name: str(value) for name, value in env.items() if value is not None}
        return await asyncio.to_thread(
            subprocess.run, [COMMAND, *words], env=env, capture_output=True, text=True, timeout=180
        )

    return run


def assert_one_line(done, status, *fragments):
    [line] = done.stderr.splitlines()
    assert done.returncode == status
    assert line.startswith("rbln-operator: ")
    assert [fragment for fragment in fragments if fragment not in line] == []
    assert '"error"' not in done.stdout


@pytest.mark.parametrize(
    ("words", "fragments"),
    [
        (["run", "--leader-elct"], ["--leader-elct", "--help"]),
        (["run", "--leader-elect=maybe"], ["--leader-elect", "neither true nor false"]),
        (["run", "-zap-log-level", "loud"], ["'loud'", "debug, info"]),
        (["run", "--health-probe-bind-address=8081"], ["'8081'", "host:port"]),
        (["crds", "--controllers=rbln,\x1b[2J"], ["\\x1b[2J", "choose from rbln"]),
        ([], ["COMMAND", "--help"]),
    ],
)
async def test_a_bad_flag_is_one_line(command, words, fragments):
    assert_one_line(await command(*words), 2, *fragments)


async def test_no_kubeconfig_is_one_line(command):
    assert_one_line(await command("run", KUBECONFIG=None), 1, "kubeconfig", "--kubeconfig")


async def test_an_unknown_context_is_one_line(command):
    assert_one_line(await command("run", "--context=prod"), 1, "prod", "context")


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (None, "No such file"),
        ("", "is not PEM"),
        ("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "is not PEM"),
    ],
)
async def test_a_bad_registry_ca_is_one_line(command, cluster, tmp_path, content, why):
    await cluster.install(*KINDS)
    file = tmp_path / "ca.crt"
    if content is not None:
        file.write_text(content)
    done = await command("run", REGISTRY_CA_FILE=file)
    assert_one_line(done, 1, str(file), why, "operator.registryCA")


async def test_no_namespace_is_one_line(command):
    done = await command("run", OPERATOR_NAMESPACE=None)
    assert_one_line(done, 1, "OPERATOR_NAMESPACE is not set", "rbln-system")


async def test_an_unreachable_server_is_one_line(command, proxy):
    async with proxy.refuse_connections():
        done = await command("run", KUBECONFIG=proxy.kubeconfig)
    assert_one_line(done, 1, proxy.url, "refused")


@pytest.mark.parametrize("words", [["run"], ["crds", "--apply"]])
async def test_missing_permission_is_one_line(command, control_plane, fleet, words):
    done = await command(*words, KUBECONFIG=control_plane.kubeconfig_for("guest", groups=()))
    assert_one_line(done, 1, '"guest" cannot', "grant")


async def test_a_port_in_use_is_one_line(command, fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = await command("run", "--health-probe-bind-address", address)
    assert_one_line(done, 1, address, "in use", "another address")


async def test_a_demo_that_cannot_get_its_cluster_fails_in_one_line(command, tmp_path):
    assert_one_line(await command("demo", RBLN_OPERATOR_BINARIES=tmp_path), 1, "etcd")


async def test_a_missing_crd_is_named_with_its_cure_and_then_waited_for(
    command, cluster, operators
):
    await cluster.install(*KINDS)
    await cluster.namespace(NAMESPACE)
    crd = await cluster.get(Crd, "rblndrivers.rebellions.ai")
    await cluster.delete(crd)
    await cluster.wait_until_gone(crd)

    operator = operators.start()
    record = await operator.logged("Waiting for CRDs that are not installed")
    assert record["kinds"] == ["RBLNDriver"]
    assert (await command(*record["cure"].split()[1:])).returncode == 0

    await operator.logged("Leading")
    await asyncio.to_thread(cluster.control_plane.restart_controller_manager)


async def test_the_printed_crds_are_the_classes(command):
    printed = yaml.safe_load_all((await command("crds")).stdout)
    assert list(printed) == [crd_for(kind) for kind in KINDS]


async def test_outside_a_pod_it_says_where_it_is_and_stands_by_for_the_real_one(
    command, fleet, operators, cluster
):
    real = operators.start()
    await fleet.install(1, jobs=False)

    laptop = operators.start("-zap-log-level=error", "--zap-log-level", "info", "-v=2", user="me")
    await laptop.logged("Standing by")
    first = laptop.records()[0]
    assert (first["server"], first["namespace"]) == (cluster.control_plane.server, NAMESPACE)
    assert first["context"]
    laptop.send(signal.SIGINT)
    assert await laptop.exit_status() == 0
    holder = (await cluster.get(Lease, LEASE)).spec.holder_identity
    assert holder == (await real.logged("Leading"))["identity"]

    done = await command("run", OPERATOR_NAMESPACE="default")
    assert_one_line(done, 1, "rbln-cluster-policy", f"OPERATOR_NAMESPACE={NAMESPACE}")


async def test_a_dry_run_logs_its_writes_and_makes_none(fleet, operators, cluster):
    real = operators.start()
    await fleet.install(1)
    await real.stop()
    await fleet.set_version(NEW)
    mark = cluster.control_plane.audit.mark()

    dry = operators.start("--dry-run", user="dry")
    await dry.logged("Would write", lambda record: f"rbln-driver:{NEW}" in json.dumps(record))
    assert await dry.stop() == 0

    requests = cluster.control_plane.audit.requests(user="dry", since=mark)
    writes = [each for each in requests if each.verb not in ("get", "list", "watch")]
    assert [each for each in writes if "dryRun=All" not in each.uri] == []
    assert len(writes) > 0
    assert (fleet.state("n01"), fleet.version("n01")) == ("upgrade-done", OLD)
    assert NEW not in await cluster.kubectl("get", "daemonsets", "-A", "-o", "json")


async def test_the_demo_rolls_out_and_retries_a_node_that_a_budget_skipped(command, control_plane):
    done = await command("demo", RBLN_OPERATOR_BINARIES=control_plane.binary("etcd").parent)
    assert (done.returncode, done.stderr) == (0, "")
    for line in (
        "The nodes and NPUs are simulated.",
        "is protected by PodDisruptionBudget default/keep-training",
        "[12/12] npu-07 upgrade-done",
        "At most 4 were out of service at once",
    ):
        assert line in done.stdout
    assert "\x1b" not in done.stdout


async def test_the_demo_shows_rings(command, control_plane):
    binaries = control_plane.binary("etcd").parent
    done = await command("demo", "--scenario=rings", RBLN_OPERATOR_BINARIES=binaries)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Serving waits for approval of 3.1.0@" in done.stdout
    assert "All 12 nodes run 3.1.0. Pods evicted: 9." in done.stdout
