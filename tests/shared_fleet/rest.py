"""What must hold once nothing moves, and that all work has ended."""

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
    "pending": (o.QUEUED, o.UNKNOWN),
    "inProgress": o.IN_FLIGHT,
    "skipped": (o.SKIPPED,),
    "failed": (o.FAILED,),
}


def check_at_rest(world, limits, safety, verdicts):
    for node in _writable(world, world.nodes()):
        _no_hold_or_cordon_is_left_behind(world, node, safety)
    for chip in world.chips:
        if world.is_running(chip.name) and world.spec_of(chip.name)["upgrade"]["autoUpgrade"]:
            _the_rollout_says_what_it_waits_for(world, chip)
            for node in _writable(world, world.managed_by(chip)):
                _its_state_is_true(world, chip, node)
            if not world.server.get("Outage", o.RECORDS):
                verdicts.check_at_rest(chip)
            for node in () if verdicts.may_halt(chip) else _startable_nodes(world, chip):
                _only_a_limit_keeps_it_waiting(world, chip.name, node, limits)
    if world.is_running(MAINTENANCE):
        for request in _requests(world):
            if not world.server.get("Outage", o.node_of(request)):
                _the_request_says_what_it_waits_for(world, request)
        for node in _writable(world, _requested_free_nodes(world)):
            _only_a_limit_keeps_it_waiting(world, MAINTENANCE, node, limits)


def _writable(world, nodes):
    return [node for node in nodes if not world.server.get("Outage", o.name_of(node))]


def _requests(world):
    return [each for each in world.server.all("NodeMaintenance") if o.name_of(each) != GARBLED]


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


def _its_state_is_true(world, chip, node):
    name, state = o.name_of(node), o.state_of(node, chip)
    driver, require = world.cluster.driver_on(name, chip), world.require
    if state == o.DONE and o.is_ready(node):
        require(driver and o.is_ready(driver), "P12", f"{name} is done, with no Ready {chip.name}")
    if driver is None or o.is_leaving(driver):
        return
    is_current = o.version_of(driver) == world.wanted_version(chip)
    require(is_current or state not in o.IDLE, "P5", f"{chip.name} leaves {name} outdated")
    if state in (o.ADMITTED, *_EMPTYING) and o.works(driver, chip) and not is_current:
        kept = f"{chip.name} keeps {name} in {state}"
        require(not world.keeping_operands_off(chip, node), "P9", f"{kept}, to no end")
        require(chip.keys.skip not in o.labels_of(node), "P11", f"{kept}, despite the skip label")


# P5: whatever is wrong elsewhere, a node that could start does.


def _startable_nodes(world, chip):
    policy = world.spec_of(chip.name)["upgrade"]
    if any(map(policy.get, ("paused", "canary", "topologyKey", "rings"))):
        return []
    if (test := policy.get("acceptance")) and not world.server.get(
        "PodTemplate", test["podTemplate"]
    ):
        return []
    defers = (policy.get("waitForCompletion") or {}).get("mode") == "Defer"
    deferred = _nodes_of_plain_jobs(world, by_gang="gangLabels" in policy) if defers else ()
    if world.server.get("Outage", o.EVICTIONS) or world.server.get("Outage", o.RECORDS):
        return []
    return [
        node
        for node in _writable(world, world.managed_by(chip))
        if o.state_of(node, chip) == o.QUEUED and o.is_ready(node)
        if chip.keys.skip not in o.labels_of(node) and set(o.holders_of(node)) <= {chip.name}
        if not world.keeping_operands_off(chip, node)
        if o.name_of(node) not in deferred
    ]


def _nodes_of_plain_jobs(world, *, by_gang):
    pods = [pod for pod in world.server.all("Pod") if not o.is_finished(pod)]
    plain = [pod for pod in pods if o.sort_of(pod) == "plain"]
    gangs = {o.labels_of(pod).get("gang") for pod in plain if by_gang} - {None}
    return {o.node_of(p) for p in pods if p in plain or o.labels_of(p).get("gang") in gangs}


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
    bare = {
        (chip.name, uid)
        for uid, each in others.items()
        for chip in world.chips
        if not o.works(world.cluster.driver_on(o.name_of(each), chip), chip)
        or world.keeping_operands_off(chip, each)
        # A holder that has stopped does not see its driver come right.
        or (not world.is_running(chip.name) and chip.keys.no_driver in o.notes_of(each))
    } & world.left_unproven
    held = sum(
        holder in o.holders_of(each) or (holder, uid) in bare for uid, each in others.items()
    )
    if held >= most_held or (holder in CHIPS and most_out == 0):
        return
    out = {uid for uid, each in others.items() if o.is_down(each) or o.holders_of(each)}
    out |= {uid for _, uid in bare}
    slots = slots_in(world.server.get("ConfigMap", Ledger.NAME))
    orphans = [slot for slot in slots if not world.is_running(slot.holder)]
    # A stopped holder's slot that was never used may count: its write could be under way.
    out |= {slot.uid for slot in orphans if slot not in limits.used_slots} & others.keys()
    needs = (o.LEDGER,) if holder == MAINTENANCE else (o.LEDGER, o.PODS)
    refusals = [o.refusal_of(what) for what in needs if world.server.get("Outage", what)]
    if len(out) < most_out and refusals:
        reports = world.server.all("NodeMaintenance" if holder == MAINTENANCE else "Policy")
        is_quoted = any(refusal in _text_of(each) for each in reports for refusal in refusals)
        world.require(is_quoted, "P6", f"{holder} does not quote the server: {refusals}")
        return
    world.require(
        len(out) >= most_out,
        "P5",
        f"{holder} does not start {o.name_of(node)}, though it has a free slot, "
        f"{len(out)} other nodes are out of service, and maxUnavailable is {most_out}",
    )


# P6.


def _text_of(obj):
    return " ".join(each.get("message", "") for each in o.conditions_of(obj))


def _the_rollout_says_what_it_waits_for(world, chip):
    policy, nodes = world.server.get("Policy", chip.name), world.managed_by(chip)
    progress = policy.get("status", {}).get("driverUpgrade", {})
    for field, states in _COUNTS.items():
        true, said = sum(o.state_of(node, chip) in states for node in nodes), progress.get(field)
        world.require(said == true, "P6", f"{chip.name} says {said} are {field}, and {true} are")
    text = _text_of(policy)
    is_moving = progress.get("pending") or progress.get("inProgress")
    for node in _writable(world, nodes):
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
        return [o.reason_on(node, chip)[:60] or "a reason on the node"]
    if state == o.UNKNOWN:
        return []
    if state == o.QUEUED:
        if keys.skip in o.labels_of(node):
            return [keys.skip]
        if not o.is_ready(node):
            return ["Ready"]
        others = list(set(o.listed_on(node)) - {keys.holder, "others", o.NONSENSE})
        others += [each for each in o.holders_of(node) if each != chip.name]
        if not others and world.keeping_operands_off(chip, node):
            return [chip.validated, *(each["key"] for each in node["spec"].get("taints", ()))]
        return others
    if state in _EMPTYING:
        return [*map(o.name_of, world.cluster.pods_on(name)), "no driver pod", "of its gang"]
    return ["waits for"]


def _the_request_says_what_it_waits_for(world, request):
    name, phase, node = o.name_of(request), o.phase_of(request), o.node_of(request)
    message = o.ready_condition(request).get("message", "")
    if phase == "Ready":
        is_held = MAINTENANCE in o.holders_of(world.server.get("Node", node))
        world.require(is_held, "P6", f"{name} is Ready, and does not hold {node}")
        return
    if phase == "Pending":
        names = [node, "maxParallelOperations", "maxUnavailable", o.refusal_of(o.LEDGER)]
    elif request["spec"]["cordon"] and not o.is_cordoned(world.server.get("Node", node)):
        names = [f"{node} to be cordoned"]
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
    for chip in world.chips:
        wanted = world.wanted_version(chip)
        for node in world.managed_by(chip):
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
