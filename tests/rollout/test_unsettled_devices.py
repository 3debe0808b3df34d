"""Another program works on a node's devices, as one that partitions them does."""

import pytest

from rbln_operator.kinds import Node, Pod
from rbln_operator.nodes import Workload
from rbln_operator.rollout import Awaiting, State
from rbln_operator.rollout._workflow import decide
from tests.rollout.test_other_actors import advance_to, facts_of
from tests.rollout.test_second_attempts import Scene
from tests.rollout.world import KEYS, UNVALIDATED


def unsettle(scene, what="a partition"):
    scene.world.edit("a", annotations={"unsettled": what})


def test_such_a_node_holds_no_slot_and_the_others_go_on():
    scene = Scene("ab")
    advance_to(scene, State.CORDON)
    unsettle(scene)

    scene.settle()

    assert (scene.state("a"), scene.state("b")) == (State.QUEUED, State.DONE)
    assert not KEYS.holds_slot(scene.world[Node]["a"])
    assert decide(facts_of(scene)).kind is Awaiting.DEVICES
    unsettle(scene, None)
    scene.settle()
    assert scene.state("a") is State.DONE


@pytest.mark.parametrize("state", [State.WAIT_FOR_JOBS, State.EVICTION, State.RESTART])
@pytest.mark.parametrize("then", ["v1", "v2"])
def test_in_flight_it_keeps_its_cordon_pods_and_driver_until_that_is_over(state, then):
    scene = Scene("a")
    world = scene.world
    advance_to(scene, state)
    drivers = world.on("a", Pod, "driver")
    world.add_workload("a", "job")
    unsettle(scene)
    world.set_template(digest=then)

    for _ in range(10):
        scene.operator.work()
        world.run_kubelet("a")

    assert (world[Node]["a"].unschedulable, world.on("a", Pod, "driver")) == (True, drivers)
    assert len(world.on("a", Workload)) == 1
    unsettle(scene, None)
    scene.settle()
    assert (scene.state("a"), world[Node]["a"].unschedulable) == (State.DONE, False)


def test_it_fails_its_validation_and_can_still_be_given_another_driver():
    scene = Scene("a")
    scene.world.set_template(digest=UNVALIDATED)
    scene.run_until(lambda: scene.state("a") is State.VALIDATION)
    unsettle(scene)
    scene.settle()
    assert scene.state("a") is State.FAILED
    assert "a partition" in scene.world[Node]["a"].annotations[KEYS.failure_reason]
    assert scene.world[Node]["a"].annotations[KEYS.blame] == "node"

    scene.world.set_template(digest="v3")
    scene.run_until(lambda: facts_of(scene).driver.serving)

    unsettle(scene, None)
    scene.settle()
    assert scene.state("a") is State.DONE


def test_a_node_that_could_not_pass_is_given_back_and_starts_only_on_request():
    scene = Scene("a")
    world = scene.world
    advance_to(scene, State.EVICTION)
    world.add_workload("a", "job")
    world.edit("a", annotations={"unprepared": "a binding"})

    scene.settle()

    assert (scene.state("a"), world[Node]["a"].unschedulable) == (State.QUEUED, False)
    assert (decide(facts_of(scene)).what, len(world.on("a", Workload))) == ("a binding", 1)
    world.request("a")
    scene.run_until(lambda: scene.state("a") is State.VALIDATION)
    assert facts_of(scene).unvalidated == "the node waits for a binding"
