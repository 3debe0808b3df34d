"""`onFailure: Rollback`, on the real control plane."""

import pytest
from prometheus_client import generate_latest

from rbln_controllers.rbln import names, simulation
from rbln_controllers.rbln.driver import takeover
from rbln_controllers.rbln.driver.status import ready_condition
from rbln_controllers.rbln.keys import KEYS
from rbln_controllers.rbln.promises import check_rollback
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import load_connection
from tests.rbln.fleet import NAMESPACE, NEW, NEWER, OLD, Event
from tests.rbln.vendor import Vendor
from tests.telemetry.scraping import series

BAD = f"rbln-driver:{NEW}"


async def until_driver_says(fleet, reason, saying=""):
    def fits():
        ready = fleet.driver and ready_condition(fleet.driver.status)
        is_current = ready and ready.observed_generation == fleet.driver.generation
        return is_current and ready.reason == reason and saying in ready.message and ready

    return await fleet.until(fits)


def carried(fleet):
    """The versions in the DaemonSets of the driver and of RSMD."""
    return {each.annotations.get(names.VERSION) for each in fleet.seen.all(DaemonSet)} - {None}


def warnings(fleet, reason):
    return sum(e.count for e in fleet.seen.all(Event) if (e.type, e.reason) == ("Warning", reason))


def gauge(manager):
    text = generate_latest(manager.metrics.registry).decode()
    return series(text, "rbln_operator_driver_rolled_back")


async def request_retry(fleet):
    patch = {"metadata": {"annotations": {KEYS.requested: "true"}}}
    generation = (await fleet.cluster.patch(fleet.driver, patch)).generation
    await fleet.cluster.wait_for(
        type(fleet.driver), fleet.driver.key, lambda d: KEYS.requested not in d.annotations
    )
    return generation


async def test_a_bad_version_costs_one_node_and_stays_away_until_it_is_retried(
    fleet, operating, cluster, kubelets, registry
):
    for version in (OLD, NEW):
        simulation.publish_driver(registry, version, family="rebel100")
    async with operating() as manager:
        await fleet.install(2, onFailure="Rollback")
        with kubelets.crash_loop(11, image=BAD):
            async with cluster.history(Node, Pod) as history:
                await fleet.set_version(NEW)
                ready = await until_driver_says(fleet, "RolledBack")
                await fleet.until_on(OLD)
                record = await history.so_far()
        verdict = check_rollback(record, cost=1, namespace=NAMESPACE, good=OLD, bad=NEW)
        assert verdict.violations == []
        assert ready.status == "False"
        assert ready.message.startswith(f"Version {NEW} failed on node n01: driver pod crash-loop")
        assert gauge(manager) == {
            ("upgrade-controller", "rbln-driver", "pod-restart-required", NEW): 1
        }
        smd = await fleet.until(lambda: fleet.operand("n01", names.SMD))
        assert smd.containers[0].image.endswith(OLD)

        await fleet.set_policy(onFailure="Continue", autoUpgrade=False)
        await fleet.set_driver(tolerations=[{"key": "npu", "operator": "Exists"}])
        await until_driver_says(fleet, "RolledBack", "because autoUpgrade is off")
        await simulation.add_npu_node(kubelets, "late", family="rebel100")
        await fleet.until_on(OLD, "late", state=None)
        assert (carried(fleet), fleet.driver.spec.version) == ({OLD}, NEW)
        assert warnings(fleet, "RolledBack") == 1

        await fleet.set_policy(onFailure="Rollback", autoUpgrade=True, maxParallelUpgrades=3)
        generation = await request_retry(fleet)
        await fleet.until_on(NEW, "n01", "n02", "late")
        await until_driver_says(fleet, "AllDriverPoolsReady")
        await fleet.until(lambda: fleet.driver.status.revisions.last_good.version == NEW)
        assert fleet.driver.generation == generation
        assert gauge(manager) == {("upgrade-controller", "rbln-driver", "", ""): 0}


async def test_a_failed_soak_returns_to_the_vendors_digest_with_no_canary(
    fleet, operating, cluster, registry, monkeypatch
):
    monkeypatch.setattr(takeover, "LABEL_SECONDS", 2)
    await fleet.add_nodes(2, jobs=False)
    policy = {"autoUpgrade": True, "onFailure": "Rollback", "canary": {"soakSeconds": 3600}}
    await cluster.create(simulation.policy_manifest(registry, **policy))
    await cluster.create(simulation.driver_manifest(registry, OLD))
    async with Vendor(cluster, NAMESPACE) as vendor:
        await vendor.serve(fleet.names)
    async with operating():
        await until_driver_says(fleet, "AllDriverPoolsReady")
        await fleet.until_on(OLD)
        untouched = fleet.operand("n02", names.DRIVER)
        await fleet.set_version(NEW)
        await fleet.until_waiting("n01 (waits for its soak to end")

        crash = [{"op": "replace", "path": "/status/containerStatuses/0/restartCount", "value": 1}]
        await cluster.patch(
            fleet.operand("n01", names.SMD), crash, style="json", subresource="status"
        )

        await until_driver_says(fleet, "RolledBack", "failed its soak on node n01: a container")
        await fleet.until_on(OLD)
        assert fleet.is_alive(untouched)
        assert fleet.note("n01", KEYS.canary) is None


async def test_no_template_changes_before_the_status_is_stored_and_a_stale_failure_is_not_new(
    fleet, operating, kubelets, proxy
):
    def refuse_status():
        return proxy.reject(500, method="PATCH", path="/rblndrivers/rbln-driver/status")

    async def until_refused_again(fault):
        """A whole pass lies between the first and the third."""
        for _ in range(3):
            earlier, fault = fault, refuse_status()
            earlier.remove()
            await fault.hit()
        return fault

    async with operating(connection=load_connection(proxy.kubeconfig)):
        await fleet.install(1, jobs=False, onFailure="Halt")
        await until_driver_says(fleet, "AllDriverPoolsReady")
        fault = refuse_status()
        await fleet.set_version(NEW)
        fault = await until_refused_again(fault)
        assert carried(fleet) == {OLD}

        with kubelets.crash_loop(11, image=BAD):
            fault.remove()
            await fleet.until_state("n01", "upgrade-failed")
            await until_driver_says(fleet, "DriverPoolNotReady")
            fault = refuse_status()
            await fleet.set_policy(onFailure="Rollback")
            fault = await until_refused_again(fault)
            assert carried(fleet) == {NEW}

            frozen_node = proxy.reject(500, method="PATCH", path="/nodes/n01")
            fault.remove()
            await until_driver_says(fleet, "RolledBack")
            await request_retry(fleet)
            await until_driver_says(fleet, "RolledBack", "waits for the rollback to reach node n01")
        frozen_node.remove()
        await fleet.until_on(NEW)
        assert warnings(fleet, "RolledBack") == 1


@pytest.mark.parametrize("has_good", [True, False])
async def test_with_nothing_good_to_return_to_it_stays_halted_and_says_so(
    fleet, operating, cluster, kubelets, registry, has_good
):
    async with operating():
        if has_good:
            await fleet.install(2, jobs=False, onFailure="Rollback")
            kubelets.crash_loop(11, image="rbln-driver:")
        else:
            kubelets.crash_loop(11, image="rbln-driver:")
            await fleet.add_nodes(2, jobs=False)
            policy = {"autoUpgrade": True, "onFailure": "Rollback"}
            await cluster.create(simulation.policy_manifest(registry, **policy))
            await cluster.create(simulation.driver_manifest(registry, NEW))
            await fleet.until(lambda: all(fleet.operand(n, names.DRIVER) for n in fleet.names))
        untouched = fleet.operand("n02", names.DRIVER)

        await fleet.set_version(NEWER)

        version, lack = (OLD, "itself the last good") if has_good else (NEWER, "No version is")
        ready = await until_driver_says(fleet, "CannotRollBack", f"{version} failed on node n01")
        assert lack in ready.message
        await fleet.until(lambda: warnings(fleet, "CannotRollBack"))
        assert (carried(fleet), fleet.state("n01")) == ({version}, "upgrade-failed")
        assert fleet.is_alive(untouched)
