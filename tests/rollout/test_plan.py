"""A plan and the rollout agree on an unchanging fleet.

`ROLLOUT_EXAMPLES=2000 pytest tests/rollout/test_plan.py --timeout=0` is the long mode.
"""

import os
from datetime import UTC, datetime

import pytest
from attrs import evolve
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rbln_operator import Key
from rbln_operator.kinds import Container, DaemonSet, Node
from rbln_operator.kube import Selector
from rbln_operator.nodes import Budget, Workload
from rbln_operator.rollout import (
    Canary,
    Inspector,
    PodDeletion,
    RebootKeys,
    RebootPolicy,
    Ring,
    Settings,
    State,
    UpgradePolicy,
    WaitForCompletion,
    Window,
    plan,
)
from rbln_operator.runtime import Draft
from tests.rollout.world import (
    BROKEN,
    DEVICES,
    KEYS,
    ZONES,
    Acme,
    Operator,
    World,
    settle,
    state_of,
    with_policy,
)


class Modelled(Acme):
    inputs = ()


class Reader(Inspector):
    def _slots(self, cache):
        return self.world["ledger"][1]


class Present:
    """The world as the original of a `Draft`."""

    def __init__(self, world):
        self.world = world

    def all(self, view):
        selector = Selector.parse(view.labels)
        return [obj for obj in self.world[view.kind].values() if selector.matches(obj.labels)]


class Chronicle(World):
    """Notes what the real decisions do. Jobs end once their node waits for them."""

    def __init__(self, policy):
        super().__init__(policy)
        self.order, self.evicted = [], set()

    def write_node(self, read, edit):
        is_written = super().write_node(read, edit)
        if is_written and edit.labels.get(KEYS.state) == State.CORDON:
            self.order.append(read.name)
        return is_written

    def terminate(self, pod):
        if isinstance(pod, Workload):
            self.evicted.add((pod.node, pod.key))
        super().terminate(pod)

    def run_kubelet(self, name):
        if state_of(self, name) is State.WAIT_FOR_JOBS and self["policy"].waiting.pod_selector:
            for pod in self.on(name, Workload):
                if pod.labels["sort"] == "batch":
                    self.remove(pod)
        super().run_kubelet(name)


def fleet_of(size=5, pods=(), **policy):
    world = Chronicle(UpgradePolicy(auto_upgrade=True))
    for name in list(ZONES)[:size]:
        world.add_node(name)
    settle(world, Operator(world))
    for name, sort in pods:
        if name in world[Node]:
            world.add_workload(name, sort)
    with_policy(world, **policy)
    return world


def inspector_of(world, accelerator=Modelled):
    inspector = Reader(accelerator())
    inspector.world = world
    return inspector


def plan_for(world, digest="v2", accelerator=Modelled, **more):
    draft = Draft(Present(world))
    notes, containers = world.template | {"digest": digest}, (Container("main", digest),)
    draft.put(world[DaemonSet]["driver"].replace(pod_annotations=notes, containers=containers))
    settings = Settings(world["policy"], DEVICES, **more)
    return plan(inspector_of(world, accelerator), draft, settings, world.now)


def test_a_draft_that_is_made_from_a_manifest_has_the_plan_of_an_edit():
    world = fleet_of()
    notes, containers = world.template | {"digest": "v2"}, (Container("main", "v2"),)
    edited = world[DaemonSet]["driver"].replace(pod_annotations=notes, containers=containers)
    unstored = {"uid": "", "resource_version": "", "generation": 0, "observed_generation": 0}
    draft = Draft(Present(world))
    draft.put(edited.replace(owners=(), **unstored))
    found = plan(inspector_of(world), draft, Settings(world["policy"], DEVICES), world.now)
    assert found == plan_for(world)
    assert len(found.nodes) == 5


def inspect(world):
    settings = Settings(world["policy"], DEVICES)
    found = inspector_of(world).inspect(Draft(Present(world)), settings, world.now)
    return {each.node.name: each for each in found.nodes}


names = st.sampled_from(list(ZONES))
sorts = st.sampled_from(["job", "job", "batch", "guarded", "bare", "scratch", "bystander"])
policies = st.fixed_dictionaries(
    {"max_parallel_upgrades": st.integers(0, 3)},
    optional={
        "max_unavailable": st.sampled_from([0, 1, 2, "50%"]),
        "canary": st.builds(Canary, nodes=st.integers(1, 2), soak_seconds=st.sampled_from([0, 60])),
        "on_failure": st.just("Halt"),
        "topology_key": st.just("zone"),
        "rings": st.sampled_from(
            [
                (Ring(name="east", node_selector={"zone": "east"}, soak_seconds=100),),
                (Ring(name="west", node_selector={"zone": "west"}, max_parallel_upgrades=1),),
            ]
        ),
        "steer_workloads": st.just(True),
        "pre_pull_image": st.just(True),
        "precheck_eviction": st.just(True),
        "pod_deletion": st.builds(
            PodDeletion,
            force=st.booleans(),
            delete_empty_dir_data=st.booleans(),
            timeout_seconds=st.sampled_from([300, 300, 0]),
        ),
        "wait_for_completion": st.just(WaitForCompletion(pod_selector="sort=batch")),
    },
)
oddities = st.dictionaries(names, st.sampled_from(["cordoned", "down", "excused"]), max_size=2)


@settings(
    max_examples=int(os.environ.get("ROLLOUT_EXAMPLES", 100)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(2, 5), st.lists(st.tuples(names, sorts), max_size=8), policies, oddities)
def test_the_rollout_does_what_the_plan_said(size, pods, policy, oddities):
    world = fleet_of(size, pods, **policy)
    world.set_budget(True)
    for name in oddities.keys() & world[Node].keys():
        if oddities[name] == "cordoned":
            world.cordon(name)
        elif oddities[name] == "down":
            world.put(world[Node][name].replace(ready=False))
        else:
            world.edit(name, labels={KEYS.skip: "true"})
    before = len(world.past)

    forecasts = plan_for(world).nodes
    assert len(world.past) == before
    world.set_template(digest="v2")
    settle(world, Operator(world))

    assert [each.node for each in forecasts if each.wave] == world.order
    assert {(each.node, pod) for each in forecasts for pod in each.evicted} == world.evicted
    assert {each.node: (each.state, each.reason) for each in forecasts} == {
        name: (state_of(world, name), node.annotations.get(KEYS.skip_reason, ""))
        for name, node in world[Node].items()
    }
    assert {each.node: each.waits_for for each in forecasts} == {
        name: each.waits_for for name, each in inspect(world).items()
    }


def waves(forecasts):
    return {each.node: each.wave for each in forecasts}


def test_a_canary_has_a_wave_of_its_own_and_a_zone_shares_none():
    world = fleet_of(max_parallel_upgrades=2, canary=Canary(), topology_key="zone")

    forecasts = plan_for(world).nodes

    assert waves(forecasts) == {"b": 1, "d": 2, "a": 3, "c": 3, "e": 4}
    assert [each.node for each in forecasts if each.is_canary] == ["b"]


def test_the_version_that_runs_already_touches_no_node():
    assert plan_for(fleet_of(), "v1").nodes == []


def test_outside_a_window_the_plan_says_when_it_opens_and_goes_on_from_there():
    world = fleet_of(2, windows=(Window(start="22:00", end="23:00"),))

    result = plan_for(world)

    assert result.opens == datetime(2027, 1, 15, 22, tzinfo=UTC)
    assert waves(result.nodes) == {"a": 1, "b": 2}


def test_a_budget_that_is_only_spent_for_now_skips_no_node():
    world = fleet_of(1, [("a", "guarded")], precheck_eviction=True)
    world.put(Budget(Key("default", "guard"), selector=Selector.parse(""), allowed=0, capacity=1))

    (forecast,) = plan_for(world).nodes

    assert (forecast.state, len(forecast.evicted)) == (State.DONE, 1)


def test_a_failed_node_goes_first_with_a_new_version_and_blocks_the_rest_without():
    world = fleet_of(2)
    world.set_template(digest=BROKEN)
    settle(world, Operator(world))

    failed, blocked = plan_for(world, BROKEN).nodes
    assert (failed.state, blocked.wave) == (State.FAILED, None)
    assert blocked.waits_for == "a free slot (1 of 1 slots are taken)"

    forecasts = plan_for(world, "v3").nodes
    assert waves(forecasts) == {"a": 0, "b": 1}
    assert {each.state for each in forecasts} == {State.DONE}


@pytest.mark.parametrize(("unattended", "state"), [(True, State.DONE), (False, State.REBOOT)])
def test_a_reboot_is_played_through_unless_it_needs_approval(unattended, state):
    class Rebooting(Modelled):
        keys = evolve(KEYS, reboot=RebootKeys.in_domain("acme.example"))

    world = fleet_of(1, [("a", "job")])
    world.put(world[Node]["a"].replace(boot_id="first"))

    rules = RebootPolicy(unattended_upgrade=unattended)
    (forecast,) = plan_for(world, accelerator=Rebooting, reboot=rules).nodes

    assert (forecast.state, len(forecast.evicted)) == (state, 1)
    assert forecast.waits_for.startswith("approval") is not unattended


def test_a_node_that_no_operator_has_queued_yet_is_not_taken_for_done():
    world = fleet_of(1)
    world.set_template(digest="v2")

    standing = inspect(world)["a"]

    assert (standing.state, standing.cause, standing.is_due) == (State.QUEUED, "outdated", True)
