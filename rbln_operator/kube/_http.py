"""Sockets, and the parts of an HTTP answer besides a good body."""

import asyncio
import re
import socket
from contextlib import suppress
from functools import lru_cache

import aiohttp

from ..telemetry import get_logger
from ._failures import NETWORK_ERRORS

log = get_logger("client")

_LONGEST_ERROR_BODY = 4 * 2**20
# Notices a dead peer in 45 s. macOS calls the first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_WARNINGS_REMEMBERED = 256


def keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        with suppress(AttributeError, OSError):  # each system has some of them
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


class Warnings:
    """Logs what the server warns of, such as a field that it dropped. A repeat is not logged."""

    def __init__(self) -> None:
        self._log = lru_cache(maxsize=_WARNINGS_REMEMBERED)(_log_warning)

    def note(self, response: aiohttp.ClientResponse) -> None:
        for header in response.headers.getall("Warning", ()):
            for text in _WARNING.findall(header):
                self._log(re.sub(r"\\(.)", r"\1", text))


def _log_warning(text: str) -> None:
    """The text is in the message, which is all that a test or a script shows of a record."""
    log.warning(f"The server warns: {''.join(filter(str.isprintable, text))}")


def retry_after(response: aiohttp.ClientResponse) -> int | None:
    text = response.headers.get("Retry-After", "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


async def error_body(response: aiohttp.ClientResponse, until: float) -> bytes:
    """As much of the body as arrives: the status code is an answer already."""
    body = bytearray()
    try:
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout_at(until):
                while len(body) < _LONGEST_ERROR_BODY and (
                    part := await response.content.readany()
                ):
                    body += part
    finally:
        response.release()
    return bytes(body)
