"""P10: which versions have failed by their own fault, and what must follow from that."""

from collections import defaultdict
from typing import NamedTuple

from attrs import Factory, define

from rbln_operator.nodes import Ledger
from tests.shared_fleet import objects as o
from tests.shared_fleet.limits import slots_in
from tests.shared_fleet.operators import CHIPS
from tests.shared_fleet.sight import drivers_seen, nodes_seen, pods_seen, versions_seen

_KINDS_READ = ("Node", "ConfigMap", "Driver", "DaemonSet")


class _Verdict(NamedTuple):
    version: str
    revision: int
    node: str = ""
    is_stored: bool = True
    """Otherwise the server refused the record, and only the node bears the verdict."""

    def is_known_to(self, by):
        return all(by.cached(kind) >= self.revision for kind in _KINDS_READ)


@define
class _Record:
    """Of one accelerator."""

    asked: list = Factory(lambda: ["v1"])
    """The versions that people have asked for, in order."""
    suspects: set = Factory(set)
    """The versions that are faulty and have run, or failed with nothing else plainly to blame."""
    halt: _Verdict | None = None
    rollback: _Verdict | None = None
    may_retry: bool = False
    """Somebody has asked for a retry, since the version was asked for."""
    is_superseded: bool = False
    """Another version than the first has been on every node that could have a driver."""


class Verdicts:
    def __init__(self, world):
        self._world = world
        self._records = defaultdict(_Record)
        world.server.listeners.append(self._notice)

    def halts(self, by, node):
        """Whether the reconcile must know that its driver is halted for this node."""
        halt = self._records[by.holder].halt
        is_standing = halt and halt.node != node and halt.is_known_to(by)
        return is_standing and all(map(_halts_on_failure, self._world.specs_seen_by(by)))

    def may_halt(self, chip):
        """What is the whole cluster's fault is no verdict, but must not use up the queue."""
        world = self._world
        is_suspect = world.wanted_version(chip) in self._records[chip.name].suspects
        blames = {o.notes_of(node).get(chip.keys.blame) for node in world.failed_nodes(chip)}
        is_held_up = not blames.isdisjoint(["registry", "cluster"])
        return (is_suspect or is_held_up) and _halts_on_failure(world.spec_of(chip.name))

    def check_at_rest(self, chip):
        world, halt = self._world, self._records[chip.name].halt
        rolls_back = world.spec_of(chip.name)["upgrade"].get("onFailure") == "Rollback"
        # A version that only its validator fails can become the last good one outside a rollout.
        if (
            rolls_back
            and chip.name in world.with_driver_kind
            and halt
            and halt.version != o.INVALID
        ):
            world.require(False, "P10", f"{chip.name} {halt.version} is never rolled back")

    def _notice(self, write):
        if write.kind == "Node" and write.old and write.new:
            for chip in self._world.chips:
                self._follow_node(write, chip, self._records[chip.name])
        elif write.kind == "Node" and write.old:
            for record in self._records.values():
                halt = record.halt
                if halt and halt.node == o.name_of(write.old) and not halt.is_stored:
                    record.halt = None
        elif write.kind == "Pod" and write.new:
            self._follow_driver_pod(write.new)
        elif write.kind == "ConfigMap" and o.name_of(write.obj) == Ledger.NAME:
            for slot in set(slots_in(write.new)).difference(slots_in(write.old)):
                self._check_admission(slot, write.request.by)
        elif write.new and (chip := CHIPS.get(o.name_of(write.new))):
            self._follow_spec(write, chip, self._records[chip.name])

    def _follow_node(self, write, chip, record):
        old, new, halt = write.old, write.new, record.halt
        if not write.request:
            is_gone = halt and not self._is_still_failing(chip, halt.node)
            if is_gone and chip.keys.requested in o.notes_of(new):
                record.halt = None
        elif o.has_failed(new, chip) and not o.has_failed(old, chip):
            self._note_failure(write, chip, record)
        elif chip.keys.canary in o.notes_of(new) and o.has_passed_its_checks(write, chip):
            self._check_canary(write.request.by, chip, record, o.name_of(new))

    def _is_still_failing(self, chip, name):
        node = self._world.server.get("Node", name)
        return node and chip.name in o.holders_of(node)

    def _note_failure(self, write, chip, record):
        world, by, name = self._world, write.request.by, o.name_of(write.new)
        drivers, versions = drivers_seen(world, by, chip, name), versions_seen(world, by, chip)
        signs = [[o.is_ready(write.old)], [o.has_started(pod) for pod in drivers]]
        if chip.validator_labels and o.state_of(write.old, chip) in (o.VALIDATING, o.DONE):
            validators = pods_seen(world, by, name, lambda pod: o.is_validator(pod, chip))
            signs.append([pod is not None for pod in validators])
        if all(map(any, signs)):
            record.suspects |= versions
        if not all(map(all, signs)) or o.state_of(write.old, chip) not in (
            o.RESTARTING,
            o.VALIDATING,
        ):
            return
        version, *others = versions | {o.version_of(pod) for pod in drivers}
        is_own_fault = not others and o.is_faulty(version, chip) and version == record.asked[-1]
        will_halt = all(map(_halts_on_failure, world.specs_seen_by(by)))
        is_requested = any(chip.keys.requested in o.notes_of(node) for node in world.nodes())
        if is_own_fault and will_halt and not (record.halt or record.may_retry or is_requested):
            outages = world.server.states("Outage", o.RECORDS, by.began)
            record.halt = _Verdict(version, write.revision, name, is_stored=not any(outages))
            world.trace.note("VERDICT", chip.name, version, "has failed by its own fault")

    def _follow_driver_pod(self, pod):
        world = self._world
        for chip in world.chips:
            if not o.is_driver(pod, chip):
                continue
            if o.has_started(pod) and o.is_faulty(o.version_of(pod), chip):
                self._records[chip.name].suspects.add(o.version_of(pod))
            if o.is_ready(pod):
                drivers = [each for each in world.server.all("Pod") if o.is_driver(each, chip)]
                has_first = any(o.version_of(each) == "v1" for each in drivers)
                self._records[chip.name].is_superseded |= not has_first

    def _follow_spec(self, write, chip, record):
        if write.kind == "Policy" and not _halts_on_failure(write.new["spec"]):
            record.halt = None
        elif write.kind == "Driver" and chip.keys.requested in o.notes_of(write.new):
            record.halt, record.rollback, record.may_retry = None, None, True
        elif write.kind == "DaemonSet" and write.request:
            self._check_rendering(write, chip, record)
        if write.kind in ("Driver", "DaemonSet") and not write.request:
            version = self._world.asked_version(chip)
            if version != record.asked[-1]:
                # A failure from an earlier trial only delays the next one.
                record.halt, record.rollback, record.may_retry = None, None, version in record.asked
                record.asked.append(version)

    def _check_admission(self, slot, by):
        world, chip = self._world, CHIPS.get(slot.holder)
        if chip and self.halts(by, slot.node) and all(nodes_seen(world, by, slot.node)):
            halt = self._records[chip.name].halt
            has_driver = all(o.works(d, chip) for d in drivers_seen(world, by, chip, slot.node))
            complaint = f"{by} admitted {slot.node}, though {halt.version} failed on {halt.node}"
            world.require(not has_driver, "P10", complaint)

    def _check_rendering(self, write, chip, record):
        world, by = self._world, write.request.by
        before, after = (o.version_of(each["spec"]["template"]) for each in (write.old, write.new))
        if before == after:
            return
        record.halt = None
        drivers = world.server.states("Driver", chip.name, by.cached("Driver"))
        asked = {each["spec"]["version"] for each in drivers if each}
        if (rollback := record.rollback) and rollback.version == after and rollback.is_known_to(by):
            world.require(False, "P10", f"{by} brought {after} back, which it had rolled back")
        if after not in asked:
            is_suspect = not asked.isdisjoint(record.suspects)
            world.require(is_suspect, "P10", f"{by} rolled {before} back, for no fault of its own")
            if asked == {before} and not record.may_retry:
                record.rollback = _Verdict(before, write.revision)

    def _check_canary(self, by, chip, record, name):
        """The way back from a rollout that never finished, be it by a revert or a rollback."""
        is_way_back = record.asked[2:] in ([], ["v1"]) and not record.is_superseded
        # Which DaemonSet is the last good one is found by rendering the driver's object.
        drivers = self._world.server.states("Driver", chip.name, by.cached("Driver"))
        is_known = all(each and "revisions" in each.get("status", {}) for each in drivers)
        if is_way_back and is_known and "v1" not in record.suspects:
            is_seen = versions_seen(self._world, by, chip) == {"v1"}
            self._world.require(not is_seen, "P10", f"{by} tries the last good version on {name}")


def _halts_on_failure(spec):
    return spec["upgrade"].get("onFailure", "Continue") != "Continue"
