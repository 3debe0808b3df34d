"""Spans, which cost nothing and import nothing unless the `OTEL_*` variables ask for them."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ._logs import get_logger

if TYPE_CHECKING:
    from ._otlp import Tracer

log = get_logger("traces")

Attributes: TypeAlias = Mapping[str, str | int]

_PROTOCOL = "http/protobuf"
_tracer: "ContextVar[Tracer | None]" = ContextVar("tracer", default=None)


class PastSpan(NamedTuple):
    """A span that is over. Times are Unix seconds."""

    name: str
    start: float
    end: float
    attributes: Attributes
    error: str = ""


@asynccontextmanager
async def tracing(service: str) -> AsyncIterator[None]:
    """Trace the tasks that start in the block. A bad setting is logged, and stops only traces."""
    tracer = None
    try:
        if _is_asked_for():
            from ._otlp import Tracer

            tracer = Tracer(service)
    except (ValueError, OSError) as error:
        log.error("Cannot send traces", error=str(error), effect="tracing is off")
    token = _tracer.set(tracer)
    try:
        yield
    finally:
        _tracer.reset(token)
        if tracer:
            await tracer.close()


def is_tracing() -> bool:
    return _tracer.get() is not None


def span(name: str, attributes: Attributes) -> AbstractContextManager[None]:
    """Time the block as a span, a child of the current one. Its log records carry `traceID`."""
    tracer = _tracer.get()
    return tracer.span(name, attributes) if tracer else nullcontext()


def request_span(method: str, path: str) -> AbstractContextManager[None]:
    """Only inside another span: each renewal of the Lease would be a trace otherwise."""
    tracer = _tracer.get()
    return tracer.request_span(method, path) if tracer else nullcontext()


def annotate(attributes: Attributes, *, error: str = "") -> None:
    """Add to the current span. With `error`, it has failed."""
    if tracer := _tracer.get():
        tracer.annotate(attributes, error)


def send_trace(trace_id: str, whole: PastSpan, parts: Sequence[PastSpan]) -> None:
    """For work that outlasts a reconcile, or even the process."""
    if tracer := _tracer.get():
        tracer.send(int(trace_id, 16), whole, parts)


def _is_asked_for() -> bool:
    exporter = _setting("TRACES_EXPORTER")
    if _setting("SDK_DISABLED") == "true" or exporter == "none":
        return False
    if not (exporter or _otlp_setting("ENDPOINT")):
        return False
    if exporter not in ("", "otlp"):
        raise ValueError(f"OTEL_TRACES_EXPORTER is {exporter!r}; set it to otlp or none")
    if (protocol := _otlp_setting("PROTOCOL")) not in ("", _PROTOCOL):
        raise ValueError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; set it to {_PROTOCOL}, and use the "
            "collector's HTTP port, usually 4318"
        )
    return True


def _otlp_setting(name: str) -> str:
    return _setting(f"EXPORTER_OTLP_TRACES_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
