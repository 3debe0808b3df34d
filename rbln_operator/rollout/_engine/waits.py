"""What each node waits for. It is only a memo of decisions, and is rebuilt at start-up."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from heapq import nsmallest

from .._fleet.census import Census
from .._fleet.lineup import Candidate, Lineup
from .._fleet.order import Waits, unless_refused
from .._stages.steps import Awaiting, Wait
from .._status.conditions import MOST_NAMED, WaitGroup


class WaitList:
    def __init__(self) -> None:
        self._waits: dict[str, Wait] = {}
        self._queued: set[str] = set()
        self.lineup, self.census = Lineup(), Census()
        self._admission = Waits()
        self._due: set[str] = set()
        self._deciding: set[str] = set()
        self.refusal = ""
        """What the server has said against admission's last write, if it refused that."""

    def expect(self, node: str) -> None:
        """The node is about to be decided again, and may become a candidate."""
        self._due.add(node)

    def expects(self, node: str) -> bool:
        return node in self._due

    @contextmanager
    def deciding(self, node: str) -> Iterator[None]:
        if self.expects(node):
            self._due.remove(node)
            self._deciding.add(node)
        try:
            yield
        finally:
            self._deciding.discard(node)

    @property
    def is_complete(self) -> bool:
        """Until the list is complete, admission would take whoever came first."""
        return not (self._due or self._deciding)

    def note(
        self,
        node: str,
        wait: Wait | None,
        *,
        queued: bool = False,
        candidate: Candidate | None = None,
    ) -> bool:
        """Returns whether that is news."""
        before = self._waits.pop(node, None)
        self._queued.discard(node)
        if candidate:
            self.lineup.put(candidate)
        else:
            self.lineup.drop(node, wait.jobs if wait else ())
        if wait is not None:
            self._waits[node] = wait
            if queued:
                self._queued.add(node)
        return (before and before.what) != (wait and wait.what)

    def note_admission(self, new: Waits) -> bool:
        """Returns whether the candidates now wait for something else."""
        old, self._admission = self._admission, new
        return old != new

    @property
    def zone(self) -> str | None:
        return self._admission.zone

    @property
    def halts(self) -> Mapping[str, str]:
        return self._admission.halts

    def of(self, node: str) -> Wait | None:
        if candidate := self.lineup.candidates.get(node):
            return unless_refused(self._admission.of(candidate), self.refusal)
        return self._waits.get(node)

    def counts(self) -> Counter[Awaiting]:
        return Counter(wait.kind for _, wait in self._all(self._waits))

    def queues(self) -> list[WaitGroup]:
        """The longest first."""
        waiting: defaultdict[str, list[str]] = defaultdict(list)
        for node, wait in self._all(self._queued):
            waiting[wait.what].append(node)
        longest = nsmallest(MOST_NAMED, waiting.items(), lambda queue: (-len(queue[1]), queue[0]))
        return [WaitGroup(what, len(nodes), nsmallest(3, nodes)) for what, nodes in longest]

    def _all(self, nodes: Collection[str]) -> Iterator[tuple[str, Wait]]:
        return ((node, wait) for node in nodes if (wait := self.of(node)))
