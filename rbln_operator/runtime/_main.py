"""A manager as a whole process: signals, logs and the exit status."""

import asyncio
import logging
import os
import signal
import sys
from types import FrameType

from ..kube import KubeError
from ..telemetry import configure_logging, get_logger
from ._controller import KeyedController
from ._election import Election
from ._errors import ManagerError
from ._garbage import collecting_by_the_clock, spare_the_first_lists
from ._manager import Manager
from ._operator import Operator

log = get_logger("manager")


def run(
    *controllers: Operator | KeyedController,
    lease: str | Election | None = None,
    probes: str | None = None,
    metrics_address: str | None = None,
) -> None:
    """Be an operator until SIGTERM or SIGINT. A failure is one log line and exit status 1.

    `run(operator)` reads the command line: see its `--help`. Given bare controllers, it reads
    none, takes the other arguments instead, and has the name that all such programs share.
    For more options, make a `Manager` and await `run_until_signalled(manager)`.
    """
    bare = [each for each in controllers if not isinstance(each, Operator)]
    if operator := next((each for each in controllers if isinstance(each, Operator)), None):
        if controllers[1:] or lease or probes or metrics_address:
            raise TypeError("write `run(operator)`: the Operator and the flags say all the rest")
        from ..deploy._command import main

        if status := main(operator, sys.argv[1:]):
            raise SystemExit(status)
        return
    if not logging.getLogger().handlers:
        configure_logging()
    try:
        manager = Manager(*bare, lease=lease, probes=probes, metrics_address=metrics_address)
        asyncio.run(run_until_signalled(manager))
    except (KubeError, ManagerError) as error:
        log.error("Cannot go on", error=str(error))
        raise SystemExit(1) from None


async def run_until_signalled(manager: Manager) -> None:
    """Run the manager. The first SIGTERM or SIGINT stops it; a second exits with status 1.

    So does a task that outlasts the manager's `stop_timeout`.
    """
    loop = asyncio.get_running_loop()
    signalled = False

    def on_signal(_number: int, _frame: FrameType | None) -> None:
        nonlocal signalled
        if signalled:
            os._exit(1)
        signalled = True
        loop.call_soon_threadsafe(manager.stop)

    # Not the loop's own signal handlers: Windows lacks them, and a blocked loop never runs them.
    previous = {n: signal.signal(n, on_signal) for n in (signal.SIGTERM, signal.SIGINT)}
    try:
        with collecting_by_the_clock():
            sparing = asyncio.create_task(spare_the_first_lists(manager.synced))
            try:
                await manager.run()
            finally:
                sparing.cancel()
                await asyncio.wait([sparing])
    except Exception as error:
        if manager._left_tasks_behind:
            # `asyncio.run` would wait for them for ever.
            log.error("Cannot go on", error=str(error) or repr(error))
            logging.shutdown()
            os._exit(1)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
