"""A node that something interrupts between its old driver and its new one."""

import pytest
from attrs import evolve

from rbln_operator.kinds import Node
from rbln_operator.nodes import Workload
from rbln_operator.rollout import State
from rbln_operator.rollout._engine.act import _needs_live_facts
from rbln_operator.rollout._workflow import decide
from tests.rollout.test_other_actors import JOBS, advance_to, facts_of
from tests.rollout.test_second_attempts import Scene
from tests.rollout.world import BROKEN, KEYS, UNVALIDATED, with_policy


@pytest.mark.parametrize("template", ["t1", "t2"])
def test_a_resumed_node_whose_driver_comes_right_keeps_its_work(template):
    scene = Scene("a")
    world = scene.world
    advance_to(scene, State.RESTART)
    scene.operator.work()
    with_policy(world, auto_upgrade=False)
    scene.operator.work()
    world.add_workload("a", "job")
    with_policy(world, auto_upgrade=True, wait_for_completion=JOBS)
    advance_to(scene, State.QUEUED)
    for _ in range(4):
        world.run_kubelet("a")
    world.set_template(template=template)

    scene.settle()

    assert (scene.state("a"), len(world.on("a", Workload))) == (State.DONE, 1)


def test_no_cache_is_trusted_to_say_that_a_node_can_go_back_to_its_evictions():
    scene = Scene("a")
    advance_to(scene, State.RESTART)
    scene.world.add_workload("a", "job")
    facts = facts_of(scene)

    step = decide(facts)

    assert KEYS.state_of(step.edit.applied_to(facts.node)) is State.EVICTION
    assert _needs_live_facts(step, facts)


@pytest.mark.parametrize(("digest", "is_given_back"), [("v2", True), (UNVALIDATED, False)])
def test_a_node_between_two_drivers_is_given_back_only_if_the_first_works(digest, is_given_back):
    scene = Scene("a")
    advance_to(scene, State.RESTART, digest)
    scene.operator.work()
    for _ in range(4):
        scene.world.run_kubelet("a")
    scene.world.set_template(digest="v3")
    facts = evolve(facts_of(scene), unplaceable="a taint to go")

    node = decide(facts).edit.applied_to(facts.node)

    assert KEYS.state_of(node) is State.QUEUED
    assert node.unschedulable == KEYS.holds_slot(node) == (not is_given_back)


def test_a_retry_that_cannot_start_halts_no_revision_that_it_has_not_failed():
    scene = Scene("ab", max_parallel_upgrades=1, on_failure="Halt")
    scene.settle(BROKEN)
    with_policy(scene.world, max_parallel_upgrades=2)
    scene.world.set_template(digest="v3")
    scene.operator.catch_up()
    scene.operator.reconcile("a")
    scene.operator.send_all()
    scene.world.edit("a", labels={KEYS.skip: "true"})

    scene.settle()

    assert scene.world[Node]["a"].annotations[KEYS.cause] == "retry"
    assert [scene.state(name) for name in "ab"] == [State.QUEUED, State.DONE]
