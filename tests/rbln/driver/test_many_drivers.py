"""What one RBLNDriver or node costs does not depend on how many RBLNDrivers there are."""

import cProfile
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.api.driver import DriverSpec, DriverStatus, PoolStatus
from rbln_controllers.rbln.driver import fleet, manifests
from rbln_controllers.rbln.driver.instance import Instance, driver_sets, instances_of
from rbln_controllers.rbln.driver.objects import MOST_OWNERS, Shared, view_of
from rbln_controllers.rbln.driver.routing import choose_owner
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.simulation import policy_manifest
from rbln_controllers.rbln.stored import StoredPolicy, active_policy
from rbln_operator import Key
from rbln_operator.kinds import DaemonSet, EnvVar, Node
from rbln_operator.kube import encode
from rbln_operator.kube._codec import patch_between
from tests.drafts import draft_of
from tests.rbln.driver.test_routing import UBUNTU

INSTALLATION = Installation(namespace="ns")
POLICY = StoredPolicy.from_manifest(policy_manifest(SimpleNamespace(host="r.example")))
NODE = Node(Key("", "n"), labels={names.DEPLOY_DRIVER: "true", "rack": "0", **UBUNTU.labels})


def calls(work):
    """Of functions, on a second run, when indexes are built."""
    work()
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def driver(number):
    spec = DriverSpec(version="1", node_selector={"rack": str(number)})
    return Instance(Key("", f"d{number}"), uid=f"uid-{number}", spec=spec)


def daemon_set(number):
    labels = {names.COMPONENT: names.DRIVER, names.INSTANCE: f"d{number}"}
    return DaemonSet(Key("ns", f"d{number}-pool"), labels=labels)


def cache_with(count):
    return draft_of(POLICY, NODE, *map(driver, range(count)), *map(daemon_set, range(count)))


@pytest.mark.parametrize(
    ("work", "answer"),
    [
        (lambda c: fleet.route_of(NODE, c, INSTALLATION, in_gap=False).placement.owner, "d0"),
        (lambda c: list(instances_of(daemon_set(0), c)), [Key("", "d0")]),
        (lambda c: driver_sets(c, INSTALLATION, "d0"), [daemon_set(0)]),
    ],
)
def test_an_event_costs_the_same_beside_a_thousand_drivers(work, answer):
    few, many = cache_with(2), cache_with(1000)
    assert work(few) == work(many) == answer
    assert calls(lambda: work(many)) == calls(lambda: work(few))


def test_finding_the_active_policy_makes_no_call_for_each_of_the_others():
    def cost(count):
        gone = POLICY.replace(key=Key("", "a"), deletion_time=datetime.now(UTC))
        others = (POLICY.replace(key=Key("", f"z{number}")) for number in range(count))
        cache = draft_of(gone, *others, POLICY)
        assert active_policy(cache) is POLICY
        return calls(lambda: active_policy(cache))

    assert cost(1000) == cost(1)


def test_a_tie_costs_no_more_than_its_size():
    def cost(count):
        labels = {f"k{number}": "v" for number in range(count)}
        selectors = {key: {key: "v"} for key in labels} | {f"all-{key}": {} for key in labels}
        assert choose_owner(labels, selectors, "") == ("", tuple(sorted(labels)))
        return calls(lambda: choose_owner(labels, selectors, ""))

    assert cost(400) < 5 * cost(100)


async def test_shared_objects_are_rendered_once_for_all_and_owned_first_by_drivers_that_run():
    cache, applied, wanted = cache_with(300), [], manifests.shared(INSTALLATION)
    pools = (PoolStatus(name="pool", desired=1, ready=1, state="ready"),)
    cache.put(driver(299).replace(status=DriverStatus(node_pools=pools)))

    async def apply(manifest):
        applied.append(manifest)

    shared, ctx = Shared(map(view_of, wanted)), SimpleNamespace(cache=cache, apply=apply)
    for number in range(300):
        await shared.keep(ctx, driver(number), wanted)
    assert len(applied) == len(wanted)
    owners = [each["name"] for each in applied[0]["metadata"]["ownerReferences"]]
    assert len(owners) == MOST_OWNERS
    assert "d299" in owners


def test_a_status_write_costs_the_same_with_a_long_env():
    def cost(count):
        inputs = {"registry": "r", "image": "i", "version": "1", "imagePullPolicy": "Never"}
        inputs["env"] = encode([EnvVar(f"V{number}") for number in range(count)])
        status = {"revisions": {"lastGood": inputs}, "readyNodes": 1}
        raw = {"metadata": {"name": "d"}, "spec": inputs, "status": status}
        later = {**raw, "status": {**status, "readyNodes": 2}}

        def write():
            old, new = map(Instance.from_manifest, (raw, later))
            assert len(new.spec.env) == len(new.status.revisions.last_good.env) == count
            assert patch_between(old.status, new.status) == {"readyNodes": 2}

        return calls(write)

    assert cost(10_000) == cost(1)
