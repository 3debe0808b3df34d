"""What to ask the server for, and how to read no more of its answer than is needed.

| A class reads | It is sent | And read by |
|---|---|---|
| Only fields that `_messages` knows | Protobuf, or else JSON | protobuf, or else msgspec |
| Other fields that it declares | JSON | msgspec |
| Whatever its own code likes | JSON | orjson, whole |
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from ._answers import EventType, parser_for
from ._codec import per_class
from ._errors import Malformed, error_from_status
from ._frozen import Manifest
from ._messages import MESSAGES, PROTOBUF_MAGIC, ROOTS, fields_in_json
from ._paths import METADATA, Paths, Tree, paths_of, tree_of
from ._resource import Resource

if TYPE_CHECKING:
    from ._protobuf import Reader

JSON, PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"
_PARTIAL = "PartialObjectMetadata"
_READ_FIRST = ("name", "namespace", "resourceVersion", "continue")
_EVENT_TYPES = frozenset(get_args(EventType))


class Page(NamedTuple):
    items: Iterable[Manifest]
    """To be taken once. Taking one may raise `Malformed`."""
    version: str
    next: str
    size: int = 0
    remaining: int = 0
    """How many items are yet to come, where the server says."""


class Decoder:
    """Gives objects as JSON values, of which only `paths` are sure to be there.

    The values may be shared, so nobody may change them. Each method raises `Malformed`.
    """

    def __init__(self, api_version: str, kind: str, paths: Paths, is_partial: bool) -> None:
        self._tree, self._whole = tree_of(paths), parser_for(api_version, kind)
        self._message = _PARTIAL if is_partial else kind
        has_message = is_partial or (api_version, kind) in ROOTS
        self.is_binary = has_message and _is_known(self._message, self._tree)
        formats = [PROTOBUF, JSON] if self.is_binary else [JSON]
        self.accept, self.accept_list = (
            _accept(formats, shape if is_partial else "") for shape in (_PARTIAL, f"{_PARTIAL}List")
        )
        self._binary: Reader | None = None
        self._parsers: dict[str, Any] = {}

    def object(self, body: bytes) -> Manifest:
        if body.startswith(PROTOBUF_MAGIC):
            return self._protobuf().object(body)
        return _with_metadata(self._json("object", body))

    def page(self, body: bytes) -> Page:
        if body.startswith(PROTOBUF_MAGIC):
            metadata, items, size = self._protobuf().page(body)
        else:
            page = _with_metadata(self._json("page", body))
            if "items" not in page or not isinstance(items := page["items"] or [], list):
                raise Malformed("a list has no items")
            metadata, size, items = page["metadata"], len(items), map(_with_metadata, items)
        version, token = metadata.get("resourceVersion", ""), metadata.get("continue", "")
        remaining = metadata.get("remainingItemCount") or 0
        return Page(items, version, token, size, remaining)

    def event(self, frame: bytes) -> Manifest:
        """Protobuf's first byte is a line feed, which no line of JSON holds."""
        is_binary = frame[:1] == b"\n"
        event: Manifest = self._protobuf().event(frame) if is_binary else self._json("event", frame)
        match event:
            case {"type": "ERROR", "object": dict(status)}:
                with suppress(AttributeError, TypeError):
                    error_from_status(status)
                    return event
            case {"type": str(what), "object": {"metadata": {"resourceVersion": str()}} as obj}:
                if what in _EVENT_TYPES and (is_binary or _with_metadata(obj)):
                    return event
        raise Malformed("an event has no known type, or no object with a version")

    def _json(self, shape: str, body: bytes) -> Any:
        if self._tree is None:
            return self._whole(body)
        if shape not in self._parsers:
            from ._skipping import skipping_parser

            self._parsers[shape] = skipping_parser(shape, self._tree)
        return self._parsers[shape](body)

    def _protobuf(self) -> "Reader":
        if self._binary is None:
            if not self.is_binary:
                raise Malformed("it is not JSON")
            from ._protobuf import Reader

            self._binary = Reader(self._message, self._tree)
        return self._binary


_made = cache(Decoder)


def decoder(api_version: str, kind: str, paths: Paths, *, is_partial: bool = False) -> Decoder:
    """With `is_partial`, the server is asked for the metadata alone."""
    return _made(api_version, kind, paths, is_partial)


@per_class
def decoder_of(kind: type[Resource]) -> Decoder:
    return decoder(kind.api_version, kind.kind, paths_of(kind), is_partial=is_partial(kind))


def is_partial(kind: type[Resource]) -> bool:
    return kind.metadata_only or paths_of(kind) == METADATA


def _accept(formats: list[str], shape: str) -> str:
    """An aggregated API may know no such shape, and then sends whole objects."""
    shaped = [f"{each};as={shape};g=meta.k8s.io;v=v1" for each in formats]
    return ",".join([*shaped, JSON] if shape else formats)


def _is_known(message: str, tree: Tree | None) -> bool:
    types = fields_in_json(message)
    if tree is None or not tree.keys() <= types.keys():
        return False
    inner = ((types[name].lstrip("[]"), branch) for name, branch in tree.items())
    return all(_is_known(k, branch) if k in MESSAGES else branch is None for k, branch in inner)


def _with_metadata(raw: Any) -> Manifest:
    """A reflector reads these fields before any class has looked at the object."""
    metadata = raw.get("metadata") if isinstance(raw, dict) else None
    if not isinstance(metadata, dict) or not all(
        isinstance(metadata.get(name, ""), str) for name in _READ_FIRST
    ):
        raise Malformed("an object has no proper metadata")
    return raw  # type: ignore[no-any-return]
