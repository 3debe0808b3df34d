"""Protobuf written and taken apart field by field, as a server would."""

from datetime import datetime

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from rbln_operator.kube._messages import MESSAGES


def varint(number):
    number, data = number % 2**64, bytearray()
    while number > 127:
        data.append(number & 127 | 128)
        number >>= 7
    return bytes([*data, number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def fields_in(message):
    return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(message))]


def envelope(kind, content):
    return b"k8s\0" + field(1, field(1, "v1") + field(2, kind)) + field(2, content)


def event(what, kind, content):
    frame = field(1, what) + field(2, field(1, envelope(kind, content)))
    return len(frame).to_bytes(4) + frame


def encoded(message, values):
    """JSON values as that message, by the product's numbers. `test_decoding` checks those."""
    parts = []
    for name, (number, kind) in MESSAGES[message].items():
        if (value := values.get(name) if name else values) is not None:
            is_map, bare = kind.startswith("{}"), kind.lstrip("*[]{}")
            for each in value.items() if is_map else value if kind[0] == "[" else [value]:
                entry = is_map and field(1, each[0]) + field(2, _value(bare, each[1]))
                parts.append(field(number, entry or _value(bare, each)))
    return b"".join(parts)


def _value(kind, value):
    if kind == "time":
        return field(1, int(datetime.fromisoformat(value).timestamp()))
    if kind == "quantity":
        return field(1, value)
    return encoded(kind, value) if kind in MESSAGES else value
