"""YAML as kubectl reads it, within limits, and with the line of each field."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from yaml._yaml import CParser
from yaml.composer import Composer, ComposerError
from yaml.constructor import SafeConstructor
from yaml.resolver import BaseResolver

MOST_BYTES = 16 * 2**20
_MOST_VALUES, _DEEPEST = 2_000_000, 100
_TAG = "tag:yaml.org,2002:"
# Those of Go's YAML library. PyYAML's own would make a number of `22:00`, and a date of a tag.
_PLAIN_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": "[-+]?(0b[01]{1,63}|0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,21}|0|[1-9][0-9_]{0,18})",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class Fields(dict[Any, Any]):
    """A mapping that knows where it was written."""

    __slots__ = ("line", "lines", "repeated")
    line: int
    lines: dict[str, int]
    """By key."""
    repeated: str
    """A key that it has twice, if any. The last value and line are kept."""


class _Extent(NamedTuple):
    """Of a node, with its aliases expanded."""

    values: int
    characters: int
    depth: int


def documents_in(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each with its first line. Raises `yaml.YAMLError`."""
    return yaml.load_all(data, _Loader)  # type: ignore[arg-type]


class _Loader(Composer, CParser, SafeConstructor, BaseResolver):
    """The composer is Python's, which can be stopped before a document has grown too far."""

    bool_values = SafeConstructor.bool_values | {"y": True, "n": False}

    def __init__(self, stream: bytes) -> None:
        CParser.__init__(self, stream)
        for base in (Composer, SafeConstructor, BaseResolver):
            base.__init__(self)
        self._values = self._written = self._characters = self._depth = self._deepest = 0
        self._extents: dict[str, _Extent] = {}
        self._repeated: dict[yaml.Node, str] = {}

    def compose_document(self) -> Any:
        """What aliases add counts for the whole file, and what is written out for one document."""
        self._values, self._written = self._values - self._written, 0
        return super().compose_document()

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        if self.check_event(yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if (extent := self._extents.get(event.anchor)) is None:
                raise ComposerError(None, None, "an alias refers to itself", event.start_mark)
            self._grow(extent, event)
            return node
        self.anchors.pop(event.anchor, None)  # an anchor may be defined anew
        self._extents.pop(event.anchor, None)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest, self._written = 0, self._written + 1
        self._grow(_Extent(1, len(getattr(event, "value", "")), 1), event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            grown = self._values - values, self._characters - characters
            self._extents[event.anchor] = _Extent(*grown, self._deepest - self._depth)
        self._deepest = max(self._deepest, deepest)
        return node

    def _grow(self, extent: _Extent, event: Any) -> None:
        self._values += extent.values
        self._characters += extent.characters
        self._deepest = max(self._deepest, self._depth + extent.depth)
        if self._deepest > _DEEPEST:
            problem = f"it is nested more than {_DEEPEST} deep"
        elif self._values > _MOST_VALUES or self._characters > MOST_BYTES:
            problem = (
                f"with its aliases expanded, it has more than {_MOST_VALUES:,} values or 16 MiB"
            )
        else:
            return
        raise ComposerError(None, None, problem, event.start_mark)

    def compose_mapping_node(self, anchor: Any) -> Any:
        """Repeated keys are looked for here, since a merge later repeats keys by right."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    self._repeated.setdefault(node, key.value)
                seen.add(key.value)
        return node

    def construct_document(self, node: Any) -> tuple[int, Any]:
        return node.start_mark.line + 1, super().construct_document(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # PyYAML's, for such as `!!int x`
            raise ComposerError(
                None, None, "the value does not fit its tag", node.start_mark
            ) from None

    def _construct_fields(self, node: Any) -> Iterator[Fields]:
        yield (fields := Fields())
        fields.update(self.construct_mapping(node))
        fields.line, fields.repeated = node.start_mark.line + 1, self._repeated.get(node, "")
        fields.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}


_Loader.add_constructor(f"{_TAG}map", _Loader._construct_fields)  # type: ignore[type-var]
for _name, _pattern in _PLAIN_SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)
