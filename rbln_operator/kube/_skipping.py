"""JSON, of which only some fields become Python values."""

from collections.abc import Callable
from typing import Annotated, Any, TypedDict

import msgspec

from ._answers import EventType, parse
from ._messages import MESSAGES
from ._paths import Tree

# Go writes a float of 1e20 without an exponent, which would pass for an integer.
_Scalar: Any = str | bool | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | None
_Leaf: Any = _Scalar | list[_Scalar] | dict[str, _Scalar]


def skipping_parser(shape: str, tree: Tree) -> Callable[[bytes], Any]:
    """For an `object`, a `page` or an `event`. Whatever is not of that shape is parsed whole.

    So an object that does not fit its class, or an `ERROR` event, reads as it would without this.
    """
    obj = _record(tree | {"apiVersion": None, "kind": None})
    if shape == "page":
        place = _record(dict.fromkeys(MESSAGES["ListMeta"]))
        obj = _typed_dict({"metadata": place, "items": list[obj] | None})  # type: ignore[valid-type]
    elif shape == "event":
        obj = _typed_dict({"type": EventType, "object": obj})
    decode = msgspec.json.Decoder(obj).decode

    def parse_some(body: bytes) -> Any:
        try:
            return decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return parse(body)

    return parse_some


def _record(tree: Tree) -> Any:
    if "*" in tree:
        values = _type(tree["*"])
        return dict[str, values]  # type: ignore[valid-type]
    return _typed_dict({name: _type(branch) for name, branch in tree.items()})


def _type(branch: Tree | None) -> Any:
    if branch is None:
        return _Leaf
    record = _record(branch)
    return record | list[record] | None  # type: ignore[valid-type]


def _typed_dict(types: dict[str, Any]) -> Any:
    return TypedDict("Part", types, total=False)  # type: ignore[operator]
