"""Nodes of several container runtimes: each gets the toolkit of its own."""

import pytest

from rbln_controllers.rbln.api.policy import PolicySpec
from rbln_controllers.rbln.operands import OperandInputs
from rbln_controllers.rbln.operands.container_toolkit import OPERAND, for_runtimes
from rbln_controllers.rbln.policy import controllers
from rbln_operator import View
from rbln_operator.kinds import DaemonSet, Pod
from rbln_operator.kube import decode, encode
from tests.rbln.operands.rendering import REQUIRED
from tests.rbln.policy.world import NAMESPACE, ON, component, own, policy, ready

FIRST = "rbln-container-toolkit"
RUNTIME, SOCKET = "RBLN_CTK_DAEMON_RUNTIME", "RBLN_CTK_DAEMON_SOCKET"
LABEL = "rebellions.ai/npu.container-runtime"
TOOLKITS = View(Pod, namespace=NAMESPACE, labels="app.kubernetes.io/component=container-toolkit")


def rendered(in_use, first=None, **toolkit):
    """The DaemonSets by name, given the first one as it is."""
    spec = decode({name: {} for name in REQUIRED} | {"containerToolkit": toolkit}, PolicySpec)
    runtime, operands = for_runtimes(OPERAND, in_use, first)
    inputs = OperandInputs(spec=spec, namespace="ns", runtime=runtime)
    made = [encode(each) for operand in operands for each in operand.objects(inputs)]
    sets = [DaemonSet.from_manifest(each) for each in made if each["kind"] == "DaemonSet"]
    return {each.name: each for each in sets}


def served(sets, labels):
    """The runtimes of the toolkits that a node with these labels gets."""
    return [
        each.containers[0].env[RUNTIME]
        for each in sets.values()
        if each.node_affinity is None or any(term.matches(labels) for term, _ in each.node_affinity)
    ]


@pytest.mark.parametrize("runtime", ["containerd", "crio", "docker"])
def test_a_cluster_of_one_runtime_has_the_plain_daemon_set(runtime):
    assert for_runtimes(OPERAND, [runtime], None)[1][0] is OPERAND
    [only] = rendered([runtime]).values()
    assert (only.name, only.node_affinity, only.labels) == (FIRST, None, {})
    assert rendered([runtime], only) == rendered([], only) == {FIRST: only}


def test_nodes_of_other_runtimes_change_the_first_daemon_set_only_once():
    mixed = rendered(["containerd", "crio"], rendered(["crio"])[FIRST])
    assert (served(mixed, {}), served(mixed, {LABEL: "crio"})) == (["containerd"], ["crio"])
    assert list(mixed) == [FIRST, f"{FIRST}-containerd"]
    assert rendered(["crio"], mixed[FIRST]) == {FIRST: mixed[FIRST]}
    assert rendered(["containerd", "crio", "docker"], mixed[FIRST]).items() > mixed.items()
    assert rendered(["containerd"], mixed[FIRST]) == rendered(["containerd"])


def test_the_users_affinity_binds_every_toolkit_and_the_users_paths_only_the_first():
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [*terms, {}]}
    }
    env = [{"name": SOCKET, "value": "/run/k3s/containerd.sock"}, {"name": "MORE", "value": "x"}]
    sets = rendered(["containerd", "crio"], affinity={"nodeAffinity": required}, env=env)
    nodes = {}, {LABEL: "crio"}, {"a": ""}, {"b": "", LABEL: "crio"}
    assert [served(sets, labels) for labels in nodes] == [[], [], ["containerd"], ["crio"]]
    assert [(s.containers[0].env[SOCKET], s.containers[0].env["MORE"]) for s in sets.values()] == [
        ("/run/k3s/containerd.sock", "x"),
        ("/var/run/crio/crio.sock", "x"),
    ]


async def test_each_node_runs_the_toolkit_of_its_runtime_and_none_is_left_behind(
    cluster, kubelets, registry, installation, nfd
):
    def toolkits():
        pods = seen.all(TOOLKITS)
        return sorted((pod.node, pod.containers[0].env[RUNTIME], pod.ready) for pod in pods)

    card = {"feature.node.kubernetes.io/pci-1200_1eff_1220.present": "true"}
    await kubelets.add_node("usual", labels=card, container_runtime="containerd://1.7")
    odd = await kubelets.add_node("odd", labels=card, container_runtime="cri-o://1.31")
    await cluster.create(policy(registry, containerToolkit=ON, devicePlugin=ON))
    async with cluster.running(*controllers(installation)), cluster.mirror(TOOLKITS) as seen:
        assert component(await ready(cluster), f"{FIRST}-crio").ready == 1
        await seen.until(
            lambda: toolkits() == [("odd", "crio", True), ("usual", "containerd", True)]
        )

        first, further = [await cluster.get(DaemonSet, own(n)) for n in (FIRST, f"{FIRST}-crio")]
        await cluster.patch(
            odd, {"metadata": {"labels": {"rebellions.ai/npu.deploy.skip": "true"}}}
        )
        await cluster.wait_until_gone(further)
        await seen.until(lambda: toolkits() == [("usual", "containerd", True)])
        assert (await cluster.get(DaemonSet, first.key)).generation == first.generation
