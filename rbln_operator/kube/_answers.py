"""The server's answers as JSON values."""

import re
from typing import Any

import orjson

from ._errors import ConnectionFailed

# orjson reads 1,024 levels and the server stores 10,000. No class can keep even this many.
_DEEPEST = 1000
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])')


def parse(body: bytes) -> Any:
    """Raises `ConnectionFailed`. One object nested absurdly deep does not spoil a whole page."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    try:
        return orjson.loads(_shallow(body))
    except orjson.JSONDecodeError:
        raise ConnectionFailed(
            "the server's answer is not whole JSON; check that it is an API server"
        ) from None


def _shallow(body: bytes) -> bytes:
    """`body` with null for whatever lies too deep."""
    parts, kept_from, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[1] and (depth := depth + 1) == _DEEPEST + 1:
            parts += [body[kept_from : token.start()], b"null"]
        elif token[2] and (depth := depth - 1) == _DEEPEST:
            kept_from = token.end()
    return b"".join([*parts, body[kept_from:]])
