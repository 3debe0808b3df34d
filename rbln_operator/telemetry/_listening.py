"""What the servers for probes, metrics and webhooks have in common."""

import logging
import os
from typing import NamedTuple

# aiohttp would quote each malformed request, credentials included.
SILENT = logging.Logger("unheard", logging.CRITICAL + 1)


class ListenError(Exception):
    """A server cannot start. The text names the cause and the cure."""


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        """Read `host:port`. An empty host means all interfaces. Raises `ValueError`."""
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdecimal() and int(port) <= 65535):
            raise ValueError(f"{text!r} is not host:port, as in :8081 or 127.0.0.1:8081")
        return Address(host.removeprefix("[").removesuffix("]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def cannot_listen(what: str, address: Address, error: OSError) -> ListenError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    return ListenError(f"cannot serve {what} on {address}: {cause}; choose another address")
