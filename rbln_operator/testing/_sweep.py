"""Removes what one test left on a shared cluster."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from urllib.parse import quote

import orjson

from ..kube import Client, Key, Manifest, NotFound, Resource, UnknownKind, metadata_of
from ..kube._paths import Paths
from ..kube._resource import key_of
from ..kube._writing import MERGE, Hooks
from ._audit import AuditRecord

# Slow to delete, and harmless to the next test.
_KEPT = ("namespaces", "customresourcedefinitions")
# Made by Kubernetes' own controllers, whose requests are not in the audit log.
_DEPENDENTS = (
    ("/apis/apps/v1", "replicasets"),
    ("/api/v1", "pods"),
    ("/apis/resource.k8s.io/v1", "resourceclaims"),
)
_AT_ONCE = 16


async def sweep(client: Client, requests: Iterable[AuditRecord]) -> None:
    """Delete all that these requests created, and every pod, waiting for no finalizer."""
    created = {
        _path_of(request): None
        for request in requests
        if request.code == 201 and request.name and not request.subresource
        if request.resource not in _KEPT
    }
    await _remove(client, created)
    for prefix, plural in _DEPENDENTS:
        with suppress(NotFound):  # an older Kubernetes has no ResourceClaims
            while left := await _paths(client, prefix, plural):
                await _remove(client, left)


class Creations:
    """What some clients created, on a cluster that has no audit log to ask.

    Others live there too, so what the clients only changed is left alone.
    """

    def __init__(self) -> None:
        self._objects: list[tuple[str, str, Key]] = []

    def follow(self, client: Client) -> None:
        client._hooks = hooks = _Noting(client._hooks, self._objects)
        client._transport._on_response = hooks.answered

    async def remove(self, client: Client) -> None:
        paths = []
        for api_version, kind, key in dict.fromkeys(self._objects):
            with suppress(UnknownKind):  # its CRD has gone, and so has the object
                endpoint = await client._endpoint(metadata_of(api_version, kind))
                if endpoint.plural not in _KEPT:
                    paths.append(endpoint.item(key))
        await _remove(client, paths)


# A task awaits one request at a time, so this is the status of the write that it reports next.
_last_status: ContextVar[str] = ContextVar("last_status", default="")


class _Noting(Hooks):
    def __init__(self, inner: Hooks, created: list[tuple[str, str, Key]]) -> None:
        self._inner = inner
        self._created = created

    def before_write(self) -> None:
        self._inner.before_write()

    def answered(self, method: str, code: str) -> None:
        _last_status.set(code)
        self._inner.answered(method, code)

    def paths_kept(self, api_version: str, kind: str) -> Paths:
        return self._inner.paths_kept(api_version, kind)

    def stored(self, raw: Manifest) -> Sequence[Resource]:
        if _last_status.get() == "201":
            self._created.append((raw["apiVersion"], raw["kind"], key_of(raw)))
        return self._inner.stored(raw)

    def removed(self, api_version: str, kind: str, key: Key, uid: str) -> None:
        self._inner.removed(api_version, kind, key, uid)


def _path_of(request: AuditRecord) -> str:
    path = request.uri.partition("?")[0]
    return f"{path}/{quote(request.name, safe='')}" if request.verb == "create" else path


async def _paths(client: Client, prefix: str, plural: str) -> list[str]:
    listed = orjson.loads(await client._transport.request("GET", f"{prefix}/{plural}"))
    return [
        f"{prefix}/namespaces/{item['metadata']['namespace']}/{plural}/{item['metadata']['name']}"
        for item in listed["items"] or ()
    ]


async def _remove(client: Client, paths: Iterable[str]) -> None:
    request, remaining = client._transport.request, iter(paths)
    now = orjson.dumps({"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
    unhold = orjson.dumps({"metadata": {"finalizers": None}})

    async def work() -> None:
        for path in remaining:
            with suppress(NotFound):
                answer = orjson.loads(await request("DELETE", path, body=now))
                if answer["metadata"].get("finalizers"):
                    await request("PATCH", path, body=unhold, content_type=MERGE)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
