"""Structured records on top of `logging`, so that importing the library configures nothing."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

import structlog
from structlog.typing import EventDict

Logger: TypeAlias = structlog.stdlib.BoundLogger
_Fields: TypeAlias = Callable[[], Mapping[str, object]]

_contexts: ContextVar[tuple[_Fields, ...]] = ContextVar("log_contexts", default=())


def get_logger(name: str) -> Logger:
    """A logger that takes a fixed message, and variable data as keywords."""
    processors = [structlog.stdlib.filter_by_level, _as_logging_call]
    return Logger(logging.getLogger(name), processors, {})


def log_context(**fields: object) -> AbstractContextManager[None]:
    """Add `fields` to every record that the current task logs inside the block."""
    return LogContext(lambda: fields)


class LogContext:
    """`log_context` for fields that are worked out only if something is logged."""

    def __init__(self, fields: _Fields) -> None:
        self._fields = fields

    def __enter__(self) -> None:
        self._token = _contexts.set((*_contexts.get(), self._fields))

    def __exit__(self, *_: object) -> None:
        _contexts.reset(self._token)


def _as_logging_call(_logger: Any, _level: str, fields: EventDict) -> EventDict:
    message, exc_info = fields.pop("event"), fields.pop("exc_info", None)
    for context in reversed(_contexts.get()):
        for name, value in context().items():
            fields.setdefault(name, value)
    return {"msg": message, "exc_info": exc_info, "extra": {"fields": fields}}
