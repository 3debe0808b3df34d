"""A built wheel, installed outside the checkout, driven by nothing but kubectl."""

import json
import subprocess
from unittest.mock import ANY

from e2e.environments import ROOT
from e2e.harness import LEASE, Lease
from rbln_controllers.rbln import simulation
from tests.rbln.fleet import NEW, OLD


def test_the_wheel_holds_every_source_file(installed):
    [site] = installed.parent.glob("lib/*/site-packages")

    def files(folder):
        every = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return {path for path in every if "__pycache__" not in path.parts}

    assert files(site / "rbln_operator") == files(ROOT / "rbln_operator")
    assert files(site / "rbln_controllers") == files(ROOT / "controllers")


async def test_twenty_nodes_are_upgraded_four_at_a_time_and_then_all_is_quiet(
    installed, fleet, operators, cluster, registry
):
    command, kubectl = installed / "rbln-operator", cluster.kubectl
    crds = subprocess.run([command, "crds"], check=True, capture_output=True, text=True)
    await kubectl("apply", "-f", "-", stdin=crds.stdout)
    operator = operators.start(command=command)
    await fleet.add_nodes(20)
    for manifest in (
        simulation.policy_manifest(registry, autoUpgrade=True, maxParallelUpgrades=4),
        simulation.driver_manifest(registry, OLD),
    ):
        await kubectl("apply", "-f", "-", stdin=json.dumps(manifest))
    await fleet.until_on(OLD)
    await fleet.start_recording()

    change = json.dumps({"spec": {"version": NEW}})
    await kubectl("patch", "rblndriver", "rbln-driver", "--type=merge", "-p", change)
    await fleet.until_on(NEW)
    await kubectl("wait", "rcp", "--all", "--for=jsonpath={.status.driverUpgrade.progress}=20/20")
    await kubectl("wait", "rcp,rblndriver", "--all", "--for=condition=Ready")
    await fleet.until_condition("Stalled", "Settled")

    verdict = await fleet.findings(limit=4)
    assert (verdict.most_out, len(verdict.evicted)) == (4, 20)
    header, row = (await kubectl("get", "rcp")).splitlines()
    assert dict(zip(header.split()[1:], row.split()[1:], strict=True)) == {
        "STATUS": "ready",
        "CONTAINER": "ready",
        "VM-PASSTHROUGH": "empty",
        "UPGRADE": "20/20",
        "UPGRADE-STATE": "Complete",
        "AGE": ANY,
        "ROLLOUT": "Settled",
    }
    assert (fleet.policy.generation, fleet.driver.generation) == (1, 2), "a spec was written"

    await renewals(cluster, 2)
    mark = cluster.control_plane.audit.mark()
    await renewals(cluster, 4)
    requests = cluster.control_plane.audit.requests(user="operator", since=mark)
    assert {(each.verb, each.resource) for each in requests if each.verb != "watch"} == {
        ("update", "leases")
    }
    assert await operator.stop() == 0
    assert [record for record in operator.records() if record["level"] == "error"] == []


async def renewals(cluster, count):
    for _ in range(count):
        last = await cluster.get(Lease, LEASE)
        await cluster.wait_for(Lease, LEASE, lambda lease, last=last: lease.spec != last.spec)
