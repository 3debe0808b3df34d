"""What people, the cluster and the network do to a schedule. A fault is one function.

Each gets the world and the schedule's dice, and is drawn in proportion to its weight, which is
greater in a schedule on one of its topics. Those of servers and processes are in `outages`.
"""

from typing import NamedTuple

from tests.shared_fleet import objects as o
from tests.shared_fleet.mix import (
    LIMITS,
    MAINTENANCE_CONFIG,
    PROOF,
    REASONS,
    REBOOT_POLICY,
    REPLACEMENTS,
    SAFEGUARDS,
    UPGRADE_POLICY,
    VERDICTS,
    drawn,
)
from tests.shared_fleet.operators import (
    CHIPS,
    MAINTENANCE,
    REBOOT,
    RELOAD,
    TOLERATED_BY_ALL,
    TOLERATED_BY_DRIVERS,
)
from tests.shared_fleet.rest import GARBLED

FAULTS = {}
NAMES = [f"node-{letter}" for letter in "abcde"]
_TAINTS = [
    *[{"key": "dedicated", "effect": "NoSchedule"}] * 3,
    {"key": "dedicated", "effect": "PreferNoSchedule"},
    {"key": TOLERATED_BY_ALL, "effect": "NoSchedule"},
    {"key": TOLERATED_BY_DRIVERS, "effect": "NoSchedule"},
]


class Odds(NamedTuple):
    weight: int
    topics: tuple
    holder: str | None

    def in_schedule(self, world):
        if self.holder not in (None, *world.holders):
            return 0
        return self.weight * (world.size.focus if world.topic in self.topics else 1)


def fault(weight, *topics, needs=None):
    def register(function):
        FAULTS[function] = Odds(weight, topics, needs)
        return function

    return register


def _a_node(world, dice):
    return dice.choice(world.nodes())


def a_busy_node(world, dice):
    """Mostly one that is held, since that is where a fault can do harm."""
    held = [node for node in world.nodes() if o.holders_of(node)]
    return dice.choice(held if held and dice.random() < 0.7 else world.nodes())


def _a_chip(world, dice):
    return dice.choice(world.chips)


# Drivers and policies.


@fault(3)
def a_version_is_released_or_reverted(world, dice):
    world.change_driver(_a_chip(world, dice), dice.choice(["v1", "v2", "v3"]))


@fault(2, REASONS, VERDICTS)
def the_first_version_is_asked_for_again(world, dice):
    world.change_driver(_a_chip(world, dice), "v1")


@fault(2, LIMITS)
def a_broken_version_is_released(world, dice):
    world.change_driver(_a_chip(world, dice), dice.choice(o.BAD_VERSIONS))


@fault(2)
def the_template_changes_but_not_the_driver(world, dice):
    chip = _a_chip(world, dice)
    world.change_driver(chip, world.asked_version(chip), f"r{dice.randrange(2, 99)}")


@fault(4)
def a_policy_changes(world, dice):
    holder = dice.choice(world.holders)
    if holder == MAINTENANCE:
        world.change_spec(holder, drawn(MAINTENANCE_CONFIG, dice, 1))
    elif holder == REBOOT.name and dice.random() < 0.3:
        world.change_spec(holder, {"reboot": drawn(REBOOT_POLICY, dice, 1)})
    else:
        world.change_spec(holder, {"upgrade": drawn(UPGRADE_POLICY | SAFEGUARDS, dice, 2)})


@fault(2, LIMITS)
def auto_upgrade_goes_off_and_on(world, dice):
    holder, on = _a_chip(world, dice).name, {"upgrade": {"autoUpgrade": True}}
    world.change_spec(holder, {"upgrade": {"autoUpgrade": False}})
    world.loop.call_later(dice.uniform(0.1, 5), world.change_spec, holder, on)


@fault(2, LIMITS, VERDICTS)
def a_policy_is_deleted_and_created_again(world, dice):
    _recreate(world, dice, world.server.get("Policy", _a_chip(world, dice).name))


@fault(1, VERDICTS)
def a_driver_is_orphaned_and_created_again(world, dice):
    """As after `kubectl delete --cascade=orphan`, what it owned stays."""
    _recreate(world, dice, world.server.get("Driver", _a_chip(world, dice).name))


def _recreate(world, dice, obj):
    if obj is None:
        return
    for each in (*world.server.all("DaemonSet"), *world.server.all("ConfigMap")):
        if o.owner_of(each).get("uid") == o.uid_of(obj):
            world.server.patch(each, {"metadata": {"ownerReferences": None}})
    world.server.delete(obj)
    again = o.new(obj["apiVersion"], obj["kind"], o.name_of(obj), spec=obj["spec"])
    world.loop.call_later(dice.uniform(0.1, 5), world.server.create, again)


@fault(2, VERDICTS)
def the_statuses_are_lost(world, dice):
    kinds = dice.choice([("Policy", "Driver"), ("Policy", "Driver", "NodeMaintenance")])
    for obj in (each for kind in kinds for each in world.server.all(kind)):
        world.server.patch(obj, {"status": None})


@fault(1)
def a_person_asks_for_a_rolled_back_version(world, dice):
    chip = _a_chip(world, dice)
    if driver := world.server.get("Driver", chip.name):
        world.server.patch(driver, {"metadata": {"annotations": {chip.keys.requested: "true"}}})


# Nodes.


@fault(4, LIMITS)
def a_person_cordons_or_uncordons(world, dice):
    node = a_busy_node(world, dice) if dice.random() < 0.5 else _a_node(world, dice)
    world.server.patch(node, {"spec": {"unschedulable": not o.is_cordoned(node)}})


@fault(2)
def a_person_asks_for_an_upgrade_or_approves_a_reboot(world, dice):
    key = dice.choice([_a_chip(world, dice).keys.requested, REBOOT.keys.reboot.approval])
    world.server.patch(a_busy_node(world, dice), {"metadata": {"annotations": {key: "true"}}})


@fault(1, REASONS)
def a_person_sets_or_removes_the_skip_label(world, dice):
    node, key = _a_node(world, dice), _a_chip(world, dice).keys.skip
    value = None if key in o.labels_of(node) else "true"
    world.server.patch(node, {"metadata": {"labels": {key: value}}})


@fault(2, VERDICTS)
def a_node_goes_down_or_comes_back(world, dice):
    node = a_busy_node(world, dice)
    world.cluster.set_ready(node, not o.is_ready(node))


@fault(1)
def a_node_is_deleted(world, dice):
    if len(world.nodes()) > 1:
        world.server.delete(a_busy_node(world, dice))


@fault(3, VERDICTS)
def an_autoscaler_removes_the_next_node_that_fails(world, dice):
    chip = _a_chip(world, dice)

    def remove():
        if (failed := world.failed_nodes(chip)) and len(world.nodes()) > 1 and world.is_stormy:
            world.server.delete(failed[0])

    def look(write=None):
        if (write is None or write.kind == "Node") and world.failed_nodes(chip):
            world.server.listeners.remove(look)
            world.loop.call_later(dice.choice([0.01, 1, 10]), remove)

    world.server.listeners.append(look)
    look()


@fault(3, REPLACEMENTS)
def a_node_is_tainted_or_cleared(world, dice):
    node = a_busy_node(world, dice) if dice.random() < 0.5 else _a_node(world, dice)
    taints = None if node["spec"].get("taints") else [dice.choice(_TAINTS)]
    world.server.patch(node, {"spec": {"taints": taints}})


@fault(1, REPLACEMENTS, needs=RELOAD.name)
def a_validator_is_switched_off_or_on(world, dice):
    node = _a_node(world, dice)
    if RELOAD.present in o.labels_of(node):
        value = None if RELOAD.validated in o.labels_of(node) else "true"
        world.server.patch(node, {"metadata": {"labels": {RELOAD.validated: value}}})


@fault(1, LIMITS)
def a_person_overwrites_who_holds_a_node(world, dice):
    node = a_busy_node(world, dice)
    if erased := [each for each in o.listed_on(node) if each not in ("others", o.NONSENSE)]:
        patch = {"metadata": {"annotations": {o.HELD_BY: o.NONSENSE}}, o.ERASED: erased}
        world.server.patch(node, patch)


@fault(2, VERDICTS)
def a_node_joins(world, dice):
    """It may have the name of a deleted node, once that one's pods have been collected."""
    free = [n for n in NAMES if not (world.server.get("Node", n) or world.cluster.pods_on(n))]
    if free:
        chips = dice.choice([world.chips, [_a_chip(world, dice)]])
        world.cluster.add_node(o.new_node(free[0], chips, dice.choice(["east", "west"])))


@fault(1)
def every_node_sends_a_heartbeat(world, dice):
    for node in world.nodes():
        world.cluster.heartbeat(o.name_of(node))


# Pods and budgets.


@fault(6)
def a_pod_arrives(world, dice):
    """On a cordoned node too, as one does that is bound by name."""
    add_workload(world, dice, a_busy_node(world, dice), dice.choice(["plain", *o.SORTS]))


@fault(2, REASONS)
def a_pod_arrives_that_returns_when_evicted(world, dice):
    add_workload(world, dice, _a_node(world, dice), o.RETURNING)


def add_workload(world, dice, node, sort):
    chips = [chip.resource for chip in CHIPS.values() if chip.present in o.labels_of(node)]
    resource = dice.choice([*chips, *chips, *chips, "cpu"])
    name = f"{sort}-{resource.partition('.')[0]}-{world.server.revision}-pod"
    world.server.create(o.new_workload(name, o.name_of(node), sort, resource))


@fault(2, PROOF, needs=RELOAD.name)
def the_driver_manager_stops_restarting_validators(world, dice):
    world.cluster.restarts_validators = False


@fault(1, PROOF)
def the_next_pre_pull_pod_is_evicted(world, dice):
    world.cluster.pullers_to_evict += 1


@fault(2)
def a_job_finishes(world, dice):
    if pods := [pod for pod in world.server.all("Pod") if "sort" in o.labels_of(pod)]:
        world.server.patch(dice.choice(pods), {"status": {"phase": "Succeeded"}})


@fault(1, PROOF, REPLACEMENTS)
def a_person_deletes_a_driver_pod(world, dice):
    if pod := world.cluster.driver_on(o.name_of(_a_node(world, dice)), _a_chip(world, dice)):
        world.server.delete(pod, grace=30)


@fault(2)
def the_budget_comes_changes_or_goes(world, dice):
    allowed, budget = dice.choice([0, 0, 1]), world.server.get("PodDisruptionBudget", "guard")
    if budget is None:
        world.server.create(o.new_budget(allowed))
    elif dice.random() < 0.3:
        world.server.delete(budget)
    else:
        world.server.patch(budget, {"status": {"disruptionsAllowed": 1 - allowed}})


# Requests for maintenance.


@fault(6, needs=MAINTENANCE)
def a_request_comes(world, dice):
    spec = {"cordon": dice.random() < 0.85}
    if dice.random() < 0.7:
        spec["drainSpec"] = {
            "force": dice.random() < 0.5,
            "deleteEmptyDir": dice.random() < 0.5,
            "podSelector": dice.choice(["", "", "sort=plain"]),
            "timeoutSeconds": dice.choice([0, 60]),
        }
    if dice.random() < 0.2:
        spec["waitForPodCompletion"] = {"podSelector": "sort=plain"}
        spec["waitForPodCompletion"]["timeoutSeconds"] = dice.choice([0, 20])
    name = f"request-{dice.randrange(4)}"
    node = dice.choice(NAMES) if dice.random() < 0.1 else o.name_of(_a_node(world, dice))
    if not world.server.get("NodeMaintenance", name):
        world.server.create(o.new_request(name, node, **spec))


@fault(4, needs=MAINTENANCE)
def a_request_goes(world, dice):
    if requests := world.server.all("NodeMaintenance"):
        world.server.delete(dice.choice(requests))


@fault(1, needs=MAINTENANCE)
def a_request_comes_that_cannot_be_read(world, dice):
    if not world.server.get("NodeMaintenance", GARBLED):
        world.server.create(o.new_request(GARBLED, dice.choice(NAMES), cordon="perhaps"))
