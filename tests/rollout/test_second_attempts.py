"""Reverts and retries at awkward moments, played on the model world."""

import pytest

from rbln_operator.kinds import Node, Pod
from rbln_operator.nodes import Workload
from rbln_operator.rollout import Canary, State, UpgradePolicy
from tests.rollout.world import (
    BROKEN,
    CHIP,
    KEYS,
    LOSSY,
    UNPULLABLE,
    UNVALIDATED,
    Operator,
    World,
    settle,
    state_of,
    with_policy,
)


class Scene:
    def __init__(self, names="abc", **policy):
        self.world = World(UpgradePolicy(auto_upgrade=True, **policy))
        self.operator = Operator(self.world)
        for name in names:
            self.world.add_node(name)
        self.settle()

    def settle(self, digest=None):
        if digest:
            self.world.set_template(digest=digest)
        settle(self.world, self.operator)

    def run_until(self, condition):
        for _ in range(100):
            if condition():
                return
            self.operator.work()
            for name in self.world[Node]:
                self.world.run_kubelet(name)
        raise AssertionError("it never came to that")

    def state(self, name):
        return state_of(self.world, name)

    @property
    def drivers(self):
        pods = [pod for pod in self.world[Pod].values() if pod.labels["role"] == "driver"]
        return {pod.node: pod.annotations["digest"] for pod in pods}


def test_a_revert_during_validation_is_followed_and_not_blamed():
    scene = Scene()
    scene.world.set_template(digest=UNVALIDATED)
    scene.run_until(lambda: scene.state("a") is State.VALIDATION)

    scene.settle("v1")

    assert scene.drivers == dict.fromkeys("abc", "v1")
    assert scene.state("a") is State.DONE


@pytest.mark.parametrize("obstacle", ["a bare pod", "an image"])
def test_a_node_that_failed_validation_is_never_skipped_into_service(obstacle):
    scene = Scene(pre_pull_image=True)
    scene.settle(UNVALIDATED)
    if obstacle == "a bare pod":
        scene.world.add_workload("a", "bare")
        scene.world.request("a")
    scene.settle(UNPULLABLE if obstacle == "an image" else None)

    assert (scene.state("a"), scene.world[Node]["a"].unschedulable) == (State.FAILED, True)


@pytest.mark.parametrize("workload", [None, "job", "bare"])
def test_retrying_a_failed_soak_does_not_spread_the_driver(workload):
    scene = Scene(canary=Canary(), on_failure="Halt", max_parallel_upgrades=3)
    scene.settle(LOSSY)
    if workload:
        scene.world.add_workload("a", workload)

    scene.world.request("a")
    scene.settle()

    assert scene.drivers == {"a": LOSSY, "b": "v1", "c": "v1"}
    assert KEYS.failed_digest(scene.world[Node]["a"]) == LOSSY


def test_a_retried_soak_that_passes_lifts_the_halt():
    scene = Scene(canary=Canary(), on_failure="Halt")
    world = scene.world
    world.set_template(digest="v2")
    scene.run_until(lambda: "soaking" in world[Node]["a"].annotations.get(KEYS.canary, ""))
    world.put(world[Node]["a"].replace(extended_resources={CHIP: "7"}))
    scene.settle()
    world.put(world[Node]["a"].replace(extended_resources={CHIP: "8"}))
    scene.settle()
    assert scene.drivers["b"] == "v1"

    world.request("a")
    scene.settle()

    assert scene.drivers == dict.fromkeys("abc", "v2")


@pytest.mark.parametrize(
    "policy", [{"on_failure": "Halt"}, {"canary": Canary()}, {"topology_key": "zone"}]
)
def test_a_node_that_a_bad_driver_took_down_does_not_hold_up_the_next_version(policy):
    scene = Scene("b", max_parallel_upgrades=2, **policy)
    world = scene.world
    scene.settle(BROKEN)
    world.put(world[Node]["b"].replace(ready=False))
    world.set_template(digest="v2")
    world.add_node("a")
    scene.settle()

    scene.settle("v3")

    assert (scene.drivers["a"], scene.state("b")) == ("v3", State.FAILED)
    world.put(world[Node]["b"].replace(ready=True))
    scene.settle()
    assert scene.drivers == dict.fromkeys("ab", "v3")


@pytest.mark.parametrize(("sort", "ends"), [("job", State.DONE), ("bare", State.FAILED)])
def test_a_pod_that_lands_on_a_broken_node_is_evicted_or_keeps_it_failed(sort, ends):
    scene = Scene("a")
    world = scene.world
    world.set_template(digest="v2")
    scene.run_until(lambda: scene.drivers.get("a") == "v2")
    world.now += 400
    world.add_workload("a", sort)
    world.set_template(digest="v1")
    scene.operator.work()

    scene.settle()

    assert (scene.state("a"), world[Node]["a"].unschedulable) == (ends, ends is State.FAILED)
    assert len(world[Workload]) == (sort == "bare")


def test_a_node_skipped_twice_is_done_once_its_pod_is_replaced_by_hand():
    scene = Scene("a")
    scene.world.add_workload("a", "bare")
    scene.settle("v2")
    scene.world.request("a")
    scene.settle()

    scene.world.terminate(*scene.world.on("a", Pod, "driver"))
    scene.settle()

    assert scene.state("a") is State.DONE


def test_giving_up_on_a_failed_node_releases_it_also_with_auto_upgrade_off():
    scene = Scene("a")
    scene.settle(BROKEN)
    with_policy(scene.world, auto_upgrade=False)
    scene.settle()
    assert scene.world[Node]["a"].unschedulable

    node = scene.world[Node]["a"]
    scene.world.put(node.replace(labels={**node.labels, "unmanaged": "true"}))
    scene.settle()

    assert not scene.world[Node]["a"].unschedulable


def test_a_users_pod_cannot_pass_for_one_that_pulls_an_image():
    scene = Scene("a")
    scene.world.add_workload("a", "bare")
    [pod] = scene.world[Workload].values()
    scene.world.put(pod.replace(labels={**pod.labels, KEYS.prepull: "true"}))

    scene.settle("v2")

    assert (scene.state("a"), scene.drivers) == (State.SKIPPED, {"a": "v1"})
