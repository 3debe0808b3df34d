"""Python's garbage collector, set up for a process that holds a large cache."""

import asyncio
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A parsed page is many objects that go by themselves. Collecting among them finds nothing, and
# leads to full collections, which stop the loop for as long as the cache is large.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 30_000  # more than two pages hold
_NEVER = 2**31 - 1
# Cycles, such as asyncio leaves of a closed connection, may be too few to reach that count.
YOUNG_SECONDS, FULL_SECONDS = 10, 600
_GROWTH_WORTH_A_FULL_COLLECTION = 1.05
# A full collection holds up all work, so it waits for a lull, though not for ever.
_SHARE_OF_A_CORE_IN_A_LULL, LONGEST_WAIT_SECONDS = 0.05, 3600
_YOUNG = 1


@contextmanager
def collecting_by_the_clock() -> Iterator[None]:
    """Enter it in the event loop, before the first connection is made."""
    before = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, before[1], _NEVER)
    gc.freeze()  # the modules, which no collection need look at again
    collector = _Collector()
    try:
        yield
    finally:
        collector.timer.cancel()
        gc.unfreeze()
        gc.set_threshold(*before)


async def spare_the_first_lists(synced: asyncio.Event) -> None:
    """Collect nothing until the cache is filled, and never look at what is in it then.

    Cached objects have no cycles, so each still goes when it is replaced.
    """
    gc.disable()
    try:
        await synced.wait()
        gc.freeze()
    finally:
        gc.enable()


class _Collector:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._note_a_clean_heap()
        self._schedule()

    def _schedule(self) -> None:
        self._cpu_seconds = time.process_time()
        self.timer = self._loop.call_later(YOUNG_SECONDS, self._collect)

    def _collect(self) -> None:
        if gc.isenabled():
            gc.collect(_YOUNG)
        if self._is_a_good_time() and sys.getallocatedblocks() >= self._most_blocks:
            gc.collect()
            self._note_a_clean_heap()
        self._schedule()

    def _is_a_good_time(self) -> bool:
        share = (time.process_time() - self._cpu_seconds) / YOUNG_SECONDS
        wait = FULL_SECONDS if share < _SHARE_OF_A_CORE_IN_A_LULL else LONGEST_WAIT_SECONDS
        return self._loop.time() >= self._cleaned_at + wait

    def _note_a_clean_heap(self) -> None:
        self._cleaned_at = self._loop.time()
        self._most_blocks = sys.getallocatedblocks() * _GROWTH_WORTH_A_FULL_COLLECTION
