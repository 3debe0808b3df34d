"""A busy watch is read in batches, since waking up for an event costs more than reading it."""

import asyncio
import math

BUSY_EVENTS, BATCH_SECONDS = 50, 0.04
_BACKLOG_BYTES = 2**17


class Batching:
    """A watch is busy while it has had over `BUSY_EVENTS` in this second, or in the one before."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._counted, self._counting_until, self._busy_until = 0, -math.inf, -math.inf

    def is_due(self, frames: list[bytes]) -> bool:
        """Whether to pause after these. A reader that has fallen behind never does."""
        if (now := self._loop.time()) > self._counting_until:
            self._counted, self._counting_until = 0, now + 1
        self._counted += len(frames)
        if self._counted > BUSY_EVENTS:
            self._busy_until = self._counting_until + 1
        return now < self._busy_until and sum(map(len, frames)) <= _BACKLOG_BYTES


async def pause(socket: asyncio.Transport | None) -> None:
    """Leave what comes meanwhile to the kernel, unless aiohttp has stopped reading already."""
    if socket is None or socket.is_closing() or not socket.is_reading():
        return
    socket.pause_reading()
    try:
        await asyncio.sleep(BATCH_SECONDS)
    finally:
        if not socket.is_closing():
            socket.resume_reading()
