"""How long to wait before summing up changes."""

import asyncio
import math

_SHARE_OF_THE_BURST = 0.1


class Pace:
    """A pause that grows while changes keep coming, for work such as writing counts to a status.

    Give it to a `Watch` as `after`, or call it at each change for the seconds to wait. Those are a
    tenth of the time for which changes have come, from `first` up to `longest`. After `longest`
    seconds without a change it starts over.
    """

    def __init__(self, *, first: float = 0.5, longest: float = 2) -> None:
        if not 0 <= first <= longest:
            raise ValueError(f"a pace needs 0 <= first <= longest, not {first} and {longest}")
        self._first, self._longest = first, longest
        self._began = self._latest = -math.inf

    def __call__(self) -> float:
        now = asyncio.get_running_loop().time()
        if now - self._latest > self._longest:
            self._began = now
        self._latest = now
        return min(max((now - self._began) * _SHARE_OF_THE_BURST, self._first), self._longest)
