"""What an operator tells the person on call."""

from ._logs import Logger, get_logger, log_context
from ._metrics import Metrics, gauges
from ._output import configure_logging

__all__ = ["Logger", "Metrics", "configure_logging", "gauges", "get_logger", "log_context"]
