"""The scheduler: worked examples, and its promises in seeded random histories."""

import math
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

import pytest

from rbln_controllers.maintenance.api import ConfigSpec, NodeMaintenance, RequestSpec, RequestStatus
from rbln_controllers.maintenance.config import Config
from rbln_controllers.maintenance.request import holder_of, holds_on
from rbln_controllers.maintenance.schedule import ClusterNodes, schedule
from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.kube import Condition
from rbln_operator.nodes import Cordon, Edit, Slot
from rbln_operator.rollout import UpgradePolicy
from rbln_operator.rollout._fleet.lineup import Candidate, Lineup
from rbln_operator.rollout._fleet.order import Fleet, admit
from tests.maintenance.requestor import INSTALLATION

EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
AT_WORK = RequestStatus(conditions=(Condition.of("Ready", True, "Ready"),))


class World:
    """Nodes, requests and the ledger, with writes as conditional as the API server's."""

    def __init__(self, size, **config):
        self.config = Config(ConfigSpec(**config))
        self.nodes, self.requests, self.slots = {}, {}, ()
        self.serial = count(1)
        for index in range(size):
            self.store(Node(Key("", f"n{index:02}"), uid=f"uid-{index}"))

    def store(self, node):
        self.nodes[node.name] = node.replace(resource_version=str(next(self.serial)))

    def change(self, name, **changes):
        self.store(self.nodes[name].replace(**changes))

    def write(self, node, edit):
        is_unchanged = self.nodes[node.name].resource_version == node.resource_version
        if is_unchanged:
            self.store(edit.applied_to(node))
        return is_unchanged

    def ask(self, node, by="ops", second=0):
        name = f"r{next(self.serial)}"
        self.requests[name] = NodeMaintenance(
            Key("default", name),
            uid=name,
            creation_time=EPOCH + timedelta(seconds=second),
            spec=RequestSpec(requestor_id=by, node_name=node),
        )
        return self.requests[name]

    def plan(self, nodes=None, requests=None):
        nodes, requests = nodes or self.nodes, self.requests if requests is None else requests
        unavailable = [node for node in nodes.values() if INSTALLATION.is_unavailable(node)]
        fleet = ClusterNodes(nodes.get, len(nodes), unavailable)
        outcome, _ = schedule(
            self.slots, requests.values(), fleet, self.config, INSTALLATION, EPOCH
        )
        self.slots = tuple(outcome.slots)
        return [(node, outcome.start(node)) for node in outcome.starting]

    def run(self):
        """One pass on a fresh view. Returns the nodes that it started."""
        started = [node.name for node, edit in self.plan() if self.write(node, edit)]
        for request in self.holding():
            self.requests[request.name] = request.replace(status=AT_WORK)
        return started

    def holding(self):
        holds = {hold for node in self.nodes.values() for hold in holds_on(node)}
        return [request for request in self.requests.values() if holder_of(request) in holds]

    def finish(self, node):
        for request in self.holding():
            if request.spec.node_name == node:
                del self.requests[request.name]
        for hold in holds_on(self.nodes[node]):
            self.write(self.nodes[node], Cordon.of(self.nodes[node]).released_by(hold).edit)

    def in_maintenance(self):
        return {name for name, node in self.nodes.items() if holds_on(node)}

    def down(self):
        return {name for name, node in self.nodes.items() if node.unschedulable or not node.ready}


def asked_for_all(size, **config):
    world = World(size, **config)
    for name in world.nodes:
        world.ask(name)
    return world


@pytest.mark.parametrize(
    ("size", "config", "started"),
    [
        (9, {}, 1),
        (9, {"max_parallel_operations": 0}, 9),
        (12, {"max_parallel_operations": "30%"}, 4),
        (9, {"max_parallel_operations": 0, "max_unavailable": "10%"}, 1),
        (9, {"max_parallel_operations": 5, "max_unavailable": 0}, 0),
        (9, {"max_parallel_operations": 5, "max_unavailable": -1}, 5),
        (9, {"max_parallel_operations": "five"}, 0),
        (9, {"max_parallel_operations": -1}, 0),
    ],
)
def test_the_limits_mean_what_they_are_documented_to(size, config, started):
    assert len(asked_for_all(size, **config).run()) == started


def test_a_request_that_is_over_budget_does_not_starve_one_whose_node_is_down_already():
    world = asked_for_all(5, max_parallel_operations=1, max_unavailable=1)
    world.change("n04", ready=False)
    assert world.run() == ["n04"]


@pytest.mark.parametrize("zero", [0, "0%"])
def test_a_pause_holds_for_nodes_that_are_down_already(zero):
    world = asked_for_all(2, max_unavailable=zero)
    world.change("n00", unschedulable=True)
    world.change("n01", ready=False)
    assert world.run() == []


def test_a_request_keeps_its_slot_when_the_list_of_holders_is_overwritten():
    world = asked_for_all(2)
    assert world.run() == ["n00"]
    world.change("n00", annotations={"rbln-operator/held-by": "nonsense"})
    assert world.run() == []
    assert [slot.node for slot in world.slots] == ["n00"]


def test_a_node_that_an_upgrade_has_only_reserved_is_not_free_of_charge():
    world = World(2, max_unavailable=1)
    world.ask("n00")
    world.change("n01", ready=False)
    world.slots = (Slot.reserve("driver-upgrade", world.nodes["n00"], EPOCH),)
    assert world.run() == []


def test_only_a_node_in_mid_upgrade_has_to_wait():
    states = ["upgrade-failed", "upgrade-skipped", "upgrade-required", "upgrade-done"]
    states += ["cordon-required", "pod-restart-required", "uncordon-required"]
    world = asked_for_all(len(states), max_parallel_operations=0)
    for name, state in zip(list(world.nodes), states, strict=True):
        world.change(name, labels={KEYS.state: state})
    assert world.run() == ["n00", "n01", "n02", "n03"]


def scaled(limit, size):
    return limit if isinstance(limit, int) else math.ceil(int(limit[:-1]) * size / 100)


def by_the_book(world):
    """The documented rules, with their scores, written without the ledger."""
    spec, size = world.config.spec, len(world.nodes)
    busy, running = world.in_maintenance(), world.holding()
    down = busy | world.down()
    slots = (scaled(spec.max_parallel_operations, size) or math.inf) - len(busy)
    budget = math.inf if spec.max_unavailable is None else scaled(spec.max_unavailable, size)
    budget -= len(down)
    pending = [r for r in world.requests.values() if r not in running]
    pending = [r for r in pending if r.spec.node_name in world.nodes]
    backlog = Counter(r.spec.requestor_id for r in pending)

    def order(request):
        who = request.spec.requestor_id
        score = 1000 * any(r.spec.requestor_id == who for r in running)
        score += 100 - min(100, backlog[who])
        return -score, request.creation_time, request.spec.node_name, who, str(request.key)

    picked = []
    for request in sorted(pending, key=order):
        node = request.spec.node_name
        if node not in busy and slots > 0 and (node in down or budget > 0):
            picked.append(request.name)
            busy.add(node)
            slots, budget = slots - 1, budget - (node not in down)
    return picked


@pytest.mark.parametrize("seed", range(10))
def test_requests_start_in_the_documented_order_and_none_starves(seed):
    random = Random(seed)
    for _ in range(15):
        world = World(
            random.randint(1, 12),
            max_parallel_operations=random.choice([0, 1, 2, 3, "30%"]),
            max_unavailable=random.choice([None, 1, 2, 4, "10%", "50%"]),
        )
        for second in range(30):
            for _ in range(random.choice([0, 0, 1, 4])):
                node = random.choice([*world.nodes, "missing"])
                world.ask(node, random.choice(["aa", "bb", "cc"]), second // 3)
            node = random.choice(list(world.nodes))
            world.finish(node)
            world.change(node, ready=random.random() < 0.8)

            expected, before = by_the_book(world), world.holding()
            world.run()
            assert {r.name for r in world.holding() if r not in before} == set(expected)

        for node in list(world.nodes):
            world.change(node, ready=True)
        for _ in range(len(world.requests) + 1):
            for node in world.in_maintenance():
                world.finish(node)
            world.run()
        assert {request.spec.node_name for request in world.requests.values()} <= {"missing"}
        assert world.slots == ()


@pytest.mark.parametrize("seed", range(10))
def test_no_limit_is_passed_beside_an_upgrade_with_stale_caches_and_late_or_lost_writes(seed):
    random, policy = (
        Random(seed),
        UpgradePolicy(auto_upgrade=True, max_parallel_upgrades=3, max_unavailable=3),
    )
    world = World(8, max_parallel_operations=2, max_unavailable=3)
    queued = {KEYS.state: "upgrade-required"}
    for name in list(world.nodes):
        world.change(name, labels=queued)
    views, in_transit, peaks = [], [], set()

    def plan_upgrades(nodes):
        holding = [node for node in nodes.values() if KEYS.holds_slot(node)]
        fleet = Fleet(
            node=nodes.get,
            lineage=None,  # only gates ask for it, and the policy has none
            still_waits=lambda node: not holds_on(node),
            holding=holding,
            down=(),
            canaries=(),
            managed=len(nodes),
        )
        free = Lineup(map(Candidate, random.sample(list(nodes), 2)))
        outcome, _ = admit(world.slots, fleet, free, policy, KEYS, EPOCH)
        world.slots = outcome.slots
        return [(node, Edit(labels={KEYS.state: "cordon-required"})) for node in outcome.starting]

    for _ in range(1500):
        views.append((dict(world.nodes), dict(world.requests)))
        nodes, requests = (random.choice(views[-12:])[part] for part in (0, 1))
        name = random.choice(list(world.nodes))
        match random.randrange(12):
            case 0 if len(world.requests) < 8:
                world.ask(name)
            case 1 | 2:
                in_transit += world.plan(nodes, requests)
            case 3:
                in_transit += plan_upgrades(nodes)
            case 4 | 5 | 6 | 7 if in_transit:
                write = in_transit.pop(random.randrange(len(in_transit)))
                if random.random() < 0.8:
                    world.write(*write)
            case 8:
                world.finish(name)
            case 9 | 10:
                world.change(name, labels=queued)  # an upgrade ends, or it is only a heartbeat
            case 11 if world.requests and random.random() < 0.2:
                del world.requests[random.choice(list(world.requests))]

        upgrading = {name for name, node in world.nodes.items() if KEYS.is_mid_upgrade(node)}
        busy = world.in_maintenance()
        assert not busy & upgrading
        assert all(len(holds_on(node)) <= 1 for node in world.nodes.values())
        assert len(busy) <= 2
        assert len(busy | upgrading) <= 3
        peaks.add((len(busy), len(upgrading)))
    assert peaks & {(2, 1), (1, 2)}, "the two never competed for the last slot"
