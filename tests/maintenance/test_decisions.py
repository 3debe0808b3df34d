"""Deadlines, late news, and input that only NVIDIA's more lenient CRDs let in."""

from datetime import UTC, datetime

import pytest
from attrs import evolve

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.api import ConfigSpec, NodeMaintenance
from rbln_controllers.maintenance.config import Config
from rbln_controllers.maintenance.decide import decide
from rbln_controllers.maintenance.pools import _pools_needed_by
from rbln_controllers.maintenance.request import holder_of, is_found
from rbln_controllers.maintenance.schedule import contends
from rbln_controllers.maintenance.steps import (
    BeginDrain,
    EditNode,
    Expire,
    Facts,
    PatchMetadata,
    SetStatus,
)
from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.kube import Condition, Owner, encode
from rbln_operator.nodes import Cordon, Edit, Workload, holders
from tests.maintenance.requestor import INSTALLATION, filters, request_manifest
from tests.rbln.fleet import NAMESPACE

NOON, NOON_SECONDS = "2025-01-01T12:00:00Z", 1_735_732_800


def facts_in(phase, *, now=NOON_SECONDS, config=None, notes=None, **spec):
    node = Node(Key("", "a"), uid="node")
    manifest = request_manifest("r", "a", **spec)
    manifest["status"] = {"conditions": [encode(Condition.of("Ready", phase == "Ready", phase))]}
    request = NodeMaintenance.from_manifest(manifest).replace(
        owners=(Owner("v1", "Node", "a", node.uid),),
        finalizers=(api.FINALIZER,),
        annotations={api.SERVED: "true"} | (notes or {}),
    )
    if phase != "Pending":
        node = Cordon.of(node).held_by(holder_of(request)).edit.applied_to(node)
    return Facts(request=request, node=node, now=now, config=config or Config())


def step_in(phase, **options):
    return decide(facts_in(phase, **options), INSTALLATION)


@pytest.mark.parametrize("lifetime", [0, 300, 3600])
def test_expiry_is_asked_for_in_the_second_after_the_time_is_up(lifetime):
    config = Config(ConfigSpec(max_node_maintenance_time_seconds=lifetime))
    due = NOON_SECONDS + lifetime + 1

    def step_at(now):
        return step_in("Ready", now=now, config=config, notes={api.READY_CLOCK: NOON})

    assert step_at(due - 0.01).until == due
    assert step_at(due) == Expire()


@pytest.mark.parametrize("phase", ["Pending", "Cordon", "WaitForPodCompletion", "Draining"])
@pytest.mark.parametrize(
    ("drain", "complaint"),
    [
        ({"podEvictionFilters": filters("gpu", "*gpu")}, "[1] is not an RE2 pattern"),
        ({"podEvictionFilters": filters(r"(a)\1")}, "[0] is not an RE2 pattern"),
        ({"podEvictionFilters": filters("a" * 513)}, "[0] is longer than 512"),
        ({"podEvictionFilters": filters(*"a" * 33)}, "more than 32 entries"),
        ({"podEvictionFilters": [{}]}, "[0] needs byResourceNameRegex"),
        ({"podSelector": "a b"}, "drainSpec.podSelector is not a label selector"),
    ],
)
def test_bad_input_is_named_and_takes_a_request_no_further(phase, drain, complaint):
    step = step_in(phase, drainSpec=drain)
    assert isinstance(step, SetStatus)
    [ready] = step.status.conditions
    assert (ready.reason, step.evict) == (phase, None)
    assert complaint in ready.message


def test_a_bad_percentage_is_named_to_those_who_wait():
    step = step_in("Pending", config=Config(ConfigSpec(max_unavailable="ten")))
    assert "maxUnavailable is 'ten'" in step.status.conditions[0].message


def test_a_pattern_is_searched_for_and_cannot_backtrack():
    assert is_found("nvidia.com/gpu-*", "nvidia.com/gpumem")
    assert not is_found("nvidia.com/gpu*", "nvidia.com/rdma")
    assert not is_found("(a+)+$", "a" * 300 + "!")


def test_a_pod_that_the_cache_shows_late_is_not_taken_for_its_siblings_replacement():
    owner = Owner("apps/v1", "ReplicaSet", "web", "web", controller=True)
    seen, late, replacement = (
        Workload(Key("default", name), uid=name, owners=(owner,)) for name in ("a", "b", "c")
    )
    facts = facts_in("Draining", notes={api.DRAIN_CLOCK: NOON}, drainSpec={})
    begin = decide(evolve(facts, pods=(seen, late)), INSTALLATION)

    request, attempt = facts.request.replace(status=begin.status), begin.attempt.with_pods([seen])
    step = decide(
        evolve(facts, request=request, attempt=attempt, pods=(late, replacement)), INSTALLATION
    )
    assert (step.status.conditions[0].reason, step.evict.pods) == ("Draining", [late])


@pytest.mark.parametrize("clock", [api.WAIT_CLOCK, api.READY_CLOCK])
def test_a_copy_of_an_earlier_request_starts_without_its_clocks_and_its_pool(clock):
    step = step_in("Pending", notes={clock: NOON})
    assert isinstance(step, PatchMetadata)
    assert step.metadata["annotations"][clock] is None
    assert step.metadata["labels"] == {api.POOL_LABEL: None}
    assert isinstance(step_in("Pending"), SetStatus)
    assert not contends(facts_in("Pending", notes={clock: NOON}).request)


def test_a_request_that_outlives_its_node_keeps_no_pool_paused():
    facts = facts_in("Ready")
    request = facts.request.replace(labels={api.POOL_LABEL: "worker"})
    assert _pools_needed_by(request) == ["worker"]
    step = decide(evolve(facts, request=request, node=None), INSTALLATION)
    assert _pools_needed_by(request.replace(status=step.status)) == []


# What others do meanwhile.

WAS_OPEN = {api.FOUND_CORDONED: "false"}
HANDED_OVER = WAS_OPEN | {api.READY_CLOCK: NOON}
WEB = Owner("apps/v1", "ReplicaSet", "web", "web", controller=True)


def pod(name, namespace="default"):
    return Workload(Key(namespace, name), uid=name, labels={"app": name}, owners=(WEB,))


def said(step):
    [ready] = (each for each in step.status.conditions if each.type == "Ready")
    return f"{ready.reason}: {ready.message}"


def with_request(facts, **changes):
    return evolve(facts, request=facts.request.replace(**changes))


def played(facts):
    """The facts before each step, up to the one that changes nothing or drops the finalizer."""
    while True:
        yield facts
        match decide(facts, INSTALLATION):
            case SetStatus(status) if status != facts.request.status:
                facts = with_request(facts, status=status)
            case PatchMetadata({"annotations": notes}):
                merged = {**facts.request.annotations, **notes}
                facts = with_request(facts, annotations={k: v for k, v in merged.items() if v})
            case EditNode(node, edit):
                facts = evolve(facts, node=edit.applied_to(node))
            case _:
                return


def outcome(facts):
    *_, last = played(facts)
    return last


def test_whoever_joins_a_deleted_request_that_reads_as_ready_keeps_the_node():
    deleted = with_request(facts_in("Ready", notes=HANDED_OVER), deletion_time=datetime.now(UTC))
    moments = list(played(deleted))
    assert not moments[-1].node.unschedulable
    served = []
    for facts in moments:
        shared = evolve(facts.request.spec, additional_requestors=("joiner",))
        end = outcome(with_request(facts, spec=shared))
        served.append(end.node.unschedulable)
        assert said(end.request).startswith("Ready") == served[-1]
        assert served[-1] or not said(facts.request).startswith("Ready")
    assert served == [True, True, False, False]


@pytest.mark.parametrize("phase", ["WaitForPodCompletion", "Draining", "Ready"])
def test_an_uncordon_stands_and_the_wait_begins_anew(phase):
    wait = {"timeoutSeconds": 1}
    facts = facts_in(phase, notes=WAS_OPEN | {api.WAIT_CLOCK: NOON}, waitForPodCompletion=wait)
    end = outcome(evolve(facts, node=facts.node.replace(unschedulable=False)))
    assert said(end.request).startswith("WaitForPodCompletion: Waiting for a to be cordoned")
    assert not end.node.unschedulable
    assert api.WAIT_CLOCK not in end.request.annotations


def test_a_cordon_that_is_asked_for_later_is_placed():
    facts = facts_in("Ready")
    end = outcome(evolve(facts, node=facts.node.replace(unschedulable=False)))
    assert (said(end.request), end.node.unschedulable) == ("Ready: ", True)


def test_a_wait_that_is_added_in_mid_drain_stops_the_evictions():
    facts = facts_in("Draining", drainSpec={}, waitForPodCompletion={"podSelector": "app=job"})
    step = decide(evolve(facts, pods=(pod("job"),)), INSTALLATION)
    assert said(step) == "WaitForPodCompletion: Waiting for default/job to finish"


@pytest.mark.parametrize(
    ("spec", "phase"),
    [
        ({"drainSpec": {}}, "Draining"),
        ({"waitForPodCompletion": {}}, "WaitForPodCompletion"),
        ({"drainSpec": {"podSelector": "app!=late"}}, "Ready"),
        ({"drainSpec": {}, "cordon": False}, "Ready"),
        ({}, "Ready"),
    ],
)
def test_a_latecomer_withdraws_ready_only_if_the_request_is_about_it(spec, phase):
    end = outcome(evolve(facts_in("Ready", notes=HANDED_OVER, **spec), pods=(pod("late"),)))
    step = decide(end, INSTALLATION)
    assert (said(step).partition(":")[0], step.evict) == (phase, None)


def test_the_leader_that_a_drain_spared_is_no_latecomer_as_a_standby():
    facts = facts_in("Ready", notes=HANDED_OVER, drainSpec={})
    facts = evolve(facts, pods=(pod("standby", NAMESPACE),), own_controller=WEB.uid)
    assert said(decide(facts, INSTALLATION)) == "Ready: "


def test_expiry_and_failure_count_while_ready_is_withdrawn():
    facts = evolve(facts_in("Draining", notes=HANDED_OVER, drainSpec={}), pods=(pod("late"),))
    late = evolve(facts, now=decide(facts, INSTALLATION).until)
    assert decide(late, INSTALLATION) == Expire()
    status, failure = late.request.status, Condition.of("RequestorFailed", True, "Failed")
    failed = with_request(late, status=evolve(status, conditions=(*status.conditions, failure)))
    assert said(decide(failed, INSTALLATION)).startswith("RequestorFailed")


def test_a_clock_that_cannot_be_read_is_named():
    assert "will not expire" in said(step_in("Ready", notes={api.READY_CLOCK: "yesterday"}))


def test_a_node_that_may_only_look_empty_is_not_ready():
    facts = evolve(facts_in("Draining", drainSpec={}), awaits_return=5)
    step = decide(facts, INSTALLATION)
    assert (said(step).partition(":")[0], step.until) == ("Draining", NOON_SECONDS + 5)


@pytest.mark.parametrize(("cordon", "evicted"), [(True, ["db", "second"]), (False, ["db"])])
def test_the_next_attempt_takes_on_a_replacement_only_behind_a_cordon(cordon, evicted):
    facts = facts_in("Draining", notes={api.DRAIN_CLOCK: NOON}, drainSpec={}, cordon=cordon)
    first = decide(evolve(facts, pods=(pod("db"), pod("first"))), INSTALLATION)
    facts = evolve(
        with_request(facts, status=first.status),
        attempt=first.attempt.with_pods([pod("db"), pod("first")]),
        pods=(pod("db"), pod("second")),
    )
    second = decide(evolve(facts, now=NOON_SECONDS + 301), INSTALLATION)
    assert isinstance(second, BeginDrain)
    step = decide(evolve(facts, attempt=second.attempt), INSTALLATION)
    assert [each.name for each in step.evict.pods] == evicted


def test_a_pool_stays_paused_while_a_lost_status_is_rebuilt():
    facts = facts_in("Ready", notes=HANDED_OVER)
    moments = list(played(with_request(facts, status=None, labels={api.POOL_LABEL: "worker"})))
    assert all(_pools_needed_by(each.request) == ["worker"] for each in moments)
    assert said(moments[-1].request) == "Ready: "


@pytest.mark.parametrize("found_cordoned", [False, True])
def test_an_overwritten_list_does_not_change_whose_the_cordon_is(found_cordoned):
    facts = facts_in("Ready", notes={api.FOUND_CORDONED: str(found_cordoned).lower()})
    node = Node(facts.node.key, uid=facts.node.uid, unschedulable=found_cordoned)
    node = Cordon.of(node).held_by(holder_of(facts.request)).edit.applied_to(node)
    node = Edit(annotations={"rbln-operator/held-by": "x"}).applied_to(node)
    facts = with_request(evolve(facts, node=node), deletion_time=datetime.now(UTC))
    end = outcome(facts).node
    assert (end.unschedulable, holders(end)) == (found_cordoned, set())
