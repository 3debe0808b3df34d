"""Live requests to the API server."""

import asyncio
import builtins
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, TypeAlias, overload

from ._answers import parse
from ._built_in import is_built_in
from ._codec import encode
from ._connection import Connection
from ._decoder import Decoder, decoder_of
from ._discovery import Discovery
from ._errors import Conflict, Expired, NotFound
from ._feed import Feed, list_of
from ._frozen import Manifest
from ._further import _Further
from ._misuse import require_choice, require_object
from ._resource import Key, R, Resource, Unstructured, as_key, key_of
from ._selectors import parse_fields
from ._transport import Transport
from ._view import View, ViewLike, as_view
from ._writing import MERGE, Hooks, for_subresource, kind_and_manifest

PatchType: TypeAlias = Literal["merge", "strategic", "json"]
Propagation: TypeAlias = Literal["Background", "Foreground", "Orphan"]

_CONTENT_TYPES = {
    "merge": MERGE,
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_CONFLICT_TRIES = 5
_CONFLICT_PAUSE = 0.01
_LIST_TRIES = 5


class Client(_Further):
    """Reads and writes objects, never from a cache. Use it with `async with`, or `close` it.

    With `dry_run`, each write is logged and only checked by the server, which stores nothing.
    With `strict`, the server refuses every write that has a field it does not know, and names the
    field. Without, it drops the field, and its warning is logged.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        field_manager: str = "rbln-operator",
        timeout: float = 60,
        dry_run: bool = False,
        strict: bool = False,
        _hooks: Hooks | None = None,
    ) -> None:
        self.connection = connection
        self.dry_run = dry_run
        self.field_manager = field_manager
        self.strict = strict
        self._hooks = _hooks or Hooks()
        self._transport = Transport(connection, timeout=timeout, on_response=self._hooks.answered)
        self._discovery = Discovery(self._transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    async def server_version(self) -> str:
        """Such as `v1.34.3`."""
        return str(parse(await self._transport.request("GET", "/version"))["gitVersion"])

    async def is_namespaced(self, kind: type[Resource]) -> bool:
        """Raises `UnknownKind` if the server does not serve the kind."""
        return (await self._endpoint(kind)).namespaced

    async def get(self, kind: type[R], key: Key | str) -> R | None:
        """The object, or None if there is none."""
        path = (await self._endpoint(kind)).item(as_key(key))
        try:
            body = await self._transport.request("GET", path, accept=decoder_of(kind).accept)
        except NotFound:
            return None
        return kind.from_manifest(decoder_of(kind).object(body))

    async def list(self, view: ViewLike[R]) -> list[R]:
        """All objects of the view at one moment for each namespace, fetched page by page."""
        parts = as_view(view)._parts()
        if len(parts) > 1 and not await self.is_namespaced(parts[0].kind):
            del parts[1:]
        return [obj for part in parts for obj in await self._list(part)]

    async def _list(self, view: View[R]) -> "builtins.list[R]":
        for _ in range(_LIST_TRIES - 1):
            try:
                return await self._list_once(view)
            except Expired:
                continue
        return await self._list_once(view)

    async def _list_once(self, view: View[R]) -> "builtins.list[R]":
        found, _ = await list_of(self._feed(view), view.kind.from_manifest)
        return found

    @overload
    async def create(self, obj: R, *, dry_run: bool = False, strict: bool = False) -> R: ...
    @overload
    async def create(
        self, obj: Manifest, *, dry_run: bool = False, strict: bool = False
    ) -> Unstructured: ...
    async def create(
        self, obj: Resource | Manifest, *, dry_run: bool = False, strict: bool = False
    ) -> Resource:
        """Raises `AlreadyExists` if the name is taken.

        With `strict`, the server refuses a field that it does not know, instead of dropping it.
        """
        kind, manifest = kind_and_manifest(obj)
        endpoint, namespace = await self._endpoint(kind), manifest["metadata"].get("namespace", "")
        endpoint.check_scope(namespace)
        path, query = endpoint.collection(namespace), _checks(dry_run, strict)
        return await self._store(kind, "POST", path, manifest, query=query)

    @overload
    async def update(self, obj: R, *, subresource: str = "") -> R: ...
    @overload
    async def update(self, obj: Manifest, *, subresource: str = "") -> Unstructured: ...
    async def update(self, obj: Resource | Manifest, *, subresource: str = "") -> Resource:
        """Replace the whole object. Raises `Conflict` if it changed since it was read.

        Fields that the object's class does not declare are lost, so prefer `patch`.
        """
        kind, manifest = kind_and_manifest(obj)
        path = (await self._endpoint(kind)).item(key_of(manifest), subresource)
        stored = await self._store(kind, "PUT", path, for_subresource(manifest, subresource))
        # At the version that was read, only the caller can have made the status differ.
        if isinstance(obj, Resource) and obj.resource_version and not subresource:
            sent, kept = (encode(getattr(each, "status", None)) for each in (obj, stored))
            if sent and sent != kept and (await self._endpoint(kind)).has_status:
                self._status_is_dropped(kind.kind)
        return stored

    @overload
    async def apply(self, obj: R, *, force: bool = True, subresource: str = "") -> R: ...
    @overload
    async def apply(
        self, obj: Manifest, *, force: bool = True, subresource: str = ""
    ) -> Unstructured: ...
    async def apply(
        self, obj: Resource | Manifest, *, force: bool = True, subresource: str = ""
    ) -> Resource:
        """Server-side apply: create the object, or make our fields in it exactly these.

        Without `force`, raises `Conflict` rather than take a field from another manager.
        """
        kind, manifest = kind_and_manifest(obj)
        path = (await self._endpoint(kind)).item(key_of(manifest), subresource)
        body = for_subresource(manifest, subresource)
        return await self._apply(kind, path, body, force=force, part=subresource)

    async def patch(
        self,
        obj: R,
        patch: Manifest | Sequence[Manifest],
        *,
        style: PatchType = "merge",
        subresource: str = "",
        if_unchanged: bool = False,
        dry_run: bool = False,
        strict: bool = False,
    ) -> R:
        """Change part of an object. In a merge patch `None` removes a key, and lists replace.

        With `if_unchanged`, raises `Conflict` if the object changed since `obj` was read.
        `strict` is as for `create`.
        """
        require_object(obj)
        require_choice("style", style, PatchType)
        body = encode(patch, keep_nulls=True, built_in=is_built_in(obj.api_version))
        endpoint = await self._endpoint(type(obj))
        self._check_part(endpoint, body, subresource)
        if if_unchanged:
            version = _version_of(obj)
            if style == "json":
                body.append({"op": "add", "path": "/metadata/resourceVersion", "value": version})
            else:
                body.setdefault("metadata", {})["resourceVersion"] = version
        path, query = endpoint.item(obj.key, subresource), _checks(dry_run, strict)
        return await self._store(type(obj), "PATCH", path, body, _CONTENT_TYPES[style], query)

    async def modify(self, obj: R, change: Callable[[R], Manifest | None]) -> R | None:
        """Merge-patch an object with `change(obj)`, never over somebody else's write.

        After a conflict the object is read and `change` asked again, five times in all. An
        empty change writes nothing. Returns None if the object is gone or was replaced.
        """
        for tries_left in reversed(range(_CONFLICT_TRIES)):
            if not (patch := change(obj)):
                break
            try:
                return await self.patch(obj, patch, if_unchanged=True)
            except NotFound:
                return None
            except Conflict:
                if not tries_left:
                    raise
            await asyncio.sleep(_CONFLICT_PAUSE)
            fresh = await self.get(type(obj), obj.key)
            if fresh is None or fresh.uid != obj.uid:
                return None
            obj = fresh
        return obj

    async def add_finalizer(self, obj: R, name: str) -> R | None:
        """Add one finalizer, leaving the others as they are at that moment."""
        return await self.modify(obj, lambda o: _finalizers_patch(o, name, present=True))

    async def remove_finalizer(self, obj: R, name: str) -> R | None:
        """Remove one finalizer, leaving the others as they are at that moment."""
        return await self.modify(obj, lambda o: _finalizers_patch(o, name, present=False))

    async def delete(
        self,
        obj: Resource,
        *,
        if_unchanged: bool = False,
        propagation: Propagation = "Background",
        grace_seconds: int | None = None,
    ) -> bool:
        """Delete this object, never a later one of the same name. False if it was gone.

        Raises `Conflict` if the name now has another UID, or if `if_unchanged` does not hold.
        """
        require_object(obj)
        preconditions = {
            "uid": obj.uid or None,
            "resourceVersion": _version_of(obj) if if_unchanged else None,
        }
        options = {
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": preconditions,
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_seconds,
            # The server ignores a DELETE's query once it has a body.
            "dryRun": ["All"] if self.dry_run else None,
        }
        path = (await self._endpoint(type(obj))).item(obj.key)
        try:
            answer = parse(await self._write("DELETE", path, encode(options)))
        except NotFound:
            self._hooks.removed(obj.api_version, obj.kind, obj.key, obj.uid)
            return False
        if self.dry_run:
            return True
        if answer["kind"] == "Status":
            uid = answer.get("details", {}).get("uid", obj.uid)
            self._hooks.removed(obj.api_version, obj.kind, obj.key, uid)
        else:
            self._report(answer, gone="deletionTimestamp" not in answer["metadata"])
        return True

    async def delete_all(self, view: View[R], *, propagation: Propagation = "Background") -> int:
        """Delete what the view's selectors match now, and return how many objects that was.

        It lists and deletes, so it needs no right to `deletecollection`, and spares later objects.
        """
        view = as_view(view)
        if not (view.labels.strip() or parse_fields(view.fields)):
            raise ValueError(f"that would delete every {view}; give the view `labels` or `fields`")
        if view._places and not await self.is_namespaced(view.kind):
            raise ValueError(f"a {view.kind.kind} has no namespace; take it out of the view")
        deleted = 0
        for obj in await self.list(view):
            with suppress(Conflict):  # its name is another object's by now
                deleted += await self.delete(obj, propagation=propagation)
        return deleted

    async def evict(self, pod: Resource, *, dry_run: bool = False) -> None:
        """Ask for this pod, never a later one of the same name, to be stopped gracefully.

        Raises `TooManyRequests` at once if a PodDisruptionBudget refuses, `NotFound` if the pod
        is gone, and `Conflict` if it was replaced. A cache learns of it only from its watch.
        """
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid or None}},
        }
        path = (await self._endpoint(type(pod))).item(pod.key, "eviction")
        query = _checks(dry_run, strict=False)
        # Waiting out a budget's Retry-After here would hide the refusal from the caller.
        await self._write("POST", path, encode(eviction), query=query, obey_retry_after=False)

    def _feed(self, view: View[Any], decoder: Decoder | None = None) -> Feed:
        return Feed(self._transport, self._discovery, view, decoder)


def _checks(dry_run: bool, strict: bool) -> dict[str, str]:
    query = {"dryRun": "All"} if dry_run else {}
    return query | ({"fieldValidation": "Strict"} if strict else {})


def _version_of(obj: Resource) -> str:
    if not obj.resource_version:
        raise ValueError(f"if_unchanged needs a {obj.kind} that was read from the cluster")
    return obj.resource_version


def _finalizers_patch(obj: Resource, name: str, *, present: bool) -> Manifest | None:
    if (name in obj.finalizers) == present:
        return None
    others = [finalizer for finalizer in obj.finalizers if finalizer != name]
    return {"metadata": {"finalizers": [*others, name] if present else others}}
