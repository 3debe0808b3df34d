"""When pages are asked for and events are read, on a virtual clock."""

import asyncio

import pytest

from rbln_operator.kube._batching import BUSY_EVENTS, Batching
from rbln_operator.kube._decoder import Page
from rbln_operator.kube._errors import Malformed
from rbln_operator.kube._feed import read_pages
from tests.runtime.scripted import now

pytestmark = pytest.mark.looptime


class Slow:
    """Three pages, each of which takes the server a second."""

    unanswered = 0

    async def page(self, token=""):
        self.unanswered += 1
        try:
            await asyncio.sleep(1)
        finally:
            self.unanswered -= 1
        return Page([token], "7", {"": "b", "b": "c"}.get(token, ""))


async def test_the_server_makes_the_next_page_while_one_is_read():
    started, taken = now(), []

    async def take(page):
        taken.extend(page.items)
        await asyncio.sleep(1)

    assert await read_pages(Slow(), take) == "7"
    assert (taken, now() - started) == (["", "b", "c"], 4)


async def test_a_page_that_cannot_be_read_leaves_no_request_behind():
    async def take(_page):
        assert feed.unanswered == 1
        raise Malformed("garbled")

    with pytest.raises(Malformed):
        await read_pages(feed := Slow(), take)
    assert feed.unanswered == 0


async def pauses(gap, count, size=1):
    """After which of so many events, at even gaps, a watch would pause."""
    batching, paused = Batching(), []
    for number in range(count):
        paused += [number] if batching.is_due([b"x" * size]) else []
        await asyncio.sleep(gap(number))
    return paused


async def test_a_watch_pauses_only_while_it_is_busy_and_has_no_backlog():
    assert await pauses(lambda _: 1 / (BUSY_EVENTS - 1.5), 200) == []
    assert await pauses(lambda _: 0.01, 300) == list(range(BUSY_EVENTS, 300))
    assert await pauses(lambda _: 0.01, 300, size=2**18) == []
    assert await pauses(lambda number: 2 if number == 59 else 0.01, 100) == list(range(50, 60))
