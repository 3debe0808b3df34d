"""A manager as a whole process: signals, logs and the exit status."""

import asyncio
import logging
import os
import signal
from types import FrameType

from ..kube import KubeError
from ..telemetry import configure_logging, get_logger
from ._controller import KeyedController
from ._election import Election
from ._errors import ManagerError
from ._garbage import collecting_by_the_clock
from ._manager import Manager

log = get_logger("manager")


def run(
    *controllers: KeyedController,
    lease: str | Election | None = None,
    probes: str | None = None,
    metrics_address: str | None = None,
) -> None:
    """Be an operator until SIGTERM or SIGINT. A failure is one log line and exit status 1.

    For more options than these, make a `Manager` and await `run_until_signalled(manager)`.
    """
    if not logging.getLogger().handlers:
        configure_logging()
    try:
        manager = Manager(*controllers, lease=lease, probes=probes, metrics_address=metrics_address)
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
            await manager.run()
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
