"""The logging flags of controller-runtime operators."""

import argparse
import logging

from rbln_operator.commands import add_switch
from rbln_operator.telemetry import configure_logging

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "error": logging.ERROR,
    "panic": logging.CRITICAL,
}
_TIME_ENCODINGS = ("epoch", "millis", "nano", "iso8601", "rfc3339", "rfc3339nano")
# These tune client-go's logger, which is not here.
_KLOG_VALUES = (
    "v",
    "vmodule",
    "stderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
)
_KLOG_SWITCHES = (
    "logtostderr",
    "alsologtostderr",
    "add_dir_header",
    "one_output",
    "skip_headers",
    "skip_log_headers",
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--zap-log-level",
        type=_level,
        metavar="LEVEL",
        help="debug, info (default), error, panic, or a number from 1, which is debug",
    )
    parser.add_argument("--zap-encoder", choices=("json", "console"), help="default: json")
    parser.add_argument(
        "--zap-time-encoding",
        type=lambda text: "nano" if text == "nanos" else text,
        choices=_TIME_ENCODINGS,
        default="rfc3339",
        metavar="FORMAT",
        help=f"{', '.join(_TIME_ENCODINGS)} (default: rfc3339)",
    )
    parser.add_argument(
        "--zap-stacktrace-level",
        choices=("info", "error", "panic"),
        default="panic",
        help="records from this level on carry a stack trace (default: panic)",
    )
    add_switch(parser, "--zap-devel", "default to the console encoder and the debug level")
    parser.add_argument("-v", dest="v", help=argparse.SUPPRESS)
    for name in _KLOG_VALUES:
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    for name in _KLOG_SWITCHES:
        add_switch(parser, f"--{name}", argparse.SUPPRESS)


def configure(flags: argparse.Namespace) -> None:
    configure_logging(
        level=flags.zap_log_level or (logging.DEBUG if flags.zap_devel else logging.INFO),
        encoder=flags.zap_encoder or ("console" if flags.zap_devel else "json"),
        time_encoding=flags.zap_time_encoding,
        stacktrace_level=_LEVELS[flags.zap_stacktrace_level],
    )


def _level(text: str) -> int:
    if text.isascii() and text.isdecimal() and text.strip("0"):
        return max(logging.DEBUG + 1 - int(text), 1)
    if text.lower() not in _LEVELS:
        raise argparse.ArgumentTypeError(f"{text!r} is not {', '.join(_LEVELS)} or a number from 1")
    return _LEVELS[text.lower()]
