"""What follows from a workflow being a tuple of stages, played on the model world."""

import pytest
from attrs import evolve

from rbln_operator.kinds import Node
from rbln_operator.nodes import Reason, ReasonCode
from rbln_operator.rollout import Awaiting, Drain, Keys, State, UpgradePolicy, _workflow
from rbln_operator.rollout._engine.observe import Observer
from rbln_operator.rollout._stages.stage import Stage
from rbln_operator.rollout._stages.steps import Wait
from rbln_operator.rollout._stages.transitions import advance, fail
from tests.rollout.reboots import REBOOT_KEYS, RebootingAcme, RebootingWorld
from tests.rollout.test_plan import inspect, inspector_of, plan_for
from tests.rollout.test_second_attempts import Scene
from tests.rollout.world import (
    BROKEN,
    KEYS,
    UNPULLABLE,
    UNVALIDATED,
    Acme,
    Operator,
    World,
    settle,
    state_of,
    with_policy,
)

CLOCK = "acme.example/burn-in-start-time"


def burn_in(facts):
    if "burnt-in" in facts.node.labels:
        return advance(facts)
    if facts.is_overdue:
        return fail(facts, Reason(ReasonCode.VALIDATION_TIMEOUT, "no burn-in"))
    return Wait(Awaiting.VALIDATOR, "its burn-in", facts.deadline)


def with_a_new_stage(monkeypatch, state, before):
    """A stage as a new file would define it, and the one line that puts it into the workflow."""
    stage = Stage(
        state=state,
        name="burn-in",
        purpose="burns the node in",
        decide=burn_in,
        clock=lambda _: CLOCK,
        timeout=lambda _: 60,
    )
    at = _workflow.RELOAD.index(before)
    monkeypatch.setattr(
        _workflow, "RELOAD", (*_workflow.RELOAD[:at], stage, *_workflow.RELOAD[at:])
    )
    monkeypatch.setattr(Acme, "keys", evolve(KEYS))  # keys remember their workflow
    monkeypatch.setattr(World, "keys", Acme.keys)
    monkeypatch.setattr(World, "observer", Observer(Acme()))
    scene = Scene("a")
    scene.world.set_template(digest="v2")
    scene.run_until(lambda: CLOCK in scene.world[Node]["a"].annotations)
    return scene


@pytest.mark.parametrize(
    ("state", "before", "driver"),
    [
        (State.VALIDATION, _workflow.UNCORDON, "v2"),
        (State.VALIDATION, _workflow.VALIDATE, "v2"),
        (State.WAIT_FOR_JOBS, _workflow.WAIT_FOR_JOBS, "v1"),
    ],
)
def test_a_new_stage_is_entered_explained_and_tidied_away(monkeypatch, state, before, driver):
    scene = with_a_new_stage(monkeypatch, state, before)
    standing = inspect(scene.world)["a"]

    assert (standing.state, standing.purpose) == (state, "burns the node in")
    assert (standing.waits_for, standing.since) == ("its burn-in", scene.world.clock)
    assert (standing.node.unschedulable, scene.drivers) == (True, {"a": driver})
    assert Acme.keys.cleaning(standing.node).applied_to(standing.node).annotations == {}

    scene.world.edit("a", labels={"burnt-in": ""})
    scene.settle()
    assert (scene.state("a"), scene.drivers) == (State.DONE, {"a": "v2"})
    assert scene.world[Node]["a"].annotations == {}


def test_a_new_stage_times_out(monkeypatch):
    scene = with_a_new_stage(monkeypatch, State.VALIDATION, _workflow.UNCORDON)
    scene.settle()
    assert Acme.keys.reason_of(scene.world[Node]["a"]) == ("validation-timeout", "no burn-in")


@pytest.mark.parametrize(
    ("digest", "workload", "policy", "code"),
    [
        ("v2", "bare", {}, "unevictable-pod"),
        ("v2", "guarded", {}, "disruption-budget"),
        ("v2", "guarded", {"precheck_eviction": True}, "disruption-budget"),
        (UNPULLABLE, None, {"pre_pull_image": True}, "image-pull"),
        (BROKEN, None, {}, "driver-crash-loop"),
        (UNVALIDATED, None, {}, "validation-timeout"),
    ],
)
def test_a_reason_has_its_code_until_the_next_attempt(digest, workload, policy, code):
    scene = Scene("a", **policy)
    scene.world.set_budget(True)
    if workload:
        scene.world.add_workload("a", workload)

    scene.settle(digest)
    assert inspect(scene.world)["a"].reason_code == code

    scene.settle("v1")
    assert (scene.state("a"), scene.world[Node]["a"].annotations) == (State.DONE, {})


def test_a_reason_that_an_earlier_release_noted_has_the_code_unknown():
    scene = Scene("a")
    scene.settle(BROKEN)
    scene.world.edit("a", annotations={KEYS.reason_code: None})
    assert KEYS.reason_of(scene.world[Node]["a"]).code == "unknown"


def test_a_plan_gives_the_codes_that_the_rollout_would():
    scene = Scene("a")
    scene.world.add_workload("a", "bare")
    assert [each.reason_code for each in plan_for(scene.world).nodes] == ["unevictable-pod"]


def rebooting_node(**policy):
    world = RebootingWorld(UpgradePolicy(auto_upgrade=True))
    world.add_node("a")
    settle(world, Operator(world))
    with_policy(world, **policy)
    world.add_workload("a", "bystander")
    world.set_template(digest="v2")
    return world


def test_a_node_in_its_drain_knows_since_when():
    class Modelled(RebootingAcme):
        inputs = ()

    world = rebooting_node()
    while state_of(world, "a") is not State.DRAIN:
        Operator(world).work()
    facts, _ = Operator(world).step("a")

    assert inspector_of(world, Modelled)._standing(facts, None).since == world.clock


def test_the_precheck_covers_the_pods_that_only_a_reboot_evicts():
    world = rebooting_node(precheck_eviction=True)
    world.reboots = evolve(world.reboots, drain=Drain(delete_empty_dir=False))

    settle(world, Operator(world))

    assert "drainSpec.deleteEmptyDir" in REBOOT_KEYS.reason_of(world[Node]["a"]).text
    assert not any(past[Node]["a"].unschedulable for past in world.past if past[Node])


def test_a_node_waits_while_another_accelerator_prepares_to_upgrade_it():
    scene = Scene("a")
    world, other = scene.world, Keys.with_prefix("other.example/upgrade")
    world.put(other._admitting(world[Node]["a"]).applied_to(world[Node]["a"]))

    scene.settle("v2")
    assert inspect(scene.world)["a"].waits_for == "other.example.upgrade to let go"

    world.put(other.cleaning(world[Node]["a"]).applied_to(world[Node]["a"]))
    scene.settle()
    assert scene.drivers == {"a": "v2"}
