"""What a node does while it is queued: it stays in service for its jobs, and repels new ones."""

import pytest

from rbln_operator.kinds import Node, Taint
from rbln_operator.nodes import Workload
from rbln_operator.rollout import State, WaitForCompletion
from tests.rollout.sparing import Site
from tests.rollout.test_plan import plan_for, waves
from tests.rollout.world import BROKEN, KEYS, with_policy

THEIRS = Taint(key="dedicated", effect="PreferNoSchedule", time_added="2026-01-01T00:00:00Z")


def deferring(timeout=0, **policy):
    waiting = WaitForCompletion(pod_selector="job=long", mode="Defer", timeout_seconds=timeout)
    return Site({"all": "abc"}, wait_for_completion=waiting, **policy)


def was_cordoned(site, name):
    return any(name in past[Node] and past[Node][name].unschedulable for past in site.world.past)


def test_a_node_with_a_job_stays_in_service_without_a_slot_until_the_job_ends():
    site = deferring()
    site.run_job("long", "a")
    forecasts = plan_for(site.world).nodes
    assert waves(forecasts) == {"b": 1, "c": 2, "a": 3}
    assert (len(forecasts[-1].awaited), forecasts[-1].evicted) == (1, [])

    site.settle("v2")
    assert (site.on("v2"), was_cordoned(site, "a")) == ("bc", False)
    assert site.waits_for("a").endswith("to finish, in service meanwhile")

    site.end_jobs("a")
    site.work()
    assert (site.on("v2"), site.world.evicted) == ("abc", set())


@pytest.mark.parametrize(
    "state", [State.CORDON, State.WAIT_FOR_JOBS, State.EVICTION, State.RESTART]
)
def test_a_node_on_which_a_job_has_landed_is_given_back(state):
    site = deferring()
    site.world.set_template(digest="v2")
    site.run_until(lambda: site.state("a") is state)
    site.run_job("long", "a")
    site.settle()
    assert (site.state("a"), site.node("a").unschedulable) == (State.QUEUED, False)
    assert (site.on("v2"), site.world.evicted) == ("bc", set())


def test_the_timeout_counts_all_its_time_in_the_queue_and_then_the_job_is_evicted():
    site = deferring(100)
    site.run_job("long", "a")
    site.work("v2")
    site.after(60)
    site.end_jobs("a")
    site.run_until(lambda: site.state("a") is State.WAIT_FOR_JOBS)
    site.run_job("long", "a")
    site.after(40)
    assert site.on("v2") == "bc"

    site.after(1)
    assert (site.on("v2"), site.world[Workload], site.node("a").annotations) == ("abc", {}, {})


def test_a_failed_node_that_was_given_a_job_stays_failed_until_that_ends():
    site = deferring()
    site.work(BROKEN)
    site.world.uncordon("a")
    site.run_job("long", "a")
    site.work("v3")
    assert (site.state("a"), site.world.evicted) == (State.FAILED, set())


def steered(site):
    return "".join(name for name in "abc" if KEYS.steering_taint in site.node(name).taints)


def test_queued_nodes_have_the_taint_by_writes_that_are_made_anyway():
    writes = []
    for steers in (False, True):
        site = Site({"all": "abc"}, steer_workloads=steers)
        site.world.put(site.node("b").replace(taints=(THEIRS,)))
        site.work("v2", but="a")
        assert steered(site) == ("bc" if steers else "")
        site.work()
        assert [site.node(name).taints for name in "abc"] == [(), (THEIRS,), ()]
        writes.append(len(site.world.past))
    assert writes[0] == writes[1]


@pytest.mark.parametrize(
    "event",
    [
        lambda site: site.world.set_template(digest="v1"),
        lambda site: site.world.edit("a", labels={KEYS.skip: "true"}),
        lambda site: site.world.edit("a", labels={"unmanaged": ""}),
        lambda site: with_policy(site.world, steer_workloads=False),
        lambda site: with_policy(site.world, auto_upgrade=False),
        lambda site: (site.world.add_workload("a", "bare"), with_policy(site.world, paused=False)),
    ],
)
def test_the_taint_goes_when_the_node_leaves_the_queue(event):
    site = Site({"all": "abc"}, steer_workloads=True, paused=True)
    site.work("v2")
    assert steered(site) == "abc"
    assert KEYS.cleaning(site.node("a")).applied_to(site.node("a")).taints == ()
    event(site)
    site.work()
    assert site.node("a").taints == ()
