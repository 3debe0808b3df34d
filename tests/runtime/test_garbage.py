"""When garbage is collected, on a virtual clock."""

import asyncio
import gc
import sys
import time
import weakref

import pytest

from rbln_operator.runtime._garbage import (
    FULL_SECONDS,
    LONGEST_WAIT_SECONDS,
    YOUNG_SECONDS,
    collecting_by_the_clock,
    spare_the_first_lists,
)

pytestmark = pytest.mark.looptime


class Cycle:
    def __init__(self):
        self.itself = self


async def test_a_few_young_cycles_do_not_wait_for_many_allocations():
    with collecting_by_the_clock():
        await asyncio.sleep(1)
        for _ in range(2):
            cycle = weakref.ref(Cycle())
            page = [[] for _ in range(10_000)]
            del page
            assert cycle()
            await asyncio.sleep(YOUNG_SECONDS)
            assert not cycle()


async def old_cycle(share_of_the_heap):
    cycle = weakref.ref(living := Cycle())
    living.load = [[] for _ in range(int(sys.getallocatedblocks() * share_of_the_heap))]
    await asyncio.sleep(YOUNG_SECONDS + 1)
    return cycle


def keep_the_core_busy(monkeypatch, seconds):
    loop = asyncio.get_running_loop()
    end = loop.time() + seconds
    monkeypatch.setattr(time, "process_time", lambda: min(loop.time(), end))


@pytest.mark.parametrize(("share_of_the_heap", "is_collected"), [(0, False), (0.1, True)])
async def test_old_cycles_go_once_they_are_worth_a_pause(
    share_of_the_heap, is_collected, monkeypatch
):
    keep_the_core_busy(monkeypatch, 0)
    gc.collect()
    with collecting_by_the_clock():
        cycle = await old_cycle(share_of_the_heap)
        await asyncio.sleep(YOUNG_SECONDS)
        assert cycle()
        await asyncio.sleep(FULL_SECONDS)
        assert (cycle() is None) == is_collected


@pytest.mark.parametrize("busy_seconds", [2 * FULL_SECONDS, 2 * LONGEST_WAIT_SECONDS])
async def test_the_pause_waits_for_a_lull_but_not_for_ever(busy_seconds, monkeypatch):
    keep_the_core_busy(monkeypatch, busy_seconds)
    gc.collect()
    with collecting_by_the_clock():
        cycle = await old_cycle(0.1)
        await asyncio.sleep(min(busy_seconds, LONGEST_WAIT_SECONDS) - 2 * YOUNG_SECONDS)
        assert cycle()
        await asyncio.sleep(3 * YOUNG_SECONDS)
        assert not cycle()


async def test_a_growing_cache_causes_no_full_collection():
    with collecting_by_the_clock():
        gc.set_threshold(10, *gc.get_threshold()[1:])  # so that a small one is enough
        gc.collect()
        before = gc.get_stats()
        cache = [Cycle() for _ in range(10_000)]
        counts = [
            b["collections"] - a["collections"] for a, b in zip(before, gc.get_stats(), strict=True)
        ]
        assert (len(cache), counts[1] > 10, counts[2]) == (10_000, True, 0)


async def test_the_collector_is_left_as_it_was_found():
    before = gc.get_threshold()
    with collecting_by_the_clock():
        assert gc.get_freeze_count()
    assert (gc.get_threshold(), gc.get_freeze_count()) == (before, 0)


async def test_the_first_lists_are_never_walked_and_later_garbage_is():
    synced = asyncio.Event()
    with collecting_by_the_clock():
        sparing = asyncio.create_task(spare_the_first_lists(synced))
        await asyncio.sleep(0)
        before = gc.get_stats()
        cache = [Cycle() for _ in range(50_000)]
        await asyncio.sleep(2 * YOUNG_SECONDS)
        assert gc.get_stats() == before
        synced.set()
        await sparing
        cycle = weakref.ref(Cycle())
        await asyncio.sleep(YOUNG_SECONDS)
        assert (cycle(), any(each is cache for each in gc.get_objects())) == (None, False)
