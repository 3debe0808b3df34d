"""Errors in an author's code, which the runtime logs and outlives, and a test wants to hear of."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar

listener: ContextVar[Callable[[Hashable, Exception | None], None]] = ContextVar("mishap_listener")
"""Set it before a manager runs. All of the manager's tasks inherit it."""


def mishap(error: Exception | None, work: Hashable = None) -> None:
    """`work` names what will be tried again. No error says that it has now succeeded."""
    if tell := listener.get(None):
        tell(work, error)
