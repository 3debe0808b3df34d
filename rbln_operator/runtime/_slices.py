"""Work on a whole fleet that leaves the event loop its turns."""

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.005


async def in_slices(items: Iterable[T], work: Callable[[T], object]) -> None:
    """Other tasks run in between, so `items` must be something that they cannot change."""
    until = perf_counter() + SLICE_SECONDS
    for item in items:
        work(item)
        if perf_counter() >= until:
            await asyncio.sleep(0)
            until = perf_counter() + SLICE_SECONDS
