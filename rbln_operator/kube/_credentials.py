"""Keeping credentials fresh: one renewal at a time, shared by everyone who waits for it."""

import asyncio
import math
import ssl
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from attrs import field, frozen

from ..telemetry import get_logger
from ._documents import decode_text, read_file, shown
from ._errors import ConfigError
from ._tls import KeyPair, Trust

REREAD_FILES_AFTER = 50
RENEW_BEFORE_EXPIRY = 60
_RETRY_EARLY_RENEWAL_AFTER = 10

log = get_logger(__name__)


@frozen
class Credential:
    """Proof of who we are: an Authorization header, a client certificate, both or neither."""

    authorization: str = field(default="", repr=False)
    key_pair: KeyPair | None = None
    expires: float = math.inf
    """In seconds since the epoch."""


@frozen
class Identity:
    """A credential made ready for a request. Equal ones look the same to the server."""

    authorization: str = field(repr=False)
    tls: ssl.SSLContext


def bearer(token: str, where: str) -> str:
    """The Authorization header for `token`, or "" for none."""
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{where}: the token has a line break or odd character; copy it again")
    return f"Bearer {token}" if token else ""


def bearer_from_file(path: Path) -> str:
    where = f"token file {shown(path)}"
    try:
        header = bearer(decode_text(read_file(path, "token file")), where)
    except UnicodeError:
        raise ConfigError(f"{where} is not text; check the path") from None
    if not header:
        raise ConfigError(f"{where} is empty; write a token to it")
    return header


class Credentials:
    """The current identity, for any number of transports on one event loop at a time."""

    def __init__(self, trust: Trust, first: Credential) -> None:
        self._trust = trust
        self._credential = first
        self._identity = Identity(first.authorization, trust.context(first.key_pair))
        self._users: set[Callable[[], None]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def attach(self, on_new_certificate: Callable[[], None]) -> None:
        self._users.add(on_new_certificate)

    async def detach(self, on_new_certificate: Callable[[], None]) -> None:
        self._users.discard(on_new_certificate)

    async def current(self) -> Identity:
        """The identity for the next request. Raises ConfigError if none can be had."""
        return self._identity

    async def replace(self, rejected: Identity) -> Identity:
        """The identity to use after the server refused one. It may be an equal one."""
        return self._identity

    def reread_authority(self) -> Identity:
        """The identity to use after the server's certificate failed. It may be an equal one."""
        try:
            if (trust := self._trust.reread()) != self._trust:
                tls = trust.context(self._credential.key_pair)
                self._trust, self._identity = trust, Identity(self._credential.authorization, tls)
                log.info("Loaded a new certificate authority", source=trust.where)
        except ConfigError as error:
            log.warning("Keeping the certificate authority read earlier", error=str(error))
        return self._identity

    def _adopt(self, credential: Credential) -> None:
        changed = credential.key_pair != self._credential.key_pair
        tls = self._trust.context(credential.key_pair) if changed else self._identity.tls
        self._credential = credential
        self._identity = Identity(credential.authorization, tls)
        if changed:
            for notify in self._users:
                notify()


class StoredCredentials(Credentials):
    """Credentials from files that others replace. A failed reread keeps the last good ones."""

    def __init__(self, trust: Trust, first: Credential, read: Callable[[], Credential]) -> None:
        super().__init__(trust, first)
        self._read = read
        self._reread_at = -math.inf

    async def current(self) -> Identity:
        loop = asyncio.get_running_loop()
        if loop is not self._loop or loop.time() >= self._reread_at:
            self._reread()
        return self._identity

    async def replace(self, rejected: Identity) -> Identity:
        self._reread()
        return self._identity

    def _reread(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._reread_at = self._loop.time() + REREAD_FILES_AFTER
        try:
            self._adopt(self._read())
        except ConfigError as error:
            log.warning("Keeping the credentials read earlier", error=str(error))


class EmbeddedCredentials(StoredCredentials):
    """Credentials inside a kubeconfig. That is slow to parse, so it is reread only on a refusal."""

    async def current(self) -> Identity:
        return self._identity


class IssuedCredentials(Credentials):
    """Credentials that a plugin or a provider issues for a time.

    Shortly before they expire they are renewed in the background, so that no request (a lease
    renewal least of all) waits for a slow issuer.
    """

    def __init__(self, trust: Trust, issue: Callable[[], Awaitable[Credential]]) -> None:
        super().__init__(trust, Credential(expires=-math.inf))
        self._issue = issue
        self._renewal: asyncio.Task[None] | None = None
        self._renew_at = self._expires_at = -math.inf

    async def detach(self, on_new_certificate: Callable[[], None]) -> None:
        await super().detach(on_new_certificate)
        renewal = self._renewal
        if not self._users and renewal and self._loop is asyncio.get_running_loop():
            renewal.cancel()
            await asyncio.wait([renewal])

    async def current(self) -> Identity:
        now = self._now()
        if now >= self._expires_at:
            await self._renewed()
        elif now >= self._renew_at:
            self._start_renewal()
        return self._identity

    async def replace(self, rejected: Identity) -> Identity:
        if rejected is self._identity:
            await self._renewed()
        return self._identity

    def _now(self) -> float:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._renewal = loop, None
            self._schedule(loop.time())
        return loop.time()

    def _schedule(self, now: float) -> None:
        lifetime = self._credential.expires - time.time()
        self._expires_at = now + lifetime
        self._renew_at = now + max(lifetime - RENEW_BEFORE_EXPIRY, lifetime / 2)

    async def _renewed(self) -> None:
        renewal = self._start_renewal()
        await asyncio.wait([renewal])  # a waiter that gives up does not cancel it for the others
        if renewal.cancelled():
            raise ConfigError("the client was closed while it waited for credentials")
        renewal.result()

    def _start_renewal(self) -> asyncio.Task[None]:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(), name="renew credentials")
            self._renewal.add_done_callback(self._note_failure)
        return self._renewal

    async def _renew(self) -> None:
        try:
            self._adopt(await self._issue())
        except ConfigError:
            self._renew_at = self._now() + _RETRY_EARLY_RENEWAL_AFTER
            raise
        self._schedule(self._now())

    def _note_failure(self, renewal: asyncio.Task[None]) -> None:
        error = None if renewal.cancelled() else renewal.exception()
        if error and renewal.get_loop().time() < self._expires_at:
            log.warning("Could not renew the credentials", error=str(error))
