"""One schedule: a settled fleet, a storm of faults, and then the obstacles cleared one by one."""

import asyncio
import sys
from contextlib import contextmanager
from functools import cache, partialmethod

import pytest

from rbln_controllers.maintenance import api
from rbln_operator.runtime import _slices
from rbln_operator.telemetry import Logger
from tests.shared_fleet import faults
from tests.shared_fleet import objects as o
from tests.shared_fleet.clock import Loop, virtual_wall_clock
from tests.shared_fleet.limits import Limits, is_counted_by
from tests.shared_fleet.network import Rates
from tests.shared_fleet.operators import (
    CHIPS,
    HOLDERS,
    MAINTENANCE,
    NAMESPACE,
    Driver,
    controllers_of,
)
from tests.shared_fleet.rest import GARBLED, check_at_rest, check_that_all_has_ended
from tests.shared_fleet.safety import Safety
from tests.shared_fleet.world import Broken, World

# Longer than every timeout in a schedule. The longest is the engine's own, for validation.
_ALL_TIMEOUTS = 650
# Shorter than every timeout that is left at the end, so that none can stand in for a wake-up.
_NO_TIMEOUT = 50
_LONGEST_FAULT = 45
_LAYOUTS = [[HOLDERS], *[[(holder,) for holder in HOLDERS]] * 2]


def run(seed, *, most_lines=None):
    """Raises `Broken`, with the seed and the end of the trace."""
    loop = Loop()
    try:
        world = loop.run_until_complete(_run(seed))
    finally:
        loop.close()
    if error := world.outcome.result():
        trace = "\n".join(world.trace.lines(most_lines))
        cause = None if isinstance(error, Broken) else error
        raise Broken(f"{error}\nseed {seed}:\n{trace}\nseed {seed}: {error}") from cause
    return world


async def _run(seed):
    world = World(seed)
    world.loop.set_exception_handler(
        lambda _, event: world.end(event.get("exception") or Broken(event["message"]))
    )
    with _simulation(on_exception=world.end):
        script = asyncio.create_task(_Schedule(world).play())
        script.add_done_callback(lambda task: task.cancelled() or world.end(task.exception()))
        await world.outcome
        for process in list(world.processes):
            world.kill(process)
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    return world


@contextmanager
def _simulation(on_exception):
    def log(_, message, **fields):
        """The runtime logs what a reconciler, a mapper or an index raises, and carries on."""
        if error := sys.exception() if fields.get("exc_info") else None:
            on_exception(error)

    _import_the_controllers()
    with virtual_wall_clock(), pytest.MonkeyPatch.context() as patch:
        # Slices end by the real clock, which a seed cannot repeat. These end after every item.
        patch.setattr(_slices, "SLICE_SECONDS", 0)
        for level in ("debug", "info", "warning", "error"):
            patch.setattr(Logger, level, log)
        patch.setattr(Logger, "exception", partialmethod(log, exc_info=True))
        yield


@cache
def _import_the_controllers():
    """Some modules are imported only on use, and their clocks must be replaced too."""
    for holder in HOLDERS:
        controllers_of(holder)


class _Schedule:
    def __init__(self, world):
        self.world, self.server, self.dice = world, world.server, world.dice["schedule"]
        self.limits, self.safety = Limits(world), Safety(world)
        self.moves = []
        """The writes that were more than a report or a drain's next attempt, with their times."""
        self.server.listeners.append(self._notice)

    async def play(self):
        await self.set_up()
        await self.storm()
        await self.calm_down()
        await self.make_room()
        await self.clear_the_way()
        check_that_all_has_ended(self.world, self.safety)
        await self.check_silence()

    async def set_up(self):
        world, dice = self.world, self.dice
        config = faults.drawn(faults.MAINTENANCE_CONFIG, dice)
        kind, name = world.policy_object(MAINTENANCE)
        self.server.create(o.new(api.API_VERSION, kind, name, NAMESPACE, spec=config))
        for chip in CHIPS.values():
            upgrade = faults.drawn(faults.UPGRADE_POLICY, dice) | {"autoUpgrade": True}
            upgrade |= faults.drawn(faults.SAFEGUARDS, dice, dice.choice([0, 0, 2, 4]))
            spec = {"upgrade": upgrade, "reboot": faults.drawn(faults.REBOOT_POLICY, dice)}
            self.server.create(o.new(Driver.api_version, Driver.kind, chip.name, spec=spec))
            self.server.create(o.new_daemon_set(chip))
        for _ in range(dice.randint(2, 4)):
            faults.a_node_joins(world, dice)
        for _ in range(dice.randint(0, 4)):
            faults.a_pod_arrives(world, dice)
        if dice.random() < 0.5:
            faults.the_budget_comes_changes_or_goes(world, dice)
        for holders in dice.choice(_LAYOUTS):
            world.start(holders)
        await asyncio.sleep(1)

    async def storm(self):
        world, dice = self.world, self.dice
        # Leaving some faults out lets the others come often enough to meet each other.
        kept = [each for each in faults.FAULTS if dice.random() < 0.7]
        chosen = dice.choices(kept, [faults.FAULTS[each] for each in kept], k=dice.randint(5, 35))
        opening = [each for each in faults.OPENING if dice.random() < 0.5]
        for chip in CHIPS.values():
            if dice.random() < 0.8:
                world.change_driver(chip, dice.choice(["v2", "v2", "v2", o.CRASHING]))
        for number, fault in enumerate([*opening, *chosen]):
            world.trace.note("FAULT", fault.__name__.replace("_", " "))
            fault(world, world.dice["fault", number])
            if number >= len(opening):
                await asyncio.sleep(dice.choice([0.01, 0.1, 1, 1, 3, 10]) * dice.random())

    async def calm_down(self):
        world = self.world
        world.trace.note("STAGE", "the faults end")
        world.rates = Rates()
        for process in world.processes:
            for watch in process.watches:
                watch.lag = 0
        await asyncio.sleep(_LONGEST_FAULT)
        await self.rest(_ALL_TIMEOUTS)
        await self.check_that_a_takeover_changes_nothing()

    async def make_room(self):
        """The bad nodes and objects stay, and must stop no other."""
        world = self.world
        world.trace.note("STAGE", "the policies make room")
        gates = dict.fromkeys(["paused", "canary", "onFailure", "topologyKey"])
        for holder in HOLDERS:
            nodes = [node for node in world.nodes() if is_counted_by(holder, node)]
            out = sum(bool(o.is_down(node) or o.holders_of(node)) for node in nodes)
            # With room for just one more node, counting one too many stops everything.
            limit = {"maxUnavailable": out + 1 if nodes and world.stopped else None}
            if holder == MAINTENANCE:
                world.change_spec(holder, {"maxParallelOperations": 0, **limit})
            else:
                upgrade = {"autoUpgrade": True, "maxParallelUpgrades": 0, **limit, **gates}
                reboot = {"unattendedUpgrade": True}
                world.change_spec(holder, {"upgrade": upgrade, "reboot": reboot})
        await self.rest(_ALL_TIMEOUTS)

    async def clear_the_way(self):
        """No policy changes at first: that would wake every node, and hide a missed wake-up."""
        world, server = self.world, self.server
        world.trace.note("STAGE", "the way is cleared")
        for obj in (*server.all("PodDisruptionBudget"), *server.all("NodeMaintenance")):
            if o.name_of(obj) != GARBLED:
                server.delete(obj)
        for pod in server.all("Pod"):
            if "sort" in o.labels_of(pod):
                server.delete(pod)
        for node in world.nodes():
            labels = {chip.keys.skip: None for chip in CHIPS.values()}
            world.cluster.set_ready(server.patch(node, {"metadata": {"labels": labels}}), True)
        while world.stopped:
            world.start(world.stopped.pop())
        await self.rest(_NO_TIMEOUT)
        for chip in CHIPS.values():
            if world.spec_of(chip.name)["upgrade"].get("maxUnavailable"):
                world.change_spec(chip.name, {"upgrade": {"maxUnavailable": None}})
            is_parked = any(o.state_of(n, chip) in (o.FAILED, o.SKIPPED) for n in world.nodes())
            if is_parked or world.wanted_version(chip) in o.BAD_VERSIONS:
                world.change_driver(chip, "last")
        await self.rest(_NO_TIMEOUT)

    async def rest(self, seconds):
        """Wait until nothing has moved for so long, and check what must hold then."""
        now = self.world.loop.time
        self.moves.append((now(), None))
        while (left := self.moves[-1][0] + seconds - now()) > 0.001:  # noqa: ASYNC110
            await asyncio.sleep(left)
        check_at_rest(self.world, self.limits, self.safety)

    async def check_that_a_takeover_changes_nothing(self):
        """A new process looks at everything, so whatever it does was missed by the old one."""
        world, before = self.world, len(self.moves)
        world.trace.note("STAGE", "new processes take over")
        for process in list(world.processes):
            world.kill(process)
            world.start(process.holders)
        await asyncio.sleep(5)
        for _, write in self.moves[before:]:
            complaint = f"only a takeover changed {write.kind} {o.name_of(write.obj)}"
            world.require(False, "wake-up", complaint)

    async def check_silence(self):
        world = self.world
        world.trace.note("STAGE", "the fleet is settled")
        world.requests.clear()
        faults.every_node_sends_a_heartbeat(world, self.dice)
        await asyncio.sleep(86_400)
        for by, request in world.requests:
            world.require(False, "P7", f"{by} sent a request to a settled cluster: {request}")

    def _notice(self, write):
        if write.kind == "NodeMaintenance" and write.old and write.new:
            has_moved = o.phase_of(write.old) != o.phase_of(write.new)
        else:
            has_moved = write.kind != "Driver"
        if has_moved:
            self.moves.append((self.world.loop.time(), write))
