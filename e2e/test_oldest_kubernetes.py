"""The chart on the oldest minor version that it admits."""

import pytest
import yaml

from e2e.release import release_on
from rbln_controllers.rbln import simulation
from rbln_operator.testing import ControlPlane
from tests.deploy.chart import CHART
from tests.maintenance.requestor import requestor_on
from tests.rbln.fleet import NEW, OLD, fleet_on


class Oldest(ControlPlane):
    _packages = ("etcd==3.4.16", "kubernetes-server=1.29", "kubernetes-client=1.29")
    _packages += ("kubernetes-helm=4.2",)
    _feature_gates = ""


@pytest.fixture(scope="module")
def control_plane():
    with Oldest() as started:
        yield started


async def test_everything_installs_and_a_rollout_and_a_maintenance_pass(
    cluster, kubelets, registry, tmp_path
):
    minor = (await cluster.server_version()).removeprefix("v").rpartition(".")[0]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"] == f">={minor}.0-0"
    mark = cluster.control_plane.audit.mark()
    everything = (
        "--set=maintenance.enabled=true,ascend.enabled=true,operator.replicas=2,"
        f"driver.enabled=true,driver.upgradePolicy.autoUpgrade=true,driver.image.tag={OLD}"
    )
    await cluster.install(simulation.NodeFeatureRule)
    async with release_on(cluster, kubelets, registry, tmp_path) as release:
        await release.deploy("install", everything)
        async with fleet_on(cluster, kubelets, registry) as fleet:
            await fleet.add_nodes(2)
            await fleet.until_on(OLD)
            await fleet.start_recording()
            await fleet.set_version(NEW)
            await fleet.until_on(NEW)
            await fleet.findings(limit=1)
        async with requestor_on(cluster, kubelets) as requestor:
            await requestor.ask("r", "n01", drainSpec={"podSelector": "app=web-n01"})
            await requestor.until_phase("r", "Ready")
        assert release.forbidden(mark) == []
