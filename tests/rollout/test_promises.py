"""The promises, under random edits, stale reads, lost writes, crashes and a second leader.

`ROLLOUT_EXAMPLES=2000 pytest tests/rollout/test_promises.py --timeout=0` is the long mode.
"""

import os
import sys

import pytest
from attrs import evolve
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from rbln_operator.kinds import Node, Pod
from rbln_operator.nodes import Cordon, Slot, Workload
from rbln_operator.rollout import (
    Canary,
    Keys,
    PodDeletion,
    State,
    UpgradePolicy,
    WaitForCompletion,
    Window,
)
from rbln_operator.rollout._engine import observe
from rbln_operator.rollout._fleet.gates import Gates
from rbln_operator.rollout._stages import transitions
from rbln_operator.rollout._stages.driver import NodeDriver
from rbln_operator.rollout._stages.facts import Facts
from rbln_operator.rollout._stages.steps import Rest, Wait
from tests.rollout.reboots import REBOOT, REBOOT_KEYS, RebootingWorld
from tests.rollout.world import (
    BROKEN,
    KEYS,
    KINDS,
    LOSSY,
    UNPULLABLE,
    UNVALIDATED,
    Operator,
    World,
    is_out,
    settle,
    state_of,
    with_policy,
)

NAMES = ["a", "b", "c", "d", "e"]
names = st.sampled_from(NAMES)
operators = st.integers(0, 1)
sorts = st.sampled_from(["job", "job", "guarded", "bare", "scratch", "bystander"])
SAFEGUARDS = {
    "canary": st.none() | st.builds(Canary, nodes=st.integers(1, 2), soak_seconds=st.just(60)),
    "on_failure": st.sampled_from(["Continue", "Halt", "Rollback"]),
    "topology_key": st.sampled_from(["", "zone"]),
    "pre_pull_image": st.booleans(),
    "precheck_eviction": st.booleans(),
}
policy_changes = st.one_of(
    st.fixed_dictionaries({field: values})
    for field, values in {
        "auto_upgrade": st.booleans(),
        "max_parallel_upgrades": st.integers(0, 3),
        "max_unavailable": st.sampled_from([None, 0, 2, "50%"]),
        "prevent_scale_down": st.booleans(),
        "paused": st.booleans(),
        "windows": st.sampled_from([(), (Window(start="08:10", end="09:00"),)]),
        **SAFEGUARDS,
        "pod_deletion": st.builds(
            PodDeletion, force=st.booleans(), delete_empty_dir_data=st.booleans()
        ),
        "wait_for_completion": st.builds(
            WaitForCompletion,
            pod_selector=st.sampled_from(["", "sort=job", "sort in (job"]),
            timeout_seconds=st.sampled_from([0, 60]),
        ),
    }.items()
)


class Rollout(RuleBasedStateMachine):
    world = None
    leftovers = frozenset({KEYS.canary})

    def new_world(self, policy):
        return World(policy)

    @initialize(
        size=st.integers(2, len(NAMES)),
        limit=st.integers(1, 2),
        pods=st.lists(st.tuples(names, sorts), max_size=6),
        change=st.sampled_from(
            [{"template": "t2"}, *({"digest": d} for d in ("v2", BROKEN, LOSSY))]
        ),
        safeguards=st.just({}) | st.fixed_dictionaries({}, optional=SAFEGUARDS),
        overlap=st.booleans(),
    )
    def a_running_fleet(self, size, limit, pods, change, safeguards, overlap):
        self.world = world = self.new_world(
            UpgradePolicy(auto_upgrade=True, max_parallel_upgrades=limit)
        )
        self.operators = [Operator(world), Operator(world)]
        for name in NAMES[:size]:
            world.add_node(name)
        settle(world, self.operators[0])
        for name, sort in pods:
            self.a_pod_arrives(name, sort)
        with_policy(world, **safeguards)
        world.set_template(**change)
        self.operators[1].restart()
        if overlap:  # while the queue is long and slots are free, which later is rare
            self.two_leaders_overlap(fresh={"ledger"}, backwards=True)

    @rule(rounds=st.integers(1, 4), who=operators, kubelets=st.booleans())
    def things_go_well(self, rounds, who, kubelets):
        for _ in range(rounds):
            self.operators[who].work()
            for name in self.world[Node] if kubelets else ():
                self.world.run_kubelet(name)

    @rule(who=operators, fresh=st.sets(st.sampled_from(KINDS)), sends=st.integers(0, 8))
    def an_operator_acts_on_what_it_last_saw(self, who, fresh, sends):
        operator = self.operators[who]
        operator.catch_up(fresh)
        operator.admit()
        for name in NAMES:
            operator.reconcile(name)
        while operator.unsent and (sends := sends - 1) >= 0:
            operator.send()

    @rule(fresh=st.sets(st.sampled_from(KINDS)), backwards=st.booleans())
    def two_leaders_overlap(self, fresh, backwards):
        first, second = self.operators
        first.reconcile_all()
        second.catch_up()
        first.work()
        second.catch_up(fresh)
        second.admit(backwards)
        second.send_all()

    @rule(who=operators)
    def a_frozen_operator_thaws(self, who):
        self.operators[who].send_all()

    @rule(who=operators, crash=st.booleans())
    def a_write_fails_or_an_operator_crashes(self, who, crash):
        operator = self.operators[who]
        del operator.unsent[:1]
        if crash:
            operator.restart()

    @rule(seconds=st.sampled_from([30, 400, 2000]))
    def time_passes(self, seconds):
        self.world.now += seconds

    @rule(digest=st.sampled_from(["v1", "v2", "v3", BROKEN, UNVALIDATED, UNPULLABLE, LOSSY, None]))
    def the_driver_changes(self, digest):
        change = {"digest": digest} if digest else {"template": f"t{len(self.world.past)}"}
        self.world.set_template(**change)

    @rule(changes=policy_changes, budget=st.booleans())
    def the_policy_or_a_budget_changes(self, changes, budget):
        with_policy(self.world, **changes)
        self.world.set_budget(budget)

    @rule(name=names, sort=sorts)
    def a_pod_arrives(self, name, sort):
        if name in self.world[Node]:  # by nodeName, if the node is cordoned
            self.world.add_workload(name, sort)

    @rule(name=names, cordon=st.booleans())
    def a_person_cordons_or_uncordons(self, name, cordon):
        if name in self.world[Node]:
            self.world.cordon(name) if cordon else self.world.uncordon(name)

    @rule(
        name=names,
        what=st.sampled_from(["request", "skip", "unmanage", "flap", "beat", "delete", "unload"]),
    )
    def something_happens_to_a_node(self, name, what):
        world = self.world
        if (node := world[Node].get(name)) is None:
            world.add_node(name)
        elif what == "request":
            world.request(name)
        elif what in ("skip", "unmanage"):
            key = KEYS.skip if what == "skip" else "unmanaged"
            world.edit(name, labels={key: None if key in node.labels else "true"})
        elif what in ("flap", "beat"):
            world.put(node.replace(ready=node.ready != (what == "flap")))
        elif what == "delete":
            world.delete_node(name)
        else:
            for pod in world.on(name, Pod, "driver"):
                world.terminate(pod)

    def teardown(self):
        if self.world is not None and sys.exception() is None:
            self.the_rollout_comes_to_rest_and_says_why()
            self.and_finishes_once_nothing_is_in_the_way()

    def the_rollout_comes_to_rest_and_says_why(self):
        world, operator = self.world, self.operators[0]
        operator.restart()
        settle(world, operator)
        for name, node in world[Node].items():
            step, state = operator.step(name)[1], state_of(world, name)
            if state in (State.SKIPPED, State.FAILED):
                assert {KEYS.skip_reason, KEYS.failure_reason} & node.annotations.keys()
            elif state in (State.DONE, State.UNKNOWN):
                kinds = ("soak", "node") if state is State.DONE else ("driver", "node")
                assert step == Rest() or step.kind in kinds
                assert not is_out(node), "a cordon of ours was left behind"
            else:
                assert isinstance(getattr(step, "then", step), Wait)

    def and_finishes_once_nothing_is_in_the_way(self):
        world, operator = self.world, self.operators[0]
        for name in world[Node]:
            world.put(world[Node][name].replace(ready=True))
            world.edit(name, labels={KEYS.skip: None, "unmanaged": None})
            for pod in world.on(name, Workload):
                if pod.labels["sort"] not in ("job", "bystander"):
                    world.remove(pod)
        kept = {field: getattr(world["policy"], field) for field in SAFEGUARDS}
        world.set("policy", UpgradePolicy(auto_upgrade=True, **kept))
        world.set_template(digest="the last")
        settle(world, operator)

        for name, node in world[Node].items():
            assert state_of(world, name) is State.DONE, "a node never finishes"
            assert [pod.annotations["digest"] for pod in world.on(name, Pod, "driver")] == [
                "the last"
            ]
            assert node.unschedulable == (name in world.cordoned_by_a_person)
            assert node.annotations.keys() <= self.leftovers
        assert not any(world.on(name, Pod, "puller") for name in world[Node])
        assert world["ledger"][1] == (), "a slot was never given back"


class RolloutWithReboots(Rollout):
    """The same, for a driver that only a reboot loads."""

    leftovers = Rollout.leftovers | {REBOOT_KEYS.done, REBOOT.loaded, REBOOT.approval}

    def new_world(self, policy):
        return RebootingWorld(policy)

    @rule(upgrade=st.booleans(), recovery=st.booleans(), drain=st.booleans())
    def the_reboot_policy_changes(self, upgrade, recovery, drain):
        self.world.set_reboots(upgrade=upgrade, recovery=recovery, drain=drain)

    @rule(rounds=st.integers(4, 16), approve=st.booleans())
    def nodes_get_to_the_gate_and_beyond(self, rounds, approve):
        for name in self.world[Node] if approve else ():
            self.world.approve(name)
        self.things_go_well(rounds, 0, kubelets=True)

    @rule(name=names, what=st.sampled_from(["approve", "boot", "sicken", "lose_rebooter"]))
    def something_happens_to_a_host(self, name, what):
        if name in self.world[Node]:
            getattr(self.world, what)(name)

    def and_finishes_once_nothing_is_in_the_way(self):
        world = self.world
        known = [name for name, n in world[Node].items() if REBOOT.loaded in n.annotations]
        world.set_reboots(upgrade=True, recovery=True, drain=True)
        super().and_finishes_once_nothing_is_in_the_way()
        assert {world.modules[name] for name in known} <= {"the last"}, "a driver was never loaded"
        assert not any(world.on(name, Pod, "rebooter") for name in world[Node])
        assert all(node.labels.keys() == {"zone"} for node in world[Node].values())


def explore(examples, machine=Rollout, **options):
    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=examples,
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
            **options,
        ),
    )


def test_the_promises_hold_and_the_rollout_ends():
    explore(int(os.environ.get("ROLLOUT_EXAMPLES", "90")))


def test_the_promises_hold_through_reboots():
    explore(int(os.environ.get("ROLLOUT_EXAMPLES", "30")), RolloutWithReboots)


def trusts_its_cache_about_slots(slot, node):
    return True


def frees_the_slot_of_a_failed_node(keys, node, holds_slot=Keys.holds_slot):
    return holds_slot(keys, node) and keys.state_of(node) is not State.FAILED


def takes_every_cordon_for_its_own(cordon, holder, held_by=Cordon.held_by, **options):
    return held_by(evolve(cordon, closed=False), holder, **options)


def overlooks_terminating_pods(facts, occupants=Facts.occupants.fget):
    return [pod for pod in occupants(facts) if not pod.terminating]


def upgrades_for_any_new_template(driver):
    return driver.installed is not None and driver.installed == driver.target


def forgets_whom_it_let_in(gates, node, lane):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "bug", "complaint"),
    [
        (Slot, "is_past", trusts_its_cache_about_slots, "too many nodes"),
        (Keys, "holds_slot", frees_the_slot_of_a_failed_node, "too many|after a failure|overtook"),
        (Cordon, "held_by", takes_every_cordon_for_its_own, "a person's cordon"),
        (Facts, "occupants", property(overlooks_terminating_pods), "under a pod"),
        (NodeDriver, "_has_digest", property(upgrades_for_any_new_template), "no driver changed"),
    ],
    ids=lambda value: getattr(getattr(value, "fget", value), "__name__", ""),
)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, bug, complaint):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=complaint):
        explore(2000, phases=[Phase.generate])


def test_gates_that_forget_whom_they_let_in_are_caught(monkeypatch):
    """Scripted, because the search is slow to find this one."""
    monkeypatch.setattr(Gates, "let_in", forgets_whom_it_let_in)
    machine = Rollout()
    machine.a_running_fleet(3, 2, [], {"digest": "v2"}, {"canary": Canary()}, overlap=False)
    with pytest.raises(AssertionError, match="overtook"):
        machine.things_go_well(2, 0, kubelets=True)


def two_versions_and_one_approval():
    world = RebootingWorld(UpgradePolicy(auto_upgrade=True))
    operator = Operator(world)
    world.add_node("a")
    settle(world, operator)
    world.add_workload("a", "bystander")
    world.approve("a")
    for digest in ("v2", "v3"):
        world.set_template(digest=digest)
        settle(world, operator)
    return world


def test_the_second_version_waits_for_a_second_approval():
    world = two_versions_and_one_approval()
    assert (state_of(world, "a"), world.modules["a"]) == (State.REBOOT, "v2")


def keeps_the_approval(facts, state, tidied=transitions._tidied):
    edit = tidied(facts, state)
    return evolve(
        edit, annotations={k: v for k, v in edit.annotations.items() if k != REBOOT.approval}
    )


@pytest.mark.parametrize(
    ("owner", "name", "bug", "complaint"),
    [
        (transitions, "_tidied", keeps_the_approval, "without approval"),
        (Facts, "bystanders", property(lambda facts: []), "not drained"),
        (observe, "doubted", lambda pod, old_pods: pod, "before the boot"),
    ],
    ids=["keeps_the_approval", "drains_nothing", "trusts_an_old_status"],
)
def test_a_planted_bug_in_the_reboot_is_caught(monkeypatch, owner, name, bug, complaint):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=complaint):
        two_versions_and_one_approval()
