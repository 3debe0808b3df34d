"""`rbln-operator`, with a probe in its event loop that reports on SIGUSR1."""

import argparse
import asyncio
import gc
import signal
import sys
import time

from rbln_controllers import cli

_TICK_SECONDS = 0.02
_run = cli.run.main


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.thread_time()


class Probe:
    """A gap between two ticks is the most that the loop can have been blocked.

    The clock also runs while the process waits for a core. Its CPU time does not.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._last = _clocks()
        self._longest = [0.0, 0.0]
        self._collection_began = self._longest_collection = 0.0
        gc.callbacks.append(self._on_collection)
        self._loop.add_signal_handler(signal.SIGUSR1, self._report)
        self._tick()

    def _tick(self) -> None:
        before, self._last = self._last, _clocks()
        for clock in range(2):
            self._longest[clock] = max(self._longest[clock], self._last[clock] - before[clock])
        self._loop.call_later(_TICK_SECONDS, self._tick)

    def _on_collection(self, phase: str, _details: object) -> None:
        if phase == "start":
            self._collection_began = time.perf_counter()
        else:
            seconds = time.perf_counter() - self._collection_began
            self._longest_collection = max(self._longest_collection, seconds)

    def _report(self) -> None:
        tasks = len(asyncio.all_tasks())
        print("probe:", tasks, *self._longest, self._longest_collection, flush=True)
        self._longest, self._longest_collection = [0.0, 0.0], 0.0


async def _run_probed(flags: argparse.Namespace) -> int:
    Probe()
    return await _run(flags)


cli.run.main = _run_probed
sys.exit(cli.main())
