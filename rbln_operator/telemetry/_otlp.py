"""The OpenTelemetry SDK. Only a process that traces imports this."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, get_current_span, set_span_in_context

from ._logs import log_context
from ._traces import Attributes, PastSpan

_FLUSH_SECONDS = 2
_LONGEST_TEXT = 1024


class _Ids(RandomIdGenerator):
    """The SDK has no other way to begin a trace under an id that was chosen earlier."""

    chosen = 0

    def generate_trace_id(self) -> int:
        chosen, self.chosen = self.chosen, 0
        return chosen or super().generate_trace_id()


class Tracer:
    """A thread sends the spans from a bounded queue, so nothing waits for the collector."""

    def __init__(self, service: str) -> None:
        self._ids = _Ids()
        self._provider = TracerProvider(
            resource=Resource.create({"service.name": service}).merge(
                OTELResourceDetector().detect()
            ),
            id_generator=self._ids,
            span_limits=SpanLimits(max_attribute_length=_LONGEST_TEXT),
            shutdown_on_exit=False,
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("rbln_operator")

    async def close(self) -> None:
        # Not a thread of the loop's pool, for which the process would wait at its end.
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, _FLUSH_SECONDS)

    @contextmanager
    def span(
        self, name: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[None]:
        with self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False
        ) as span:
            trace_id = f"{span.get_span_context().trace_id:032x}"
            with log_context(traceID=trace_id) if span.is_recording() else nullcontext():
                yield

    def request_span(self, method: str, path: str) -> AbstractContextManager[None]:
        if not get_current_span().is_recording():
            return nullcontext()
        return self.span(method, {"http.request.method": method, "url.path": path}, SpanKind.CLIENT)

    def annotate(self, attributes: Attributes, error: str) -> None:
        if (span := get_current_span()).is_recording():
            span.set_attributes(attributes)
            if error:
                span.set_status(StatusCode.ERROR, error[:_LONGEST_TEXT])

    def send(self, trace_id: int, whole: PastSpan, parts: Sequence[PastSpan]) -> None:
        self._ids.chosen = trace_id
        root = self._replay(whole, Context())
        for part in parts:
            self._replay(part, set_span_in_context(root))

    def _replay(self, past: PastSpan, parent: Context) -> Span:
        span = self._tracer.start_span(
            past.name, parent, attributes=past.attributes, start_time=int(past.start * 1e9)
        )
        if past.error:
            span.set_status(StatusCode.ERROR, past.error[:_LONGEST_TEXT])
        span.end(int(past.end * 1e9))
        return span
