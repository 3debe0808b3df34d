"""Rings, played on the model world."""

import pytest
from attrs import evolve

from rbln_operator import Key
from rbln_operator.kinds import Node, Pod
from rbln_operator.rollout import (
    Canary,
    PodDeletion,
    Ring,
    State,
    UpgradePolicy,
    WaitForCompletion,
    Window,
)
from rbln_operator.rollout._engine.pools import Pools
from rbln_operator.rollout._fleet.census import Census, Entry, Place
from rbln_operator.rollout._fleet.lineup import Lane
from rbln_operator.rollout._fleet.rings import Lookups, RingGates, approves
from rbln_operator.rollout._stages.driver import Lineage
from tests.rollout.sparing import Site
from tests.rollout.test_plan import plan_for, waves
from tests.rollout.world import BROKEN, KEYS, LONG_AGO, LOSSY, with_policy

POOLS = {"staging": "yz", "serving": "bc", "other": "a"}


def ring(name, **rules):
    return Ring(name=name, node_selector={"pool": name}, **rules)


def site_with(staging=(), serving=(), **policy):
    rings = ring("staging", **dict(staging)), ring("serving", after=("staging",), **dict(serving))
    return Site(POOLS, **{"max_parallel_upgrades": 0, "rings": rings, **policy})


def go_down(site, name):
    site.world.put(site.node(name).replace(ready=False))


def test_rings_go_in_order_after_a_soak_and_an_approval_and_nodes_in_none_go_last():
    site = site_with({"soak_seconds": 60}, {"approval": True})
    assert waves(plan_for(site.world).nodes) == {"y": 1, "z": 1, "b": 2, "c": 2, "a": 3}

    site.work("v2")
    site.after(59)
    assert (site.on("v2"), site.waits_for("b")) == ("yz", "ring staging to finish")
    assert (site.rings["staging"].state, site.rings["staging"].done) == ("Soaking", 2)
    site.after(2)
    assert [each.state for each in site.rings.values()] == ["Finished", "AwaitingApproval"]
    assert (site.on("v2"), site.waits_for("a")) == ("yz", "ring serving to finish")

    site.approve("serving")
    site.work()
    assert site.world.order == list("yzbca")


def test_a_ring_without_after_starts_at_once_and_a_node_is_in_the_first_that_selects_it():
    rings = ring("staging", paused=True), Ring(name="all")
    site = Site(POOLS, rings=rings)
    site.work("v2")
    assert (site.on("v2"), site.waits_for("y")) == ("abc", "ring staging to be resumed")


def test_an_approval_holds_for_one_revision_also_for_a_node_that_has_its_slot():
    site = site_with(
        (), {"approval": True}, wait_for_completion=WaitForCompletion(pod_selector="job")
    )
    site.run_job("long", "b")
    site.work("v2")
    site.approve("serving")
    site.work()
    assert (site.on("v2"), site.state("b")) == ("cyz", State.WAIT_FOR_JOBS)

    site.world.set_template(digest="v3")
    site.end_jobs("b")
    site.work()

    assert (site.on("v3"), site.node("b").unschedulable) == ("yz", False)
    assert "approval of v3@" in site.waits_for("b")
    assert "its approval is of 'v2@" in site.waits_for("b")


def test_a_failed_node_needs_the_approval_of_a_new_version_but_waits_for_no_other_ring():
    site = Site({"serving": "a"}, rings=site_with((), {"approval": True}).world["policy"].rings)
    site.work(BROKEN)
    site.approve("serving")
    site.work()
    site.world.add_node("y", pool="staging")

    site.work("v3")
    assert (site.state("a"), site.rings["serving"].state) == (State.FAILED, "AwaitingApproval")
    site.approve("serving")
    site.work()
    assert site.on("v3") == "ay"


@pytest.mark.parametrize(
    ("annotation", "counts"),
    [
        ("3.1@0a1b2c3d", True),
        (" '3.1@0A1B2C3D'\r\n", True),
        ("2.0@ffffffff, 3.1@0a1b2c3d", True),
        ("0a1b2c3d", True),
        ("3.1@0a1b2c3e", False),
        ("3.1", False),
        ("true", False),
        ("", False),
    ],
)
def test_an_approval_is_read_as_people_type_it(annotation, counts):
    assert approves(annotation, "3.1@0a1b2c3d") is counts


@pytest.mark.parametrize(
    ("troubles", "goes_on"),
    [
        ({"y": "down"}, True),
        ({"y": "label"}, True),
        ({"y": "bare"}, True),
        ({"y": "down", "z": "bare"}, False),
    ],
)
def test_skipped_and_not_ready_nodes_hold_no_ring_up_if_another_was_upgraded(troubles, goes_on):
    site = site_with()
    for name, trouble in troubles.items():
        if trouble == "down":
            go_down(site, name)
        elif trouble == "label":
            site.world.edit(name, labels={KEYS.skip: "true"})
        else:
            site.world.add_workload(name, trouble)
    site.work("v2")
    assert site.on("v2") == ("abcz" if goes_on else "")
    assert site.rings["staging"].state == ("Finished" if goes_on else "Blocked")


def test_a_failed_node_holds_its_ring_up_even_when_it_is_not_ready():
    site = site_with()
    site.world.edit("z", labels={KEYS.skip: "true"})
    site.work(BROKEN)
    go_down(site, "y")
    site.work()
    assert (site.on(BROKEN), site.rings["staging"].waits_for) == ("y", "y (failed)")


def test_an_empty_ring_has_finished_but_passes_on_the_wait_for_those_before_it():
    rings = ring("staging", paused=True), ring("none", after=("staging",))
    site = Site(POOLS, rings=(*rings, ring("serving", after=("none",))))
    site.work("v2")
    assert site.on("v2") == ""
    with_policy(site.world, rings=(ring("none"), ring("serving", after=("none",))))
    site.work()
    assert site.world.order[:2] == ["b", "c"]


@pytest.mark.parametrize("limit", [{"max_parallel_upgrades": 1}, {"max_unavailable": "25%"}])
def test_a_rings_limit_binds_its_own_nodes_besides_the_policys(limit):
    rings = ring("serving", **limit), ring("other")
    site = Site({"serving": "abcd", "other": "xyz"}, max_parallel_upgrades=3, rings=rings)
    site.work("v2", but="abcdxyz")
    assert site.most_out == {"a", "x", "y"}
    site.work(but="a")
    assert (site.on("v2"), "of ring serving" in site.waits_for("b")) == ("xyz", True)


def test_a_rings_max_unavailable_counts_its_own_nodes_that_are_down():
    rings = ring("staging", max_unavailable=1), ring("serving", max_unavailable=1)
    site = Site(POOLS, rings=rings)
    go_down(site, "z")
    site.work("v2")
    assert site.on("v2") == "bc"


def test_a_rings_window_binds_only_it_and_a_plan_ends_if_no_two_windows_meet():
    site = site_with((), {"windows": (Window(start="22:00", end="23:00"),)})
    site.work("v2")
    assert site.waits_for("b") == "the next window of ring serving, at 2027-01-15T22:00:00Z"
    assert waves(plan_for(site.world).nodes) == {"b": 1, "c": 1, "a": 2}

    with_policy(site.world, windows=(Window(start="08:00", end="09:00"),))
    assert set(waves(plan_for(site.world).nodes).values()) == {None}


def test_a_rings_procedure_replaces_the_policys_and_is_named_in_a_reason():
    own = {"pod_deletion": PodDeletion(timeout_seconds=5)}
    site = site_with((), own, pod_deletion=PodDeletion(force=True))
    for name in "by":
        site.world.add_workload(name, "bare")
    site.work("v2")
    assert site.on("v2") == "acyz"
    assert "set upgradePolicy.rings[1].podDeletion.force" in KEYS.reason_of(site.node("b")).text


def test_moving_a_node_between_rings_restarts_nothing():
    site = site_with({"soak_seconds": 60})
    pods = dict(site.world[Pod])
    for name, pool in (("a", "staging"), ("y", "serving")):
        site.world.edit(name, labels={"pool": pool})
    site.settle()
    assert (site.world[Pod], site.world.order) == (pods, [])


def test_a_node_that_joins_gets_the_target_and_holds_no_finished_ring_up():
    site = site_with({"soak_seconds": 60}, {"approval": True})
    site.work("v2")
    site.after(61)
    site.world.add_node("d", pool="serving")
    site.world.add_node("x", pool="staging")
    site.work()
    assert (site.on("v2"), site.rings["serving"].state) == ("dxyz", "AwaitingApproval")


def test_a_node_that_joins_stands_for_its_ring_only_after_a_soak_of_its_own():
    site = site_with({"soak_seconds": 60})
    for name in "yz":
        go_down(site, name)
    site.work("v2")
    site.world.add_node("x", pool="staging")
    site.work()
    assert site.on("v2") == "x"
    site.after(61)
    assert site.on("v2") == "abcx"


def test_the_way_back_waits_for_no_order_soak_or_approval(monkeypatch):
    monkeypatch.setattr(Pools, "_last_good_digest", lambda *_: "v1")
    site = site_with({"soak_seconds": 60}, {"approval": True})
    site.work("v2")
    site.approve("serving")
    site.after(61)
    site.world.order.clear()
    with_policy(site.world, max_parallel_upgrades=1)

    site.work("v1")

    assert (site.on("v1"), site.world.order) == ("abcyz", list("abcyz"))


def test_a_lapse_starts_a_rings_soak_over_and_one_that_lasts_fails_it():
    site = site_with({"soak_seconds": 60}, on_failure="Halt")
    site.work("v2")
    site.after(50)
    site.world.remove(site.world.on("y", Pod, "validator")[0])
    site.work(but="y")
    site.work()
    site.after(50)
    assert (site.on("v2"), site.rings["staging"].waits_for) == ("yz", "y (soaking)")

    site.work(LOSSY)
    site.after(601)
    assert KEYS.reason_of(site.node("y")) == ("soak-failed", "it advertises 7 devices, and had 8")
    assert (site.on(LOSSY), site.rings["staging"].state) == ("yz", "Blocked")


def test_a_soaking_node_that_loses_its_driver_is_not_called_done_and_fails_in_time():
    site = site_with({"soak_seconds": 3600}, on_failure="Halt")
    site.work("v2")
    site.world.remove(site.world.on("y", Pod, "driver")[0])
    site.work(but="y")
    assert (site.state("y"), KEYS.reason_of(site.node("y"))) == (State.UNKNOWN, None)

    site.world.now += 600
    site.work(but="y")
    assert KEYS.reason_of(site.node("y")) == ("soak-failed", "it has no driver pod")
    assert site.rings["staging"].waits_for == "y (failed); z (soaking)"


def test_a_canary_frees_its_pool_after_its_own_soak_and_goes_on_soaking_for_its_ring():
    site = site_with({"soak_seconds": 100}, canary=Canary(soak_seconds=10))
    assert [each.node for each in plan_for(site.world).nodes if each.is_canary] == ["y"]
    site.work("v2")
    assert site.on("v2") == "y"
    site.after(11)
    assert site.on("v2") == "yz"
    site.after(90)
    assert (site.on("v2"), site.rings["staging"].waits_for) == ("yz", "z (soaking)")
    site.after(11)
    assert site.on("v2") == "abcyz"


@pytest.mark.parametrize(
    ("staging", "lagging", "what"),
    [
        ({"ours": Place.DONE, "theirs": Place.FAILED}, "", None),
        ({"ours": Place.EXCUSED, "theirs": Place.DONE}, "", "ring staging to finish"),
        ({"theirs": Place.QUEUED}, "", "ring staging to finish"),
        ({"theirs": Place.DONE}, "", None),
        ({"theirs": Place.DONE}, "theirs", "every DaemonSet of theirs to carry its spec"),
        ({"rejecter": Place.DONE}, "", "ring staging to pass 1, which it rolled back"),
        ({"ours": Place.DONE}, "ours", "every DaemonSet of ours to carry its spec"),
    ],
)
def test_a_ring_is_judged_by_the_nodes_of_the_same_driver_if_it_has_any(staging, lagging, what):
    policy = site_with().world["policy"]
    census = Census((driver, Entry("staging", driver, place)) for driver, place in staging.items())
    lookups = Lookups(lambda d: "" if d == lagging else "1@a", {"rejecter": "1", "theirs": "2"}.get)
    gates = RingGates(policy, census, lookups, LONG_AGO)
    wait = gates.closed_to(Lane(Lineage("ours"), ring="serving", is_untried=True))
    assert (wait and wait.what) == what


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"name": "a"}, "name is also that of an earlier ring"),
        ({"after": ("b",)}, "after names 'b', which is no earlier ring"),
        ({"node_selector": {"pool": "a b"}}, "nodeSelector has 'pool': 'a b'"),
        ({"node_selector": {"pool ": "a"}}, "nodeSelector has 'pool ': 'a'"),
        ({"windows": (Window(start="01:00", end="02:00", time_zone="X"),)}, "windows[0].timeZone"),
        ({"pod_deletion": PodDeletion(pod_selector="(")}, "podDeletion.podSelector is not"),
    ],
)
def test_an_invalid_ring_is_named_and_no_node_starts(rules, problem):
    site = Site(POOLS, rings=(Ring(name="a"), evolve(Ring(name="b"), **rules)))
    site.work("v2")
    assert site.world["policy"].problem.startswith(f"upgradePolicy.rings[1].{problem}")
    assert site.world.order == []


def test_only_what_a_ring_gives_is_replaced():
    rings = (Ring(name="a", pod_restart_timeout_seconds=0),)
    policy = UpgradePolicy(rings=rings, pod_deletion=PodDeletion(force=True))
    procedure = policy.procedure_for(Node(Key("", "a")))
    assert (procedure.pod_restart_timeout_seconds, procedure.eviction.force) == (0, True)
