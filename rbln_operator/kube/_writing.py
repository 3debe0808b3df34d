"""The way of every write: checked, sent, and shown to whoever follows the client."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import orjson

from ..telemetry import get_logger
from ._answers import parse
from ._built_in import is_built_in
from ._codec import encode
from ._decoder import JSON, Decoder, decoder
from ._discovery import Discovery, Endpoint
from ._errors import Conflict, DecodeError, Forbidden
from ._frozen import Manifest
from ._managed import FormerName, applied_by, renamed
from ._misuse import refuse_or_warn, require_kind, require_object, warn_once
from ._paths import Paths, joined, paths_of
from ._resource import Key, R, Resource, Unstructured, key_of
from ._transport import Transport

log = get_logger("client")

MERGE = "application/merge-patch+json"
_APPLY = "application/apply-patch+yaml"


class Hooks:
    """How a manager follows its client. These do nothing."""

    def before_write(self) -> None:
        """Called before each attempt at a write; raises to stop it."""

    def paths_kept(self, api_version: str, kind: str) -> Paths:
        """What `stored` reads of an object of this kind."""
        return frozenset()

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
    _formerly: FormerName | None = None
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
        accept = self._decoder(kind).accept
        stored = await self._send(method, path, body, content_type, query, accept)
        return await self._taken_in(kind, path, stored, is_dry="dryRun" in (query or ()))

    def _decoder(self, kind: type[Resource]) -> Decoder:
        """An answer is read for the caller's class, and for every class that caches its kind."""
        name = kind.api_version, kind.kind
        return _decoder_for_both(*name, paths_of(kind), self._hooks.paths_kept(*name))

    async def _taken_in(self, kind: type[R], path: str, stored: bytes, *, is_dry: bool) -> R:
        answer = self._decoder(kind).object(stored)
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
        """What was applied under the former name is carried over, to be pruned as our own."""
        former, apply = self._formerly, partial(self._send, "PATCH", path, body, _APPLY)
        query = {"force": "true"} if force else {}
        if former is None or self.dry_run:
            return await self._store(kind, "PATCH", path, body, _APPLY, query)
        whole = path.removesuffix(f"/{part}") if part else path

        async def carry_over(raw: Manifest) -> bytes:
            if applied_by(raw, former.name, part):
                patch = renamed(raw, former.name, self.field_manager, part)
                await self._send("PATCH", whole, patch, MERGE)
                log.info("Carried over the fields of a former name", path=path, name=former.name)
            return await apply(query)

        try:
            # Force would hide that a field which we change had been the former name's.
            stored = await apply({} if former.is_certain else query)
        except Conflict as conflict:
            if not former.is_certain:
                raise
            if any(c.message.startswith(f'conflict with "{former.name}"') for c in conflict.causes):
                stored = await carry_over(parse(await self._transport.request("GET", whole)))
            else:
                stored = await apply(query)
        if f'"manager":"{former.name}"'.encode() in stored:
            raw = parse(stored)
            old, new = (applied_by(raw, name, part) for name in (former.name, self.field_manager))
            if former.wrote(old.get("fieldsV1", {}), new.get("fieldsV1", {})):
                stored = await carry_over(raw)
            elif old and not former.is_certain:
                warn_once(
                    f"A {kind.kind} has fields that a program without a name applied; if that was "
                    f'this one, pass formerly="{former.name}" to its Operator'
                )
        return await self._taken_in(kind, path, stored, is_dry=False)

    async def _send(
        self,
        method: str,
        path: str,
        body: Any,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
        accept: str = JSON,
    ) -> bytes:
        checks = {"fieldValidation": "Strict"} if self.strict else {}
        query = {"fieldManager": self.field_manager, **checks, **(query or {})}
        return await self._write(method, path, body, content_type, query, accept=accept)

    async def _write(
        self,
        method: str,
        path: str,
        body: Any,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
        obey_retry_after: bool = True,
        accept: str = JSON,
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
            accept=accept,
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

    def _check_part(self, endpoint: Endpoint, patch: Any, subresource: str) -> None:
        """The server takes only the status from a patch of `status`, and none from any other."""
        if not endpoint.has_status:
            return
        steps = [each.get("path", "/") for each in patch] if isinstance(patch, list) else ()
        parts = {step.partition("/")[2].partition("/")[0] for step in steps} or patch
        metadata = patch.get("metadata") or {} if isinstance(patch, dict) else {}
        is_custom = not is_built_in(endpoint.prefix.partition("/apis/")[2])
        if not subresource and "status" in parts:
            self._status_is_dropped(endpoint.kind)
        elif subresource == "status" and (
            "spec" in parts
            or (is_custom and metadata.keys() & {"labels", "annotations", "finalizers"})
        ):
            mistake = f'only the status of a {endpoint.kind} changes with `subresource="status"`'
            refuse_or_warn(f"{mistake}; patch the rest by itself", strict=self.strict)

    def _status_is_dropped(self, kind: str) -> None:
        mistake = f'the status of a {kind} changes only with `subresource="status"`'
        refuse_or_warn(f"{mistake}; write it by itself", strict=self.strict)


@cache
def _decoder_for_both(api_version: str, kind: str, first: Paths, second: Paths) -> Decoder:
    return decoder(api_version, kind, joined(first, second))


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
