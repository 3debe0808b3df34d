"""The legacy `auth-provider: oidc`. Refreshed tokens are kept in memory, never written back."""

import asyncio
import base64
import json
import math
import time
from pathlib import Path

import aiohttp

from ._credentials import RENEW_BEFORE_EXPIRY, Credential, bearer
from ._documents import Section, read_file
from ._tls import KeyPair, Trust

_TIMEOUT = 30


class OidcProvider:
    """Gives the kubeconfig's ID token while it lasts, then trades the refresh token for more."""

    def __init__(self, config: Section, key_pair: KeyPair | None) -> None:
        self._config = config
        self._key_pair = key_pair
        self._id_token = config.text("id-token")
        self._refresh_token = config.text("refresh-token")
        for key in ("idp-issuer-url", "client-id"):
            if not config.text(key):
                raise config.error(f"{key} is not set; add it")

    async def issue(self) -> Credential:
        left = self._expiry() - time.time()
        if self._refresh_token and left <= RENEW_BEFORE_EXPIRY:
            await self._refresh()
        elif left <= 0:
            raise self._config.error("no valid id-token and no refresh-token; log in again")
        authorization = bearer(self._id_token, self._config.where)
        return Credential(authorization, self._key_pair, self._expiry())

    def _expiry(self) -> float:
        try:
            _, claims, _ = self._id_token.split(".")
            return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
        except (ValueError, LookupError, TypeError):
            return -math.inf

    async def _refresh(self) -> None:
        # Importing kubernetes_asyncio costs 40 MiB and a good part of a second.
        await asyncio.to_thread(__import__, "kubernetes_asyncio.config.openid")
        from kubernetes_asyncio.config.config_exception import ConfigException
        from kubernetes_asyncio.config.openid import OpenIDRequestor

        config = self._config
        authority = config.file_or_data("idp-certificate-authority")
        if isinstance(authority, Path):
            authority = read_file(authority, "idp-certificate-authority")
        # Without a TLS context, OpenIDRequestor would not verify the provider.
        tls = Trust(config.where, authority).context()
        issuer = config.text("idp-issuer-url")
        try:
            requestor = OpenIDRequestor(
                config.text("client-id"), config.text("client-secret"), issuer, tls
            )
            async with asyncio.timeout(_TIMEOUT):
                tokens = await requestor.refresh_token(self._refresh_token)
            self._id_token = str(tokens["id_token"])
            self._refresh_token = tokens.get("refresh_token") or self._refresh_token
        except (aiohttp.ClientConnectionError, TimeoutError):
            raise config.error(
                f"cannot reach or verify the provider {issuer!r}; "
                "check idp-issuer-url and idp-certificate-authority"
            ) from None
        except (ConfigException, aiohttp.ClientError, LookupError, TypeError, ValueError):
            raise config.error(f"the provider {issuer!r} gave no new token; log in again") from None
