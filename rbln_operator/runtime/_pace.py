"""How long to wait before summing up changes."""

import asyncio
import math


class Pace:
    """A pause that grows while changes keep coming, for work such as writing counts to a status.

    Give it to a `Watch` as `after`, or call it at each change for the seconds to wait. Those are a
    `share` of the time for which changes have come, from `first` up to `longest`. After `longest`
    seconds without a change it starts over.
    """

    def __init__(self, *, first: float = 0.5, longest: float = 2, share: float = 0.1) -> None:
        if not 0 <= first <= longest:
            raise ValueError(f"a pace needs 0 <= first <= longest, not {first} and {longest}")
        self._first, self._longest, self._share = first, longest, share
        self._began = self._latest = -math.inf

    @staticmethod
    def for_status(first: float = 0.5) -> "Pace":
        """Up to 5 s, for counts that change with every step of every node in a rollout."""
        return Pace(first=first, longest=5, share=0.25)

    def __call__(self) -> float:
        now = asyncio.get_running_loop().time()
        if now - self._latest > self._longest:
            self._began = now
        self._latest = now
        return min(max((now - self._began) * self._share, self._first), self._longest)
