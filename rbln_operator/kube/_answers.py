"""The server's answers as JSON values."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import orjson

from ._errors import ApiError, Malformed, error_from_status
from ._messages import PROTOBUF_MAGIC

EventType = Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
"""Of the events that hold an object of the watched kind, which an `ERROR` does not."""

_LONGEST_FOREIGN_MESSAGE = 300
# orjson reads 1,024 levels and the server stores 10,000. No class can keep even this many.
_DEEPEST = 1000
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])')
# No string can hold either of these, since their quotes are not escaped.
_MANAGED_FIELDS, _END_OF_METADATA = b',"managedFields":[', b']},"spec":'


def parser_for(api_version: str, kind: str) -> Callable[[bytes], Any]:
    """The managedFields of pods and nodes are half of the work of parsing them, and nobody's
    concern. In other kinds, that name may be part of a user's data."""
    return _parse_lean if api_version == "v1" and kind in ("Pod", "Node") else parse


def _parse_lean(body: bytes) -> Any:
    parts, kept_from, start = [], 0, 0
    while (start := body.find(_MANAGED_FIELDS, start)) >= 0:
        end = body.find(b"]", start)
        if body.startswith(_END_OF_METADATA, end):
            parts.append(body[kept_from:start])
            kept_from = end + 1
        start += 1
    return parse(b"".join([*parts, body[kept_from:]]))


def parse(body: bytes) -> Any:
    """Raises `Malformed`. One object nested absurdly deep does not spoil a whole page."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    try:
        return orjson.loads(_shallow(body))
    except orjson.JSONDecodeError:
        raise Malformed("it is not whole JSON") from None


def error_from_response(code: int, body: bytes, retry_after: int | None = None) -> ApiError:
    """The error for an HTTP answer, whose body may be a `Status` or a proxy's page."""
    status = None
    with suppress(Malformed):
        if body.startswith(PROTOBUF_MAGIC):
            from ._protobuf import STATUS

            status = STATUS.object(body)
        else:
            status = parse(body)
    if not isinstance(status, dict) or status.get("kind") != "Status":
        text = body[:_LONGEST_FOREIGN_MESSAGE].decode(errors="replace").strip()
        status = {"message": f"HTTP {code}: {text}" if text else ""}
    return error_from_status({**status, "code": code}, retry_after)


def _shallow(body: bytes) -> bytes:
    """`body` with null for whatever lies too deep."""
    parts, kept_from, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[1] and (depth := depth + 1) == _DEEPEST + 1:
            parts += [body[kept_from : token.start()], b"null"]
        elif token[2] and (depth := depth - 1) == _DEEPEST:
            kept_from = token.end()
    return b"".join([*parts, body[kept_from:]])
