"""What the engine decides when it is not the only actor, played on the model world."""

from datetime import timedelta

import pytest
from attrs import evolve

from rbln_operator import Key, View
from rbln_operator.kinds import Container, DaemonSet, Node, Pod, Taint
from rbln_operator.nodes import Budget, ReasonCode, Workload
from rbln_operator.rollout import Awaiting, Canary, DriverKind, Failure, State, WaitForCompletion
from rbln_operator.rollout._fleet.faults import Fault, halting
from rbln_operator.rollout._fleet.lineup import Candidate, Lane, Lineup
from rbln_operator.rollout._fleet.order import Fleet, admit
from rbln_operator.rollout._stages.blame import Blame, blame_for
from rbln_operator.rollout._stages.steps import Dismiss, Pull, Wait
from rbln_operator.rollout._workflow import decide
from tests.rollout.reboots import RebootingWorld
from tests.rollout.test_second_attempts import Scene
from tests.rollout.world import (
    BROKEN,
    DRIVER_SET,
    KEYS,
    UNPULLABLE,
    UNVALIDATED,
    Operator,
    settle,
    state_of,
    with_policy,
)

TAINTS = (Taint(key="team", effect="NoSchedule"),)
JOBS = WaitForCompletion(pod_selector="sort=job")


def facts_of(scene, name="a"):
    scene.operator.catch_up()
    return scene.operator.step(name)[0]


def advance_to(scene, state, digest="v2"):
    """Without the kubelets, so that the node is caught in that very state."""
    scene.world.set_template(digest=digest)
    while scene.state("a") is not state:
        scene.operator.work()


# Whether the replacement can come, and whether there is still a reason.


@pytest.mark.parametrize(
    "state", [State.CORDON, State.WAIT_FOR_JOBS, State.EVICTION, State.RESTART]
)
@pytest.mark.parametrize("event", ["taint", "skip label", "revert", "rolling update"])
def test_until_its_driver_is_deleted_a_node_can_be_given_back(state, event):
    scene = Scene("a")
    world = scene.world
    advance_to(scene, state)
    (driver,) = world.on("a", Pod, "driver")
    world.add_workload("a", "job")
    if event == "taint":
        world.put(world[Node]["a"].replace(taints=TAINTS))
    elif event == "skip label":
        world.edit("a", labels={KEYS.skip: "true"})
    elif event == "revert":
        world.set_template(digest="v1")
    else:
        world.put(world[DaemonSet]["driver"].replace(update_strategy="RollingUpdate"))

    scene.settle()

    assert scene.state("a") is (State.DONE if event == "revert" else State.QUEUED)
    assert (world[Node]["a"].unschedulable, KEYS.holds_slot(world[Node]["a"])) == (False, False)
    assert (world.on("a", Pod, "driver"), len(world.on("a", Workload))) == ([driver], 1)


def test_a_requested_retry_lapses_with_the_version_that_it_was_for():
    scene = Scene("a")
    scene.world.add_workload("a", "bare")
    scene.settle("v2")
    with_policy(scene.world, wait_for_completion=WaitForCompletion(pod_selector="sort=bare"))
    scene.world.request("a")
    scene.settle()
    assert scene.state("a") is State.WAIT_FOR_JOBS

    scene.settle("v1")

    assert (scene.state("a"), len(scene.world.on("a", Workload))) == (State.DONE, 1)


def test_a_halt_spares_a_node_that_still_has_its_driver():
    scene = Scene("a", wait_for_completion=JOBS)
    scene.world.add_workload("a", "job")
    scene.settle("v2")
    facts = evolve(facts_of(scene), is_halted=True)

    after = decide(facts).edit.applied_to(facts.node)

    assert (KEYS.state_of(after), after.unschedulable) == (State.QUEUED, False)


def test_a_version_that_is_reverted_at_the_gate_costs_no_reboot():
    scene = Scene("")
    world = RebootingWorld(scene.world["policy"])
    world.add_node("a")
    settle(world, operator := Operator(world))
    boot = world[Node]["a"].boot_id
    for digest, state in (("v2", State.REBOOT), ("v1", State.DONE)):
        world.set_template(digest=digest)
        settle(world, operator)
        assert state_of(world, "a") is state
    assert (world[Node]["a"].boot_id, world[Node]["a"].unschedulable) == (boot, False)


# What counts as out of service.


def test_with_no_node_allowed_to_be_unavailable_not_even_a_cordoned_one_starts():
    scene = Scene("a", max_unavailable=0)
    scene.world.cordon("a")
    scene.settle("v2")
    assert (scene.state("a"), scene.drivers) == (State.QUEUED, {"a": "v1"})


@pytest.mark.parametrize("digest", [BROKEN, UNVALIDATED])
@pytest.mark.parametrize("how", ["off and on", "label removed", "label garbled"])
def test_a_node_that_has_lost_its_driver_is_not_forgotten(digest, how):
    scene = Scene()
    world = scene.world
    world.set_template(digest=digest)
    for _ in range(2):
        scene.run_until(
            lambda: scene.drivers.get("a") == digest and KEYS.is_mid_upgrade(world[Node]["a"])
        )
        if how == "off and on":
            with_policy(world, auto_upgrade=False)
            scene.settle()
            assert not world[Node]["a"].unschedulable
            with_policy(world, auto_upgrade=True)
        else:
            world.edit("a", labels={KEYS.state: None if how == "label removed" else "x"})

    scene.settle()

    assert (scene.state("a"), scene.drivers) == (State.FAILED, {"a": digest, "b": "v1", "c": "v1"})


def test_a_driver_is_applied_as_on_delete_however_it_is_rendered():
    rendered = {"spec": {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {}}}}
    kind = DriverKind(View(Node), inputs=["version"], render=lambda _: [rendered])
    assert kind._manifests(None) == [{"spec": {"updateStrategy": {"type": "OnDelete"}}}]


def test_a_clock_in_the_future_starts_again():
    scene = Scene("a")
    scene.world.set_template(digest=UNVALIDATED)
    scene.run_until(lambda: scene.state("a") is State.VALIDATION)
    scene.world.edit("a", annotations={KEYS.validation_clock: "9" * 11})
    scene.settle()
    assert scene.state("a") is State.FAILED


def test_a_zone_that_has_begun_is_finished_first():
    scene = Scene("abc", topology_key="zone")
    world, policy = scene.world, scene.world["policy"]
    everyone = [
        Candidate(name, Lane(zone=node.labels["zone"])) for name, node in world[Node].items()
    ]
    fleet = Fleet(
        node=world[Node].get,
        lineage=None,
        still_waits=lambda _: True,
        holding=(),
        down=(),
        canaries=(),
        managed=3,
    )
    order, zone = [], None
    for candidates in ([everyone[0]], everyone[1:], [everyone[1]]):
        admission, waits = admit(
            [], evolve(fleet, zone=zone), Lineup(candidates), policy, KEYS, world.clock
        )
        order, zone = order + [node.labels["zone"] for node in admission.starting], waits.zone
    assert order == ["west", "west", "east"]


# Refusals for now.


@pytest.mark.parametrize(("capacity", "state"), [(1, State.WAIT_FOR_JOBS), (0, State.SKIPPED)])
def test_only_a_budget_that_can_never_let_a_pod_go_stops_the_node(capacity, state):
    scene = Scene("a", precheck_eviction=True)
    advance_to(scene, State.CORDON)
    for _ in range(2):
        scene.world.add_workload("a", "guarded")
    scene.world.set_budget(True)
    scene.world.put(scene.world[Budget]["guard"].replace(allowed=capacity, capacity=capacity))
    scene.operator.work()
    assert scene.state("a") is state


def pulling(**status):
    scene = Scene("a", pre_pull_image=True)
    advance_to(scene, State.CORDON)
    scene.operator.work()
    phase, born = status.pop("phase", "Pending"), scene.world.clock
    containers = (Container("pull", "v2", **status),)
    pod = Pod(Key("acme", "puller"), phase=phase, containers=containers, creation_time=born)
    return evolve(facts_of(scene), puller=pod)


@pytest.mark.parametrize(
    ("status", "is_pulled"),
    [
        ({"terminated": True, "exit_reason": "Completed", "phase": "Succeeded"}, True),
        ({"terminated": True, "exit_reason": "StartError", "phase": "Failed"}, True),
        ({"waiting": "CreateContainerError"}, True),
        ({"phase": "Running"}, True),
        ({"terminated": True, "exit_reason": "ContainerStatusUnknown", "phase": "Failed"}, False),
        ({"waiting": "PodInitializing"}, False),
        ({"waiting": "SignatureValidationFailed"}, False),
        ({"waiting": "ImagePullBackOff"}, False),
        ({"waiting": "ContainerCreating", "phase": "Running"}, False),
        ({}, False),
    ],
)
def test_an_image_is_pulled_only_when_the_kubelet_shows_so(status, is_pulled):
    step = decide(pulling(**status))
    assert step.edit.unschedulable if is_pulled else step.kind is Awaiting.IMAGE


def test_a_pull_that_the_kubelet_has_ended_is_tried_again_after_a_pause():
    facts = pulling(phase="Failed")
    wait = decide(facts)
    assert wait.until == facts.now + 2
    assert isinstance(decide(evolve(facts, now=wait.until)), Pull)


def test_an_image_that_no_node_can_pull_does_not_use_up_the_queue():
    scene = Scene("abcde", pre_pull_image=True)
    scene.settle(UNPULLABLE)
    states = [scene.state(name) for name in "abcde"]
    assert states == [State.SKIPPED, State.SKIPPED, State.CORDON, State.QUEUED, State.QUEUED]


# Whose fault it is.

CRASHING = Container("main", waiting="CrashLoopBackOff", restarts=3)


def stuck(message):
    return Container("main", waiting="ImagePullBackOff", pull_error=message)


@pytest.mark.parametrize(
    ("pod", "more", "blame"),
    [
        ({"containers": (CRASHING,), "phase": "Running"}, {}, Blame.DRIVER),
        ({"containers": (Container("main"),), "phase": "Running"}, {}, Blame.DRIVER),
        ({"containers": (stuck("acme/driver:v2: not found"),)}, {}, Blame.DRIVER),
        ({"containers": (stuck("503 Service Unavailable"),)}, {}, Blame.REGISTRY),
        ({"containers": (Container("main"),)}, {}, Blame.NODE),
        ({"containers": (CRASHING,), "phase": "Running"}, {"ready": False}, Blame.NODE_DOWN),
        (None, {}, Blame.CLUSTER),
        (None, {"taints": TAINTS}, Blame.NODE),
        (None, {"ready": False}, Blame.NODE),
    ],
)
def test_who_is_blamed_for_a_driver_that_does_not_come_up(pod, more, blame):
    scene = Scene("a")
    world = scene.world
    advance_to(scene, State.RESTART)
    (old,) = world.on("a", Pod, "driver")
    world.remove(old)
    if pod:
        world.put(
            old.replace(**{"phase": "Pending"} | pod, ready=False, annotations=world.template)
        )
    world.put(world[Node]["a"].replace(**more))
    assert blame_for(facts_of(scene), ReasonCode.DRIVER_TIMEOUT) is blame


@pytest.mark.parametrize(
    ("phase", "ready", "blame"),
    [
        ("Running", False, Blame.DRIVER),
        ("Pending", False, Blame.NODE_DOWN),
        ("Running", True, Blame.NODE),
    ],
)
def test_who_is_blamed_for_a_reboot_that_does_not_end(phase, ready, blame):
    facts, rebooter = facts_of(Scene("a")), Pod(Key("acme", "reboot"), phase=phase)
    facts = evolve(facts, node=facts.node.replace(ready=ready), rebooter=rebooter)
    assert blame_for(facts, ReasonCode.REBOOT_TIMEOUT) is blame


def test_a_node_that_goes_down_in_its_upgrade_halts_no_other():
    scene = Scene("abc", on_failure="Halt", max_parallel_upgrades=2, canary=Canary(soak_seconds=0))
    scene.world.set_template(digest="v2")
    scene.run_until(lambda: "a" not in scene.drivers)
    scene.world.put(scene.world[Node]["a"].replace(ready=False))
    scene.settle()
    assert (scene.state("a"), scene.drivers) == (State.FAILED, {"b": "v2", "c": "v2"})


def test_a_canary_that_is_down_holds_the_rest_and_gets_no_verdict():
    scene = Scene(canary=Canary(), on_failure="Halt")
    world = scene.world
    world.set_template(digest="v2")
    scene.run_until(lambda: "soaking" in world[Node]["a"].annotations.get(KEYS.canary, ""))
    world.put(world[Node]["a"].replace(ready=False))
    scene.settle()
    assert (scene.drivers["b"], KEYS.reason_of(world[Node]["a"])) == ("v1", None)

    world.put(world[Node]["a"].replace(ready=True))
    scene.settle()
    assert scene.drivers == dict.fromkeys("abc", "v2")


def fault(blame=Blame.DRIVER, fingerprint=""):
    return Fault(
        failure=Failure(node="a", step="", reason=""),
        node_uid="a",
        blame=blame,
        digests={"x": "x2", "y": "y2"},
        generations={},
        fingerprint=fingerprint,
    )


def test_one_node_that_goes_down_is_chance_and_two_are_not():
    down = fault(Blame.NODE_DOWN)
    assert (halting([down]), halting([down, down])) == ([], [down, down])


@pytest.mark.parametrize(
    ("digests", "fingerprint", "stands"),
    [
        ({"x": "x2", "y": "y2"}, "", True),
        ({"y": "y2"}, "", True),
        ({"x": "x3", "y": "y2"}, "", True),
        ({"x": "x3", "y": "y3"}, "", False),
        ({}, "", True),
        ({"z": "z2"}, "two", True),
        ({"z": "z3"}, "three", False),
    ],
)
def test_a_fault_follows_its_version_through_changing_pools(digests, fingerprint, stands):
    assert fault(fingerprint="two").is_against(digests, fingerprint) == stands


# What was seen to work.


@pytest.mark.parametrize(("age", "is_stale"), [(1, True), (0, False)])
def test_a_validator_from_before_the_driver_is_replaced(age, is_stale):
    scene = Scene("a")
    scene.world.set_template(digest="v2")
    scene.run_until(lambda: scene.state("a") is State.VALIDATION)
    facts, now = facts_of(scene), scene.world.clock
    born = now - timedelta(seconds=age)
    validator = Pod(Key("acme", "old"), ready=True, creation_time=born, owners=(DRIVER_SET,))
    driver = evolve(facts.driver, pod=facts.driver.pod.replace(creation_time=now))

    step = decide(evolve(facts, driver=driver, validators=(validator,)))

    assert (step == Dismiss(validator)) == is_stale
    assert is_stale or step.edit.labels[KEYS.state] == State.UNCORDON


def test_a_node_that_joins_is_counted_but_not_done_until_its_driver_is_ready():
    scene = Scene("a")
    scene.settle(BROKEN)
    scene.world.add_node("b")
    scene.settle()

    node, step = scene.world[Node]["b"], decide(facts_of(scene, "b"))
    assert (KEYS.has_state(node), scene.state("b")) == (True, State.UNKNOWN)
    assert isinstance(step, Wait)
    assert "CrashLoopBackOff" in step.what
