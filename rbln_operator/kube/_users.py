"""From a kubeconfig's `user` entry to its credentials, with kubectl's precedence."""

import base64
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ._credentials import (
    Credential,
    Credentials,
    EmbeddedCredentials,
    IssuedCredentials,
    StoredCredentials,
    bearer,
    bearer_from_file,
)
from ._documents import Section, read_file
from ._errors import ConfigError
from ._exec_plugin import ExecPlugin
from ._oidc import OidcProvider
from ._tls import KeyPair, Trust

_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_SUCCESSORS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}


def refuse_impersonation(user: Section) -> None:
    """Ignoring these settings would act with more rights than the kubeconfig means to give."""
    for key in _IMPERSONATION:
        if user.values.get(key):
            raise user.error(
                f"impersonation ({key!r}) is not supported; use that user's own credentials"
            )


def credentials_for(
    user: Section,
    trust: Trust,
    cluster: Mapping[str, Any],
    environ: Mapping[str, str],
    reread: Callable[[], Section | None],
) -> Credentials:
    """Check `user` and read its files.

    `cluster` is what a plugin may ask to be told. `reread` gives the entry as it is by then.
    """
    plugin, provider = user.section("exec"), user.section("auth-provider")
    if plugin.values and provider.values:
        raise user.error("both exec and auth-provider are set; remove auth-provider")
    stored = _read(user)
    if plugin.values and stored == Credential():
        return IssuedCredentials(trust, ExecPlugin(plugin, cluster, environ).issue)
    if provider.values and not stored.authorization:
        name = provider.text("name")
        if name != "oidc":
            successor = _SUCCESSORS.get(name, "your provider's plugin")
            raise user.error(
                f"auth-provider {name!r} is not supported, nor by kubectl since 1.26; "
                f"use {successor} as an exec plugin"
            )
        oidc = OidcProvider(provider.section("config", provider.where), stored.key_pair)
        return IssuedCredentials(trust, oidc.issue)
    if any(user.text(key) for key in ("tokenFile", "client-certificate", "client-key")):
        return StoredCredentials(trust, stored, partial(_read, user))
    return EmbeddedCredentials(trust, stored, lambda: _read_again(reread()) or stored)


def _read_again(user: Section | None) -> Credential | None:
    if user is None:
        return None
    refuse_impersonation(user)
    return None if (credential := _read(user)) == Credential() else credential


def _read(user: Section) -> Credential:
    return Credential(_authorization(user), _key_pair(user))


def _authorization(user: Section) -> str:
    token, token_file = bearer(user.text("token"), user.where), user.path("tokenFile")
    username, password = user.text("username"), user.text("password")
    if username:
        if token or token_file:
            raise user.error("both a token and a username are set; remove one")
        return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
    try:
        return bearer_from_file(token_file) if token_file else token
    except ConfigError:
        if not token:
            raise
        return token


def _key_pair(user: Section) -> KeyPair | None:
    def content(key: str) -> bytes | None:
        source = user.file_or_data(key)
        return read_file(source, key) if isinstance(source, Path) else source

    certificate = content("client-certificate")
    if certificate is None:
        return None
    key = content("client-key")
    if key is None:
        raise user.error("the client certificate has no key; set client-key or client-key-data")
    return KeyPair(certificate, key, user.where)
