"""Reading files that hold secrets, as people's editors save them, without ever quoting them."""

import base64
import codecs
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from attrs import field, frozen

from ._errors import ConfigError

LARGEST_FILE = 16 * 2**20

_TYPED_SCALARS = {
    f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "timestamp", "value")
}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "no", "n", "off", ""), False),
}


def read_file(path: Path, what: str) -> bytes:
    """The content of `path`, which errors call `what`."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "not a valid path"
        raise ConfigError(
            f"cannot read {what} {shown(path)}: {cause}; check the path and its permissions"
        ) from None
    if len(content) > LARGEST_FILE:
        raise ConfigError(
            f"{what} {shown(path)} is larger than {LARGEST_FILE >> 20} MiB; check the path"
        )
    return content


def shown(path: Path) -> str:
    """`path` for a message, unless it is a file's content put where its name belongs."""
    text = str(path)
    if "\n" in text or len(text) > 300 or text.startswith("{") or "LS0tLS1CRUdJTi" in text:
        return "(not shown: it looks like a file's content, not its name)"
    return repr(text)


def decode_text(content: bytes) -> str:
    """Text from UTF-8 or, as Windows PowerShell writes it, UTF-16."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig")


@frozen
class Section:
    """A mapping in a document. A null or absent value reads as empty."""

    values: Mapping[str, Any] = field(repr=False)
    where: str
    folder: Path = Path()

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.where}: {problem}")

    def text(self, key: str) -> str:
        return self._as_text(key, self.values.get(key))

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._as_text(f"each of {key}", item) for item in self._list(key))

    def flag(self, key: str) -> bool:
        value = _BOOLEANS.get(self.text(key).lower())
        if value is None:
            raise self.error(f"{key} must be true or false")
        return value

    def path(self, key: str) -> Path | None:
        """A file's name, taken from the folder of the document that gives it."""
        name = self.text(key)
        return self.folder / name if name else None

    def data(self, key: str) -> bytes:
        try:
            return base64.b64decode("".join(self.text(key).split()), validate=True)
        except ValueError:
            raise self.error(f"{key} is not base64; encode the whole PEM file with it") from None

    def file_or_data(self, key: str) -> Path | bytes | None:
        """The file that `key` names, or the content given in `key`-data."""
        path, data = self.path(key), self.data(f"{key}-data")
        if path and data:
            raise self.error(f"both {key} and {key}-data are set; remove one")
        return path or data or None

    def section(self, key: str, where: str | None = None) -> "Section":
        return self._as_section(key, self.values.get(key), where or f"{self.where}, {key}")

    def sections(self, key: str) -> Iterator["Section"]:
        for item in self._list(key):
            yield self._as_section(f"each of {key}", item, f"{self.where}, {key}")

    def _list(self, key: str) -> list[Any]:
        value = self.values.get(key)
        if not isinstance(value, list | None):
            raise self.error(f"{key} must be a list")
        return value or []

    def _as_section(self, name: str, value: object, where: str) -> "Section":
        if not isinstance(value, dict | None):
            raise self.error(f"{name} must be a mapping; check its indentation")
        return Section(value or {}, where, self.folder)

    def _as_text(self, name: str, value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str | None):
            raise self.error(f"{name} must be text")
        return value or ""


def parse_document(content: bytes, where: str, folder: Path = Path()) -> Section:
    """The JSON or YAML mapping in `content`."""
    # A parser's own message quotes the line, and so perhaps a token: give only the position.
    try:
        document = _parse(decode_text(content))
    except UnicodeError:
        raise ConfigError(f"{where} is not text in UTF-8 or UTF-16; save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(
            f"{where} is not valid YAML or JSON{position}; check its indentation and quotes"
        ) from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{where} is not a YAML or JSON mapping; if it is base64, decode it")
    return Section(document or {}, where, folder)


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        pass
    # libyaml, like kubectl's parser, allows tabs between tokens.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
    try:
        if not loader.check_node():
            return None
        root = loader.get_node()
        _keep_as_written(root, set())
        return loader.construct_document(root)
    finally:
        loader.dispose()


def _keep_as_written(node: object, seen: set[int]) -> None:
    """Make scalars text, so that a context called `007` or `no` keeps its name."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if key.value != "extension":  # handed to other programs, types and all
                _keep_as_written(value, seen)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_as_written(item, seen)
    elif isinstance(node, yaml.ScalarNode) and node.tag in _TYPED_SCALARS:
        node.tag = "tag:yaml.org,2002:str"
