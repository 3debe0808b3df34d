"""What an operator tells the person on call."""

from ._logs import Logger, get_logger, log_context

__all__ = ["Logger", "get_logger", "log_context"]
