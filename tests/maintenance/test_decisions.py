"""Deadlines, late news, and input that only NVIDIA's more lenient CRDs let in."""

import pytest
from attrs import evolve

from rbln_controllers.maintenance import api
from rbln_controllers.maintenance.api import ConfigSpec, NodeMaintenance
from rbln_controllers.maintenance.config import Config
from rbln_controllers.maintenance.decide import decide
from rbln_controllers.maintenance.pools import _pools_needed_by
from rbln_controllers.maintenance.request import holder_of, is_found
from rbln_controllers.maintenance.steps import Expire, Facts, PatchMetadata, SetStatus
from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.kube import Condition, Owner, encode
from rbln_operator.nodes import Cordon, Workload
from tests.maintenance.requestor import INSTALLATION, filters, request_manifest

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


def test_a_request_that_outlives_its_node_keeps_no_pool_paused():
    facts = facts_in("Ready")
    request = facts.request.replace(labels={api.POOL_LABEL: "worker"})
    assert _pools_needed_by(request) == ["worker"]
    step = decide(evolve(facts, request=request, node=None), INSTALLATION)
    assert _pools_needed_by(request.replace(status=step.status)) == []
