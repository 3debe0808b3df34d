"""Kubernetes' protobuf, read into the values that its JSON would have given.

Only the fields that are read are declared to the protobuf library, which skips the others. What
is left of a part, such as a container, is mostly the same in many objects. So a part is converted
once and then shared, and nobody may change the values.
"""

import codecs
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ._errors import Malformed
from ._frozen import RECENT, Manifest
from ._messages import MESSAGES, PARTICULAR, PROTOBUF_MAGIC
from ._paths import Tree

_Read: TypeAlias = Callable[[Any], Any]
_Declaration = descriptor_pb2.FieldDescriptorProto
_BYTES, _INT, _BOOL = _Declaration.TYPE_BYTES, _Declaration.TYPE_INT64, _Declaration.TYPE_BOOL
# Such as `spec` and a container. Looking up a smaller part would cost as much as reading it.
_LEVELS_REMEMBERED, _PARTS_REMEMBERED = 2, 128
# The nodes of a fleet have most of their labels in common.
_ENTRIES_REMEMBERED, _LONGEST_REMEMBERED = 512, 4096

# Protobuf carries text that is no UTF-8, for each byte of which Go's JSON has one U+FFFD.
_AS_GO = "rbln_operator.as_go"
codecs.register_error(_AS_GO, lambda error: ("\ufffd", error.start + 1))


class _Slot(NamedTuple):
    """A field as the protobuf library is told of it."""

    number: int
    type: "int | Mapping[str, _Slot]"
    is_repeated: bool = False


def _message_class(slots: Mapping[str, _Slot]) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="file")

    def declare(slots: Mapping[str, _Slot]) -> str:
        message = file.message_type.add(name=f"Message{len(file.message_type)}")
        for name, slot in slots.items():
            field = message.field.add(name=name, number=slot.number)
            field.label = field.LABEL_REPEATED if slot.is_repeated else field.LABEL_OPTIONAL
            if isinstance(slot.type, int):
                field.type = slot.type  # type: ignore[assignment]
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, declare(slot.type)
        return f".{message.name}"

    name, pool = declare(slots), descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name[1:]))


def _envelope_class(content: Mapping[str, _Slot]) -> Any:
    about = {"api_version": _Slot(1, _BYTES), "kind": _Slot(2, _BYTES)}
    return _message_class({"about": _Slot(1, about), "content": _Slot(2, content)})


_Event = _message_class({"type": _Slot(1, _BYTES), "object": _Slot(2, {"raw": _Slot(1, _BYTES)})})
_Time = _message_class({"seconds": _Slot(1, _INT)})
_Entry = _message_class({"key": _Slot(1, _BYTES), "value": _Slot(2, _BYTES)})
_Quantity = _message_class({"text": _Slot(1, _BYTES)})


def _text(value: bytes) -> str:
    return value.decode("utf-8", _AS_GO)


@lru_cache(maxsize=RECENT)
def _time(value: bytes) -> str:
    moment = time.gmtime(max(min(_Time.FromString(value).seconds, 2**40), -(2**40)))
    return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*moment)


def _each(read: _Read, values: Any) -> list[Any]:
    return list(map(read, values[:]))


def _text_entry(value: bytes) -> tuple[str, str]:
    entry = _Entry.FromString(value)
    return _text(entry.key), _text(entry.value)


_recent_entry = lru_cache(maxsize=_ENTRIES_REMEMBERED)(_text_entry)


def _text_map(entries: Any) -> dict[str, str]:
    entries = entries[:]
    is_short = max(map(len, entries)) <= _LONGEST_REMEMBERED
    return dict(map(_recent_entry if is_short else _text_entry, entries))


def _quantity_map(entries: Any) -> dict[str, str]:
    parsed = map(_Entry.FromString, entries)
    return {_text(each.key): _text(_Quantity.FromString(each.value).text) for each in parsed}


_PLAIN: Mapping[str, tuple[int, _Read]] = {
    "string": (_BYTES, _text),
    "int": (_INT, int),
    "bool": (_BOOL, bool),
    "time": (_BYTES, _time),
    "[]string": (_BYTES, partial(_each, _text)),
    "{}string": (_BYTES, _text_map),
    "{}quantity": (_BYTES, _quantity_map),
}


class _Part:
    """One message, cut down to a tree of fields. `None` for the tree keeps all that are known."""

    def __init__(self, message: str, tree: Tree | None, depth: int = 0) -> None:
        self.slots: dict[str, _Slot] = {}
        self._steps: dict[int, tuple[str, _Read, bool]] = {}
        self._particular: list[tuple[str, str, _Read]] = []
        self._remembered: dict[bytes, dict[str, Any]] = {}
        for name, (number, kind) in MESSAGES[message].items():
            if tree is not None and name and name not in tree:
                continue
            bare, is_repeated, slot = kind.lstrip("*[]"), kind[0] in "[{", f"field{number}"
            if bare in MESSAGES:
                part = _Part(bare, tree[name] if tree and name else tree, depth + 1)
                read: _Read = part.recall if depth < _LEVELS_REMEMBERED else part.read
                read = partial(_each, read) if is_repeated else read
                self.slots[slot] = _Slot(number, part.slots, is_repeated)
            else:
                wire, read = _PLAIN[kind.lstrip("*")]
                self.slots[slot] = _Slot(number, wire, is_repeated)
            self._steps[number] = name, read, kind[0] == "*" or bare in MESSAGES
            if name in PARTICULAR.get(message, ()):
                self._particular.append((slot, name, read))

    def read(self, message: Any) -> dict[str, Any]:
        values, steps = {}, self._steps
        for field, value in message.ListFields():
            name, read, shows_zero = steps[field.number]
            if shows_zero or value:
                values[name] = read(value)
        return values.pop("") | values if "" in values else values

    def recall(self, message: Any) -> dict[str, Any]:
        """`read`, but for what a recent message had as well. It uses the message up."""
        own, remembered = {}, self._remembered
        for slot, name, read in self._particular:
            if value := getattr(message, slot):
                own[name] = read(value)
                message.ClearField(slot)
        if (common := remembered.get(kept := message.SerializeToString())) is None:
            if len(remembered) >= _PARTS_REMEMBERED:
                remembered.clear()
            common = remembered[kept] = self.read(message)
        return common | own if own else common


class Reader:
    """Reads the objects of one kind. Each method raises `Malformed`."""

    def __init__(self, kind: str, tree: Tree | None) -> None:
        self._kind = kind
        self._part = _Part(kind, tree)
        self._object = _envelope_class(self._part.slots)
        self._list = _envelope_class(
            {"metadata": _Slot(1, _LIST_META.slots), "items": _Slot(2, self._part.slots, True)}
        )

    def object(self, body: bytes) -> Manifest:
        api_version, message = _opened(body, self._kind, self._object)
        values = self._values(message)
        values["apiVersion"], values["kind"] = _text(api_version), self._kind
        return values

    def page(self, body: bytes) -> tuple[Manifest, Iterable[Manifest], int]:
        """Its metadata, its items, which are converted as they are taken, and their number."""
        _, page = _opened(body, f"{self._kind}List", self._list)
        if not page.HasField("metadata"):
            raise Malformed("a list has no metadata")
        return _LIST_META.read(page.metadata), map(self._values, page.items), len(page.items)

    def event(self, frame: bytes) -> Manifest:
        try:
            event = _Event.FromString(frame)
        except DecodeError:
            raise Malformed("an event is not whole protobuf") from None
        reader = STATUS if event.type == b"ERROR" else self
        return {"type": _text(event.type), "object": reader.object(event.object.raw)}

    def _values(self, message: Any) -> dict[str, Any]:
        try:
            values = self._part.read(message)
        except DecodeError:
            raise Malformed(f"a {self._kind} is not whole protobuf") from None
        if "metadata" not in values and self is not STATUS:
            raise Malformed(f"a {self._kind} has no metadata")
        return values


def _opened(body: bytes, kind: str, envelope_class: Any) -> tuple[bytes, Any]:
    """The API version and the content of an envelope."""
    try:
        envelope = envelope_class.FromString(memoryview(body)[len(PROTOBUF_MAGIC) :])
    except DecodeError:
        raise Malformed(f"a {kind} is not whole protobuf") from None
    about = envelope.about
    # Protobuf that is cut between two fields is still valid, and would read as an empty list.
    is_whole = body.startswith(PROTOBUF_MAGIC) and envelope.HasField("content")
    if not is_whole or about.kind != kind.encode():
        raise Malformed(f"it holds no {kind}")
    envelope.DiscardUnknownFields()
    return about.api_version, envelope.content


_LIST_META = _Part("ListMeta", None)
STATUS = Reader("Status", None)
