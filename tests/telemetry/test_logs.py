import json
import logging
import time
import warnings
from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from rbln_controllers.cli import log_flags
from rbln_operator._flags import Parser
from rbln_operator.telemetry import get_logger, log_context

log = get_logger("test")


@pytest.fixture
def start(own_logging, capsys):
    """Configures logging by flags, and gives a function that reads the new lines."""

    def configure(*flags):
        log_flags.add_flags(parser := Parser("rbln-operator"))
        log_flags.configure(parser.parse_args(flags))
        return lambda: capsys.readouterr().out.splitlines()

    return configure


@pytest.mark.parametrize(
    ("level", "shown"),
    [
        ("panic", []),
        ("error", ["error"]),
        ("info", ["error", "info", "info"]),
        ("debug", ["error", "info", "info", "debug"]),
        ("1", ["error", "info", "info", "debug"]),
        ("2", ["error", "info", "info", "debug", "Level(-2)"]),
    ],
)
def test_a_level_shows_what_is_at_least_as_grave_and_warnings_are_info(start, level, shown):
    lines = start(f"--zap-log-level={level}")
    for number in (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG, logging.DEBUG - 1):
        logging.getLogger("library").log(number, "Said")
    assert [json.loads(line)["level"] for line in lines()] == shown


@pytest.mark.parametrize(
    ("encoding", "kind", "scale"),
    [("epoch", float, 1), ("millis", float, 1e3), ("nano", int, 1e9)],
)
def test_times_as_numbers(start, encoding, kind, scale):
    lines, before = start(f"--zap-time-encoding={encoding}"), time.time()
    log.info("Said")
    stamp = json.loads(*lines())["ts"]
    assert type(stamp) is kind
    assert before - 0.001 <= stamp / scale <= time.time() + 0.001


@pytest.mark.parametrize(
    ("encoding", "digits"), [("rfc3339", 0), ("iso8601", 3), ("rfc3339nano", 6)]
)
def test_times_as_text(start, encoding, digits):
    lines, before = start(f"--zap-time-encoding={encoding}"), time.time()
    log.info("Said")
    stamp = json.loads(*lines())["ts"]
    assert before - 1 <= datetime.fromisoformat(stamp).timestamp() <= time.time()
    assert len(stamp.removesuffix("Z").partition(".")[2].split("+")[0].split("-")[0]) == digits


def test_development_mode_changes_only_the_defaults(start):
    lines = start("--zap-devel")
    with log_context(node="n1"):
        log.debug("Said", pool="p")
    _, *columns, fields = lines()[0].split("\t")
    assert (columns, json.loads(fields)) == (["debug", "test", "Said"], {"node": "n1", "pool": "p"})

    lines = start("--zap-devel", "--zap-encoder=json", "--zap-log-level=info")
    log.debug("Hidden")
    log.info("Shown")
    assert json.loads(*lines())["msg"] == "Shown"


def test_errors_carry_a_stack_trace_on_request(start):
    for flags, has_stack in (((), False), (("--zap-stacktrace-level=error",), True)):
        lines = start(*flags)
        log.error("Failed", error="why")
        assert ("stacktrace" in json.loads(*lines())) == has_stack


def test_libraries_and_warnings_share_the_stream_but_not_their_request_dumps(start):
    lines = start("--zap-log-level=9")
    logging.getLogger("kubernetes_asyncio.client.rest").debug("response body: %s", "a Secret")
    logging.getLogger("aiohttp.client").warning("Odd %s", "cookie")
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.warn("Old", stacklevel=1)
    first, second = map(json.loads, lines())
    assert (first["logger"], first["msg"]) == ("aiohttp.client", "Odd cookie")
    assert second["logger"] == "py.warnings"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("got eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln-_x back", "got [redacted] back"),
        (
            "{'Authorization': 'Bearer 0123456789abcdef.x'}",
            "{'Authorization': 'Bearer [redacted]'}",
        ),
        ("Basic dXNlcjpwYXNzd29yZDEyMw==", "Basic [redacted]"),
        ("via http://me:p@ss@127.0.0.1:3128/a", "via http://[redacted]@127.0.0.1:3128/a"),
        ("https://127.0.0.1/v2/driver@sha256:00", "https://127.0.0.1/v2/driver@sha256:00"),
    ],
)
def test_a_quoted_credential_is_redacted(start, text, shown):
    lines = start()
    log.error(text, error=text)
    record = json.loads(*lines())
    assert (record["msg"], record["error"]) == (shown, shown)


@pytest.mark.parametrize("encoder", ["json", "console"])
@seed(5)
@settings(suppress_health_check=list(HealthCheck), deadline=None, database=None)
@given(st.text(st.sampled_from('a한"\\\n\r\t\0\x1b\x7f\x85\x9b\u2028\u202e\ud800\U000e0001')))
def test_any_text_stays_one_harmless_line_and_can_be_read_back(start, encoder, text):
    lines = start(f"--zap-encoder={encoder}")
    log.info(text, reason=text, huge=2**80 if "a" in text else 0, level="error")
    [line] = lines()
    columns = line.split("\t")
    assert len(columns) == (1 if encoder == "json" else 5)
    assert all(column.isprintable() for column in columns)
    assert json.loads(columns[-1])["reason"] == text
    assert (json.loads(line)["level"] if encoder == "json" else columns[1]) == "info"
