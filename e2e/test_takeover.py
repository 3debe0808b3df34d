"""From the vendor's release to ours by `helm upgrade`, on to a later one of ours, and back."""

import json
import shutil
from pathlib import Path

import pytest

import rbln_controllers
from e2e.harness import COMMAND
from e2e.release import NAME, release_on, run
from rbln_controllers.rbln import KINDS, names
from rbln_controllers.rbln.api import RBLNClusterPolicy
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key, crd_for
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import Unstructured
from rbln_operator.testing import fetch_binaries
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD, fleet_on
from tests.rbln.policy.world import ready
from tests.rbln.vendor import Vendor

VENDOR_CHART = Path(__file__).with_name("vendor_chart")
Crd = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
Deployment = Unstructured.of("apps/v1", "Deployment")
WHOLE_KINDS = [Unstructured.of(kind.api_version, kind.kind) for kind in KINDS]
DEPLOYMENT = Key(NAMESPACE, f"{NAME}-controller-manager")


@pytest.fixture
async def fleet(cluster, kubelets, registry):
    async with fleet_on(cluster, kubelets, registry) as empty:
        yield empty
    await cluster.install(*KINDS)  # in place of the vendor's


@pytest.fixture
async def release(cluster, kubelets, registry, fleet, tmp_path):
    async with release_on(cluster, kubelets, registry, tmp_path) as none_yet:
        yield none_yet


async def install_vendors_crd(cluster, *, newer=False):
    """Without what only we have, and written as the vendor's hook writes it."""
    crd = crd_for(RBLNClusterPolicy)
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    spec = schema["properties"]["spec"]
    del schema["x-kubernetes-validations"]
    upgrades = spec["properties"]["driver"]["properties"]["upgradePolicy"]["properties"]
    del upgrades["maxUnavailable"], upgrades["preventScaleDown"]
    del spec["x-kubernetes-validations"], spec["properties"]["partitionManager"]
    del spec["properties"]["vfioManager" if newer else "deviceConfigManager"]
    flags = ("--server-side", "--force-conflicts", "--field-manager=rbln-npu-operator-crd")
    await cluster.kubectl("apply", *flags, "-f-", stdin=json.dumps(crd))


async def what_a_refusal_must_keep(cluster):
    objects = [await cluster.get(Crd, crd_for(kind)["metadata"]["name"]) for kind in KINDS]
    objects += [each for kind in (*WHOLE_KINDS, Deployment) for each in await cluster.list(kind)]
    return {each.uid: each.generation for each in objects}


def a_later_release(folder):
    """Our code, with another script in the driver's pod template."""
    copy = shutil.copytree(rbln_controllers.__path__[0], folder / "rbln_controllers")
    script = copy / "rbln/driver/scripts/pre-stop.sh"
    script.write_text(f"{script.read_text()}echo a-later-release\n")
    return folder


async def test_a_switch_in_mid_rollout_touches_only_the_node_in_flight(
    cluster, registry, fleet, release, tmp_path
):
    await install_vendors_crd(cluster)
    await fleet.add_nodes(2)
    finished, in_flight = fleet.names

    def driver(node):
        pod = fleet.operand(node, names.DRIVER)
        return pod if pod and pod.ready else None

    async with Vendor(cluster, NAMESPACE) as vendor:
        theirs = f"--set=driver.enabled=true,driver.image.registry={registry.host}"
        theirs += ",driver.upgradePolicy.autoUpgrade=true,driver.image.tag="
        await release.helm("install", NAME, VENDOR_CHART, theirs + OLD)
        await vendor.serve(fleet.names)
        await fleet.until(lambda: driver(finished) and driver(in_flight))
        await release.helm("upgrade", NAME, VENDOR_CHART, theirs + NEW)
        await vendor.serve(fleet.names)
        pool = Key(NAMESPACE, driver(finished).controller.name)
        await cluster.wait_for(DaemonSet, pool, lambda found: found.observed)
        await cluster.delete(driver(finished))
        await fleet.until(lambda: (pod := driver(finished)) and NEW in pod.containers[0].image)
        await vendor.leave_upgrading(in_flight)
    guard = await fleet.guard(f"job-{in_flight}")
    untouched = [driver(finished), fleet.job(finished)]
    await fleet.start_recording()
    mark = cluster.control_plane.audit.mark()

    values = tmp_path / "values.yaml"
    values.write_text(await release.helm("get", "values", NAME, "--all", "--output=yaml"))
    before = await what_a_refusal_must_keep(cluster)
    await release.deploy("upgrade", "-f", values, f"--set=driver.image.tag={NEWER}", succeeds=False)
    [(_, refusal)] = release.hooks
    assert f"rbln-driver:{NEW}-" in refusal.output
    assert f"rbln-driver:{NEWER}-" in refusal.output
    assert await what_a_refusal_must_keep(cluster) == before

    await release.deploy("upgrade", "-f", values)
    await fleet.until_waiting(guard.name)
    await fleet.until(lambda: names.POOL in fleet.seen.get(DaemonSet, pool).node_selector)
    crd = await cluster.get(Crd, "rblnclusterpolicies.rebellions.ai")
    assert "preventScaleDown" in str(crd.to_manifest())

    release.sources["later"] = a_later_release(tmp_path / "later")
    await release.deploy("upgrade", "--no-hooks", "-f", values, "--set=operator.image.tag=later")
    whole = Unstructured.of("apps/v1", "DaemonSet")
    await cluster.wait_for(whole, pool, lambda found: "a-later-release" in str(found.to_manifest()))

    await cluster.delete(guard)
    await fleet.until_on(NEW)
    verdict = await fleet.findings(limit=1)
    assert verdict.driver_deletions == {in_flight: 1}
    assert finished not in verdict.states
    assert not fleet.node(in_flight).unschedulable
    assert release.forbidden(mark) == []

    # The way back, as docs/migration.md gives it.
    untouched.append(driver(in_flight))
    ours = ("-n", NAMESPACE, "deployment", "-l", "control-plane=controller-manager")
    await cluster.kubectl("scale", *ours, "--replicas=0")
    await release.until_operators_end()
    cleanup = await run(cluster.control_plane, COMMAND, "cleanup")
    assert cleanup.status == 0, cleanup.output
    await release.helm("rollback", NAME, "2", "--force-conflicts")
    restored = (await cluster.get(Deployment, DEPLOYMENT)).to_manifest()["spec"]
    assert restored["replicas"] == 1
    assert restored["template"]["spec"]["containers"][0]["command"] == ["/usr/bin/npu-operator"]
    async with Vendor(cluster, NAMESPACE) as vendor:
        await vendor.serve(fleet.names)
    theirs = await cluster.wait_for(DaemonSet, pool, lambda found: found.observed)
    assert names.POOL not in theirs.node_selector
    await fleet.until(lambda: fleet.seen.get(DaemonSet, pool).observed)
    assert all(map(fleet.is_alive, untouched))


async def test_helm_3_switches_too_though_it_checks_the_policy_against_the_old_crd(
    cluster, release
):
    release.program = fetch_binaries(["kubernetes-helm=3"], ["helm"]) / "helm"
    await install_vendors_crd(cluster)
    await release.helm("install", NAME, VENDOR_CHART, "--set=driver.enabled=true")
    before = await what_a_refusal_must_keep(cluster)

    await release.deploy("upgrade", "--set=driver.enabled=true")

    assert (await what_a_refusal_must_keep(cluster)).keys() == before.keys()
    await cluster.wait_for(RBLNClusterPolicy, "rbln-cluster-policy", lambda policy: policy.status)


async def test_a_switch_from_0_7_must_stay_on_it_and_restarts_no_driver(
    cluster, registry, fleet, release
):
    await install_vendors_crd(cluster, newer=True)
    await fleet.add_nodes(1)
    values = f"--set=driver.enabled=true,driver.image.registry={registry.host}"
    values += f",driver.upgradePolicy.autoUpgrade=true,driver.image.tag={OLD}"
    newer = "--set=validator.image.tag=v0.7.0"
    await release.helm("install", NAME, VENDOR_CHART, values, newer)
    async with Vendor(cluster, NAMESPACE) as vendor:
        await vendor.serve(fleet.names)
    driver = await fleet.until(
        lambda: (pod := fleet.operand("n01", names.DRIVER)) and pod.ready and pod
    )
    before, job = await what_a_refusal_must_keep(cluster), fleet.job("n01")
    mark = cluster.control_plane.audit.mark()

    await release.deploy("upgrade", values, succeeds=False)
    [(_, refusal)] = release.hooks
    assert "change vendorRelease from 0.7 to 0.6" in refusal.output
    assert await what_a_refusal_must_keep(cluster) == before

    await release.deploy("upgrade", values, newer)
    assert (await ready(cluster)).status.vendor_release == "0.7"
    pool = Key(NAMESPACE, driver.controller.name)
    await cluster.wait_for(DaemonSet, pool, lambda s: s.observed and len(s.init_containers) == 1)
    # Without its state the node is judged afresh, so no verdict can still be on its way.
    await fleet.edit("n01", labels={KEYS.state: None})
    await fleet.until_on(OLD)
    assert all(map(fleet.is_alive, (driver, job)))
    assert release.forbidden(mark) == []
