"""Whose turn it is: parties go, in order, through the gates and then to admission. Pure.

A pass costs as much as the lanes, the nodes that are out of service, and the parties that it meets.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from heapq import heapify, heappop, heappush, nsmallest
from types import MappingProxyType
from typing import NamedTuple

from attrs import Factory, frozen

from ...kinds import Node
from ...kube import EMPTY
from ...nodes import MOST_SLOTS, Admission, Limit, Slot, some, upgrade_in_flight
from .._keys import Keys
from .._policy import Limits
from .._stages.driver import Lineage
from .._stages.steps import AWAIT_SLOT, Awaiting, Wait
from .census import Census
from .gates import Gates, closed_to_all
from .lineup import Candidate, Lane, Lineup, Party, Rank
from .rings import Lookups, RingGates
from .room import Room, wait_for

_PATIENCE = timedelta(minutes=30)


@frozen(kw_only=True)
class Fleet:
    """One accelerator's nodes as a cache shows them, which may be behind."""

    node: Callable[[str], Node | None]
    lineage: Callable[[Node], Lineage]
    still_waits: Callable[[Node], bool]
    """Whether a candidate's node waits for nothing but a slot."""
    wait_of: Callable[[Node], Wait | None] = lambda _: None
    """What a node in flight waits for."""
    holding: Collection[Node]
    """The nodes for which `Keys.holds_slot` is true."""
    down: Collection[Node]
    """The managed nodes that are cordoned or not Ready."""
    canaries: Collection[Node]
    managed: int
    halts: Mapping[str, str] = EMPTY
    """By driver, the failure that is on record against its version."""
    zone: str | None = None
    """The zone that has begun, and is finished before any other."""
    census: Census = Factory(Census)
    lookups: Lookups = Lookups()


class Waits(NamedTuple):
    """What the candidates that were not admitted wait for."""

    common: Wait = AWAIT_SLOT
    by_lane: Mapping[Lane, Wait] = MappingProxyType({})
    by_node: Mapping[str, Wait] = EMPTY
    halts: Mapping[str, str] = EMPTY
    """By driver, why none of its nodes is started."""
    zone: str | None = None
    """As in `Fleet`, for the next pass."""
    turns: Mapping[str, str] = EMPTY
    """By node, the `Keys.gang_turn` to write before any node starts."""
    again: float | None = None
    """When a gang stops waiting for a node that has no timeout."""

    def of(self, candidate: Candidate) -> Wait:
        return self.by_node.get(candidate.node) or self.by_lane.get(candidate.lane, self.common)

    @property
    def until(self) -> float | None:
        """When a pass may end otherwise though nothing has changed, as when a window opens."""
        times = (each.until for each in (self.common, *self.by_lane.values()))
        return min(filter(None, (self.again, *times)), default=None)


def admit(
    slots: Sequence[Slot], fleet: Fleet, lineup: Lineup, limits: Limits, keys: Keys, now: datetime
) -> tuple[Admission, Waits]:
    admission = Admission(
        holder=keys.holder,
        now=now,
        slots=list(slots),
        node=fleet.node,
        is_held=keys.holds_slot,
        start=keys._admitting,
        busy={node.name for node in fleet.holding},
        down={node.name for node in fleet.down},
        most_busy=min(limits.max_parallel_upgrades or MOST_SLOTS, MOST_SLOTS),
        most_out=limits.unavailable_limit(fleet.managed),
        counts=keys.has_state,
    )
    if not limits.auto_upgrade:
        admission.starting.clear()
        return admission, Waits()

    busy = filter(None, map(fleet.node, sorted(admission.busy)))
    gates = Gates(limits, keys, fleet.lineage, busy, fleet.canaries, fleet.halts)
    common = closed_to_all(limits, now)
    if admission.most_out == 0 and not common:  # even a node that is down stays as it is
        common = wait_for(Limit.UNAVAILABLE, admission)
    if common:
        return admission, Waits(common, halts=gates.halts, zone=fleet.zone)
    rings = RingGates(limits, fleet.census, fleet.lookups, now)
    closed = {lane: wait for lane in lineup.lanes if (wait := rings.closed_to(lane))}
    room = Room.of(admission, limits, fleet.census.size)
    return admission, _Pass(keys, fleet, lineup, admission, room, gates, closed).run()


def unless_refused(wait: Wait, refusal: str) -> Wait:
    """What a candidate waits for, given what the server has said against writing its slot."""
    is_stopped = refusal and wait.kind is Awaiting.SLOT
    return Wait(Awaiting.SERVER, f"its slot to be written ({refusal})") if is_stopped else wait


@frozen
class _Pass:
    keys: Keys
    fleet: Fleet
    lineup: Lineup
    admission: Admission
    room: Room
    gates: Gates
    closed: dict[Lane, Wait]
    by_node: dict[str, Wait] = Factory(dict)
    turns: dict[str, str] = Factory(dict)
    again: list[float] = Factory(list)

    def run(self) -> Waits:
        admission, gates, behind_a_gang = self.admission, self.gates, None
        offered = set[tuple[str, str]]()
        for lane, party in () if admission.is_full else self._in_order():
            if wait := gates.closed_to(lane):
                self.closed[lane] = wait
            elif (party.nodes[0], lane.zone) not in offered:  # as it was in another of its lanes
                offered.add((party.nodes[0], lane.zone))
                if (behind_a_gang := self._offer(party, lane)) or admission.is_full:
                    break
        full = wait_for(Limit.PARALLEL, admission) if admission.is_full else None
        zone = self.fleet.zone if gates.begun is None else gates.begun
        common = full or behind_a_gang or AWAIT_SLOT
        again = min(self.again, default=None)
        return Waits(common, self.closed, self.by_node, gates.halts, zone, self.turns, again)

    def _in_order(self) -> Iterator[tuple[Lane, Party]]:
        """Zone by zone, nodes without one last. A lane is left as soon as it is closed."""
        heads = []
        for (lane, rank), row in self.lineup.rows.items():
            if rank is Rank.GANG and self.gates.canary_places(lane) is not None:
                rank = Rank.GANG_AS_CANARY
            zone = lane.zone != self.fleet.zone, not lane.zone, lane.zone
            heads.append((zone, rank, row[0], lane, 0, row))
        heapify(heads)
        while heads:
            zone, rank, party, lane, place, row = heappop(heads)
            if lane not in self.closed:
                yield lane, party
                if place + 1 < len(row):
                    heappush(heads, (zone, rank, row[place + 1], lane, place + 1, row))

    def _offer(self, party: Party, lane: Lane) -> Wait | None:
        """Admit those of the party that may go now. Returns a wait if all others must stay back."""
        members = self._let_through(party, lane.zone)
        if not (limit := self.room.limit_on(members) if members else None):
            self._admit(members)
            return None
        if len(members) == 1 and party.rank is not Rank.HAS_TURN:
            self.closed[self.lineup.candidates[members[0].name].lane] = limit
            return None
        # A gang takes the largest wave that it will get, and so waits while slots are coming free.
        wave = self.room.wave_of(members)
        if len(self.room.wave_of(members, self._moving())) <= len(wave):
            self._admit(wave)
        rest = [node for node in members if node.name not in self.admission.busy]
        if not self.room.wave_of(rest, self._moving()):
            for node in rest:
                if wait := self.room.limit_on([node]):
                    self.closed[self.lineup.candidates[node.name].lane] = wait
            return None
        return self._give_turn([node.name for node in rest], party)

    def _let_through(self, party: Party, zone: str) -> list[Node]:
        """The gates win over a gang. Its nodes that they stop are left for later."""
        members, taken, deferred = [], Counter[str](), self.lineup.deferred_jobs
        places_of, closed_to = cache(self.gates.canary_places), cache(self.gates.closed_to)
        for name, lane, _, jobs, _ in map(self.lineup.candidates.__getitem__, party.nodes):
            if lane.zone != zone or lane in self.closed or closed_to(lane):
                continue
            node = self.fleet.node(name)
            if node is None or name in self.admission.busy or upgrade_in_flight(node):
                continue
            if deferred and (job := next(filter(deferred.__contains__, jobs), None)):
                self.by_node[name] = Wait(Awaiting.DEFERRED, f"{job}, which defers another node")
            elif (places := places_of(lane)) is None or taken[lane.lineage.pool] < places:
                taken[lane.lineage.pool] += 1
                members.append(node)
        return members

    def _admit(self, nodes: Sequence[Node]) -> None:
        self.room.reserve(nodes := list(filter(self.fleet.still_waits, nodes)))
        for node in nodes:
            self.gates.let_in(node.name, self.lineup.candidates[node.name].lane)

    def _moving(self) -> set[str]:
        """The nodes whose slots will come free by themselves. A gang waits for no other."""
        admission, holding = self.admission, {node.name: node for node in self.fleet.holding}
        since = {s.node: s.since for s in admission.slots if s.holder == admission.holder}

        def is_moving(node: Node) -> bool:
            if not self.keys.is_mid_upgrade(node):
                return False
            if (wait := self.fleet.wait_of(node)) is None or wait.until is not None:
                return wait is None or not wait.may_last
            # With no timeout of its own, a wait might never end.
            if wait.may_last or node.name not in since:
                return False
            if (patience := since[node.name] + _PATIENCE) > admission.now:
                self.again.append(patience.timestamp())
            return patience > admission.now

        return {n for n in admission.busy if n not in holding or is_moving(holding[n])}

    def _give_turn(self, names: Sequence[str], party: Party) -> Wait:
        """A job's pods tie its nodes only until its first wave, so the rest get a note."""
        members = [self.lineup.candidates[name] for name in party.nodes]
        dying = {job for each in members if each.node in self.admission.busy for job in each.jobs}
        rest = [self.lineup.candidates[name] for name in names]
        turn = next((each.turn for each in members if each.turn), names[0])
        bearers = [each for each in rest if each.turn or not dying.isdisjoint(each.jobs)]
        bearers = bearers or rest[:1]
        nodes = filter(None, (self.fleet.node(each.node) for each in bearers if not each.turn))
        self.turns.update((node.name, turn) for node in nodes if self.fleet.still_waits(node))
        gang = some(nsmallest(3, names), 3, total=len(names))
        self.by_node.update(
            dict.fromkeys(names, Wait(Awaiting.GANG, f"slots for its gang ({gang})"))
        )
        return Wait(Awaiting.GANG, f"the gang on {gang} to go first")
