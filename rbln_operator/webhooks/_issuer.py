"""Keeps the webhooks' keys in a Secret, and has the API server trust them.

Every replica does this, and none needs to lead: a leader cannot list its kinds before they can be
converted. Each write is on condition of the version that was read, so the replicas agree.
"""

import asyncio
import ssl
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from ..kinds import Secret
from ..kube import AlreadyExists, Client, Conflict, Key, Manifest, Unstructured, View, metadata_of
from ..runtime import Mirror, Right, mirror
from ..telemetry import get_logger
from ..telemetry._certificate import context_of
from ._keys import Keys, keys_for
from ._migration import CRD

log = get_logger("webhooks")

_RETRY_SECONDS = 5
_TRIES = 10

Caller = tuple[type[Unstructured], str]
"""A webhook configuration or a CRD, by its kind and name."""


class Issuer:
    def __init__(self, secret: Key, host: str, callers: Sequence[Caller]) -> None:
        self._secret = secret
        self._host = host
        self._callers = callers
        self._views = [_only(Secret, secret), *(_only(k, Key("", name)) for k, name in callers)]
        self._context: ssl.SSLContext

    @property
    def rights(self) -> list[Right]:
        kept = [Right(view, "get list watch patch") for view in self._views]
        return [Right(self._views[0], "create"), *kept]

    @asynccontextmanager
    async def keeping(self, client: Client) -> AsyncIterator[Callable[[], ssl.SSLContext]]:
        """Gives the present certificate's context. Raises `KubeError` if it cannot start."""
        await self._keep(client)
        async with mirror(client, *self._views) as seen:
            keeping = asyncio.create_task(self._keep_up(client, seen), name="webhook keys")
            try:
                yield lambda: self._context
            finally:
                keeping.cancel()
                await asyncio.wait([keeping])

    async def _keep_up(self, client: Client, seen: Mirror) -> None:
        def versions() -> list[str]:
            return [obj.resource_version for view in self._views for obj in seen.all(view)]

        while True:
            before = versions()
            try:
                due = await self._keep(client)
                seconds = max((due - _now()).total_seconds(), 0)
            except Exception as error:
                log.error("Cannot keep the webhooks' keys; will retry", error=str(error))
                seconds = _RETRY_SECONDS
            with suppress(TimeoutError):
                await seen.until(lambda: versions() != before, timeout=seconds)  # noqa: B023

    async def _keep(self, client: Client) -> datetime:
        """Returns when the keys are next due."""
        for _ in range(_TRIES - 1):
            with suppress(AlreadyExists, Conflict):  # another replica was quicker
                return await self._keep_once(client)
        return await self._keep_once(client)

    async def _keep_once(self, client: Client) -> datetime:
        keys = await self._stored_keys(client)
        bundle = b64encode(keys.bundle).decode()
        for kind, name in self._callers:
            caller = await client.get(kind, name)
            if caller and (patch := _trusting(caller.to_manifest(), self._host, bundle)):
                await client.patch(caller, patch, if_unchanged=True)
                log.info("Wrote the caBundle", kind=kind.kind, name=name)
        self._context = context_of(keys.serving)
        return keys.due

    async def _stored_keys(self, client: Client) -> Keys:
        secret = await client.get(Secret, self._secret)
        stored = {name: b64decode(text) for name, text in secret.data.items()} if secret else {}
        keys = keys_for(self._host, stored, _now())
        if keys.serving != stored.get("serving"):
            data = {name: b64encode(pem).decode() for name, pem in keys._asdict().items()}
            if secret:
                await client.patch(secret, {"data": data}, if_unchanged=True)
            else:
                await client.create(Secret(self._secret, data=data))
            log.info("Issued a certificate", secret=str(self._secret), nextTurn=str(keys.due))
        return keys


def _now() -> datetime:
    return datetime.now(UTC)


def _only(kind: type[Secret | Unstructured], key: Key) -> View[Any]:
    light = metadata_of(kind.api_version, kind.kind)
    return View(light, namespace=key.namespace, fields=f"metadata.name={key.name}")


def _trusting(caller: Manifest, host: str, bundle: str) -> Manifest | None:
    """The merge patch, if one is needed. A CRD may call a terminal, or another installation."""

    def is_stale(config: Manifest) -> bool:
        service = config.get("service", {})
        is_ours = f"{service.get('name')}.{service.get('namespace')}.svc" == host
        return is_ours and config.get("caBundle") != bundle

    if caller["kind"] == CRD.kind:
        config = caller["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig", {})
        webhook = {"clientConfig": {"caBundle": bundle}}
        return {"spec": {"conversion": {"webhook": webhook}}} if is_stale(config) else None
    hooks = caller.get("webhooks", ())
    stale = [hook["clientConfig"] for hook in hooks if is_stale(hook["clientConfig"])]
    for config in stale:
        config["caBundle"] = bundle
    return {"webhooks": hooks} if stale else None
