"""The nodes of one job go together."""

import random

import pytest

from rbln_operator.nodes import Workload
from rbln_operator.rollout import Acceptance, Canary, Ring, State, WaitForCompletion
from rbln_operator.rollout._fleet import lineup
from rbln_operator.rollout._fleet.lineup import Candidate, Lane, Lineup
from tests.rollout.sparing import Site
from tests.rollout.test_plan import plan_for
from tests.rollout.world import BROKEN, KEYS, with_policy


def site_with(nodes, limit, *jobs, **policy):
    site = Site({"all": nodes}, max_parallel_upgrades=limit, gang_labels=("job",), **policy)
    for names in jobs:
        site.run_job(names, names)
    return site


def planned(site):
    """The waves, once the rollout has been seen to take the nodes in the plan's order."""
    result, found = plan_for(site.world), {}
    site.settle("v2")
    for each in (each for each in result.nodes if each.wave):
        found[each.wave] = found.get(each.wave, "") + each.node
    assert "".join(found.values()) == "".join(site.world.order)
    return list(found.values()), sorted(result.restarts.values())


@pytest.mark.parametrize(
    ("nodes", "limit", "jobs", "waves", "restarts"),
    [
        ("abcdefgh", 4, ["aceg", "bdfh"], ["aceg", "bdfh"], [1, 1]),
        # Jobs that share a node are joined, and the larger set goes first.
        ("abcde", 3, ["ab", "ce", "de"], ["ced", "ab"], [1, 1, 1]),
        # A set that is too large goes in whole waves, and no other passes it.
        ("abcdefg", 2, ["bcdef", "ag"], ["bc", "de", "f", "ag"], [1, 3]),
        # Idle nodes lose nothing. Busy ones would fill each slot as it comes free.
        ("abcdef", 3, ["a", "b", "def"], ["c", "def", "ab"], [1, 1, 1]),
    ],
)
def test_the_waves_are_whole_gangs(nodes, limit, jobs, waves, restarts):
    assert planned(site_with(nodes, limit, *jobs)) == (waves, restarts)


def test_the_same_value_in_another_namespace_or_on_a_pod_without_a_device_is_another_job():
    site = site_with("abcd", 2)
    site.run_job("x", "ac")
    site.run_job("x", "b", namespace="other")
    site.world.add_workload("d", "bystander", job="x")
    assert planned(site) == (["d", "ac", "b"], [1, 1])


def test_the_rest_of_a_gang_keeps_its_turn_when_its_pods_are_gone_and_the_operator_restarts():
    site = site_with("abcdef", 2, "cdef", "ab")
    site.work("v2", but="cd")
    site.end_jobs("ef")
    site.run_job("new", "aef")
    site.end_jobs("ef")
    site.world.add_workload("e", "job")
    site.operator.restart()
    site.settle()
    assert "".join(site.world.order) == "cdefab"
    assert not any(site.node(name).annotations for name in "abcdef")


def test_no_pod_of_a_gang_goes_before_all_of_its_nodes_are_cordoned():
    site = site_with("ab", 2, "ab", pre_pull_image=True)
    site.work("v2", but="b")
    assert (site.state("a"), site.state("b")) == (State.WAIT_FOR_JOBS, State.CORDON)
    assert site.waits_for("a") == "the other nodes of its gang to be cordoned (b)"
    assert not any(pod.terminating for pod in site.world[Workload].values())


def test_a_gang_waits_for_slots_that_are_coming_free_and_says_so():
    site = site_with("abcde", 3, "bcd", "e")
    site.work("v2", but="a")
    assert site.waits_for("b") == "slots for its gang (b, c, d)"
    assert site.waits_for("e") == "the gang on b, c, d to go first"


def test_a_gang_waits_for_no_slot_that_a_long_job_holds():
    site = site_with("abcd", 3, wait_for_completion=WaitForCompletion(pod_selector="job=long"))
    site.run_job("long", "a")
    for name in "bcd":
        site.world.edit(name, labels={KEYS.skip: "true"})
    site.work("v2")
    site.run_job("x", "bcd")
    for name in "bcd":
        site.world.edit(name, labels={KEYS.skip: None})
    site.work()
    assert (site.on("v2"), site.state("a")) == ("bcd", State.WAIT_FOR_JOBS)


def test_a_gang_waits_half_an_hour_at_most_for_a_node_that_has_no_timeout():
    site = site_with("abcd", 3, "bcd", acceptance=Acceptance(pod_template="x", timeout_seconds=0))
    site.work("v2")
    site.after(1799)
    assert site.world.order == ["a"]
    site.after(1)
    assert site.world.order == ["a", "b", "c"]


def test_a_deferred_job_keeps_all_its_nodes_until_the_last_ones_time_is_up():
    waiting = WaitForCompletion(pod_selector="job", mode="Defer", timeout_seconds=100)
    site = site_with("ab", 2, "ab", wait_for_completion=waiting)
    site.work("v2")
    site.world.edit("b", annotations={KEYS.queue_clock: str(site.world.now + 2)})
    site.after(101)
    assert site.waits_for("a") == "default/ab (job), which defers another node"
    assert site.world.order == []
    site.after(2)
    assert site.most_out == {"a", "b"}


def test_a_gang_that_its_rings_failed_node_blocks_holds_up_no_other_ring():
    rings = (
        Ring(name="one", node_selector={"pool": "one"}, max_parallel_upgrades=1),
        Ring(name="all"),
    )
    site = Site(
        {"one": "abc", "two": "x"}, max_parallel_upgrades=2, gang_labels=("job",), rings=rings
    )
    site.run_job("x", "bc")
    site.run_job("y", "x")
    site.work(BROKEN)
    assert site.world.order == ["a", "x"]


def test_a_node_that_cannot_start_holds_its_gang_up_no_more_than_any_other():
    site = site_with("abc", 3, "abc")
    site.world.edit("b", labels={KEYS.skip: "true"})
    assert planned(site)[0] == ["ac"]


def test_zones_win_over_a_gang():
    assert planned(site_with("abcd", 4, "abcd", topology_key="zone")) == (["bd", "ac"], [2])


@pytest.mark.parametrize(("jobs", "waves"), [(["ab", "c"], ["c", "ab"]), (["abc"], ["a", "bc"])])
def test_a_canary_splits_a_gang_only_if_there_is_no_lone_node(jobs, waves):
    assert planned(site_with("abc", 3, *jobs, canary=Canary(soak_seconds=5)))[0] == waves


def test_an_invalid_gang_label_is_named():
    site = site_with("a", 1)
    with_policy(site.world, gang_labels=("job=x",))
    assert site.world["policy"].problem.startswith("upgradePolicy.gangLabels has 'job=x'")


def a_candidate(dice, name):
    jobs = tuple(sorted(dice.sample("uvwxyz", dice.choice([0, 1, 1, 2]))))
    turn = dice.choice(["", "", "", "turn"])
    return Candidate(name, Lane(ring=dice.choice("rs")), len(jobs), jobs, turn)


@pytest.mark.parametrize("seed", range(20))
def test_a_lineup_that_is_kept_up_to_date_equals_one_that_is_made_anew(seed):
    dice, kept = random.Random(seed), Lineup()
    for _ in range(60):
        name = dice.choice("abcdefgh")
        kept.put(a_candidate(dice, name)) if dice.random() < 0.6 else kept.drop(name)
        if dice.random() < 0.5:
            assert kept.rows == Lineup(kept.candidates.values()).rows


def test_a_change_to_one_node_places_only_its_own_gang(monkeypatch):
    kept, placed = Lineup(Candidate(f"n{i}", jobs=(f"job{i // 4}",)) for i in range(400)), []
    assert sum(map(len, kept.rows.values())) == 100
    monkeypatch.setattr(lineup, "insort", lambda row, party: placed.append(party.nodes))
    kept.put(Candidate("n0", jobs=("job0",)))
    kept.drop("n5")
    assert kept.rows
    assert placed == [("n4", "n6", "n7")]
