"""The API server's questions as JSON, and the answers to them."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import orjson
from attrs import frozen

from ..kube import Client, DecodeError, Manifest, decode
from ..kube._blanks import read_leniently
from ..runtime import Cache, in_slices
from ..runtime._mishaps import mishap
from ..telemetry import get_logger, log_context
from ._admission import Admission, Defaulter, Denied, Operation, _Hook
from ._patching import patch_for
from ._versions import Versions

log = get_logger("webhooks")

T = TypeVar("T")
Answer: TypeAlias = Callable[[Any], Awaitable[Manifest]]

ADMISSION = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
CONVERSION = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}


class Malformed(Exception):
    """The request is no review. The text says why."""


@frozen(kw_only=True)
class Surroundings:
    """What a manager lends to webhooks."""

    cache: Cache | None = None
    synced: asyncio.Event | None = None
    client: Client | None = None
    dry_client: Client | None = None


@frozen
class _Kind:
    version: str
    kind: str
    group: str = ""


@frozen
class _User:
    username: str = ""
    groups: tuple[str, ...] = ()


@frozen(kw_only=True)
class _AdmissionRequest:
    uid: str
    kind: _Kind
    operation: Operation
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    user_info: _User = _User()


@frozen
class _ConversionRequest:
    uid: str


def request_of(review: Any, envelope: Manifest, fields: type[T]) -> tuple[T, Manifest]:
    if not isinstance(review, dict) or any(review.get(k) != v for k, v in envelope.items()):
        raise Malformed(f"the body is no {envelope['kind']} of {envelope['apiVersion']}")
    if not isinstance(request := review.get("request"), dict):
        raise Malformed("the review has no request")
    try:
        return decode(request, fields), request
    except DecodeError as error:
        raise Malformed(f"request.{error}") from None


def _object(raw: Any, where: str) -> Manifest:
    if not (isinstance(raw, dict) and isinstance(raw.setdefault("metadata", {}), dict)):
        raise Malformed(f"request.{where} is no object")
    return raw


async def admit(hook: _Hook[Any], around: Surroundings, review: Any) -> Manifest:
    """Raises `Malformed`."""
    asked, request = request_of(review, ADMISSION, _AdmissionRequest)
    kind, given = hook._view.kind, asked.kind
    api_version = f"{given.group}/{given.version}".removeprefix("/")
    if (api_version, given.kind) != (kind.api_version, kind.kind):
        raise Malformed(f"request.kind is not {kind.kind} of {kind.api_version}")
    old = None if asked.operation == "CREATE" else _object(request.get("oldObject"), "oldObject")
    raw = old if old and asked.operation == "DELETE" else _object(request.get("object"), "object")
    warnings: list[str] = []
    with log_context(webhook=hook.path, namespace=asked.namespace, name=asked.name):
        try:
            verdict = await _verdict(hook, around, asked, raw, old, warnings)
        except Denied as denial:
            verdict = _denial(403, str(denial))
        except Exception as error:
            # The error's own text may quote what the writer has no right to read.
            log.exception("A webhook raised; refusing the write")
            mishap(error)
            failure = f"the webhook failed with {type(error).__name__}; see the operator's log"
            verdict = _denial(500, failure)
    told = [_one_line(str(each)) for each in warnings]
    return {**ADMISSION, "response": {"uid": asked.uid, **verdict, "warnings": told}}


async def _verdict(
    hook: _Hook[Any],
    around: Surroundings,
    asked: _AdmissionRequest,
    raw: Manifest,
    old: Manifest | None,
    warnings: list[str],
) -> Manifest:
    kind = hook._view.kind
    try:
        obj = read_leniently(kind, raw)
    except DecodeError as error:
        is_going = old and "deletionTimestamp" in old["metadata"]
        if is_going and old and {**raw, "metadata": None} == {**old, "metadata": None}:
            return {"allowed": True}  # or its finalizers could never come off
        return _denial(400, str(error))
    try:
        stored = read_leniently(kind, old) if old else None
    except DecodeError as error:
        stored = None  # refusing would keep anyone from mending it
        warnings.append(f"not compared with the stored object: {error}")
    if kind.kind != "Namespace" and not obj.namespace:  # older servers name it only in the request
        obj = obj.replace(key=obj.key._replace(namespace=asked.namespace))
    if hook._reads and around.synced:
        await around.synced.wait()
    request = Admission(
        obj,
        stored,
        operation=asked.operation,
        dry_run=asked.dry_run,
        user=asked.user_info.username,
        groups=asked.user_info.groups,
        warnings=warnings,
        cache=around.cache if hook._reads else None,
        client=around.dry_client if asked.dry_run else around.client,
    )
    result = await hook._handle(request)
    if not isinstance(hook, Defaulter):
        if result is not None:
            raise TypeError(f"a validator returns nothing, not {result!r}; raise Denied to refuse")
        return {"allowed": True}
    if type(result) is not kind:
        raise TypeError(f"a defaulter returns the {kind.kind}, changed or not; not {result!r}")
    if not (steps := patch_for(raw, obj, result)):
        return {"allowed": True}
    patch = base64.b64encode(orjson.dumps(steps)).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": patch}


def _denial(code: int, message: str) -> Manifest:
    return {"allowed": False, "status": {"code": code, "message": _one_line(message)}}


def _one_line(text: str) -> str:
    """The server drops a warning that has a control character, and kubectl prints a denial raw."""
    return "".join(each if each.isprintable() else " " for each in text)


async def convert(versions: Versions, review: Any) -> Manifest:
    """Raises `Malformed`."""
    asked, request = request_of(review, CONVERSION, _ConversionRequest)
    wanted, objects = request.get("desiredAPIVersion"), request.get("objects")
    if not (isinstance(wanted, str) and isinstance(objects, list)):
        raise Malformed("the request lacks desiredAPIVersion or objects")
    objects = [_object(each, "objects[]") for each in objects]
    converted: list[Manifest] = []
    try:
        await in_slices(objects, lambda raw: converted.append(versions._converted(raw, wanted)))
        response = {"result": {"status": "Success"}, "convertedObjects": converted}
    except Exception as error:
        name = objects[len(converted)]["metadata"].get("name", "")
        log.exception("Cannot convert an object", name=name, to=wanted)
        mishap(error)
        cause = str(error) if isinstance(error, DecodeError) else type(error).__name__
        message = _one_line(f"cannot convert {name!r} to {wanted}: {cause}; see the operator's log")
        response = {"result": {"status": "Failed", "message": message}}
    return {**CONVERSION, "response": {"uid": asked.uid, **response}}
