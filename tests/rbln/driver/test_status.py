"""The Ready condition and its events, as pure decisions."""

from random import Random

from attrs import evolve

from rbln_controllers.rbln import names
from rbln_controllers.rbln.api.driver import DriverSpec, DriverStatus
from rbln_controllers.rbln.driver.instance import Instance, Problem
from rbln_controllers.rbln.driver.status import (
    Nodes,
    PoolReport,
    Readiness,
    Snapshot,
    judge,
    may_wait,
    news,
    next_status,
    smd_status,
)
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import find_condition

DRIVERS = DaemonSet(Key("ns", "d-pool"), desired=2, ready=2)
SMD = DaemonSet(Key("ns", "d-smd"), desired=2, ready=2, annotations={names.VERSION: "2"})
POOL = PoolReport(name="d-pool", nodes=2, image="r/driver:2")
INSTANCE = Instance(
    Key("", "d"),
    generation=1,
    spec=DriverSpec(version="2"),
    status=DriverStatus(smd=smd_status(SMD)),
)
WELL = Snapshot(instance=INSTANCE, pools=[POOL], daemon_sets={"d-pool": DRIVERS}, smd=SMD, owned=2)

TROUBLES = {
    "MissingClusterPolicy": {"has_policy": False},
    "InvalidSpec": {"instance": INSTANCE.replace(problem=Problem("InvalidSpec", "why"))},
    "Error": {"failure": "refused"},
    "DriverFamilyLabelMissing": {"without_family": Nodes(1, ["n"])},
    "DriverImageNotFound": {"pools": [evolve(POOL, missing=True)]},
    "DriverPoolNotReady": {"daemon_sets": {"d-pool": DRIVERS.replace(unavailable=1)}},
    "SmdNotReady": {"smd": SMD.replace(ready=1)},
    "ConflictingNodeSelector": {"tied": Nodes(1, ["n"])},
}


def test_the_first_trouble_is_the_reason():
    for seed in range(500):
        random = Random(seed)
        present = [reason for reason in TROUBLES if random.random() < 0.25]
        seen = evolve(WELL, **{k: v for reason in present for k, v in TROUBLES[reason].items()})
        assert judge(seen).reason == [*present, "AllDriverPoolsReady"][0], seed


def test_ready_pods_are_not_enough_until_everything_reflects_the_spec():
    for lag in (
        {"pools": [evolve(POOL, waiting="the registry is being asked")]},
        {"daemon_sets": {"d-pool": DRIVERS.replace(generation=2, observed_generation=1)}},
        {"smd": SMD.replace(annotations={names.VERSION: "1"})},
        {"smd": SMD.replace(generation=2, observed_generation=1)},
        {"instance": INSTANCE.replace(status=DriverStatus())},
        {"unrouted": "n"},
    ):
        verdict = judge(evolve(WELL, **lag))
        assert verdict.reason in ("DriverPoolNotReady", "SmdNotReady"), lag
        assert verdict.passing, lag
    assert judge(evolve(WELL, smd=None)) == (
        "SmdNotReady",
        "DaemonSet d-smd is being created",
        False,
    )
    assert "No node is eligible" in judge(evolve(WELL, smd=SMD.replace(desired=0))).message


def test_a_restart_does_not_forget_a_missing_image_while_it_asks_again():
    stored = next_status(WELL, Readiness("DriverImageNotFound"), "ns")
    asking = evolve(POOL, checking=True, waiting="the registry is being asked")
    seen = evolve(WELL, instance=INSTANCE.replace(status=stored), pools=[asking], daemon_sets={})
    assert may_wait(seen, judge(seen))
    assert not may_wait(seen, Readiness("Error"))


def test_messages_stay_short_on_any_fleet():
    many = [f"item-{number}" for number in range(5000)]
    missing = [evolve(POOL, name=name, missing=True) for name in many]
    both = judge(evolve(WELL, pools=missing, without_family=Nodes(5000, many[:5]))).message
    assert "5000 nodes (item-0, item-1, item-2, item-3, item-4 and 4995 more)" in both
    assert "item-2 needs r/driver:2 and 4997 more" in both
    assert len(judge(evolve(WELL, pools=[evolve(POOL, name=n) for n in many])).message) < 1000
    assert len(judge(evolve(WELL, failure="x" * 50_000)).message) == 1000


def test_each_event_follows_its_rule_through_any_history():
    warnings = {
        "InvalidSpec",
        "ConflictingNodeSelector",
        "DriverImageNotFound",
        "DriverFamilyLabelMissing",
    }
    for seed in range(200):
        random, instance, history, error = Random(seed), INSTANCE, [("", 0)], None
        for step in range(40):
            instance = instance.replace(generation=instance.generation + (random.random() < 0.15))
            reason = random.choice([*TROUBLES, "AllDriverPoolsReady"])
            now = reason, instance.generation
            new = next_status(evolve(WELL, instance=instance), Readiness(reason, f"{step}"), "ns")

            expected = None
            if reason in warnings and now not in history:
                expected = reason, f"{step}"
            elif reason == "AllDriverPoolsReady" and history[-1][0] != reason:
                expected = "DriverReady", f"{step}"
            elif reason == "Error" and history[-1] != now:
                expected = "DriverInstallFailed", f"{step}"
            assert news(instance.status, new) == expected, seed

            error = {"Error": "True", "AllDriverPoolsReady": "False"}.get(reason, error)
            assert getattr(find_condition(new.conditions, "Error"), "status", None) == error, seed
            assert (new.state == "ready") == (reason == "AllDriverPoolsReady"), seed
            history.append(now)
            instance = instance.replace(status=new)
