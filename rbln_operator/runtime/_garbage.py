"""Python's garbage collector, set up for a process that holds a large cache."""

import asyncio
import gc
from collections.abc import Iterator
from contextlib import contextmanager

# A parsed page is many objects that go by themselves. Collecting among them finds nothing, and
# leads to full collections, which stop the loop for as long as the cache is large.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 30_000  # more than two pages hold
# Each connection that is lost leaves cycles in asyncio and aiohttp, too few to reach that count.
YOUNG_SECONDS, FULL_SECONDS = 10, 600
_YOUNG, _ALL = 1, 2
_NEVER = 2**31 - 1


@contextmanager
def collecting_by_the_clock() -> Iterator[None]:
    """Enter it in the event loop, before the first connection is made."""
    loop, timers = asyncio.get_running_loop(), dict[int, asyncio.TimerHandle]()

    def schedule(generation: int, seconds: float) -> None:
        def collect() -> None:
            gc.collect(generation)
            schedule(generation, seconds)

        timers[generation] = loop.call_later(seconds, collect)

    before = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, before[1], _NEVER)
    gc.freeze()  # the modules, which no collection need look at again
    schedule(_YOUNG, YOUNG_SECONDS)
    schedule(_ALL, FULL_SECONDS)
    try:
        yield
    finally:
        for timer in timers.values():
            timer.cancel()
        gc.unfreeze()
        gc.set_threshold(*before)
