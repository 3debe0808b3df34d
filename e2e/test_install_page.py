"""The commands of docs/install.md, as they are written, with Helm 3 and with Helm 4."""

import json
import os
import re

import pytest

from e2e.harness import COMMAND
from e2e.install_page import block
from e2e.release import FREE_PORTS, NAME, REPOSITORY, release_on, run
from rbln_controllers.rbln import KINDS
from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_operator import crd_for
from rbln_operator.testing import fetch_binaries
from tests.deploy.chart import CHART, ROOT
from tests.rbln.fleet import NEW, OLD, fleet_on
from tests.rbln.policy.world import withdraw


def commands(heading):
    """The lines of the section's first shell block, from its first call of Helm on."""
    return re.search(r"(?ms)^helm .*", block(heading, "sh"))[0].splitlines()


@pytest.fixture(params=[3, 4], ids="helm{}".format)
async def release(request, cluster, kubelets, registry, tmp_path):
    async with release_on(cluster, kubelets, registry, tmp_path) as none_yet:
        if request.param == 3:
            none_yet.program = fetch_binaries(["kubernetes-helm=3"], ["helm"]) / "helm"
        yield none_yet


async def test_they_succeed_with_slow_operands_and_in_mid_rollout(
    cluster, kubelets, registry, release, tmp_path
):
    plane = cluster.control_plane
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")

    async def shell(*lines, succeeds=True):
        folders = (release.program.parent, COMMAND.parent, plane.environ["PATH"])
        env = plane.environ | {"PATH": os.pathsep.join(map(str, folders))}
        script = "\n".join([f"cd '{tmp_path}'", *lines])
        outcome = await run(plane, "sh", "-ec", script, env=env)
        assert (outcome.status == 0) == succeeds, (outcome.output, release.hooks)
        return outcome.output

    def write_values(version):
        image = {"registry": registry.host, "repository": REPOSITORY}
        driver = {"enabled": True, "image": {"registry": registry.host, "tag": version}}
        values = {
            "operator": {"image": image, "extraArgs": FREE_PORTS},
            "driver": driver | {"upgradePolicy": {"autoUpgrade": True}},
        }
        (tmp_path / "values.yaml").write_text(json.dumps(values))

    for kind in KINDS:
        await withdraw(cluster, crd_for(kind)["metadata"]["name"])
    write_values(OLD)
    *install, wait_for_operands = commands("Install the chart")
    notes = await shell(*install)  # with no NPU node yet, nothing can be Ready
    assert install[-1] in notes
    assert wait_for_operands in notes
    await cluster.wait_for(RBLNClusterPolicy, "rbln-cluster-policy", lambda found: found.status)

    async with fleet_on(cluster, kubelets, registry) as fleet:
        await fleet.add_nodes(1)
        await shell(wait_for_operands)
        await fleet.until_on(OLD)
        guard = await fleet.guard("job-n01")
        write_values(NEW)
        await shell(*commands("Upgrade"))
        await fleet.until_waiting("keep-job")

        await shell(*commands("Uninstall"), succeeds=False)
        assert "STATUS: uninstalling" in await release.helm("status", NAME)
        [stay] = commands("If the uninstall is refused")
        assert f"`{stay}`" in release.hooks[-1][1].output
        before = await cluster.get(type(fleet.driver), fleet.driver.key)
        await shell(stay)
        assert (await cluster.get(type(before), before.key)).generation == before.generation
        await shell(*commands("Upgrade"))

        await cluster.delete(guard)
        await fleet.until_on(NEW)
    await shell(*commands("Uninstall"))


def test_no_page_has_helm_wait_for_the_resources():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), CHART / "templates/NOTES.txt"]
    waiting = re.compile(r"^ *helm .*(--wait(?!=legacy)|--atomic|--rollback-on)", re.MULTILINE)
    assert [page.name for page in pages if waiting.search(page.read_text())] == []
