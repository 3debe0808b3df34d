"""What all benchmarks share: their figures, and a process seen from outside."""

import asyncio
import contextlib
import os
import re
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias, TypeVar

from rbln_operator.testing import Process

T = TypeVar("T")
Figures: TypeAlias = AsyncIterator[tuple[str, float]]

SUBJECTS = Path(__file__).with_name("subjects")
_QUOTA_PERIOD = 0.1
_PATIENCE = 180


def cpu_seconds(process: Process) -> float:
    """User and system time, of all its threads."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(process: Process, *, peak: bool = False) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)" if peak else r"VmRSS:\s*(\d+)", status)[0]) / 1024


def sockets(process: Process) -> int:
    targets = []
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(descriptor.readlink())
    return sum(target.name.startswith("socket:") for target in targets)


@contextlib.contextmanager
def limited(process: Process, cores: float) -> Iterator[None]:
    """Play a CPU limit without a cgroup: the process is frozen for the rest of each period.

    A real quota is kinder, since it freezes only a process that has used its share.
    """
    over = threading.Event()

    def throttle() -> None:
        while not over.wait(_QUOTA_PERIOD * cores):
            process.send_signal(signal.SIGSTOP)
            time.sleep(_QUOTA_PERIOD * (1 - cores))
            process.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


async def printed(process: Process, start: str, *, skip: int = 0) -> str:
    """The rest of the first line that starts so, after `skip` such. A file cannot be watched."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        has_ended, lines = process.poll() is not None, process.log().split("\n")[:-1]
        if found := [line for line in lines if line.startswith(start)][skip:]:
            return found[0].removeprefix(start)
        if has_ended or time.monotonic() > deadline:
            raise RuntimeError(
                "\n".join([f"{process.name} did not print {start!r}:", *lines[-20:]])
            )
        await asyncio.sleep(0.1)


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[object]], *, at_once: int = 8
) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    async with asyncio.TaskGroup() as workers:
        for _ in range(at_once):
            workers.create_task(worker())
