"""A request from its creation to its end, on a real control plane."""

import logging
import time
from datetime import datetime

import pytest

from rbln_controllers.maintenance import api
from rbln_operator.kinds import Node
from rbln_operator.kube import load_connection
from rbln_operator.nodes import holders
from tests.maintenance.desk import config_manifest, request_manifest

LONG_AGO = {"metadata": {"annotations": {api.READY_CLOCK: "2020-01-01T00:00:00Z"}}}


async def test_a_request_passes_every_phase_and_gives_the_node_back_as_it_was(desk):
    before = desk.node("a")
    await desk.ask("r", "a")
    request = await desk.until_phase("r", "Ready")

    ready = desk.condition("r")
    assert (ready.status, ready.message, ready.observed_generation) == ("True", "", 1)
    assert request.finalizers == (api.FINALIZER,)
    assert [(o.kind, o.uid, o.controller) for o in request.owners] == [("Node", before.uid, False)]
    assert request.annotations[api.FOUND_CORDONED] == "false"
    node = await desk.cluster.get(Node, "a")
    assert node.unschedulable
    assert node.annotations == {"rbln-operator/held-by": f"maintenance:default/r@{request.uid[:8]}"}
    phases = ["Pending", "Scheduled", "Cordon", "WaitForPodCompletion", "Draining", "Ready"]
    await desk.until(lambda: desk.events(request, "ConditionChanged") == phases)

    await desk.withdraw("r")
    assert await desk.cluster.get(Node, "a") == before
    await desk.until_given_back("a")


async def test_the_spec_is_never_written_so_zero_values_stay(desk):
    created = await desk.ask("r", "a", cordon=False, drainSpec={"timeoutSeconds": 0})
    request = await desk.until_phase("r", "Ready")

    assert (request.generation, request.spec) == (1, created.spec)
    assert (request.spec.cordon, request.spec.drain_spec.timeout_seconds) == (False, 0)
    node = await desk.cluster.get(Node, "a")
    assert not node.unschedulable
    assert holders(node)


async def test_an_administrators_cordon_stays(desk):
    await desk.edit_node("a", {"spec": {"unschedulable": True}})
    await desk.ask("r", "a")
    assert (await desk.until_phase("r", "Ready")).annotations[api.FOUND_CORDONED] == "true"

    await desk.withdraw("r")
    node = await desk.cluster.get(Node, "a")
    assert (node.unschedulable, node.annotations) == (True, {})


async def test_requests_for_one_node_run_in_turn(desk):
    await desk.configure(maxParallelOperations=0)
    await desk.ask("first", "a")
    await desk.until_phase("first", "Ready")
    await desk.ask("second", "a")
    await desk.ask("third", "a")
    third = await desk.until_phase("third", "Pending", "maintenance:default/first")
    assert third.finalizers == ()

    await desk.withdraw("third")
    await desk.withdraw("first")
    await desk.until_phase("second", "Ready")
    assert await desk.is_cordoned("a")


async def test_limits_change_live_and_a_waiting_request_names_what_is_in_its_way(desk):
    await desk.add_nodes("b", "c")
    await desk.ask("a", "a")
    await desk.until_phase("a", "Ready")
    await desk.cluster.create(config_manifest("not-default", maxParallelOperations=9))
    await desk.cluster.create(config_manifest(namespace="default", maxParallelOperations=9))
    await desk.ask("b", "b")
    await desk.until_phase(
        "b", "Pending", "maxParallelOperations allows 1 node(s) in maintenance (now a)"
    )

    await desk.kubelets.set_ready("c", False)
    config = await desk.configure(maxParallelOperations=0, maxUnavailable="34%")
    await desk.until_phase(
        "b", "Pending", "maxUnavailable allows 2 node(s) out of service (now a, c)"
    )

    await desk.cluster.delete(config)  # its values stay
    await desk.kubelets.set_ready("c", True)
    await desk.until_phase("b", "Ready")
    await desk.ask("c", "c")
    await desk.until_phase("c", "Pending", "maxUnavailable allows 2")


async def test_the_log_level_follows_the_config_only_while_there_is_one(idle_desk, caplog):
    desk, root = idle_desk, logging.getLogger()
    caplog.set_level(logging.DEBUG)  # as the command's flags would

    async def level_after_a_request():
        await desk.ask("r", "a")
        await desk.until_phase("r", "Ready")
        await desk.withdraw("r")
        return root.level

    async with desk.operating():
        assert await level_after_a_request() == logging.DEBUG
        config = await desk.configure(logLevel="error")
        assert await level_after_a_request() == logging.ERROR
        await desk.cluster.delete(config)
        assert await level_after_a_request() == logging.DEBUG


async def test_a_request_expires_when_its_time_is_up_unless_it_is_exempt(desk):
    await desk.add_nodes("b", "c")
    await desk.configure(maxParallelOperations=0)
    exempt = {api.NEVER_EXPIRE: "true"} | LONG_AGO["metadata"]["annotations"]
    await desk.ask("exempt", "b", metadata={"annotations": exempt})
    await desk.ask("garbled", "c", metadata={"annotations": {api.READY_CLOCK: "yesterday"}})
    await desk.ask("r", "a")
    stamp = await desk.until(lambda: desk.request("r").annotations.get(api.READY_CLOCK))

    await desk.configure(maxParallelOperations=0, maxNodeMaintenanceTimeSeconds=1)
    deleted = await desk.cluster.wait_for(Node, "a", lambda node: not node.unschedulable)
    assert time.time() >= datetime.fromisoformat(stamp).timestamp() + 1
    assert not holders(deleted)
    await desk.until(lambda: desk.request("r") is None)
    for name in ("exempt", "garbled"):
        assert not (await desk.until_phase(name, "Ready")).terminating


async def test_a_failed_request_keeps_its_node_through_expiry_and_deletion(desk):
    await desk.add_nodes("b")
    await desk.ask("r", "a")
    await desk.until(lambda: api.READY_CLOCK in desk.request("r").annotations)
    await desk.report_failure("r")
    await desk.until_phase("r", "RequestorFailed")
    await desk.report_failure("r", "False")
    await desk.until_phase("r", "Ready")
    await desk.report_failure("r")
    await desk.until_phase("r", "RequestorFailed")

    await desk.edit("r", LONG_AGO | {"spec": {"drainSpec": {}}})
    await desk.until(lambda: desk.condition("r").observed_generation == 2)
    assert not desk.request("r").terminating
    await desk.cluster.delete(desk.request("r"))
    await desk.until(lambda: desk.condition("r").observed_generation == 3)
    await desk.ask("next", "b")
    await desk.until_phase("next", "Pending", "(now a)")
    assert await desk.is_cordoned("a")

    await desk.report_failure("r", "False")
    await desk.until_given_back("a")
    await desk.until_phase("next", "Ready")


async def test_a_joiner_is_served_even_if_the_owner_leaves_before_the_request_starts(desk):
    await desk.configure(maxUnavailable=0)
    await desk.ask("r", "a", additionalRequestors=["network.example.com"])
    await desk.until_phase("r", "Pending", "maxUnavailable allows 0")
    await desk.cluster.delete(desk.request("r"))

    await desk.configure()
    await desk.until_phase("r", "Ready", "network.example.com to leave")
    assert await desk.is_cordoned("a")
    await desk.edit("r", {"spec": {"additionalRequestors": None}})
    await desk.until(lambda: desk.request("r") is None)
    assert not await desk.is_cordoned("a")


async def test_a_request_that_another_finalizer_keeps_holds_nothing(desk):
    await desk.ask("r", "a", metadata={"finalizers": ["example.com/audit"]})
    await desk.cluster.delete(await desk.until_phase("r", "Ready"))
    await desk.ask("next", "a")

    await desk.until_phase("next", "Ready")
    request = await desk.until_phase("r", "Pending", "holds nothing")
    assert request.finalizers == ("example.com/audit",)


async def test_a_missing_node_is_named_and_takes_no_slot(desk):
    await desk.ask("lost", "nowhere")
    await desk.until_phase("lost", "Pending", "Node nowhere does not exist")
    await desk.ask("r", "a")
    await desk.until_phase("r", "Ready")
    await desk.withdraw("lost")


async def test_a_node_that_cannot_be_written_is_named_and_takes_no_slot(idle_desk, proxy):
    desk = idle_desk
    proxy.reject(403, method="PATCH", path="/nodes/a", status={"message": "hands off"})
    await desk.add_nodes("b")
    await desk.ask("first", "a")
    await desk.ask("second", "b")
    async with desk.operating(connection=load_connection(proxy.kubeconfig)):
        await desk.until_phase("second", "Ready")
        await desk.withdraw("second")
        await desk.until_phase("first", "Pending", "cannot be written (hands off)")


async def test_a_deleted_node_takes_its_request_along_and_frees_the_slot(desk):
    await desk.add_nodes("b")
    await desk.ask("r", "a")
    await desk.until_phase("r", "Ready")
    await desk.ask("next", "b")

    await desk.cluster.delete(desk.node("a"))
    await desk.until(lambda: desk.request("r") is None)
    await desk.until_phase("next", "Ready")


async def test_a_hold_is_lifted_when_its_request_has_vanished_even_for_a_namesake(idle_desk):
    desk = idle_desk
    async with desk.operating():
        await desk.ask("r", "a")
        await desk.until_phase("r", "Ready")
    await desk.edit("r", {"metadata": {"finalizers": None}})
    await desk.withdraw("r")
    await desk.ask("r", "a", drainSpec={"podSelector": "a/b/c"})

    async with desk.operating():
        await desk.until_given_back("a")


async def test_a_slot_is_freed_when_its_request_vanishes_before_the_node_is_written(
    idle_desk, proxy
):
    desk = idle_desk
    fault = proxy.reject(403, method="PATCH", path="/nodes/", query=lambda q: "dryRun" not in q)
    async with desk.operating(connection=load_connection(proxy.kubeconfig)):
        await desk.ask("r", "a")
        await fault.hit()
    await desk.withdraw("r")

    async with desk.operating():
        await desk.until_given_back("a")


async def test_a_request_that_nvidias_operator_began_is_carried_on(idle_desk):
    desk = idle_desk
    await desk.add_nodes("b")
    await desk.edit_node("a", {"spec": {"unschedulable": True}})
    metadata = {"finalizers": [api.FINALIZER], "annotations": {api.FOUND_CORDONED: "false"}}
    await desk.ask("theirs", "a", metadata=metadata)
    draining = {"type": "Ready", "status": "False", "reason": "Draining", "message": ""}
    conditions = [draining | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]
    await desk.edit("theirs", {"status": {"conditions": conditions}}, subresource="status")
    await desk.ask("next", "b")

    async with desk.operating():
        await desk.until_phase("theirs", "Ready")
        await desk.until_phase("next", "Pending", "(now a)")
        await desk.withdraw("theirs")
        assert not await desk.is_cordoned("a")


async def test_other_owners_of_a_request_are_kept_whole(desk):
    await desk.add_nodes("b")
    theirs = {"apiVersion": "v1", "kind": "Node", "name": "b", "uid": desk.node("b").uid}
    theirs |= {"controller": True, "blockOwnerDeletion": True}
    await desk.ask("r", "a", metadata={"ownerReferences": [theirs]})
    await desk.until_phase("r", "Ready")

    path = "-o=jsonpath={.metadata.ownerReferences[*]['name','blockOwnerDeletion']}"
    assert await desk.cluster.kubectl("get", "nodemaintenance", "r", path) == "b a true"


@pytest.mark.parametrize("path", ["/nodemaintenances/", "/nodes/", "/configmaps"])
async def test_a_lost_answer_to_a_write_loses_nothing(idle_desk, proxy, path):
    desk = idle_desk
    cuts = [proxy.cut(after=True, method=verb, path=path, times=6) for verb in ("PATCH", "POST")]
    async with desk.operating(connection=load_connection(proxy.kubeconfig)):
        await desk.ask("r", "a")
        await desk.until_phase("r", "Ready")
        assert await desk.is_cordoned("a")
        await desk.withdraw("r")
        await desk.until_given_back("a")
    assert any(cut.hits for cut in cuts)


async def test_a_restart_over_settled_requests_writes_nothing(idle_desk):
    desk, audit = idle_desk, idle_desk.cluster.control_plane.audit
    await desk.add_nodes("b")
    async with desk.operating():
        await desk.ask("r", "a")
        await desk.until(lambda: api.READY_CLOCK in desk.request("r").annotations)
        await desk.ask("next", "b")
        await desk.until_phase("next", "Pending", "(now a)")

    mark = audit.mark()
    async with desk.operating():
        # Fresh work goes ahead of the start-up's, so let a second round follow the first.
        for name in ("probe-1", "probe-2"):
            await desk.cluster.create(request_manifest(name, "nowhere"))
            await desk.until_phase(name, "Pending")
    made = audit.requests(user="operator", since=mark)
    writes = [r for r in made if r.verb not in ("get", "list", "watch") and r.resource != "events"]
    assert {r.name for r in writes} == {"probe-1", "probe-2"}
