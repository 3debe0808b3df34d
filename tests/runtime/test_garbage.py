"""When garbage is collected, on a virtual clock."""

import asyncio
import gc
import sys
import weakref

import pytest

from rbln_operator.runtime._garbage import FULL_SECONDS, YOUNG_SECONDS, collecting_by_the_clock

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


@pytest.mark.parametrize(("share_of_the_heap", "is_collected"), [(0, False), (0.1, True)])
async def test_old_cycles_go_once_they_are_worth_a_pause(share_of_the_heap, is_collected):
    gc.collect()
    with collecting_by_the_clock():
        cycle = weakref.ref(living := Cycle())
        living.load = [[] for _ in range(int(sys.getallocatedblocks() * share_of_the_heap))]
        await asyncio.sleep(YOUNG_SECONDS + 1)
        del living
        await asyncio.sleep(YOUNG_SECONDS)
        assert cycle()
        await asyncio.sleep(FULL_SECONDS)
        assert (cycle() is None) == is_collected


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
