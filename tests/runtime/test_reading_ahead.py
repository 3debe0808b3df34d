"""When pages are asked for and events are read, on a virtual clock."""

import asyncio

import pytest

from rbln_operator.kinds import ConfigMap
from rbln_operator.kube._decoder import Page, decoder_of
from rbln_operator.kube._errors import Malformed
from rbln_operator.kube._feed import BATCH_SECONDS, BUSY_EVENTS, _events, read_pages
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


async def delays(count, gap, padding=0):
    """For events that come at even gaps: how late each is read, and in how many batches."""
    started, batches = now(), []

    async def chunks():
        sent = 0
        while sent < count:
            await asyncio.sleep(max(started + sent * gap - now(), 0))
            due = min(max(int((now() - started) / gap) + 1, sent + 1), count)
            batches.append(due - sent)
            line = b'{"type": "ADDED", "object": {"metadata": {"resourceVersion": "%d"}}}'
            yield [line % number + b" " * padding for number in range(sent, due)]
            sent = due

    late = [
        now() - started - int(event["object"]["metadata"]["resourceVersion"]) * gap
        async for event in _events(chunks(), decoder_of(ConfigMap))
    ]
    assert len(late) == count
    return round(max(late), 4), len(batches)


async def test_only_a_busy_watch_is_read_in_batches_and_none_is_late_by_much():
    assert await delays(200, gap=1 / (BUSY_EVENTS - 1)) == (0, 200)
    late, batches = await delays(3000, gap=0.001)
    assert (0 < late <= BATCH_SECONDS, batches < 300) == (True, True)


async def test_a_watch_with_a_backlog_is_not_paused():
    assert await delays(200, gap=0.001, padding=2**17) == (0, 200)
