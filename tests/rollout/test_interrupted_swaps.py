"""A node that something interrupts between its old driver and its new one."""

from rbln_operator.nodes import Workload
from rbln_operator.rollout import State
from rbln_operator.rollout._engine.act import _needs_live_facts
from rbln_operator.rollout._workflow import decide
from tests.rollout.test_other_actors import JOBS, advance_to, facts_of
from tests.rollout.test_second_attempts import Scene
from tests.rollout.world import KEYS, with_policy


def test_a_resumed_node_whose_driver_comes_right_keeps_its_work():
    scene = Scene("a")
    world = scene.world
    advance_to(scene, State.RESTART)
    scene.operator.work()
    with_policy(world, auto_upgrade=False)
    scene.operator.work()
    world.add_workload("a", "job")
    with_policy(world, auto_upgrade=True, wait_for_completion=JOBS)
    advance_to(scene, State.QUEUED)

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
