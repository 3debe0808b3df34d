"""Routing and the naming of pools, as pure decisions."""

import re
from random import Random

import pytest
from attrs import evolve

from rbln_controllers.rbln import names, placement
from rbln_controllers.rbln.api.driver import DriverSpec
from rbln_controllers.rbln.driver.pools import Platform, Pool, driver_image, pool_for
from rbln_controllers.rbln.driver.router import Gaps
from rbln_controllers.rbln.driver.routing import Route, Rules, choose_owner, route
from rbln_controllers.rbln.placement import Placement
from rbln_operator import Key
from rbln_operator.kinds import Node, Pod

UBUNTU = Platform("atom", "ubuntu", "22.04", "5.15.0-100-generic")
RHEL = Platform("rebel100", "rhel", "9.6", "5.14.0-570.12.1.el9_6.x86_64")
POD = Pod(Key("rbln-system", "driver"))
SEEDS = range(1500)


def written(node, to):
    patch = (to.patch(node) or {"metadata": {"labels": {}, "annotations": {}}})["metadata"]
    merged = {part: {**getattr(node, part), **patch[part]} for part in patch}
    return node.replace(**{p: {k: v for k, v in m.items() if v} for p, m in merged.items()})


def some_labels(random):
    return {key: random.choice("xy") for key in "abc" if random.random() < 0.5}


def some_rules(random):
    selectors = {name: some_labels(random) for name in "pqrs" if random.random() < 0.8}
    return Rules(selectors=selectors, rds=random.random() < 0.5, auto_upgrade=random.random() < 0.5)


def placed_node(random):
    """A node that routing has given a pool, under some earlier rules."""
    while True:
        labels = {names.DEPLOY_DRIVER: "true", **UBUNTU.labels, **some_labels(random)}
        labels[names.RDS_PRESENT] = random.choice(["true", "false"])
        node = Node(Key("", "n"), labels=labels)
        node = written(node, route(node, None, some_rules(random)))
        if names.POOL in node.labels:
            return node


@pytest.mark.parametrize(
    ("selectors", "current", "expected"),
    [
        ({"p": {"f": "atom", "env": "canary"}, "q": {"f": "atom"}, "r": {}}, "q", ("p", ())),
        ({"p": {"f": "other"}, "r": {}}, "p", ("r", ())),
        ({"p": {"f": "other"}}, "p", ("", ())),
        ({"p": {"f": "atom", "env": "canary"}, "q": {"zone": "a"}}, "", ("", ("p", "q"))),
        ({"p": {}, "q": {}}, "q", ("q", ("p", "q"))),
        ({"p": {"f": "atom"}, "q": {"zone": "a"}, "r": {}}, "r", ("r", ("p", "q"))),
        ({"p": {"f": "atom"}, "q": {"zone": "a"}, "r": {"zone": "b"}}, "r", ("", ("p", "q"))),
    ],
)
def test_the_most_specific_selector_wins_and_a_tie_keeps_the_owner(selectors, current, expected):
    labels = {"f": "atom", "env": "canary", "zone": "a"}
    assert choose_owner(labels, selectors, current) == expected


def test_a_new_owner_includes_every_other_match_whatever_the_order():
    for seed in SEEDS:
        random = Random(seed)
        labels, selectors = some_labels(random), some_rules(random).selectors
        owner, tie = choose_owner(labels, selectors, "")
        matching = {n: s for n, s in selectors.items() if s.items() <= labels.items()}
        above_all = [
            name
            for name, own in matching.items()
            if all(other.items() < own.items() for n, other in matching.items() if n != name)
        ]
        assert [owner] == (above_all or [""]), seed
        assert bool(tie) == bool(matching and not owner), seed
        assert choose_owner(labels, dict(reversed(selectors.items())), "") == (owner, tie), seed


def test_routing_settles_in_one_write():
    for seed in SEEDS:
        random = Random(seed)
        node, rules, pod = placed_node(random), some_rules(random), random.choice([POD, None])
        node = written(node, route(node, pod, rules))
        assert route(node, pod, rules).patch(node) is None, seed


def test_a_running_driver_is_moved_by_the_rollout_to_where_it_would_have_gone_at_once():
    deferred = 0
    for seed in SEEDS:
        random = Random(seed)
        node, rules = placed_node(random), evolve(some_rules(random), auto_upgrade=True)
        before, gently = placement.present(node), route(node, POD, rules)
        at_once = route(node, POD, evolve(rules, auto_upgrade=False))
        assert at_once.pending is None, seed
        assert route(node, None, rules) == at_once, seed
        if before.owner not in rules.selectors:
            assert gently == at_once, seed
            continue
        node = written(node, gently)
        assert placement.present(node) == before, seed
        assert (placement.pending(node) or before) == at_once.placement, seed
        if move := placement.pending(node):
            deferred += 1
            node = written(node, gently._replace(placement=move, pending=None))
            assert route(node, POD, rules)[:3] == at_once[:3], seed
    assert deferred > 200


def waiting_node():
    node = Node(Key("", "n"), labels={names.DEPLOY_DRIVER: "true", **UBUNTU.labels, "a": "x"})
    node = written(node, route(node, None, Rules(selectors={"old": {}})))
    rules = Rules(selectors={"old": {}, "new": {"a": "x"}}, auto_upgrade=True)
    return written(node, route(node, POD, rules)), rules


@pytest.mark.parametrize("auto_upgrade", [True, False])
def test_a_pending_move_waits_until_the_driver_pod_is_gone_for_good(auto_upgrade):
    node, rules = waiting_node()
    rules = evolve(rules, auto_upgrade=auto_upgrade)
    assert route(node, POD, rules).patch(node) is None
    assert route(node, None, rules, in_gap=True).patch(node) is None
    assert route(node, None, rules) == Route(Placement("new", UBUNTU.plain_name), UBUNTU)


def test_a_gap_lasts_five_seconds_from_the_last_deletion_or_for_a_waiting_node_from_the_start():
    gaps, (waiting, _), other = Gaps(), waiting_node(), Node(Key("", "other"))
    assert [gaps.seconds_left(node, 100) for node in (waiting, other)] == [5, 0]
    assert gaps.seconds_left(waiting, 105) == 0
    for name, now in (("n", 200), ("other", 201), ("n", 204)):
        gaps.open(name, now)
    assert [gaps.seconds_left(node, 205) for node in (waiting, other)] == [4, 1]
    gaps.open("third", 207)
    assert [gaps.seconds_left(node, 207) for node in (waiting, other)] == [2, 0]


def test_a_new_kernel_moves_a_node_at_once():
    for seed in SEEDS:
        random = Random(seed)
        node, rules = placed_node(random), some_rules(random)
        after = route(node.replace(labels={**node.labels, names.KERNEL: "6.8.0"}), POD, rules)
        assert after.pending is None, seed
        assert not after.placement.owner or "-6.8.0" in after.placement.pool, seed


def test_nothing_moves_while_labels_or_the_policy_are_absent_or_the_owner_is_unusable():
    for seed in SEEDS:
        random = Random(seed)
        node, rules = placed_node(random), some_rules(random)
        before = placement.present(node)
        others = {name: s for name, s in rules.selectors.items() if name != before.owner}
        rules = evolve(rules, selectors=others | {before.owner: UBUNTU.labels})
        gone = random.sample(sorted(UBUNTU.labels), random.randint(1, 4))
        bare = node.replace(labels={k: v for k, v in node.labels.items() if k not in gone})
        for kept in (
            route(bare, None, rules),
            route(node, None, evolve(rules, has_policy=False)),
            route(node, None, evolve(rules, selectors=others, unusable={before.owner})),
        ):
            assert kept[:3] == (before, UBUNTU, None), seed


def test_an_orphaned_driver_keeps_its_node_until_the_rollout_takes_it_to_another():
    for seed in SEEDS:
        random = Random(seed)
        node, rules = placed_node(random), some_rules(random)
        before = placement.present(node)
        others = {name: s for name, s in rules.selectors.items() if name != before.owner}
        deleted = route(node, POD, rules := evolve(rules, selectors=others)).placement
        orphaned = route(node, POD, evolve(rules, orphaned={before.owner}))
        assert orphaned[:3] == (before, UBUNTU, deleted if deleted.owner else None), seed


def test_a_node_out_of_scope_or_of_a_deleted_owner_loses_all_that_routing_wrote():
    node = placed_node(Random(0))
    outside = node.replace(labels={**node.labels, names.DEPLOY_DRIVER: names.PRE_INSTALLED})
    assert route(outside, POD, Rules(selectors={"p": {}}, auto_upgrade=True)) == Route()
    assert route(node, POD, Rules(selectors={}, has_policy=False)) == Route()
    assert not written(node, Route()).annotations


def test_a_node_of_the_vendors_gets_the_pool_of_its_pod_before_it_waits_to_move():
    labels = {names.DEPLOY_DRIVER: "true", names.OWNER: "old", **UBUNTU.labels}
    pod = POD.replace(labels={"rebellions.ai/driver-node-pool": "theirs"}, node_selector=labels)
    rules = Rules(selectors={"old": {"a": "x"}, "new": {}}, auto_upgrade=True)
    assert route(Node(Key("", "n"), labels=labels), pod, rules) == Route(
        Placement("old", "theirs"), UBUNTU, Placement("new", UBUNTU.plain_name)
    )


def test_pools_and_images_have_their_documented_names():
    assert pool_for(UBUNTU, False, []).name == "atom-ubuntu22.04-5.15.0-100-generic"
    assert pool_for(RHEL, True, []).name == "rebel100-rhel9.6-5.14.0-570.12.1.el9.6-rds"
    assert driver_image(DriverSpec(version="3.7.0"), RHEL) == (
        "repo.rebellions.ai/rebellions/rebel100/rbln-driver"
        ":3.7.0-5.14.0-570.12.1.el9_6.x86_64-rhel9.6"
    )
    sloppy = DriverSpec(registry=" r.example/ ", image=" /driver/ ", version=" 3.4.1 ")
    assert (
        driver_image(sloppy, UBUNTU) == "r.example/atom/driver:3.4.1-5.15.0-100-generic-ubuntu22.04"
    )


def test_pool_names_are_valid_and_distinct_and_never_change():
    pieces = [
        "5.14",
        "-1",
        ".el9_6",
        ".x86_64",
        "-aarch64",
        ".aarch64_64k",
        ".Debug",
        "-rds",
        "x" * 20,
    ]
    valid = re.compile(
        r"(?=.{1,63}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
    )
    for seed in range(300):
        random, pools = Random(seed), {}
        for _ in range(30):
            kernel = "6" + "".join(random.choices(pieces, k=random.randint(0, 3)))
            os = random.choice([("rhel", "9.6"), ("rhel9", ".6"), ("Open_Euler", "24")])
            wanted = Platform("atom", *os, kernel), random.random() < 0.5
            pool = pool_for(*wanted, list(pools.values()))
            assert pools.setdefault(wanted, pool) == pool, seed
            assert (pool.platform, pool.rds) == wanted, seed
            assert valid.fullmatch(pool.name), (seed, pool)
        assert len({pool.name for pool in pools.values()}) == len(pools), seed


def test_a_pool_keeps_its_hashed_name_when_the_plain_one_comes_free():
    arm = RHEL._replace(kernel=RHEL.kernel.replace("x86_64", "aarch64"))
    second = pool_for(arm, False, [Pool(RHEL.plain_name, RHEL)])
    assert second.name != arm.plain_name
    assert pool_for(arm, False, [second]) == second


@pytest.mark.parametrize("family", ["", "ATOM", "a.b", "a_b"])
def test_a_malformed_family_makes_no_pool(family):
    labels = {names.DEPLOY_DRIVER: "true", **UBUNTU.labels, names.FAMILY: family}
    found = route(Node(Key("", "n"), labels=labels), None, Rules(selectors={"p": {}}))
    assert found == Route(Placement("p"))
