"""What is rendered, and what counts as good: the pure decision, against a model of the nodes."""

from random import Random

import pytest
from attrs import evolve

from rbln_controllers.rbln.api.driver import (
    DriverRevisions,
    DriverSpec,
    DriverStatus,
    ManagerSpec,
    RBLNDriver,
)
from rbln_controllers.rbln.driver.kind import RblnDrivers
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.promises import check_rollback
from rbln_operator import Key
from rbln_operator.kinds import EnvVar, Toleration
from rbln_operator.kube import decode, encode
from rbln_operator.rollout import Failure, Revisions
from rbln_operator.rollout._fleet.revisions import Evidence, next_revisions
from rbln_operator.testing import Happening
from tests.rbln.test_promise_checks import node

KIND = RblnDrivers(Installation(namespace=""))


class World:
    """Three nodes on version 1. Each method is one request, so a crash may follow any of them."""

    def __init__(self):
        self.driver = RBLNDriver(Key("", "d"), spec=DriverSpec(version="1"))
        self.rolls_back, self.requested = True, False
        self.template = "1"
        self.running = dict.fromkeys("abc", "1")
        self.failed = {}
        self.settle()

    @property
    def stored(self):
        return self.driver.status.revisions if self.driver.status else Revisions()

    def evidence(self, inputs):
        driver = KIND.with_inputs(self.driver, inputs)
        inputs = driver.spec
        failed = [name for name, version in self.failed.items() if version == inputs.version]
        serving = list(self.running.values()).count(inputs.version)
        failure = Failure(node=failed[0], step="soak", reason="it broke") if failed else None
        return Evidence(
            KIND.fingerprint(driver), failure, serving > 0, serving == len(self.running)
        )

    def decision(self):
        return next_revisions(
            self.stored,
            KIND.inputs_of(self.driver),
            self.driver.spec.version,
            self.evidence,
            rolls_back=self.rolls_back,
            retry_requested=self.requested,
        )

    def store(self):
        status = DriverStatus(revisions=decode(encode(self.decision()), DriverRevisions))
        self.driver = self.driver.replace(status=status)

    def settle(self, requests=3):
        """One reconcile, of which only the first few requests may get through."""
        self.store()
        if requests > 1:
            self.requested = False
        if requests > 2:
            self.template = KIND.in_force(self.driver).spec.version

    def edit(self, **spec):
        self.driver = self.driver.replace(spec=evolve(self.driver.spec, **spec))

    def upgrade(self, name, *, fails=False):
        if self.template not in (self.running[name], self.failed.get(name)):
            self.running[name] = None if fails else self.template
            self.failed.pop(name, None)
            self.failed |= {name: self.template} if fails else {}

    def attempt(self, version, *, on="", fails_on=""):
        self.edit(version=version)
        self.settle()
        for name in on + fails_on:
            self.upgrade(name, fails=name in fails_on)
        self.settle()


@pytest.mark.parametrize("seed", range(60))
def test_it_never_flips_back_and_forth_and_returns_only_to_what_has_served(seed):
    random, world = Random(seed), World()
    broken = {(v, n) for v in "1234" for n in "abc" if random.random() < 0.3}
    has_served, has_failed = {"1"}, set()
    asked = returns = 0
    for _ in range(150):
        before, template = world.stored, world.template
        match random.choices(["edit", "retry", "switch", "node", "pass"], [2, 1, 1, 10, 10])[0]:
            case "edit":
                world.edit(version=random.choice("1234"))
                asked = 1
            case "retry":
                world.requested, asked = True, 1
            case "switch":
                world.rolls_back = not world.rolls_back
            case "node":
                name = random.choice("abc")
                world.upgrade(name, fails=(world.template, name) in broken)
                has_served |= set(world.running.values())
            case "pass":
                spec, was_rejected = world.driver.spec, KIND.rejection(world.driver)
                was_requested = world.requested
                world.settle(requests := random.randint(1, 3))
                now, rejected = world.stored, KIND.rejection(world.driver)
                good, failure = now.last_good.version, world.evidence(spec).failure

                assert good in has_served
                if set(world.running.values()) == {good} and not rejected:
                    has_failed.discard(good)
                assert good == before.last_good.version or good not in has_failed
                if failure and good != spec.version:
                    has_failed.add(spec.version)
                    assert rejected or not world.rolls_back
                if rejected and not was_rejected:
                    assert failure
                    assert world.rolls_back
                    assert good != spec.version
                if was_rejected and not rejected:
                    assert was_rejected.retrying
                    assert not failure
                    assert not was_requested
                if was_rejected and was_requested:
                    assert rejected.retrying
                if was_rejected and not (was_requested or was_rejected.retrying):
                    assert now == before
                if requests == 3 and world.template != template:
                    # Unasked, the template only ever goes back, and only once.
                    returns = returns + 1 if rejected and not asked else 0
                    assert returns <= 1
                    assert asked or rejected
                    asked = asked and bool(rejected and rejected.retrying)


def test_a_half_rolled_out_version_that_never_failed_is_what_the_next_returns_to():
    world = World()
    world.attempt("2", on="a")
    world.attempt("3", fails_on="b")
    assert (world.template, world.stored.rejected.version) == ("2", "3")


def test_a_version_that_failed_anywhere_or_served_nowhere_is_not():
    world = World()
    world.rolls_back = False
    world.attempt("2", on="a", fails_on="b")
    world.attempt("3")
    world.rolls_back = True
    world.attempt("4", fails_on="b")
    assert world.template == "1"


def test_when_the_last_good_version_fails_too_nothing_more_changes():
    world = World()
    world.attempt("2", fails_on="a")
    stored = world.stored
    world.upgrade("a", fails=True)
    world.settle()
    assert (world.template, world.stored) == ("1", stored)


def test_a_finished_rollout_is_not_undone_by_a_later_failure():
    world = World()
    world.attempt("2", on="abc")
    world.running["a"], world.failed["a"] = None, "2"
    world.settle()
    assert (world.template, world.stored.rejected) == ("2", None)


def test_a_retry_waits_for_the_old_failure_to_be_cleared_and_can_make_the_version_good():
    world = World()
    world.attempt("2", fails_on="a")
    world.requested = True
    world.settle()
    world.settle()
    assert world.template == "1"

    world.upgrade("a")
    world.attempt("2", on="abc")
    assert (world.stored.last_good.version, world.stored.failed) == ("2", ())


def test_only_an_edit_of_what_the_driver_loads_ends_a_rejection():
    world = World()
    world.edit(image_pull_secrets=("old",))
    world.settle()
    world.edit(manager=ManagerSpec(version="broken"), image_pull_secrets=("new",))
    world.attempt("2", fails_on="a")

    world.edit(tolerations=(Toleration(key="npu"),))
    world.settle()
    spec = KIND.in_force(world.driver).spec
    assert (spec.version, spec.manager) == ("1", ManagerSpec())
    assert (spec.tolerations[0].key, spec.image_pull_secrets) == ("npu", ("old", "new"))

    world.edit(env=(EnvVar("FIX", "1"),))
    assert KIND.in_force(world.driver) == world.driver


def record(**versions):
    """Of nodes that are in service, and have had driver pods of these versions."""
    for name, had in versions.items():
        yield node("FOUND", name)
        for number, version in enumerate(had):
            labels = {"app.kubernetes.io/component": "rbln-driver"}
            spec = {"nodeName": name, "containers": [{"image": f"driver:{version}-kernel"}]}
            metadata = {"name": "driver", "uid": f"{name}{number}", "labels": labels}
            yield Happening("Pod", "ADDED", {"metadata": metadata, "spec": spec, "status": {}})


@pytest.mark.parametrize(
    ("happenings", "complaint"),
    [
        ([*record(a="121", b="121")], "2 reached 2 nodes"),
        ([*record(a="1", b="1")], "2 reached 0 nodes"),
        ([*record(a="12", b="1")], "a ran the drivers"),
        ([*record(a="12121", b="1")], "a ran the drivers"),
        ([*record(a="121", b="11")], "b ran the drivers"),
        ([*record(a="121"), node("MODIFIED", "a", "upgrade-failed")], "left in upgrade-failed"),
        (
            [
                *record(a="121", b="1"),
                node("MODIFIED", "b", cordoned=True),
                node("MODIFIED", "b", "upgrade-required"),
                node("MODIFIED", "b"),
            ],
            "b was cordoned for nothing",
        ),
    ],
)
def test_the_check_catches_a_rollback_that_went_wrong(happenings, complaint):
    [violation] = check_rollback(happenings, cost=1, namespace="ns", good="1", bad="2").violations
    assert complaint in violation
