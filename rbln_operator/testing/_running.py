"""A manager for the length of a block, whose errors are the test's."""

import asyncio
import contextvars
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from ..kube import AlreadyExists, ApiError, Conflict, ConnectionFailed, KubeError, NotFound
from ..runtime import Manager, TerminalError
from ..runtime._mishaps import listener

_BUSY = (429, 502, 503, 504)
_SECONDS_TO_MEND = 10
# So many in a row take seconds, and are no race.
_MOST_MISSES = 10


class _Errors:
    """A strict manager fails at its first error. Any other has time to mend one by a retry."""

    def __init__(self, manager: Manager, expected: tuple[type[Exception], ...]) -> None:
        self.last_outlived: Exception | None = None
        self._manager = manager
        self._expected = expected
        self._misses = Counter[Hashable]()
        self._unmended: dict[Hashable, tuple[Exception, asyncio.TimerHandle]] = {}

    def hear(self, work: Hashable, error: Exception | None) -> None:
        if error is None:
            self._misses.pop(work, None)
            if work in self._unmended:
                self._unmended.pop(work)[1].cancel()
        elif isinstance(error, self._expected):
            pass
        elif self._is_part_of_life(error):
            self.last_outlived = error
            if self._manager._strict and isinstance(error, AlreadyExists | NotFound):
                self._misses[work] += 1
                if self._misses[work] == _MOST_MISSES:
                    self._fail(error)
        elif self._manager._strict or work is None:
            self._fail(error)
        elif work not in self._unmended:
            timer = asyncio.get_running_loop().call_later(_SECONDS_TO_MEND, self._fail, error)
            self._unmended[work] = error, timer

    def close(self) -> Exception | None:
        """The first error that no retry has mended."""
        for _, timer in self._unmended.values():
            timer.cancel()
        return next((_with_cure(error) for error, _ in self._unmended.values()), None)

    def _is_part_of_life(self, error: Exception) -> bool:
        """A race or an outage. Unless the manager is strict, also any other refusal."""
        if not self._manager._strict:
            return isinstance(error, KubeError | TerminalError)
        is_busy = isinstance(error, ApiError) and error.code in _BUSY
        return is_busy or isinstance(error, AlreadyExists | Conflict | ConnectionFailed | NotFound)

    def _fail(self, error: Exception) -> None:
        self._manager._fail(_with_cure(error))


def _with_cure(error: Exception) -> Exception:
    cure = f"If the test expects it, pass `expect=[{type(error).__name__}]` to `running`."
    if cure not in getattr(error, "__notes__", ()):
        error.add_note(cure)
    return error


@asynccontextmanager
async def running(
    manager: Manager, expected: tuple[type[Exception], ...] = ()
) -> AsyncIterator[Manager]:
    errors, context = _Errors(manager, expected), contextvars.copy_context()
    context.run(listener.set, errors.hear)
    failure: BaseException | None = None
    try:
        async with asyncio.TaskGroup() as tasks:
            run = tasks.create_task(manager.run(), context=context)
            try:
                await manager.synced.wait()
                yield manager
            finally:
                manager.stop()
                await asyncio.wait([run])
    except BaseExceptionGroup as failures:
        failure = failures.exceptions[0]  # a test's own assertion should not come out in a group
    finally:
        unmended = errors.close()
    if isinstance(failure, TimeoutError | AssertionError) and errors.last_outlived:
        lines = traceback.format_exception(errors.last_outlived)
        failure.add_note(f"A reconciler had raised this, and was retried:\n{''.join(lines)}")
    if unmended and isinstance(failure, TimeoutError | AssertionError | None):
        failure = unmended
    if failure:
        raise failure from failure.__cause__
