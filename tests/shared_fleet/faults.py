"""What people, the cluster and the network do to a schedule. A fault is one function.

Each gets the world and the schedule's dice, and is drawn in proportion to its weight.
"""

from tests.shared_fleet import objects as o
from tests.shared_fleet.network import Rates
from tests.shared_fleet.operators import CHIPS, HOLDERS, MAINTENANCE, REBOOT, RELOAD
from tests.shared_fleet.rest import GARBLED

FAULTS = {}
NAMES = [f"node-{letter}" for letter in "abcde"]
UPGRADE_POLICY = {
    "autoUpgrade": [True, True, True, False],
    "maxParallelUpgrades": [1, 1, 2, 0],
    "maxUnavailable": [None, 1, 1, 2, "50%", 0],
    "podRestartTimeoutSeconds": [0, 90],
    "podDeletion": [
        {"force": force, "deleteEmptyDirData": data, "timeoutSeconds": seconds}
        for force in (False, True)
        for data in (False, True)
        for seconds in (0, 40)
    ],
}
SAFEGUARDS = {
    "paused": [False, True],
    "canary": [None, {"nodes": 1, "soakSeconds": 10}],
    "onFailure": ["Continue", "Halt"],
    "topologyKey": [None, "zone"],
    "prePullImage": [False, True],
    "precheckEviction": [False, True],
    "preventScaleDown": [False, True],
    "waitForCompletion": [
        None,
        {"podSelector": "sort=plain", "timeoutSeconds": 0},
        {"podSelector": "sort=plain", "timeoutSeconds": 20},
    ],
}
REBOOT_POLICY = {
    "unattendedUpgrade": [True, True, False],
    "timeoutSeconds": [0, 90],
    "drain": [
        {"enable": enable, "force": force, "deleteEmptyDir": force, "timeoutSeconds": seconds}
        for enable in (True, False)
        for force in (False, True)
        for seconds in (0, 40)
    ],
}
MAINTENANCE_CONFIG = {
    "maxParallelOperations": [1, 1, 2, 0],
    "maxUnavailable": [None, 1, 2, "50%"],
    "maxNodeMaintenanceTimeSeconds": [30, 10**7],
}


def fault(weight):
    def register(function):
        FAULTS[function] = weight
        return function

    return register


def drawn(choices, dice, count=None):
    """A value for each field, or for `count` of them."""
    fields = choices if count is None else dice.sample(list(choices), count)
    return {field: dice.choice(choices[field]) for field in fields}


def _a_node(world, dice):
    return dice.choice(world.nodes())


def _a_busy_node(world, dice):
    """Mostly one that is held, since that is where a fault can do harm."""
    held = [node for node in world.nodes() if o.holders_of(node)]
    return dice.choice(held if held and dice.random() < 0.7 else world.nodes())


def _a_chip(dice):
    return dice.choice([RELOAD, REBOOT])


# Drivers and policies.


@fault(3)
def a_version_is_released_or_reverted(world, dice):
    world.change_driver(_a_chip(dice), dice.choice(["v1", "v2", "v3"]))


@fault(2)
def a_broken_version_is_released(world, dice):
    world.change_driver(_a_chip(dice), dice.choice(o.BAD_VERSIONS))


@fault(2)
def the_template_changes_but_not_the_driver(world, dice):
    chip = _a_chip(dice)
    world.change_driver(chip, world.wanted_version(chip), f"r{dice.randrange(2, 99)}")


@fault(4)
def a_policy_changes(world, dice):
    holder = dice.choice(HOLDERS)
    if holder == MAINTENANCE:
        world.change_spec(holder, drawn(MAINTENANCE_CONFIG, dice, 1))
    elif holder == REBOOT.name and dice.random() < 0.3:
        world.change_spec(holder, {"reboot": drawn(REBOOT_POLICY, dice, 1)})
    else:
        world.change_spec(holder, {"upgrade": drawn(UPGRADE_POLICY | SAFEGUARDS, dice, 2)})


# Nodes.


@fault(4)
def a_person_cordons_or_uncordons(world, dice):
    node = _a_busy_node(world, dice) if dice.random() < 0.5 else _a_node(world, dice)
    world.server.patch(node, {"spec": {"unschedulable": not o.is_cordoned(node)}})


@fault(2)
def a_person_asks_for_an_upgrade_or_approves_a_reboot(world, dice):
    key = dice.choice([_a_chip(dice).keys.requested, REBOOT.keys.reboot.approval])
    world.server.patch(_a_busy_node(world, dice), {"metadata": {"annotations": {key: "true"}}})


@fault(1)
def a_person_sets_or_removes_the_skip_label(world, dice):
    node, key = _a_node(world, dice), _a_chip(dice).keys.skip
    value = None if key in o.labels_of(node) else "true"
    world.server.patch(node, {"metadata": {"labels": {key: value}}})


@fault(2)
def a_node_goes_down_or_comes_back(world, dice):
    node = _a_busy_node(world, dice)
    world.cluster.set_ready(node, not o.is_ready(node))


@fault(1)
def a_node_is_deleted(world, dice):
    if len(world.nodes()) > 2:
        world.server.delete(_a_busy_node(world, dice))


@fault(2)
def a_node_joins(world, dice):
    """It may have the name of a deleted node, once that one's pods have been collected."""
    free = [n for n in NAMES if not (world.server.get("Node", n) or world.cluster.pods_on(n))]
    if free:
        chips = dice.choice([[RELOAD], [REBOOT], [RELOAD, REBOOT], [RELOAD, REBOOT]])
        world.cluster.add_node(o.new_node(free[0], chips, dice.choice(["east", "west"])))


@fault(1)
def every_node_sends_a_heartbeat(world, dice):
    for node in world.nodes():
        world.cluster.heartbeat(o.name_of(node))


# Pods and budgets.


@fault(6)
def a_pod_arrives(world, dice):
    """On a cordoned node too, as one does that is bound by name."""
    add_workload(world, dice, _a_busy_node(world, dice))


def add_workload(world, dice, node):
    chips = [chip.resource for chip in CHIPS.values() if chip.present in o.labels_of(node)]
    sort, resource = dice.choice(["plain", *o.SORTS]), dice.choice([*chips, *chips, "cpu"])
    name = f"{sort}-{resource.partition('.')[0]}-{world.server.revision}-pod"
    world.server.create(o.new_workload(name, o.name_of(node), sort, resource))


@fault(2)
def a_job_finishes(world, dice):
    if pods := [pod for pod in world.server.all("Pod") if "sort" in o.labels_of(pod)]:
        world.server.patch(dice.choice(pods), {"status": {"phase": "Succeeded"}})


@fault(1)
def a_person_deletes_a_driver_pod(world, dice):
    if pod := world.cluster.driver_on(o.name_of(_a_node(world, dice)), _a_chip(dice)):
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


@fault(6)
def a_request_comes(world, dice):
    spec = {"cordon": dice.random() < 0.85}
    if dice.random() < 0.7:
        spec["drainSpec"] = {
            "force": dice.random() < 0.5,
            "deleteEmptyDir": dice.random() < 0.5,
            "podSelector": dice.choice(["", "", "sort=plain"]),
            "timeoutSeconds": dice.choice([0, 300]),
        }
    if dice.random() < 0.2:
        spec["waitForPodCompletion"] = {"podSelector": "sort=plain"}
        spec["waitForPodCompletion"]["timeoutSeconds"] = dice.choice([0, 20])
    name = f"request-{dice.randrange(4)}"
    node = dice.choice(NAMES) if dice.random() < 0.1 else o.name_of(_a_node(world, dice))
    if not world.server.get("NodeMaintenance", name):
        world.server.create(o.new_request(name, node, **spec))


@fault(4)
def a_request_goes(world, dice):
    if requests := world.server.all("NodeMaintenance"):
        world.server.delete(dice.choice(requests))


@fault(1)
def a_request_comes_that_cannot_be_read(world, dice):
    if not world.server.get("NodeMaintenance", GARBLED):
        world.server.create(o.new_request(GARBLED, dice.choice(NAMES), cordon="perhaps"))


# The network and the processes.


@fault(3)
def requests_meet_other_faults(world, dice):
    world.rates = Rates(
        delayed=dice.choice([0, 0.05, 0.3]),
        lost=dice.choice([0, 0.1]),
        answer_lost=dice.choice([0, 0.1]),
        lands_after_its_timeout=dice.choice([0, 0.05]),
        crash=dice.choice([0, 0, 0.02]),
        heartbeat=dice.choice([0, 0.2]),
    )
    world.trace.note("", world.rates)


@fault(6)
def a_watch_lags(world, dice):
    kind = dice.choice(["Node", "Node", "Pod", "Pod", "ConfigMap", None])
    for process in world.processes:
        watches = [watch for watch in process.watches if kind in (None, watch.kind)]
        if watches and dice.random() < 0.7:
            _lag(world, process, dice.choice(watches), dice.choice([0, 1, 5, 20]))


def _lag(world, process, watch, seconds):
    watch.lag = seconds
    world.trace.note("", "process", process.name, "sees", watch, "up to", seconds, "s late")


@fault(1)
def a_process_lists_afresh(world, dice):
    for watch in dice.choice(world.processes).watches if world.processes else ():
        if dice.random() < 0.5:
            watch.relist()


@fault(1)
def a_process_crashes(world, dice):
    if world.processes:
        world.crash(dice.choice(world.processes))


@fault(2)
def an_old_leader_overlaps_with_the_new(world, dice):
    if world.processes:
        old = dice.choice(world.processes)
        for watch in old.watches:
            if dice.random() < (0.7 if watch.kind == "Node" else 0.25):
                _lag(world, old, watch, dice.choice([1, 5]))
        world.start(old.holders)
        world.loop.call_later(dice.uniform(1, 20), world.crash, old)


@fault(1)
def a_process_stops_for_good(world, dice):
    if len(world.processes) > 1 and not world.stopped:
        world.stop_for_good(dice.choice(world.processes).holders)


@fault(3)
def a_process_stops_for_good_as_it_lets_go_of_a_node(world, dice):
    """It has no time to take its slot out of the ledger."""
    until = world.loop.time() + 30

    def stop(write):
        if write.kind != "Node" or not write.request or world.loop.time() > until:
            return
        by = write.request.by
        has_let_go = by.holder in o.holders_of(write.old) and not o.holders_of(write.new)
        if has_let_go and not world.stopped and by.process.holders != HOLDERS:
            world.loop.call_soon(world.stop_for_good, by.process.holders)

    world.server.listeners.append(stop)


OPENING = (
    a_request_comes,
    a_request_comes,
    a_watch_lags,
    requests_meet_other_faults,
    an_old_leader_overlaps_with_the_new,
    a_process_stops_for_good_as_it_lets_go_of_a_node,
)
"""Half of these come as the rollouts begin. Only then are queues long and slots free at once."""
