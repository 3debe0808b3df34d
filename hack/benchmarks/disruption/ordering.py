"""The time to put a large fleet in order, and to keep it so. No cluster is involved."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from random import Random
from statistics import median
from typing import NamedTuple

from rbln_controllers.rbln.keys import KEYS
from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.rollout import Limits, Ring, State
from rbln_operator.rollout._fleet.census import Census, Entry, Place
from rbln_operator.rollout._fleet.lineup import Candidate, Lane, Lineup, Party
from rbln_operator.rollout._fleet.order import Fleet, admit
from rbln_operator.rollout._fleet.rings import Lookups
from rbln_operator.rollout._stages.driver import Lineage

from ..measuring import Figures
from .gang_jobs import JOB

NODES, RINGS, GANGS, NODES_OF_A_GANG = 5_000, 32, 1_000, 4
AT_ONCE, AT_ONCE_IN_A_RING = 64, 8
ROUNDS, EVENTS = 9, 5
_LINEAGE = Lineage("driver", "pool", "digest")
_LOOKUPS = Lookups(revision_of=lambda _: "3.1.0@revision")


class Case(NamedTuple):
    gangs: Sequence[Sequence[int]]
    """The numbers of each one's nodes. Neighbours are in the same ring."""
    rings_take_turns: bool


async def measure() -> Figures:
    def cut(numbers: Sequence[int], step: int, size: int) -> list[Sequence[int]]:
        return [numbers[n * step : n * step + size] for n in range(GANGS)]

    stride, shuffled = NODES // GANGS, Random(1).sample(range(NODES), NODES)
    cases = {
        "rings in turn": Case(cut(range(NODES), stride, NODES_OF_A_GANG), True),
        "gangs across rings": Case(cut(shuffled, stride, NODES_OF_A_GANG), False),
        "one chain": Case(cut(shuffled, stride, stride + 1), False),
    }
    for title, case in cases.items():
        for figure, value in _figures(_Queue(case)).items():
            yield f"ordering, {title}: {figure}", value


class _Queue:
    """Every node is queued and every slot free, so that each pass has a whole wave to choose."""

    def __init__(self, case: Case) -> None:
        rings = tuple(
            Ring(
                name=f"ring-{n}",
                node_selector={"ring": f"ring-{n}"},
                after=(f"ring-{n - 1}",) if n and case.rings_take_turns else (),
                max_parallel_upgrades=AT_ONCE_IN_A_RING,
            )
            for n in range(RINGS)
        )
        self._limits = Limits(
            auto_upgrade=True, max_parallel_upgrades=AT_ONCE, rings=rings, gang_labels=(JOB,)
        )
        jobs: list[list[str]] = [[] for _ in range(NODES)]
        for gang, numbers in enumerate(case.gangs):
            for number in numbers:
                jobs[number].append(f"default/train-{gang} ({JOB})")
        self._nodes: dict[str, Node] = {}
        self.candidates: list[Candidate] = []
        for number, own in enumerate(jobs):
            name, ring = f"node-{number:05}", rings[number * RINGS // NODES].name
            labels = {"ring": ring, KEYS.state: State.QUEUED.value}
            self._nodes[name] = Node(Key("", name), uid=name, resource_version="1", labels=labels)
            lane = Lane(_LINEAGE, ring=ring, is_untried=True)
            self.candidates.append(Candidate(name, lane, len(own) or number % 3, tuple(own)))
        self.lineup, self._census = Lineup(), Census()

    def forget(self) -> None:
        self.lineup, self._census = Lineup(), Census()

    def tell(self, changed: Sequence[Candidate]) -> int:
        """Note these as the engine does, and make one pass. Returns how many nodes it admits."""
        for each in changed:
            self.lineup.put(each)
            entry = Entry(each.lane.ring, _LINEAGE.driver, Place.QUEUED, is_untried=True)
            self._census.note(each.node, entry)
        fleet = Fleet(
            node=self._nodes.get,
            lineage=lambda _: _LINEAGE,
            still_waits=lambda _: True,
            holding=(),
            down=(),
            canaries=(),
            managed=NODES,
            census=self._census,
            lookups=_LOOKUPS,
        )
        admission, _ = admit((), fleet, self.lineup, self._limits, KEYS, datetime.now(UTC))
        return len(admission.starting)

    def parties(self) -> dict[int, Party]:
        """By identity: a party that was formed again is another object."""
        return {id(party): party for row in self.lineup.rows.values() for party in row}


def _figures(queue: _Queue) -> dict[str, float]:
    firsts, more_pods, job_gone, regrouped = [], [], [], 0
    in_gangs, random = [each for each in queue.candidates if each.jobs], Random(1)
    for _ in range(ROUNDS):
        queue.forget()
        firsts.append(_cpu_milliseconds(queue, queue.candidates))
        for each in random.sample(in_gangs, EVENTS):
            before = queue.parties()
            more_pods.append(_cpu_milliseconds(queue, [each._replace(load=each.load + 1)]))
            job_gone.append(_cpu_milliseconds(queue, [each._replace(jobs=each.jobs[1:])]))
            new = (party for key, party in queue.parties().items() if key not in before)
            regrouped = max(regrouped, sum(len(party.nodes) for party in new))
            queue.tell([each])
    return {
        "first pass, ms": median(firsts),
        "first pass, longest, ms": max(firsts),
        "a node gains a pod, ms": median(more_pods),
        "a node leaves its gang, ms": median(job_gone),
        "most nodes regrouped by that": regrouped,
        "nodes admitted by a pass": queue.tell(()),
    }


def _cpu_milliseconds(queue: _Queue, changed: Sequence[Candidate]) -> float:
    """Nothing here waits, so the clock would add only the wait for a core."""
    started = time.thread_time()
    queue.tell(changed)
    return (time.thread_time() - started) * 1000
