"""Tasks with an owner, who hears of each failure and waits for each end."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from ._errors import ManagerError


class Tasks:
    """Unlike a `TaskGroup`, several of these can be stopped one after the other, each in time."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure = on_failure
        self._running: set[asyncio.Task[Any]] = set()
        self._cancelled = False

    def __len__(self) -> int:
        return len(self._running)

    def names(self) -> list[str]:
        return [task.get_name() for task in self._running]

    def start(self, work: Coroutine[Any, Any, object], name: str) -> None:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._ended)
        if self._cancelled:
            task.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        for task in self._running:
            task.cancel()

    async def wait(self, seconds: float) -> bool:
        """Whether all tasks ended in time."""
        if self._running:
            await asyncio.wait(self._running, timeout=max(seconds, 0))
        return all(task.done() for task in self._running)

    async def stop(self, seconds: float) -> bool:
        self.cancel()
        return await self.wait(seconds)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            if error := task.exception():
                self._on_failure(error)
        elif not self._cancelled:
            self._on_failure(ManagerError(f"the task {task.get_name()!r} was cancelled"))
