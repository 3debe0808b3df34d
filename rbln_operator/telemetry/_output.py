"""Log records as lines on stdout, in the formats of controller-runtime's zap logger."""

import json
import logging
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Literal

import orjson

# No record is meant to hold a credential. These catch one that an error or a library quotes.
_CREDENTIALS = re.compile(
    r"eyJ[\w-]{8,512}\.eyJ[\w.-]+"
    r"|(?:(?<=Bearer )|(?<=Basic ))[\w.~+/=-]{16,}"
    r'|(?<=://)[^/\s"\\]{1,512}(?=@)',
    re.ASCII,
)
# Below the warning level, these log headers and bodies.
_INDISCREET = ("kubernetes_asyncio", "urllib3")


def _local(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()


def _iso(seconds: float, precision: str) -> str:
    return _local(seconds).isoformat(timespec=precision).replace("+00:00", "Z")


TIME_ENCODINGS: Mapping[str, Callable[[float], object]] = {
    "epoch": lambda seconds: seconds,
    "millis": lambda seconds: seconds * 1e3,
    "nano": lambda seconds: int(seconds * 1e9),
    "iso8601": lambda seconds: _iso(seconds, "milliseconds"),
    "rfc3339": lambda seconds: _iso(seconds, "seconds"),
    "rfc3339nano": lambda seconds: _iso(seconds, "microseconds"),
}


def configure_logging(
    *,
    level: int = logging.INFO,
    encoder: Literal["json", "console"] = "json",
    time_encoding: str = "rfc3339",
    stacktrace_level: int = logging.CRITICAL,
) -> None:
    """Send every record of the process, libraries' too, to stdout, one line each."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Formatter(encoder, TIME_ENCODINGS[time_encoding], stacktrace_level))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _INDISCREET:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))


class _Formatter(logging.Formatter):
    def __init__(
        self, encoder: str, time: Callable[[float], object], stacktrace_level: int
    ) -> None:
        super().__init__()
        self._encoder = encoder
        self._time = time
        self._stacktrace_level = stacktrace_level

    def format(self, record: logging.LogRecord) -> str:
        head = {
            "level": _level_name(record.levelno),
            "ts": self._time(record.created),
            "logger": record.name,
            "msg": record.getMessage(),
        }
        fields: dict[str, Any] = dict(getattr(record, "fields", {}))
        if record.exc_info and (error := record.exc_info[1]):
            fields.setdefault("error", repr(error))
            fields["stacktrace"] = "".join(traceback.format_exception(error))
        elif record.levelno >= self._stacktrace_level:
            fields["stacktrace"] = "".join(traceback.format_stack())
        if self._encoder == "json":
            return _json(head | {k: v for k, v in fields.items() if k not in head})
        # Escaped as in JSON, so that no text can start a line or move the cursor.
        columns = [_json(str(head[name]))[1:-1] for name in ("ts", "level", "logger", "msg")]
        return "\t".join([*columns, _json(fields)] if fields else columns)


def _level_name(level: int) -> str:
    if level < logging.DEBUG:
        return f"Level({level - logging.DEBUG - 1})"
    return "error" if level >= logging.ERROR else "info" if level >= logging.INFO else "debug"


def _json(value: object) -> str:
    try:
        text = orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:  # half of a surrogate pair, or a huge number
        text = json.dumps(value, default=str, skipkeys=True, separators=(",", ":"))
    if not text.isprintable():  # JSON allows some characters that end a line or drive a terminal
        text = "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
    return _CREDENTIALS.sub("[redacted]", text)
