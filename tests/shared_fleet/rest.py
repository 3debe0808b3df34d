"""What must hold once nothing moves: P4's second half, P5, P6, and that all work has ended."""

import re

from rbln_operator.nodes import Ledger
from tests.shared_fleet import objects as o
from tests.shared_fleet.limits import is_counted_by, limits_in, slots_in
from tests.shared_fleet.operators import CHIPS, MAINTENANCE

GARBLED = "garbled"
"""The name of a request that cannot be decoded."""
_EMPTYING = ("wait-for-jobs-required", "pod-deletion-required", "drain-required")
_COUNTS = {
    "done": (o.DONE,),
    "pending": (o.QUEUED,),
    "inProgress": o.IN_FLIGHT,
    "skipped": (o.SKIPPED,),
    "failed": (o.FAILED,),
}


def check_at_rest(world, limits, safety):
    for node in world.nodes():
        _no_hold_or_cordon_is_left_behind(world, node, safety)
    for chip in CHIPS.values():
        if world.is_running(chip.name) and world.spec_of(chip.name)["upgrade"]["autoUpgrade"]:
            _the_rollout_says_what_it_waits_for(world, chip)
            _every_outdated_node_is_noticed(world, chip)
            for node in _startable_nodes(world, chip):
                _only_a_limit_keeps_it_waiting(world, chip.name, node, limits)
    if world.is_running(MAINTENANCE):
        for request in _requests(world):
            _the_request_says_what_it_waits_for(world, request)
        for node in _requested_free_nodes(world):
            _only_a_limit_keeps_it_waiting(world, MAINTENANCE, node, limits)


def _requests(world):
    return [each for each in world.server.all("NodeMaintenance") if o.name_of(each) != GARBLED]


def _managed(world, chip):
    return [node for node in world.nodes() if chip.present in o.labels_of(node)]


def _no_hold_or_cordon_is_left_behind(world, node, safety):
    name, holders = o.name_of(node), o.holders_of(node)
    is_ours = safety.cordons.get(o.uid_of(node)) == "ours"
    world.require(holders or not is_ours, "P4", f"{name} keeps our cordon, and nobody holds it")
    for holder in filter(world.is_running, holders):
        if holder == MAINTENANCE:
            has_reason = any(o.node_of(r) == name and not o.is_leaving(r) for r in _requests(world))
        else:
            has_reason = o.state_of(node, CHIPS[holder]) in (*o.IN_FLIGHT, o.FAILED, o.QUEUED)
        world.require(has_reason, "P4", f"{holder} holds {name} for nothing")


# P5: whatever is wrong elsewhere, a node that could start does.


def _every_outdated_node_is_noticed(world, chip):
    for node in _managed(world, chip):
        name, driver = o.name_of(node), world.cluster.driver_on(o.name_of(node), chip)
        if driver and not o.is_leaving(driver) and o.state_of(node, chip) in (None, o.DONE):
            is_current = o.version_of(driver) == world.wanted_version(chip)
            world.require(is_current, "P5", f"{chip.name} leaves {name} outdated")


def _startable_nodes(world, chip):
    policy = world.spec_of(chip.name)["upgrade"]
    gates = ("paused", "canary", "topologyKey")
    if any(map(policy.get, gates)) or policy.get("onFailure", "Continue") != "Continue":
        return []
    return [
        node
        for node in _managed(world, chip)
        if o.state_of(node, chip) == o.QUEUED and o.is_ready(node)
        if chip.keys.skip not in o.labels_of(node) and set(o.holders_of(node)) <= {chip.name}
    ]


def _requested_free_nodes(world):
    for request in _requests(world):
        node = world.server.get("Node", o.node_of(request))
        if node is None or MAINTENANCE in o.holders_of(node):
            continue
        owners = [each["uid"] for each in request["metadata"].get("ownerReferences", ())]
        is_upgrading = any(o.state_of(node, chip) in o.IN_FLIGHT for chip in CHIPS.values())
        if owners in ([], [o.uid_of(node)]) and not is_upgrading:
            yield node


def _only_a_limit_keeps_it_waiting(world, holder, node, limits):
    counted = [each for each in world.nodes() if is_counted_by(holder, each)]
    most_held, most_out = limits_in(world.spec_of(holder), holder, len(counted))
    others = {o.uid_of(each): each for each in counted if each is not node}
    if sum(holder in o.holders_of(each) for each in others.values()) >= most_held:
        return
    out = {uid for uid, each in others.items() if o.is_down(each) or o.holders_of(each)}
    slots = slots_in(world.server.get("ConfigMap", Ledger.NAME))
    orphans = [slot for slot in slots if not world.is_running(slot.holder)]
    # A stopped holder's slot that was never used may count: its write could be under way.
    out |= {slot.uid for slot in orphans if slot not in limits.used_slots} & others.keys()
    world.require(
        len(out) >= most_out,
        "P5",
        f"{holder} does not start {o.name_of(node)}, though it has a free slot, "
        f"{len(out)} other nodes are out of service, and maxUnavailable is {most_out}",
    )


# P6.


def _the_rollout_says_what_it_waits_for(world, chip):
    driver, nodes = world.server.get("Driver", chip.name), _managed(world, chip)
    progress = driver.get("status", {}).get("driverUpgrade", {})
    for field, states in _COUNTS.items():
        true, said = sum(o.state_of(node, chip) in states for node in nodes), progress.get(field)
        world.require(said == true, "P6", f"{chip.name} says {said} are {field}, and {true} are")
    text = " ".join(each["message"] for each in o.conditions_of(driver))
    is_moving = progress.get("pending") or progress.get("inProgress")
    for node in nodes:
        name, state = o.name_of(node), o.state_of(node, chip)
        # A skipped node waits for nothing, and is named only once the rollout is over.
        if state in (None, o.DONE) or (state == o.SKIPPED and is_moving):
            continue
        complaint = f"{chip.name} does not say why {name} is in {state}: {text}"
        is_summed_up = re.search(r"and \d+ more", text) is not None
        world.require(name in text or is_summed_up, "P6", complaint)
        if names := _names_in_the_way(world, chip, node):
            world.require(any(each in text for each in names), "P6", complaint)


def _names_in_the_way(world, chip, node):
    """The status must give one of these. Empty where the model cannot tell."""
    state, keys, name = o.state_of(node, chip), chip.keys, o.name_of(node)
    if state in (o.SKIPPED, o.FAILED):
        note = keys.skip_reason if state == o.SKIPPED else keys.failure_reason
        return [o.notes_of(node).get(note, "a reason on the node")[:60]]
    if state == o.QUEUED:
        if keys.skip in o.labels_of(node):
            return [keys.skip]
        if not o.is_ready(node):
            return ["Ready"]
        others = [each for each in o.listed_on(node) if each not in (keys.holder, "others")]
        return others and [*others, *(each for each in o.holders_of(node) if each != chip.name)]
    if state in _EMPTYING:
        return [*map(o.name_of, world.cluster.pods_on(name)), "no driver pod"]
    return ["waits for"]


def _the_request_says_what_it_waits_for(world, request):
    name, phase, node = o.name_of(request), o.phase_of(request), o.node_of(request)
    message = o.ready_condition(request).get("message", "")
    if phase == "Ready":
        is_held = MAINTENANCE in o.holders_of(world.server.get("Node", node))
        world.require(is_held, "P6", f"{name} is Ready, and does not hold {node}")
        return
    if phase == "Pending":
        names = [node, "maxParallelOperations", "maxUnavailable"]
    else:
        names = [o.name_of(pod) for pod in world.cluster.pods_on(node) if not o.is_finished(pod)]
    is_named = any(each in message for each in names)
    world.require(is_named, "P6", f"{name} is {phase}, and does not say what for: {message!r}")


# The end.


def check_that_all_has_ended(world, safety):
    require = world.require
    for node in world.nodes():
        is_shared = CHIPS.keys() <= set(o.holders_of(node))
        require(not is_shared, "ends", f"both accelerators keep {o.name_of(node)} for ever")
    for chip in CHIPS.values():
        wanted = world.wanted_version(chip)
        for node in _managed(world, chip):
            name, state = o.name_of(node), o.state_of(node, chip)
            require(
                state == o.DONE, "ends", f"{chip.name} leaves {name} in {state}: {o.notes_of(node)}"
            )
            runs = o.version_of(world.cluster.driver_on(name, chip))
            require(runs == wanted, "ends", f"{name} runs {chip.name} {runs}, and not {wanted}")
            if chip.reboots:
                loaded = world.cluster.loaded[o.uid_of(node)]
                require(loaded == wanted, "ends", f"{name} has {loaded} loaded, and not {wanted}")
    for node in world.nodes():
        name, whose = o.name_of(node), safety.cordons.get(o.uid_of(node))
        require(whose != "ours" and not o.listed_on(node), "P4", f"{name} is never given back")
    for pod in world.server.all("Pod"):
        is_ours = "sort" not in o.labels_of(pod) and o.owner_kind(pod) != "DaemonSet"
        require(not is_ours, "ends", f"the pod {o.name_of(pod)} is left behind")
    require(not _requests(world), "ends", "a deleted request never goes")
    slots = slots_in(world.server.get("ConfigMap", Ledger.NAME))
    require(not slots, "ends", f"slots are never given back: {slots}")
