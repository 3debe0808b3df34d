"""P1, and who may take which node. Judged at each write that gives a holder a node.

Limits bind admission: a node that goes down later, or a limit that is lowered later, breaks no
promise. So the ledger says when each hold was admitted, and the nodes say what is really held.
A hold lasts for as long as its holder has left the node without a working driver.
"""

import math
from typing import NamedTuple

import orjson

from rbln_operator.nodes import Ledger
from tests.shared_fleet import objects as o
from tests.shared_fleet.operators import CHIPS, MAINTENANCE
from tests.shared_fleet.sight import drivers_seen

_HOLDER_OF_SLOT = {chip.keys.holder: chip.name for chip in CHIPS.values()}


class Reservation(NamedTuple):
    """A slot in the ledger, with its holder under the name that the model uses."""

    holder: str
    node: str
    uid: str
    version: str


class Admission(NamedTuple):
    """What was beyond doubt for the reconcile that admitted a node. Nodes are given by UID."""

    revision: int
    most_held: float
    most_out: float
    counted: set
    """The nodes that the holder's maxUnavailable is about."""
    down: set


class Hold(NamedTuple):
    name: str
    admission: Admission
    was_in_service: bool


def limits_in(spec, holder, size):
    """The most nodes that the holder may hold, and the most that may be out of service."""
    if holder == MAINTENANCE:
        held, out = spec["maxParallelOperations"], spec.get("maxUnavailable")
    else:
        held, out = spec["upgrade"]["maxParallelUpgrades"], spec["upgrade"].get("maxUnavailable")
    if isinstance(out, str):
        out = math.ceil(int(out.removesuffix("%")) * size / 100)
    return held or math.inf, math.inf if out is None else out


def is_counted_by(holder, node):
    return holder == MAINTENANCE or o.state_of(node, CHIPS[holder]) is not None


def slots_in(config_map):
    slots = map(orjson.loads, (config_map or {}).get("data", {}).values())
    return [
        Reservation(
            _HOLDER_OF_SLOT.get(s["holder"], s["holder"]), s["node"], s["uid"], s["version"]
        )
        for s in slots
    ]


class Limits:
    def __init__(self, world):
        self.used_slots = set()
        self._world = world
        self._replaced = {}
        """By holder and node, when it deleted a driver after which none has worked there."""
        self._dormant = {}
        """Holds that ended with no driver seen to work. Their holder may have kept the slot."""
        self._admissions = {}
        self._holds = {}
        world.server.listeners.append(self._notice)

    def _notice(self, write):
        if write.kind == "ConfigMap" and o.name_of(write.obj) == Ledger.NAME:
            for slot in slots_in(write.new):
                if slot not in self._admissions:
                    self._admissions[slot] = self._admission(write)
        elif write.kind == "Node" and write.old:
            before, after = o.holders_of(write.old), o.holders_of(write.new) if write.new else []
            for holder in before:
                if holder not in after:
                    self._let_go(holder, write)
            for holder in after:
                if holder not in before:
                    self._take(holder, write)
            if write.request:
                self._forgive_a_race(write)
            if write.new is None:
                for holder in CHIPS:
                    self._holds.pop((holder, o.uid_of(write.old)), None)
        elif write.kind == "Pod":
            self._follow_driver(write)

    def _follow_driver(self, write):
        chip = next((each for each in CHIPS.values() if o.is_driver(write.obj, each)), None)
        if not (node := chip and self._world.server.get("Node", o.node_of(write.obj))):
            return
        key = chip.name, o.uid_of(node)
        if write.request:
            # A deletion that lands after the node has moved on cannot be guarded against.
            if chip.reboots or o.state_of(node, chip) == o.RESTARTING:
                self._replaced[key] = write.revision
        elif o.works(write.new, chip):
            self._replaced.pop(key, None)
            if chip.name not in o.holders_of(node):
                self._holds.pop(key, None)

    def _forgive_a_race(self, write):
        """Nor can one that lands just after the last look of whoever moves the node on."""
        by = write.request.by
        key, chip = (by.holder, o.uid_of(write.old)), CHIPS.get(by.holder)
        if self._replaced.get(key, 0) > by.checked("Pod") and not chip.reboots:
            del self._replaced[key]

    def _let_go(self, holder, write):
        key, chip = (holder, o.uid_of(write.old)), CHIPS.get(holder)
        if chip and write.request:
            drivers = drivers_seen(self._world, write.request.by, chip, o.name_of(write.old))
            if o.state_of(write.new, chip) != o.DONE:
                self._world.left_unproven.add(key)
                self._dormant[key] = self._holds[key]
            if key in self._replaced and not any(o.works(pod, chip) for pod in drivers):
                return
        del self._holds[key]

    def _admission(self, write):
        world, by = self._world, write.request.by
        counted, down, size = set(), set(), 0
        for states in world.server.states_of_all("Node", by.cached("Node")).values():
            counts = [node is not None and is_counted_by(by.holder, node) for node in states]
            size += any(counts)
            if all(counts):
                counted.add(o.uid_of(states[0]))
                if all(map(o.is_down, states)):
                    down.add(o.uid_of(states[0]))
        limits = [limits_in(spec, by.holder, size) for spec in world.specs_seen_by(by)]
        most_held, most_out = map(max, zip(*limits, strict=True))
        return Admission(write.revision, most_held, most_out, counted, down)

    def _take(self, holder, write):
        node, name = write.old, o.name_of(write.old)
        self._check_that_it_is_free(holder, node)
        slot = Reservation(holder, name, o.uid_of(node), node["metadata"]["resourceVersion"])
        self.used_slots.add(slot)
        if holder == MAINTENANCE and slot not in self._admissions:
            complaint = f"{write.request.by} holds {name} again, with no slot"
            self._world.require(not self._is_for_an_ended_request(write), "P1", complaint)
        if (dormant := self._dormant.pop((holder, slot.uid), None)) and self._has_kept(slot):
            self._holds.setdefault((holder, slot.uid), dormant)
        admission = self._admissions.get(slot) or self._admission(write)
        is_held = any(uid == o.uid_of(node) for _, uid in self._holds)
        is_bare = any(
            o.notes_of(node).get(c.keys.no_driver) == "holds-slot" for c in CHIPS.values()
        )
        was_in_service = not (o.is_down(node) or is_held or is_bare)
        is_closed = holder in CHIPS and admission.most_out == 0
        is_new = (holder, o.uid_of(node)) not in self._holds
        self._world.require(
            not (is_closed and is_new), "P1", f"{holder} took {name}, and may take none"
        )
        self._holds.setdefault((holder, o.uid_of(node)), Hold(name, admission, was_in_service))
        # A hold that was admitted earlier may land later, so each is judged again.
        for (owner, uid), hold in self._holds.items():
            self._check_limits(owner, uid, hold)

    def _has_kept(self, slot):
        """Whether the ledger still has the slot of the holder's last time on the node."""
        slots = slots_in(self._world.server.get("ConfigMap", Ledger.NAME))
        return slot not in self._admissions and any(each[:3] == slot[:3] for each in slots)

    def _is_for_an_ended_request(self, write):
        requests = self._world.server.all("NodeMaintenance")
        wanted = [each for each in requests if not o.is_leaving(each)]
        return not any(o.is_hold_of(r, each) for r in wanted for each in o.listed_on(write.new))

    def _check_that_it_is_free(self, holder, node):
        require, taken = self._world.require, f"{holder} took {o.name_of(node)}"
        for chip in CHIPS.values():
            state = o.state_of(node, chip)
            require(state not in o.IN_FLIGHT, "one upgrade", f"{taken}, in {chip.name}'s {state}")
        require(MAINTENANCE not in o.holders_of(node), "P1", f"{taken}, which a request holds")

    def _check_limits(self, holder, uid, hold):
        require, admission = self._world.require, hold.admission
        earlier = [
            key
            for key, each in self._holds.items()
            if each.admission.revision <= admission.revision
        ]
        held = sum(owner == holder for owner, _ in earlier)
        require(
            held <= admission.most_held,
            "P1",
            f"with {hold.name}, {holder} holds {held} nodes, and may hold {admission.most_held}",
        )
        out = {uid} | admission.down | ({node for _, node in earlier} & admission.counted)
        require(
            not hold.was_in_service or len(out) <= admission.most_out,
            "P1",
            f"with {hold.name}, {len(out)} nodes are out of service, "
            f"and {holder}'s maxUnavailable is {admission.most_out}",
        )
