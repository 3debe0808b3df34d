"""The faults of the API server, the registry, the network and the operators' processes."""

from tests.shared_fleet import objects as o
from tests.shared_fleet.faults import a_busy_node, fault
from tests.shared_fleet.mix import PROCESSES, PROOF, REFUSALS, REPLACEMENTS, VERDICTS
from tests.shared_fleet.network import Rates


@fault(2, REPLACEMENTS, REFUSALS)
def new_pods_are_refused(world, dice):
    _begin_outage(world, dice, o.PODS)


@fault(2, REFUSALS)
def evictions_are_refused(world, dice):
    _begin_outage(world, dice, o.EVICTIONS)


@fault(2, REFUSALS)
def writes_to_config_maps_are_refused(world, dice):
    _begin_outage(world, dice, dice.choice([o.LEDGER, o.LEDGER, o.RECORDS]))


@fault(1, REFUSALS)
def writes_to_a_node_are_refused(world, dice):
    _begin_outage(world, dice, o.name_of(a_busy_node(world, dice)))


@fault(1, VERDICTS, PROOF)
def the_registry_is_down(world, dice):
    _begin_outage(world, dice, o.REGISTRY)


def _begin_outage(world, dice, what):
    """One in four lasts until the way is cleared, so that what is said of it is checked."""
    if not world.server.get("Outage", what):
        outage = o.new_outage(what, world.loop.time(), dice.choice([403, 403, 422, 500]))
        outage = world.server.create(outage)
        if seconds := dice.choice([2, 15, 40, None]):
            world.loop.call_later(seconds, world.server.delete, outage)


@fault(3, PROCESSES)
def requests_meet_other_faults(world, dice):
    world.rates = Rates(
        delayed=dice.choice([0, 0.05, 0.3]),
        lost=dice.choice([0, 0.1]),
        answer_lost=dice.choice([0, 0.1]),
        lands_after_its_timeout=dice.choice([0, 0.05]),
        crash=dice.choice([0, 0, 0.02]),
        heartbeat=dice.choice([0, 0.2]),
    )
    world.longest_delay = max(world.longest_delay, world.rates.longest_delay)
    world.trace.note("", world.rates)


@fault(6, PROCESSES)
def a_watch_lags(world, dice):
    kind = dice.choice(["Node", "Node", "Pod", "Pod", "ConfigMap", None])
    for process in world.processes:
        watches = [watch for watch in process.watches if kind in (None, watch.kind)]
        if watches and dice.random() < 0.7:
            _lag(world, process, dice.choice(watches), dice.choice([0, 1, 5, 20]))


def _lag(world, process, watch, seconds):
    watch.lag = seconds
    world.trace.note("", "process", process.name, "sees", watch, "up to", seconds, "s late")


@fault(1, PROCESSES)
def a_process_lists_afresh(world, dice):
    for watch in dice.choice(world.processes).watches if world.processes else ():
        if dice.random() < 0.5:
            watch.relist()


@fault(1, PROCESSES)
def a_process_crashes(world, dice):
    if world.processes:
        world.crash(dice.choice(world.processes))


@fault(2, PROCESSES)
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
        if has_let_go and not world.stopped and by.process.holders != world.holders:
            world.loop.call_soon(world.stop_for_good, by.process.holders)

    world.server.listeners.append(stop)
