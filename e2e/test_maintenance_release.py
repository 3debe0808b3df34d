"""NodeMaintenance arriving in a cluster and leaving it: the chart, its hooks, and `cleanup`."""

import pytest

from e2e.harness import COMMAND
from e2e.release import NAME, release_on, run
from rbln_controllers.maintenance import KINDS, api
from rbln_controllers.rbln import names
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import crd_for
from rbln_operator.kinds import Node
from rbln_operator.kube import metadata_of
from tests.maintenance.openshift import ON_OPENSHIFT, add_pool, pause_of
from tests.maintenance.requestor import requestor_on
from tests.rbln.policy.world import withdraw

Crd = metadata_of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
CRDS = [crd_for(kind)["metadata"]["name"] for kind in KINDS]


@pytest.fixture
async def release(cluster, kubelets, registry, tmp_path):
    async with release_on(cluster, kubelets, registry, tmp_path) as none_yet:
        yield none_yet


async def command(cluster, *args):
    plane = cluster.control_plane
    return await run(plane, COMMAND, *args, f"--kubeconfig={plane.kubeconfig}")


async def test_the_chart_says_nothing_of_maintenance_unless_it_is_enabled(release):
    rendered = await release.deploy("template", "--include-crds")
    assert "--controllers=rbln\n" in rendered
    assert "maintenance.nvidia.com" not in rendered

    rendered = await release.deploy("template", "--set=maintenance.enabled=true")
    assert "--controllers=rbln,maintenance\n" in rendered
    refusal = await release.deploy("template", "--set=rbln.enabled=false", succeeds=False)
    assert "nothing would run" in refusal


async def test_it_works_alone_under_its_own_rbac_and_is_not_uninstalled_from_under_a_request(
    cluster, kubelets, release
):
    mark = cluster.control_plane.audit.mark()
    for name in CRDS:
        await withdraw(cluster, name)
    alone = "--set=maintenance.enabled=true,rbln.enabled=false"
    await release.deploy("install", "--skip-crds", alone)
    assert all([await cluster.get(Crd, name) for name in CRDS])
    assert "kind: RBLN" not in await release.helm("get", "manifest", NAME)

    async with requestor_on(cluster, kubelets) as requestor:
        await requestor.add_nodes("a")
        web = await requestor.add_pod("web", "a")
        await requestor.ask("r", "a", drainSpec={"podSelector": "app=web"})
        await requestor.until_phase("r", "Ready")
        assert not await requestor.is_alive(web)

        await release.helm("uninstall", NAME, succeeds=False)
        assert "a (NodeMaintenance default/r)" in release.hooks[-1][1].output

        await requestor.configure(maxNodeMaintenanceTimeSeconds=0)
        await requestor.until(lambda: requestor.request("r") is None)
        await requestor.until_given_back("a")
    assert release.forbidden(mark) == []
    await release.helm("uninstall", NAME)


async def test_cleanup_frees_our_nodes_requests_and_pools_and_leaves_nvidias(cluster, kubelets):
    async with requestor_on(cluster, kubelets) as requestor:
        await requestor.add_nodes("a", "theirs")
        await requestor.add_nodes("npu", labels={names.NPU_PRESENT: "true"})
        await add_pool(requestor, "a")
        await requestor.configure(maxParallelOperations=0)
        async with requestor.operating(ON_OPENSHIFT):
            for node in ("a", "npu"):
                await requestor.ask(node, node)
                await requestor.until_phase(node, "Ready")
        await cluster.delete(requestor.request("npu"))
        await requestor.edit_node("theirs", {"spec": {"unschedulable": True}})
        await requestor.ask("theirs", "theirs", metadata={"finalizers": [api.FINALIZER]})
        label, _, value = api.NVIDIAS_OPERATOR.partition("=")
        await requestor.add_pod("nvidias", "theirs", metadata={"labels": {label: value}})

        refusal = await command(cluster, "preflight", "install", "--controllers=maintenance")
        assert (refusal.status, "default/nvidias" in refusal.output) == (1, True)
        refusal = await command(cluster, "preflight", "uninstall", "--controllers=maintenance")
        assert (refusal.status, "MachineConfigPool worker (paused)" in refusal.output) == (1, True)
        assert "worker: unpause" in (await command(cluster, "cleanup", "--dry-run")).output
        assert await pause_of(requestor) == (True, "true")

        assert (await command(cluster, "cleanup")).status == 0
        assert await pause_of(requestor) == (False, None)
        for name in ("a", "npu"):
            node = await cluster.get(Node, name)
            assert not node.unschedulable
            assert not {"rbln-operator/held-by", KEYS.claims.key} & node.annotations.keys()
        await requestor.until(
            lambda: requestor.request("npu") is None and not requestor.request("a").finalizers
        )
        request = await requestor.until_phase("a", "Pending", "cleanup")
        assert (request.labels, request.annotations) == ({}, {})
        assert requestor.request("theirs").finalizers == (api.FINALIZER,)
        assert await requestor.is_cordoned("theirs")
