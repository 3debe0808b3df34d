"""What an operator tells the person on call."""

from ._logs import Logger, get_logger, log_context
from ._metrics import Metrics, gauges
from ._output import configure_logging
from ._traces import Attributes, PastSpan, is_tracing, send_trace

__all__ = [
    "Attributes",
    "Logger",
    "Metrics",
    "PastSpan",
    "configure_logging",
    "gauges",
    "get_logger",
    "is_tracing",
    "log_context",
    "send_trace",
]
