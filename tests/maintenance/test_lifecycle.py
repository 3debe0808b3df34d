"""A request from its creation to its end, on a real control plane."""

import logging
import time
from datetime import datetime

import pytest

from rbln_controllers.maintenance import api
from rbln_operator.kinds import Node
from rbln_operator.kube import load_connection
from rbln_operator.nodes import holders
from tests.maintenance.requestor import config_manifest, request_manifest

LONG_AGO = {"metadata": {"annotations": {api.READY_CLOCK: "2020-01-01T00:00:00Z"}}}


async def test_a_request_passes_every_phase_and_gives_the_node_back_as_it_was(requestor):
    before = requestor.node("a")
    await requestor.ask("r", "a")
    request = await requestor.until_phase("r", "Ready")

    ready = requestor.condition("r")
    assert (ready.status, ready.message, ready.observed_generation) == ("True", "", 1)
    assert (request.status.observed_generation, request.finalizers) == (1, (api.FINALIZER,))
    assert [(o.kind, o.uid, o.controller) for o in request.owners] == [("Node", before.uid, False)]
    assert request.annotations[api.FOUND_CORDONED] == "false"
    node = await requestor.cluster.get(Node, "a")
    assert node.unschedulable
    hold = f"maintenance:default/r@{request.uid[:8]}"
    assert node.annotations == {"rbln-operator/held-by": hold, "rbln-operator/held-by-copy": hold}
    phases = ["Pending", "Scheduled", "Cordon", "WaitForPodCompletion", "Draining", "Ready"]
    await requestor.until(lambda: requestor.events(request, "ConditionChanged") == phases)

    await requestor.withdraw("r")
    assert await requestor.cluster.get(Node, "a") == before
    await requestor.until_given_back("a")


async def test_the_spec_is_never_written_so_zero_values_stay(requestor):
    created = await requestor.ask("r", "a", cordon=False, drainSpec={"timeoutSeconds": 0})
    request = await requestor.until_phase("r", "Ready")

    assert (request.generation, request.spec) == (1, created.spec)
    assert (request.spec.cordon, request.spec.drain_spec.timeout_seconds) == (False, 0)
    node = await requestor.cluster.get(Node, "a")
    assert not node.unschedulable
    assert holders(node)


async def test_an_administrators_cordon_stays(requestor):
    await requestor.edit_node("a", {"spec": {"unschedulable": True}})
    await requestor.ask("r", "a")
    assert (await requestor.until_phase("r", "Ready")).annotations[api.FOUND_CORDONED] == "true"

    await requestor.withdraw("r")
    node = await requestor.cluster.get(Node, "a")
    assert (node.unschedulable, node.annotations) == (True, {})


async def test_requests_for_one_node_run_in_turn(requestor):
    await requestor.configure(maxParallelOperations=0)
    await requestor.ask("first", "a")
    await requestor.until_phase("first", "Ready")
    await requestor.ask("second", "a")
    await requestor.ask("third", "a")
    third = await requestor.until_phase("third", "Pending", "maintenance:default/first")
    assert third.finalizers == ()

    await requestor.withdraw("third")
    await requestor.withdraw("first")
    await requestor.until_phase("second", "Ready")
    assert await requestor.is_cordoned("a")


async def test_limits_change_live_and_a_waiting_request_names_what_is_in_its_way(requestor):
    await requestor.add_nodes("b", "c")
    await requestor.ask("a", "a")
    await requestor.until_phase("a", "Ready")
    await requestor.cluster.create(config_manifest("not-default", maxParallelOperations=9))
    await requestor.cluster.create(config_manifest(namespace="default", maxParallelOperations=9))
    await requestor.ask("b", "b")
    await requestor.until_phase(
        "b", "Pending", "maxParallelOperations allows 1 node(s) in maintenance (now a)"
    )

    await requestor.kubelets.set_ready("c", False)
    config = await requestor.configure(maxParallelOperations=0, maxUnavailable="34%")
    await requestor.until_phase(
        "b", "Pending", "maxUnavailable allows 2 node(s) out of service (now a, c)"
    )

    await requestor.cluster.delete(config)  # its values stay
    await requestor.kubelets.set_ready("c", True)
    await requestor.until_phase("b", "Ready")
    await requestor.ask("c", "c")
    await requestor.until_phase("c", "Pending", "maxUnavailable allows 2")


async def test_the_log_level_follows_the_config_only_while_there_is_one(idle_requestor, caplog):
    requestor, root = idle_requestor, logging.getLogger()
    caplog.set_level(logging.DEBUG)  # as the command's flags would

    async def level_after_a_request():
        await requestor.ask("r", "a")
        await requestor.until_phase("r", "Ready")
        await requestor.withdraw("r")
        return root.level

    async with requestor.operating():
        assert await level_after_a_request() == logging.DEBUG
        config = await requestor.configure(logLevel="error")
        assert await level_after_a_request() == logging.ERROR
        await requestor.cluster.wait_for(
            api.MaintenanceOperatorConfig,
            config.key,
            lambda now: now.status and now.status.observed_generation == config.generation,
        )
        await requestor.cluster.delete(config)
        assert await level_after_a_request() == logging.DEBUG


async def test_a_request_expires_when_its_time_is_up_unless_it_is_exempt(requestor):
    await requestor.add_nodes("b", "c")
    await requestor.configure(maxParallelOperations=0)
    exempt = {api.NEVER_EXPIRE: "true"} | LONG_AGO["metadata"]["annotations"]
    await requestor.ask("exempt", "b", metadata={"annotations": exempt})
    await requestor.ask("garbled", "c", metadata={"annotations": {api.READY_CLOCK: "yesterday"}})
    await requestor.ask("r", "a")
    stamp = await requestor.until(lambda: requestor.request("r").annotations.get(api.READY_CLOCK))

    await requestor.configure(maxParallelOperations=0, maxNodeMaintenanceTimeSeconds=1)
    opened = await requestor.cluster.wait_for(Node, "a", lambda node: not node.unschedulable)
    assert time.time() >= datetime.fromisoformat(stamp).timestamp() + 1
    assert not holders(opened)
    await requestor.until(lambda: requestor.request("r") is None)
    for name in ("exempt", "garbled"):
        assert not (await requestor.until_phase(name, "Ready")).terminating


async def test_a_failed_request_keeps_its_node_through_expiry_and_deletion(requestor):
    await requestor.add_nodes("b")
    await requestor.ask("r", "a")
    await requestor.until(lambda: api.READY_CLOCK in requestor.request("r").annotations)
    await requestor.report_failure("r")
    await requestor.until_phase("r", "RequestorFailed")
    await requestor.report_failure("r", "False")
    await requestor.until_phase("r", "Ready")
    await requestor.report_failure("r")
    await requestor.until_phase("r", "RequestorFailed")

    await requestor.edit("r", LONG_AGO | {"spec": {"drainSpec": {}}})
    await requestor.until(lambda: requestor.condition("r").observed_generation == 2)
    assert not requestor.request("r").terminating
    await requestor.cluster.delete(requestor.request("r"))
    await requestor.until(lambda: requestor.condition("r").observed_generation == 3)
    await requestor.ask("next", "b")
    await requestor.until_phase("next", "Pending", "(now a)")
    assert await requestor.is_cordoned("a")

    await requestor.report_failure("r", "False")
    await requestor.until_given_back("a")
    await requestor.until_phase("next", "Ready")


async def test_a_joiner_is_served_even_if_the_owner_leaves_before_the_request_starts(requestor):
    await requestor.configure(maxUnavailable=0)
    await requestor.ask("r", "a", additionalRequestors=["network.example.com"])
    await requestor.until_phase("r", "Pending", "maxUnavailable allows 0")
    await requestor.cluster.delete(requestor.request("r"))

    await requestor.configure()
    await requestor.until_phase("r", "Ready", "network.example.com to leave")
    assert await requestor.is_cordoned("a")
    await requestor.edit("r", {"spec": {"additionalRequestors": None}})
    await requestor.until(lambda: requestor.request("r") is None)
    assert not await requestor.is_cordoned("a")


async def test_a_request_that_another_finalizer_keeps_holds_nothing(requestor):
    await requestor.ask("r", "a", metadata={"finalizers": ["example.com/audit"]})
    await requestor.cluster.delete(await requestor.until_phase("r", "Ready"))
    await requestor.ask("next", "a")

    await requestor.until_phase("next", "Ready")
    request = await requestor.until_phase("r", "Pending", "holds nothing")
    assert request.finalizers == ("example.com/audit",)


async def test_a_missing_node_is_named_and_takes_no_slot(requestor):
    await requestor.ask("lost", "nowhere")
    await requestor.until_phase("lost", "Pending", "Node nowhere does not exist")
    await requestor.ask("r", "a")
    await requestor.until_phase("r", "Ready")
    await requestor.withdraw("lost")


async def test_a_node_that_cannot_be_written_is_named_and_takes_no_slot(idle_requestor, proxy):
    requestor = idle_requestor
    proxy.reject(403, method="PATCH", path="/nodes/a", status={"message": "hands off"})
    await requestor.add_nodes("b")
    await requestor.ask("first", "a")
    await requestor.ask("second", "b")
    async with requestor.operating(connection=load_connection(proxy.kubeconfig)):
        await requestor.until_phase("second", "Ready")
        await requestor.withdraw("second")
        await requestor.until_phase("first", "Pending", "cannot be written (hands off)")


async def test_a_deleted_node_takes_its_request_along_and_frees_the_slot(requestor):
    await requestor.add_nodes("b")
    await requestor.ask("r", "a")
    await requestor.until_phase("r", "Ready")
    await requestor.ask("next", "b")

    await requestor.cluster.delete(requestor.node("a"))
    await requestor.until(lambda: requestor.request("r") is None)
    await requestor.until_phase("next", "Ready")


async def test_a_hold_is_lifted_when_its_request_has_vanished_even_for_a_namesake(idle_requestor):
    requestor = idle_requestor
    async with requestor.operating():
        await requestor.ask("r", "a")
        await requestor.until_phase("r", "Ready")
    await requestor.edit("r", {"metadata": {"finalizers": None}})
    await requestor.withdraw("r")
    await requestor.ask("r", "a", drainSpec={"podSelector": "a/b/c"})

    async with requestor.operating():
        await requestor.until_given_back("a")


async def test_a_slot_is_freed_when_its_request_vanishes_before_the_node_is_written(
    idle_requestor, proxy
):
    requestor = idle_requestor
    fault = proxy.reject(403, method="PATCH", path="/nodes/", query=lambda q: "dryRun" not in q)
    async with requestor.operating(connection=load_connection(proxy.kubeconfig)):
        await requestor.ask("r", "a")
        await fault.hit()
    await requestor.withdraw("r")

    async with requestor.operating():
        await requestor.until_given_back("a")


async def test_a_request_that_nvidias_operator_began_is_carried_on(idle_requestor):
    requestor = idle_requestor
    await requestor.add_nodes("b")
    await requestor.edit_node("a", {"spec": {"unschedulable": True}})
    metadata = {"finalizers": [api.FINALIZER], "annotations": {api.FOUND_CORDONED: "false"}}
    await requestor.ask("theirs", "a", metadata=metadata)
    draining = {"type": "Ready", "status": "False", "reason": "Draining", "message": ""}
    conditions = [draining | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]
    await requestor.edit("theirs", {"status": {"conditions": conditions}}, subresource="status")
    await requestor.ask("next", "b")

    async with requestor.operating():
        await requestor.until_phase("theirs", "Ready")
        await requestor.until_phase("next", "Pending", "(now a)")
        await requestor.withdraw("theirs")
        assert not await requestor.is_cordoned("a")


async def test_other_owners_of_a_request_are_kept_whole(requestor):
    await requestor.add_nodes("b")
    theirs = {"apiVersion": "v1", "kind": "Node", "name": "b", "uid": requestor.node("b").uid}
    theirs |= {"controller": True, "blockOwnerDeletion": True}
    await requestor.ask("r", "a", metadata={"ownerReferences": [theirs]})
    await requestor.until_phase("r", "Ready")

    path = "-o=jsonpath={.metadata.ownerReferences[*]['name','blockOwnerDeletion']}"
    assert await requestor.cluster.kubectl("get", "nodemaintenance", "r", path) == "b a true"


@pytest.mark.parametrize("path", ["/nodemaintenances/", "/nodes/", "/configmaps"])
async def test_a_lost_answer_to_a_write_loses_nothing(idle_requestor, proxy, path):
    requestor = idle_requestor
    cuts = [proxy.cut(after=True, method=verb, path=path, times=6) for verb in ("PATCH", "POST")]
    async with requestor.operating(connection=load_connection(proxy.kubeconfig)):
        await requestor.ask("r", "a")
        await requestor.until_phase("r", "Ready")
        assert await requestor.is_cordoned("a")
        await requestor.withdraw("r")
        await requestor.until_given_back("a")
    assert any(cut.hits for cut in cuts)


async def test_a_restart_over_settled_requests_writes_nothing(idle_requestor):
    requestor, audit = idle_requestor, idle_requestor.cluster.control_plane.audit
    await requestor.add_nodes("b")
    async with requestor.operating():
        await requestor.ask("r", "a")
        await requestor.until(lambda: api.READY_CLOCK in requestor.request("r").annotations)
        await requestor.ask("next", "b")
        await requestor.until_phase("next", "Pending", "(now a)")

    mark = audit.mark()
    async with requestor.operating():
        # Fresh work goes ahead of the start-up's, so let a second round follow the first.
        for name in ("probe-1", "probe-2"):
            await requestor.cluster.create(request_manifest(name, "nowhere"))
            await requestor.until_phase(name, "Pending")
    made = audit.requests(user="operator", since=mark)
    writes = [r for r in made if r.verb not in ("get", "list", "watch") and r.resource != "events"]
    assert {r.name for r in writes} == {"probe-1", "probe-2"}
