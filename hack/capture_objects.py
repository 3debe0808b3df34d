"""Store what the importable operators leave in a cluster in mid-work, for later releases to finish.

Usage: capture_objects.py NAME, which writes tests/compatibility/stored/NAME/.
"""

import asyncio
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

import rbln_controllers
from rbln_controllers.rbln import simulation
from rbln_operator.kube import load_connection
from rbln_operator.testing import Cluster, ControlPlane, FaultProxy, Kubelets
from tests.ascend import fleet as ascend
from tests.compatibility import scenes
from tests.compatibility.scenes import REGISTRY, STATE
from tests.rbln.fleet import NEW, OLD


async def freeze(cluster, states):
    """Have the API server refuse to let a node leave the state that it is named for."""
    state = f"metadata.?labels[?'{STATE}'].orValue('')"
    stays = f"oldObject.{state} != object.metadata.name || object.{state} == object.metadata.name"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"]}
    rule |= {"operations": ["UPDATE"], "resourceNames": states}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": stays}]}
    binding = {"policyName": "freeze", "validationActions": ["Deny"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "freeze"}}
    await cluster.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    await cluster.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})


async def rollout(fleet, requestor, site, proxy):
    await freeze(fleet.cluster, scenes.UNDER_WAY)
    named = [*scenes.UNDER_WAY, "upgrade-done", "upgrade-skipped", "upgrade-failed"]
    fleet.names = [*named, "before-restart", "in-maintenance"]
    for name in fleet.names:
        await simulation.add_npu_node(fleet.kubelets, name)
    await fleet.install(0, jobs=False, maxParallelUpgrades=0)
    for name in ("upgrade-required", "cordon-required", "pod-deletion-required"):
        await fleet.add_pod(f"job-{name}", name)
    await fleet.guard("job-pod-deletion-required")
    await fleet.add_pod("bare", "upgrade-skipped", owned=False)
    await requestor.ask("firmware", "in-maintenance")
    await requestor.until_phase("firmware", "Ready")
    fleet.kubelets.crash_loop(11, image=f"rbln-driver:{NEW}", node="upgrade-failed")
    old_pod = fleet.operand("before-restart", "rbln-driver")
    deletion = proxy.reject(500, method="DELETE", path=old_pod.name)

    await fleet.set_version(NEW)
    await deletion.hit()
    await fleet.until(lambda: all(fleet.state(name) == name for name in named))
    await fleet.until_state("in-maintenance", "upgrade-required")
    await fleet.until(lambda: all(fleet.version(name) == NEW for name in scenes.SWAPPED))


async def rollback(fleet, requestor, site, proxy):
    await freeze(fleet.cluster, ["upgrade-failed"])
    fleet.names = ["upgrade-failed", "waiting-in-vain", "canary", "waiting-for-canary"]
    for name in fleet.names:
        labels = {"soaks": "true"} if "canary" in name else {}
        await simulation.add_npu_node(fleet.kubelets, name, labels=labels)
    soaking = simulation.driver_manifest(REGISTRY, OLD, "soaking", nodeSelector={"soaks": "true"})
    soaking = await fleet.cluster.create(soaking)
    canary = {"nodes": 1, "soakSeconds": 3600}
    await fleet.install(0, jobs=False, maxParallelUpgrades=4, onFailure="Rollback", canary=canary)

    await fleet.cluster.patch(soaking, {"spec": {"version": NEW}})
    await fleet.until_waiting("canary (waits for its soak to end")
    fleet.kubelets.crash_loop(11, image=f"rbln-driver:{NEW}", node="upgrade-failed")
    await fleet.set_version(NEW)
    await fleet.until(lambda: fleet.driver.status.revisions.rejected)


async def reboots(fleet, requestor, site, proxy):
    limits = {"maxParallelUpgrades": 4, "maxUnavailable": "100%"}
    await site.install("draining", "at-the-gate", "ordered", "done", upgradePolicy=limits)
    await site.add_pod("database", "draining")
    await site.guard("database")
    await site.approve("ordered")

    await site.set_spec(driver={"version": ascend.NEW})
    await site.until(lambda: site.events("done", "RebootRequired"))
    await site.kubelets.reboot("done")
    await site.until_on(ascend.NEW, "done")
    await site.until_state("draining", "drain-required")
    await site.until(lambda: site.events("at-the-gate", "RebootRequired"))
    await site.until(lambda: (pod := site.rebooter("ordered")) and pod.ready)


async def capture(control_plane, scene, folder):
    async with (
        Cluster(control_plane) as cluster,
        Kubelets(control_plane) as kubelets,
        FaultProxy(control_plane, user="operator") as proxy,
        scenes.helpers(cluster, kubelets) as (fleet, requestor, site),
    ):
        async with scenes.operating(requestor, connection=load_connection(proxy.kubeconfig)):
            await scene(fleet, requestor, site, proxy)
        await scenes.store(fleet, folder / f"{scene.__name__}.jsonl")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = scenes.STORED / sys.argv[1]
    if folder.exists():
        sys.exit(f"{folder} exists, and a release's objects never change; choose another name")
    folder.mkdir(parents=True)
    print(f"Running the operators in {Path(rbln_controllers.__file__).resolve().parent}")
    for scene in (rollout, rollback, reboots):
        with ControlPlane() as started:
            asyncio.run(capture(started, scene, folder))
