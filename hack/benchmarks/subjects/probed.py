"""`rbln-operator`, with a probe in its event loop that reports on SIGUSR1."""

import argparse
import asyncio
import signal
import sys
import time

from rbln_controllers import cli

_TICK_SECONDS = 0.02
_run = cli.run.main


class Probe:
    """A gap between two ticks is the most that the loop can have been blocked."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._last = time.perf_counter()
        self._longest = 0.0
        self._loop.add_signal_handler(signal.SIGUSR1, self._report)
        self._tick()

    def _tick(self) -> None:
        now = time.perf_counter()
        self._last, self._longest = now, max(self._longest, now - self._last)
        self._loop.call_later(_TICK_SECONDS, self._tick)

    def _report(self) -> None:
        print("probe:", self._longest, len(asyncio.all_tasks()), flush=True)
        self._longest = 0


async def _run_probed(flags: argparse.Namespace) -> int:
    Probe()
    return await _run(flags)


cli.run.main = _run_probed
sys.exit(cli.main())
