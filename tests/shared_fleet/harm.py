"""P9 and P11: a node is cordoned, emptied and left without its driver only if that is of use."""

from collections import Counter

from attrs import Factory, define

from tests.shared_fleet import objects as o
from tests.shared_fleet.operators import CHIPS, MAINTENANCE
from tests.shared_fleet.sight import drivers_seen, nodes_seen, versions_seen

_MOST_EVICTIONS = 3
# How long a dry run that has passed may be relied on.
_REHEARSAL_SECONDS = 1


@define
class _Visit:
    """One holder's time on one node."""

    began: float
    driver: str | None = None
    """The UID of the driver pod that the holder found there."""
    evictions: Counter = Factory(Counter)
    """By process and by the pods' controller."""


class Harm:
    def __init__(self, world, verdicts):
        self._world, self._verdicts = world, verdicts
        self._visits = {}
        self._requested = set()
        self._returning = {}
        world.server.listeners.append(self._notice)

    def _notice(self, write):
        if write.kind == "Node" and write.old and write.new:
            self._follow(write)
        elif write.kind == "NodeMaintenance" and not (write.old and write.request):
            # Each request drains for itself.
            self._visits[MAINTENANCE, o.node_of(write.obj)] = _Visit(self._world.loop.time())
        elif write.kind == "Pod" and write.request:
            self._judge_removal(write.obj, write.request)
        elif write.kind == "Pod" and write.old is None:
            self._returning.pop(o.owner_of(write.new).get("uid"), None)

    def _follow(self, write):
        world, name = self._world, o.name_of(write.new)
        for chip in world.chips:
            before, after = o.state_of(write.old, chip), o.state_of(write.new, chip)
            if chip.keys.requested in o.notes_of(write.new):
                self._requested.add((chip.name, name))
            elif before != after == o.DONE:
                self._requested.discard((chip.name, name))
            if before == after or not write.request:
                continue
            by = write.request.by
            # A pod's return is awaited only in the attempt, and by the process, that evicted it.
            self._returning = {
                owner: (process, node)
                for owner, (process, node) in self._returning.items()
                if node != name or (process == str(by) and after != o.ADMITTED)
            }
            if chip.name not in o.holders_of(write.old):
                driver = world.cluster.driver_on(name, chip)
                self._visits[chip.name, name] = _Visit(
                    world.loop.time(), driver and o.uid_of(driver)
                )
            elif after == o.ADMITTED:
                self._visits[chip.name, name].evictions.clear()  # a retry is another drain
            elif after in (o.SKIPPED, o.FAILED):
                self._check_patience(by, chip, write.new)
            elif o.is_cordoned(write.new) and not o.is_cordoned(write.old) and before == o.ADMITTED:
                self._check_that_it_is_of_use(by, chip, name, f"{by} cordoned {name}")

    def _judge_removal(self, pod, request):
        by, name, chip = request.by, o.node_of(pod), CHIPS.get(request.by.holder)
        if request.verb == "evict":
            deed = f"{by} evicted {o.name_of(pod)}"
            self._count_eviction(by, pod, deed)
        elif chip and o.is_driver(pod, chip):
            deed = f"{by} deleted the driver of {name}"
            is_awaited = (str(by), name) in self._returning.values()
            self._world.require(not is_awaited, "P11", f"{deed}, though an evicted pod will return")
        else:
            return
        if chip:
            self._check_that_it_is_of_use(by, chip, name, deed)

    def _count_eviction(self, by, pod, deed):
        if o.sort_of(pod) == o.RETURNING:
            owner, visit = o.owner_of(pod)["uid"], self._visits[by.holder, o.node_of(pod)]
            self._returning[owner] = str(by), o.node_of(pod)
            visit.evictions[str(by), owner] += 1
            is_few = visit.evictions[str(by), owner] <= _MOST_EVICTIONS
            self._world.require(is_few, "P11", f"{deed}, which keeps coming back")

    def _check_that_it_is_of_use(self, by, chip, name, deed):
        """Once a node has lost the driver that it came with, the only way is forward."""
        world, visit = self._world, self._visits[chip.name, name]
        nodes, drivers = nodes_seen(world, by, name), drivers_seen(world, by, chip, name)
        if not all(nodes) or not all(
            o.works(d, chip) and o.uid_of(d) == visit.driver for d in drivers
        ):
            return
        obstacles = [world.keeping_operands_off(chip, node) for node in nodes]
        world.require(not all(obstacles), "P9", f"{deed}, though {obstacles[0]} keeps new pods off")
        outage = world.server.get("Outage", o.PODS)
        is_known = outage and outage["since"] < by.time - _REHEARSAL_SECONDS - world.longest_delay
        world.require(not is_known, "P9", f"{deed}, though the server refuses new pods")

        versions = versions_seen(world, by, chip)
        if chip.reboots:  # a pod's Ready does not tell which driver the last boot has loaded
            versions |= {o.notes_of(node).get(chip.keys.reboot.loaded) for node in nodes} - {None}
        is_outdated = versions != {o.version_of(drivers[0])}
        has_reason = is_outdated or (chip.name, name) in self._requested
        world.require(has_reason, "P11", f"{deed}, though {name} has the driver that is wanted")
        is_withdrawn = all(chip.keys.skip in o.labels_of(node) for node in nodes)
        world.require(not is_withdrawn, "P11", f"{deed}, though {name} has the skip label")
        world.require(not self._verdicts.halts(by, name), "P11", f"{deed}, though it is halted")

    def _check_patience(self, by, chip, node):
        """A refusal for now is not a refusal for ever."""
        world, name = self._world, o.name_of(node)
        if o.refusal_of(o.EVICTIONS) not in o.reason_on(node, chip):
            return
        waited = world.loop.time() - self._visits[chip.name, name].began
        timeouts = [
            rules["timeoutSeconds"]
            for spec in world.specs_seen_by(by)
            for rules in (spec["upgrade"]["podDeletion"], spec["reboot"]["drain"], spec["reboot"])
        ]
        # A clock starts when a write is sent, and the visit when it lands.
        is_overdue = any(0 < each <= waited + 1 + world.longest_delay for each in timeouts)
        world.require(is_overdue, "patience", f"{by} gave {name} up {waited:.0f} s after it began")
