"""The usual mistakes in wiring a controller, each refused with what to do instead."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial


def require_async(function: Callable[..., object], *parameters: str) -> None:
    """A lambda passes, since only calling it would show whether it gives an awaitable."""
    call = f"({', '.join(parameters)})"
    if not callable(function):
        raise TypeError(f"{function!r} cannot be called; pass an `async def` that takes {call}")
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    name = getattr(inner, "__name__", repr(inner))
    is_def = inspect.isroutine(inner) and name != "<lambda>"
    if is_def and not any(map(inspect.iscoroutinefunction, (inner, inspect.unwrap(inner)))):
        raise TypeError(f"{name} would block every controller; write `async def {name}{call}`")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError:
        raise TypeError(f"{name} is called as {name}{call}; give it those parameters") from None


def require_plain(function: Callable[..., object], *parameters: str) -> None:
    """What an `async def` returns is never awaited here, and would always count as true."""
    call = f"({', '.join(parameters)})"
    if not callable(function):
        raise TypeError(f"{function!r} cannot be called; pass a function that takes {call}")
    if inspect.iscoroutinefunction(function):
        name = getattr(function, "__name__", "function")
        raise TypeError(f"{name} is never awaited; write `def {name}{call}`, without `async`")


def require_seconds(**arguments: object) -> None:
    """An argument may also be None."""
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, int | float) and not math.isnan(value)):
            raise TypeError(f"`{name}` is a number of seconds, not {value!r}")


def require_lists(**arguments: object) -> None:
    for name, value in arguments.items():
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise TypeError(f"`{name}` is a list; write `{name}=[...]`")


def require_each(values: Iterable[object], cls: type, cure: str) -> None:
    for value in values:
        if not isinstance(value, cls):
            raise TypeError(f"{value!r} is no {cls.__name__}; {cure}")
