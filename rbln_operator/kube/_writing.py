"""The way of every write: checked, sent, and shown to whoever follows the client."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from ..telemetry import get_logger
from ._answers import parse, parser_for
from ._built_in import is_built_in
from ._codec import encode
from ._discovery import Discovery, Endpoint
from ._errors import Conflict, DecodeError, Forbidden
from ._feed import accept_header
from ._frozen import Manifest
from ._managed import applied_by, overlap, renamed
from ._misuse import require_kind, require_object
from ._resource import Key, R, Resource, Unstructured, key_of
from ._transport import Transport

log = get_logger("client")

MERGE = "application/merge-patch+json"
_APPLY = "application/apply-patch+yaml"


class Hooks:
    """How a manager follows its client. These do nothing."""

    def before_write(self) -> None:
        """Called before each attempt at a write; raises to stop it."""

    def stored(self, raw: Manifest) -> Sequence[Resource]:
        """The server now holds this object. Returns the projections that were made of it."""
        return ()

    def removed(self, api_version: str, kind: str, key: Key, uid: str) -> None:
        """The server no longer holds this object."""

    def answered(self, method: str, code: str) -> None:
        """An attempt at a request has ended."""


class _Writing:
    dry_run: bool
    field_manager: str
    strict: bool = False
    _former_manager = ""
    """The name under which this program may have applied objects before."""
    _hooks: Hooks
    _transport: Transport
    _discovery: Discovery

    async def _endpoint(self, kind: type[Resource]) -> Endpoint:
        require_kind(kind)
        return await self._discovery.endpoint(kind.api_version, kind.kind)

    async def _store(
        self,
        kind: type[R],
        method: str,
        path: str,
        body: Any,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
    ) -> R:
        stored = await self._send(method, path, body, content_type, query)
        return await self._taken_in(kind, path, stored, is_dry="dryRun" in (query or ()))

    async def _taken_in(self, kind: type[R], path: str, stored: bytes, *, is_dry: bool) -> R:
        answer = parser_for(kind.api_version, kind.kind)(stored)
        if answer.get("kind") == "Scale" != kind.kind:
            return await self._scaled(kind, path.removesuffix("/scale"), answer)
        made = () if self.dry_run or is_dry else self._report(answer)
        return next((obj for obj in made if type(obj) is kind), None) or kind.from_manifest(answer)

    async def _scaled(self, kind: type[R], path: str, scale: Manifest) -> R:
        """The server answers a write to `scale` with a Scale, and not with the object."""
        try:
            stored = await self._transport.request("GET", path)
        except Forbidden as error:
            with suppress(DecodeError):  # a class that asks for little can be read from a Scale
                return kind.from_manifest(scale)
            cure = 'grant that, or scale with `client.subresource(obj, "scale", ...)`'
            message = f"it is scaled, but {error}; {cure}"
            raise Forbidden({"code": error.code, "message": message}) from None
        return await self._taken_in(kind, path, stored, is_dry=False)

    async def _apply(
        self, kind: type[R], path: str, body: Manifest, *, force: bool, part: str
    ) -> R:
        """What was applied under the former name is carried over, to be pruned as our own.

        Another operator may still have that name. So its fields are ours only if we set one too.
        """
        former, apply = self._former_manager, partial(self._send, "PATCH", path, body, _APPLY)
        query = {"force": "true"} if force else {}
        if not former or self.dry_run:
            return await self._store(kind, "PATCH", path, body, _APPLY, query)
        whole = path.removesuffix(f"/{part}") if part else path
        try:
            stored = await apply()
        except Conflict as conflict:
            if any(each.message == f'conflict with "{former}"' for each in conflict.causes):
                accept = accept_header(kind)
                raw = parse(await self._transport.request("GET", whole, accept=accept))
                await self._send("PATCH", whole, self._carried_over(raw, part), MERGE)
            stored = await apply(query)
        if f'"manager":"{former}"'.encode() in stored:
            raw = parse(stored)
            old, new = (applied_by(raw, name, part) for name in (former, self.field_manager))
            if overlap(old.get("fieldsV1", {}), new.get("fieldsV1", {})):
                await self._send("PATCH", whole, self._carried_over(raw, part), MERGE)
                stored = await apply(query)
        return await self._taken_in(kind, path, stored, is_dry=False)

    def _carried_over(self, raw: Manifest, part: str) -> Manifest:
        if not applied_by(raw, self._former_manager, part):
            return {}  # the reconcile of another key was quicker
        return renamed(raw, self._former_manager, self.field_manager, part)

    async def _send(
        self,
        method: str,
        path: str,
        body: Any,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
    ) -> bytes:
        checks = {"fieldValidation": "Strict"} if self.strict else {}
        query = {"fieldManager": self.field_manager, **checks, **(query or {})}
        return await self._write(method, path, body, content_type, query)

    async def _write(
        self,
        method: str,
        path: str,
        body: Any,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
        obey_retry_after: bool = True,
    ) -> bytes:
        if self.dry_run:
            shown = "(secret)" if "/secrets" in path else body
            log.info("Would write", method=method, path=path, body=shown)
            query = {**(query or {}), "dryRun": "All"}
        return await self._transport.request(
            method,
            path,
            query=query,
            body=None if body is None else orjson.dumps(body),
            content_type=content_type,
            obey_retry_after=obey_retry_after,
            before_send=self._hooks.before_write,
        )

    def _report(self, raw: Manifest, *, gone: bool = False) -> Sequence[Resource]:
        metadata = raw["metadata"]
        if "resourceVersion" not in metadata:
            return ()  # a review: answered, never stored
        nothing_holds_it = not (
            metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        )
        # A namespace is also held by the finalizers in its spec.
        if gone or (
            "deletionTimestamp" in metadata and nothing_holds_it and raw["kind"] != "Namespace"
        ):
            self._hooks.removed(raw["apiVersion"], raw["kind"], key_of(raw), metadata["uid"])
            return ()
        return self._hooks.stored(raw)

    def _check_part(self, endpoint: Endpoint, patch: Any, subresource: str, strict: bool) -> None:
        """The server takes only the status from a patch of `status`, and none from any other."""
        if not endpoint.has_status:
            return
        steps = [each.get("path", "/") for each in patch] if isinstance(patch, list) else ()
        parts = {step.partition("/")[2].partition("/")[0] for step in steps} or patch
        if not subresource and "status" in parts:
            mistake = f'the status of a {endpoint.kind} changes only with `subresource="status"`'
        elif subresource == "status" and "spec" in parts:
            mistake = f'the spec of a {endpoint.kind} changes only without `subresource="status"`'
        else:
            return
        if strict or self.strict:
            raise ValueError(f"{mistake}; patch each by itself")
        log.warning(f"The server drops part of a patch: {mistake}")


def kind_and_manifest(obj: Resource | Manifest) -> tuple[type[Resource], dict[str, Any]]:
    require_object(obj)
    if isinstance(obj, Resource):
        return type(obj), obj.to_manifest()
    if missing := [name for name in ("apiVersion", "kind", "metadata") if name not in obj]:
        raise ValueError(f"the manifest lacks {' and '.join(missing)}")
    api_version = obj["apiVersion"]
    return Unstructured.of(api_version, obj["kind"]), encode(obj, built_in=is_built_in(api_version))


def for_subresource(manifest: Manifest, subresource: str) -> Manifest:
    """What a write of this object to that subresource sends."""
    if subresource != "scale":
        return manifest
    if (replicas := manifest.get("spec", {}).get("replicas")) is None:
        raise ValueError(f"set `spec.replicas` of the {manifest['kind']} that is to be scaled")
    identity = ("name", "namespace", "uid", "resourceVersion")
    metadata = {k: v for k, v in manifest["metadata"].items() if k in identity}
    scale = {"apiVersion": "autoscaling/v1", "kind": "Scale"}
    return {**scale, "metadata": metadata, "spec": {"replicas": replicas}}
