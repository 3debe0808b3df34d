"""The candidates, in order. A change to one costs as much as its own gang, and sorts no other."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

from ...nodes import Workload
from .._stages.driver import Lineage

_T = TypeVar("_T")


class Lane(NamedTuple):
    """All that a gate or a limit asks about a candidate, so one answer serves the whole lane."""

    lineage: Lineage = Lineage()
    zone: str = ""
    ring: str = ""
    outdated: bool = True
    is_untried: bool = False
    """As in `NodeDriver`. Only then do the rings' order and approval apply."""
    is_retry: bool = False
    """Of a soak that has failed."""
    is_down: bool = False


class Candidate(NamedTuple):
    """A node that waits only to be admitted."""

    node: str
    lane: Lane = Lane()
    load: int = 0
    """How many accelerator pods it runs."""
    jobs: tuple[str, ...] = ()
    turn: str = ""
    """The value of `Keys.gang_turn`."""

    @property
    def ties(self) -> tuple[str, ...]:
        return (self.turn, *self.jobs) if self.turn else self.jobs


class Rank(IntEnum):
    """The order of parties within a zone."""

    HAS_TURN = 0
    IDLE = 1
    """They lose nothing, and give evicted pods an upgraded node to land on."""
    GANG = 2
    BUSY = 3
    GANG_AS_CANARY = 4
    """A canary would split a gang, so a lone node is taken first."""


class Party(NamedTuple):
    """A lone candidate, or those that share jobs. Parties sort in their order of admission."""

    rank: Rank
    weight: int
    """The largest gang goes first, and the lone node that loses least."""
    nodes: tuple[str, ...]
    """Each job's nodes come together, so that a wave splits few jobs."""


def jobs_of(pods: Iterable[Workload], gang_labels: Sequence[str]) -> tuple[str, ...]:
    named = {
        f"{pod.namespace}/{value} ({label})"
        for pod in pods
        for label in gang_labels
        if (value := pod.labels.get(label)) and not pod.terminating
    }
    return tuple(sorted(named))


class Lineup:
    def __init__(self, candidates: Iterable[Candidate] = ()) -> None:
        self.candidates: dict[str, Candidate] = {}
        self._tied: defaultdict[str, set[str]] = defaultdict(set)
        self._parties: dict[str, Party] = {}
        self._rows: dict[tuple[Lane, Rank], list[Party]] = {}
        self._loose: set[str] = set()
        self.lanes: Counter[Lane] = Counter()
        self._deferring: dict[str, tuple[str, ...]] = {}
        self.deferred_jobs: Counter[str] = Counter()
        for each in candidates:
            self.put(each)

    def __contains__(self, name: str) -> bool:
        return name in self.candidates or name in self._deferring

    def put(self, new: Candidate) -> None:
        old = self.candidates.get(name := new.node)
        is_in_a_gang = name in self._parties and len(self._parties[name].nodes) > 1
        if old is None or (old._replace(load=new.load) if is_in_a_gang else old) != new:
            self.drop(name)
            self._loose.add(name)
            self.lanes[new.lane] += 1
            for tie in new.ties:
                self._tied[tie].add(name)
        self.candidates[name] = new

    def drop(self, name: str, deferred_by: tuple[str, ...] = ()) -> None:
        """The node is no candidate, perhaps because these jobs defer it."""
        for job in self._deferring.pop(name, ()):
            _count_down(self.deferred_jobs, job)
        if deferred_by:
            self._deferring[name] = deferred_by
            self.deferred_jobs.update(deferred_by)
        if name not in self.candidates:
            return
        self._dissolve(name)
        self._loose.remove(name)
        _count_down(self.lanes, self.candidates[name].lane)
        for tie in self.candidates.pop(name).ties:
            self._tied[tie].remove(name)
            if not self._tied[tie]:
                del self._tied[tie]

    @property
    def rows(self) -> Mapping[tuple[Lane, Rank], Sequence[Party]]:
        """Each is sorted. A party stands in the lane of each of its nodes."""
        while self._loose:
            self._form(self._reached_from(self._loose.pop()))
        return self._rows

    def _form(self, names: Collection[str]) -> None:
        for name in names:
            self._dissolve(name)
        members = [self.candidates[name] for name in names]
        first = min(members, key=lambda each: (not each.turn, each.node))
        if first.turn or len(members) > 1:
            rank = Rank.HAS_TURN if first.turn else Rank.GANG
            party = Party(rank, -len(members), tuple(self._reached_from(first.node)))
        else:
            party = Party(Rank.BUSY if first.load else Rank.IDLE, first.load, (first.node,))
        self._loose.difference_update(names)
        self._parties |= dict.fromkeys(names, party)
        for lane in {each.lane for each in members}:
            insort(self._rows.setdefault((lane, party.rank), []), party)

    def _dissolve(self, name: str) -> None:
        if (party := self._parties.get(name)) is None:
            return
        for lane in {self.candidates[each].lane for each in party.nodes}:
            row = self._rows[lane, party.rank]
            del row[bisect_left(row, party)]
            if not row:
                del self._rows[lane, party.rank]
        for each in party.nodes:
            del self._parties[each]
        self._loose.update(party.nodes)

    def _reached_from(self, start: str) -> list[str]:
        """The nodes that shared jobs join to this one, nearest first."""
        found, seen, followed = [start], {start}, set[str]()
        for name in found:
            for tie in (each for each in self.candidates[name].ties if each not in followed):
                followed.add(tie)
                found += sorted(self._tied[tie] - seen)
                seen |= self._tied[tie]
        return found


def _count_down(counts: Counter[_T], key: _T) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
