"""The user's own pod decides whether a node returns to service."""

import pytest

from rbln_operator import Key
from rbln_operator.kinds import Container, Node, Pod
from rbln_operator.nodes import Workload
from rbln_operator.rollout import Acceptance, Ring, State
from rbln_operator.rollout._stages.acceptance_pod import AcceptancePod, PodTemplate, acceptance_pod
from tests.rollout.sparing import Site
from tests.rollout.test_plan import plan_for
from tests.rollout.test_workflow import rebooting_node
from tests.rollout.world import KEYS, LONG_AGO, OBSERVER, Operator, with_policy

TEMPLATE = Key("acme", "burn-in")


@pytest.fixture
def site():
    site = Site({"all": "ab"}, acceptance=Acceptance(pod_template="burn-in", timeout_seconds=60))
    site.work("v2")
    yield site
    OBSERVER.pools.dry_runs.keep_only([])


def the_pod(site):
    [pod] = site.world[AcceptancePod].values()
    return pod


def report(site, **status):
    site.world.put(the_pod(site).replace(**status))
    site.work()


def test_a_node_stays_cordoned_until_its_pod_has_passed_and_the_pod_then_goes(site):
    first = the_pod(site)
    assert (site.state("a"), site.node("a").unschedulable) == (State.VALIDATION, True)
    assert site.waits_for("a") == f"its acceptance (pod {first.name} is Running)"
    assert {each.state for each in plan_for(site.world).nodes} == {State.DONE}
    site.world.uncordon("a")
    site.operator.restart()
    site.work()
    assert (the_pod(site), site.node("a").unschedulable) == (first, True)

    site.world.now += 3600  # no operator was there to see it pass
    report(site, has_passed=True)
    assert (site.state("a"), site.node("a").annotations, the_pod(site).node) == (
        State.DONE,
        {},
        "b",
    )


def test_a_failed_pod_stays_until_the_retry_which_runs_another(site):
    report(site, phase="Failed", verdict="container test exited with 1: too slow")
    site.settle()
    failed, reason = the_pod(site), KEYS.reason_of(site.node("a"))
    assert (reason.code, reason.text.endswith("with 1: too slow")) == ("acceptance-failed", True)
    assert KEYS._blame_of(site.node("a")) == "driver"

    site.world.request("a")
    site.work()
    assert (the_pod(site).name != failed.name, site.state("a")) == (True, State.VALIDATION)


@pytest.mark.parametrize(
    ("status", "blame"),
    [
        ({}, "driver"),
        ({"phase": "Pending", "is_scheduled": False}, "cluster"),
        ({"phase": "Pending", "containers": (Container("t", waiting="ErrImagePull"),)}, "registry"),
        ({"phase": "Pending", "containers": (Container("t", waiting="NoSecret"),)}, "cluster"),
        ({"phase": "Failed", "deletion_time": LONG_AGO}, "node"),
        ({"has_passed": True, "deletion_time": LONG_AGO}, "node"),
        ({"phase": "Failed", "verdict": "exited with 143", "deletion_time": LONG_AGO}, "node"),
    ],
)
def test_at_the_timeout_only_a_pod_that_ran_counts_against_the_version(site, status, blame):
    report(site, **status)
    site.after(60)
    assert site.state("a") is State.VALIDATION
    site.settle()
    node = site.node("a")
    assert (KEYS.reason_of(node).code, KEYS._blame_of(node)) == ("acceptance-timeout", blame)


def test_a_driver_that_leaves_no_device_for_the_pod_is_blamed(site):
    site.world.put(site.node("a").replace(extended_resources={}))
    report(site, phase="Pending", is_scheduled=False, trouble="Insufficient chip")
    site.settle()
    assert KEYS.reason_of(site.node("a")).text.endswith("Insufficient chip")
    assert KEYS._blame_of(site.node("a")) == "driver"


@pytest.mark.parametrize("how", [{}, {"verdict": "exited with 137", "is_disrupted": True}])
def test_a_pod_that_was_turned_away_or_preempted_is_made_again(site, how):
    report(site, phase="Failed", creation_time=site.world.clock, **how)
    assert the_pod(site).phase == "Failed"
    site.after(5)
    assert (the_pod(site).phase, site.state("a")) == ("Running", State.VALIDATION)


def test_a_pod_that_has_passed_counts_only_while_the_driver_still_works(site):
    site.world.remove(site.world.on("a", Pod, "validator")[0])
    site.world.put(the_pod(site).replace(has_passed=True))
    site.work(but="a")
    assert "has passed, but the node has no validator pod" in site.waits_for("a")


def test_a_test_that_runs_is_finished_before_a_new_version_comes(site):
    site.work("v3")
    assert site.on("v2") == "a"
    report(site, has_passed=True)
    assert (site.on("v2"), site.state("a"), site.node("a").unschedulable) == (
        "a",
        State.QUEUED,
        False,
    )


def test_a_new_version_is_not_blamed_and_waits_for_the_pod_to_let_go_of_the_device(site):
    first = the_pod(site)
    site.world.put(Workload(first.key, uid=first.uid, node="a", labels=first.labels))
    site.world.put(first.replace(deletion_time=LONG_AGO))
    site.work("v3")
    site.after(61)
    assert (site.on("v2"), site.state("a")) == ("a", State.EVICTION)

    site.end_jobs("a")
    site.world.remove(first)
    site.work()
    assert (site.on("v3"), the_pod(site).name != first.name) == ("a", True)


@pytest.mark.parametrize("change", [{"template": "t2"}, {"digest": "v3"}])
def test_a_driver_that_came_up_while_no_operator_looked_is_not_let_into_service(change):
    rings = Ring(name="none"), Ring(name="all", after=("none",))
    site = Site({"all": "a"}, acceptance=Acceptance(pod_template="burn-in"), rings=rings)
    site.world.set_template(digest="v2")
    site.run_until(lambda: site.state("a") is State.RESTART and site.on("v1") == "")
    for _ in range(5):
        site.world.run_kubelet("a")
    since = len(site.world.past)
    site.world.set_template(**change)
    site.work()
    assert the_pod(site).node == "a"
    assert all(past[Node]["a"].unschedulable for past in site.world.past[since:])


def test_a_command_that_cannot_start_fails_the_node_and_not_the_version(site):
    report(site, phase="Failed", verdict="exited with 128", could_not_start=True)
    assert (site.state("a"), KEYS._blame_of(site.node("a"))) == (State.FAILED, "cluster")


def test_a_pod_that_jobs_leave_no_device_waits_for_them(site):
    site.run_job("late", "a")
    report(site, phase="Pending", is_scheduled=False)
    site.settle()
    assert site.waits_for("a").endswith("to leave its acceptance pod a device")


def test_the_retry_of_a_recovery_that_failed_its_test_is_tested_again():
    world = rebooting_node(acceptance=Acceptance(pod_template="burn-in"))
    world.set_template(digest="v1")
    keys = world.keys
    notes = {keys.cause: "recovery", keys.reason_code: "acceptance-failed", keys.requested: "true"}
    notes |= {keys.attempted_revision: "v1"}
    world.edit("a", labels={keys.state: State.FAILED}, annotations=notes, unschedulable=True)
    for _ in range(5):
        Operator(world).reconcile_all()
    assert keys.holds_slot(world[Node]["a"])


def test_turning_the_rollout_off_and_on_skips_no_test(site):
    with_policy(site.world, auto_upgrade=False)
    site.work()
    assert (site.node("a").unschedulable, site.world[AcceptancePod]) == (False, {})
    with_policy(site.world, auto_upgrade=True)
    site.work()
    assert (the_pod(site).node, site.on("v2")) == ("a", "a")


def test_a_template_that_goes_missing_fails_no_node_and_starts_none(site):
    with_policy(site.world, max_parallel_upgrades=2)
    site.world.remove(the_pod(site))
    OBSERVER.pools.dry_runs.assume(TEMPLATE, "it does not exist")
    site.settle()
    assert (site.state("a"), site.state("b")) == (State.VALIDATION, State.QUEUED)

    OBSERVER.pools.dry_runs.assume(TEMPLATE, "")
    site.work()
    assert [site.state(name) for name in "ab"] == [State.VALIDATION] * 2


def test_the_pod_is_pinned_through_the_scheduler_and_keeps_the_rest_of_its_template():
    spec = {
        "restartPolicy": "Always",
        "nodeName": "other",
        "nodeSelector": {"pool": "other"},
        "affinity": {"podAntiAffinity": {"any": 1}},
        "resourceClaims": [{"name": "npu", "resourceClaimTemplateName": "one"}],
        "activeDeadlineSeconds": 30,
        "containers": [{"name": "test", "env": [{"name": "OWN", "value": "1"}]}],
    }
    template = PodTemplate(TEMPLATE, template={"metadata": {"labels": {"a": "b"}}, "spec": spec})
    node = Node(Key("", "n1"), uid="1")
    made = acceptance_pod(template, "x", node, label="test", version="$(OWN)", seconds=60)

    pod, given = AcceptancePod.from_manifest(made), made["spec"]
    assert (pod.node, pod.is_scheduled, pod.node_selector) == ("n1", False, {})
    assert (pod.key, pod.labels) == (Key("acme", "x"), {"a": "b", "test": "true"})
    assert pod.containers[0].env == {"WANTED_DRIVER_VERSION": "$$(OWN)", "OWN": "1"}
    assert (given["restartPolicy"], given["activeDeadlineSeconds"]) == ("Never", 30)
    assert given["resourceClaims"] == spec["resourceClaims"]
    assert given["affinity"]["podAntiAffinity"] == {"any": 1}


@pytest.mark.parametrize(
    ("phase", "which", "end", "verdict"),
    [
        ("Running", "container", {"exitCode": 2, "message": "a\r\n b\n"}, "exited with 2: a b"),
        ("Failed", "container", {"exitCode": 137, "reason": "OOMKilled"}, "with 137: OOMKilled"),
        ("Failed", "container", {"exitCode": 137, "reason": "ContainerStatusUnknown"}, ""),
        ("Failed", "container", {"exitCode": 255, "reason": "Unknown"}, ""),
        ("Failed", "initContainer", {"exitCode": 1}, "container t exited with 1"),
        ("Succeeded", "initContainer", {"exitCode": 143}, ""),
    ],
)
def test_only_a_container_that_ran_and_failed_gives_a_verdict(phase, which, end, verdict):
    status = {"phase": phase, f"{which}Statuses": [{"name": "t", "state": {"terminated": end}}]}
    pod = AcceptancePod.from_manifest({"metadata": {"name": "x"}, "spec": {}, "status": status})
    assert (pod.verdict.endswith(verdict), bool(pod.verdict)) == (True, bool(verdict))


def test_a_sidecar_that_a_webhook_added_is_not_waited_for():
    template = PodTemplate(TEMPLATE, template={"spec": {"containers": [{"name": "test"}]}})
    made = acceptance_pod(template, "x", Node(Key("", "n1"), uid="1"), label="test")

    def has_passed(**states):
        statuses = [{"name": name, "state": state} for name, state in states.items()]
        status = {"phase": "Running", "containerStatuses": statuses}
        return AcceptancePod.from_manifest(made | {"status": status}).has_passed

    running, ended = {"running": {}}, {"terminated": {"exitCode": 0}}
    assert has_passed(test=ended, proxy=running)
    assert not has_passed(test=running, proxy=ended)


def test_a_pod_that_its_deadline_stops_has_failed_whatever_its_exit_code():
    ended = {"name": "t", "state": {"terminated": {"exitCode": 0}}}
    status = {"phase": "Failed", "reason": "DeadlineExceeded", "message": "too long"}
    status["containerStatuses"] = [ended]
    pod = AcceptancePod.from_manifest({"metadata": {"name": "x"}, "spec": {}, "status": status})
    assert (pod.has_passed, pod.verdict) == (False, "container t exited with 0: too long")
