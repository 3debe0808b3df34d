"""Structured records on top of `logging`, so that importing the library configures nothing."""

import logging
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import structlog
from structlog.typing import EventDict

Logger: TypeAlias = structlog.stdlib.BoundLogger


def get_logger(name: str) -> Logger:
    """A logger that takes a fixed message, and variable data as keywords."""
    processors = [
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        _as_logging_call,
    ]
    return Logger(logging.getLogger(name), processors, {})


def log_context(**fields: object) -> AbstractContextManager[None]:
    """Add `fields` to every record that the current task logs inside the block."""
    return structlog.contextvars.bound_contextvars(**fields)


def _as_logging_call(_logger: Any, _level: str, fields: EventDict) -> EventDict:
    message, exc_info = fields.pop("event"), fields.pop("exc_info", None)
    return {"msg": message, "exc_info": exc_info, "extra": {"fields": fields}}
