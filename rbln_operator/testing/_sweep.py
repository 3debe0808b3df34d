"""Removes what one test left on a shared control plane."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

import orjson

from ..kube import Client, NotFound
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
        while left := await _paths(client, prefix, plural):
            await _remove(client, left)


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
                    merge = "application/merge-patch+json"
                    await request("PATCH", path, body=unhold, content_type=merge)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
