"""What each node waits for. It is only a memo of decisions, and is rebuilt at start-up."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from heapq import nsmallest

from ._admission import Admission
from ._gates import Candidate
from ._report import MOST_NAMED, Queue, Remark
from ._steps import Awaiting, Wait


class Board:
    def __init__(self) -> None:
        self._waits: dict[str, Wait] = {}
        self._queued: set[str] = set()
        self._candidates: dict[str, Candidate] = {}
        self._admission = Admission(())
        self._due: set[str] = set()
        self._deciding: set[str] = set()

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
        """Until it is, admission would take whoever came first and not who should."""
        return not (self._due or self._deciding)

    def note(self, node: str, wait: Wait | None, *, queued: bool = False) -> bool:
        """Returns whether that is news."""
        before = self._waits.pop(node, None)
        self._queued.discard(node)
        self._candidates.pop(node, None)
        if wait is not None:
            self._waits[node] = wait
            if queued:
                self._queued.add(node)
        return (before and before.what) != (wait and wait.what)

    def nominate(self, candidate: Candidate) -> None:
        self._candidates[candidate.name] = candidate

    def is_candidate(self, node: str) -> bool:
        return node in self._candidates

    def note_admission(self, new: Admission) -> bool:
        """Returns whether the candidates now wait for something else."""
        old, self._admission = self._admission, new
        return (old.others, old.gated, old.halts) != (new.others, new.gated, new.halts)

    @property
    def candidates(self) -> Collection[Candidate]:
        return self._candidates.values()

    @property
    def halts(self) -> list[Remark]:
        return [Remark(*halt) for halt in sorted(self._admission.halts.items())]

    def wait_of(self, node: str) -> Wait | None:
        if node in self._candidates:
            return self._admission.gated.get(node, self._admission.others)
        return self._waits.get(node)

    def counts(self) -> Counter[Awaiting]:
        return Counter(wait.kind for _, wait in self._all(self._waits))

    def queues(self) -> list[Queue]:
        """The longest first."""
        waiting: defaultdict[str, list[str]] = defaultdict(list)
        for node, wait in self._all(self._queued):
            waiting[wait.what].append(node)
        longest = nsmallest(MOST_NAMED, waiting.items(), lambda queue: (-len(queue[1]), queue[0]))
        return [Queue(what, len(nodes), nsmallest(3, nodes)) for what, nodes in longest]

    def _all(self, nodes: Collection[str]) -> Iterator[tuple[str, Wait]]:
        return ((node, wait) for node in nodes if (wait := self.wait_of(node)))
