"""Virtual time: an event loop that jumps to its next timer, and a wall clock that follows it."""

import asyncio
import sys
import time
from contextlib import contextmanager
from datetime import datetime

import pytest

EPOCH = 1_800_000_000


class Loop(asyncio.BaseEventLoop):
    """A loop without sockets. Unlike looptime's, it makes no system call in a turn."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        self._now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def wall_time():
    loop = asyncio._get_running_loop()
    return EPOCH + (loop.time() if loop else 0)


class _AnyDatetime(type):
    def __instancecheck__(cls, value):
        return isinstance(value, datetime)


class _Datetime(datetime, metaclass=_AnyDatetime):
    @staticmethod
    def now(tz):
        return datetime.fromtimestamp(wall_time(), tz)

    fromtimestamp = datetime.fromtimestamp
    fromisoformat = datetime.fromisoformat


@contextmanager
def virtual_wall_clock():
    """Make the product's modules, those imported so far, read the running loop's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", wall_time)
        for name, module in list(sys.modules.items()):
            if name.startswith("rbln_") and vars(module).get("datetime") is datetime:
                patch.setattr(module, "datetime", _Datetime)
        yield
