"""What each node waits for. It is only a memo of decisions, and is rebuilt at start-up."""

from collections import Counter
from heapq import nsmallest

from ._report import MOST_NAMED, Queue
from ._steps import AWAIT_SLOT, Awaiting, Wait


class Board:
    def __init__(self) -> None:
        self.limit = ""
        """Which limit stopped the last admission."""
        self._waits: dict[str, Wait] = {}
        self._queued: dict[Wait, set[str]] = {}

    def note(self, node: str, wait: Wait | None, *, queued: bool = False) -> bool:
        """Returns whether that is news."""
        before = self._waits.pop(node, None)
        if before in self._queued:
            self._queued[before].discard(node)
            if not self._queued[before]:
                del self._queued[before]
        if wait is not None:
            self._waits[node] = wait
            if queued:
                self._queued.setdefault(wait, set()).add(node)
        return (before and before.what) != (wait and wait.what)

    def wait_of(self, node: str) -> Wait | None:
        return self._waits.get(node)

    def counts(self) -> Counter[Awaiting]:
        return Counter(wait.kind for wait in self._waits.values())

    def candidates(self) -> list[str]:
        """The nodes that waited only for a slot when last looked at, in order of admission."""
        return sorted(self._queued.get(AWAIT_SLOT, ()))

    def queues(self) -> list[Queue]:
        """The longest first."""
        longest = nsmallest(MOST_NAMED, self._queued.items(), lambda q: (-len(q[1]), q[0].what))
        return [
            Queue(self._words(wait), len(nodes), nsmallest(3, nodes)) for wait, nodes in longest
        ]

    def _words(self, wait: Wait) -> str:
        return f"{wait.what} ({self.limit})" if wait == AWAIT_SLOT and self.limit else wait.what
