"""P2, P3, P4, P7 and P8, judged at each write that an operator makes. A check is one function."""

from tests.shared_fleet import objects as o
from tests.shared_fleet.operators import CHIPS, MAINTENANCE, REBOOT
from tests.shared_fleet.server import covers
from tests.shared_fleet.sight import drivers_seen, versions_seen

_CHECKS = []


def on_write(*kinds):
    def register(check):
        _CHECKS.append((kinds, check))
        return check

    return register


class Safety:
    def __init__(self, world):
        self.cordons = {}
        """By a node's UID, whose its cordon is: `ours`, `theirs` (a person's), or `either`."""
        self._world = world
        self._cordoned_in_this_hold = set()
        world.server.listeners.append(self._notice)

    def _notice(self, write):
        if write.request:
            for kinds, check in _CHECKS:
                if write.kind in kinds:
                    check(self._world, write, write.request.by)
        if write.kind == "Node" and write.old and write.new:
            self._follow_cordon(write)

    def _follow_cordon(self, write):
        require, node, uid = self._world.require, write.new, o.uid_of(write.new)
        if o.is_cordoned(node) and not o.is_cordoned(write.old):
            if write.request:
                self._cordoned_in_this_hold.add(uid)
                self.cordons[uid] = "ours"
            elif uid in self._cordoned_in_this_hold:
                # A cordon that a person lifts and puts back cannot be told from the one we placed.
                self.cordons[uid] = "either"
            else:
                self.cordons[uid] = "theirs"
        elif o.is_cordoned(write.old) and not o.is_cordoned(node):
            whose = self.cordons.pop(uid)
            if write.request:
                lifted = f"{write.request.by} uncordoned {o.name_of(node)}"
                require(whose in ("ours", "either"), "P4", f"{lifted}, which a person cordoned")
                require(not o.holders_of(node), "P4", f"{lifted}, which is still held")
        elif node.get(o.ERASED) and self.cordons.get(uid) == "theirs":
            self.cordons[uid] = "either"  # whose it is was noted in what a person overwrote
        if not o.holders_of(node):
            self._cordoned_in_this_hold.discard(uid)


@on_write("Pod")
def a_driver_goes_only_from_a_closed_and_empty_node(world, write, by):
    for chip in CHIPS.values():
        if o.is_driver(write.obj, chip):
            _require_closed_and_empty(world, write, by, chip, f"{by} deleted the driver of")


@on_write("Pod")
def only_a_closed_and_empty_node_is_rebooted(world, write, by):
    if write.old or REBOOT.keys.reboot.required not in o.labels_of(write.new):
        return
    _require_closed_and_empty(world, write, by, REBOOT, f"{by} rebooted")
    kind = "PodDisruptionBudget"
    for budgets in world.server.states_of_all(kind, by.cached(kind)).values():
        for pod in _pods_known_to(by, world, o.node_of(write.new)):
            is_covered = all(budget and covers(budget, pod) for budget in budgets)
            world.require(not is_covered, "P3", f"{by} rebooted the node of {o.name_of(pod)}")


def _require_closed_and_empty(world, write, by, chip, deed):
    """What changes between the last check and the request's landing cannot be guarded against."""
    name = o.node_of(write.obj)
    states = world.server.states("Node", name, by.checked("Node"))
    was_closed = any(node is None or o.is_cordoned(node) for node in states)
    world.require(was_closed, "P2", f"{deed} {name}, which is schedulable")
    for pod in _pods_known_to(by, world, name):
        is_user = chip.resource in o.resources_of(pod)
        world.require(not is_user, "P2", f"{deed} {name}, under {o.name_of(pod)}")


def _pods_known_to(by, world, node):
    return [
        pod
        for pod in world.cluster.pods_on(node)
        if not o.is_finished(pod)
        if all(world.server.states("Pod", o.name_of(pod), by.checked("Pod")))
    ]


@on_write("Pod")
def only_covered_pods_go_and_only_by_eviction(world, write, by):
    pod, name = write.obj, o.name_of(write.obj)
    if write.request.verb != "evict":
        world.require("sort" not in o.labels_of(pod), "P3", f"{by} went around eviction for {name}")
        return
    nodes = world.server.states("Node", o.node_of(pod), by.cached("Node"))
    was_held = any(node is None or by.holder in o.holders_of(node) for node in nodes)
    world.require(was_held, "P3", f"{by} evicted {name} from a node that it does not hold")
    rules = _drain_rules if by.holder == MAINTENANCE else _upgrade_rules
    is_covered = o.owner_kind(pod) != "DaemonSet" and any(
        (force or o.owner_kind(pod)) and (delete_empty_dir or not pod["spec"].get("volumes"))
        for force, delete_empty_dir in rules(world, pod, by)
    )
    world.require(is_covered, "P3", f"{by} evicted {name}, which its policy does not cover")


def _upgrade_rules(world, pod, by):
    """For each policy that selects the pod, whether it forces, and whether it deletes data."""
    chip = CHIPS[by.holder]
    for spec in world.specs_seen_by(by):
        if chip.resource in o.resources_of(pod):
            rules = spec["upgrade"]["podDeletion"]
            yield rules["force"], rules["deleteEmptyDirData"]
        elif chip.reboots:
            drain = spec["reboot"]["drain"]
            if drain["enable"] or o.labels_of(pod).get("sort") == "guarded":
                yield drain["force"], drain["deleteEmptyDir"]


def _drain_rules(world, pod, by):
    kind = "NodeMaintenance"
    for states in world.server.states_of_all(kind, by.cached(kind)).values():
        for request in filter(None, states):
            drain = request["spec"].get("drainSpec")
            if o.node_of(request) == o.node_of(pod) and drain is not None:
                selector = drain.get("podSelector")
                if not selector or selector == f"sort={o.labels_of(pod).get('sort')}":
                    yield drain["force"], drain["deleteEmptyDir"]


@on_write("Policy", "Driver", "MaintenanceOperatorConfig", "NodeMaintenance")
def no_spec_is_written(world, write, by):
    is_same = write.old and write.old["spec"] == write.obj["spec"]
    world.require(is_same, "P7", f"{by} wrote the spec of {write.kind} {o.name_of(write.obj)}")


@on_write("Node")
def only_another_driver_starts_an_upgrade(world, write, by):
    chip, name = CHIPS.get(by.holder), o.name_of(write.obj)
    if chip is None or o.state_of(write.old, chip) not in o.IDLE:
        return
    if o.state_of(write.new, chip) in o.IDLE:
        return
    drivers = list(filter(None, drivers_seen(world, by, chip, name)))
    versions = versions_seen(world, by, chip) | {o.version_of(pod) for pod in drivers}
    notes = o.notes_of(write.old)
    if chip.reboots and chip.keys.reboot.loaded in notes:
        versions.add(notes[chip.keys.reboot.loaded])
    needs_recovery = chip.reboots and not all(map(o.is_ready, drivers))
    # An upgrade that was cut short goes on, unless the new driver has been seen to work.
    is_proven = drivers and all(
        o.works(pod, chip) and (chip.reboots or o.uid_of(pod) in world.cluster.validated)
        for pod in drivers
    )
    is_resumed = (chip.name, o.uid_of(write.old)) in world.left_unproven and (
        not is_proven or o.state_of(write.new, chip) == o.VALIDATING
    )
    has_cause = len(versions) > 1 or chip.keys.requested in notes or needs_recovery or is_resumed
    world.require(has_cause, "P8", f"{by} queued {name}, though its driver has not changed")
