"""Finds the policies and drivers in users' files, and says where a fault in them is."""

import difflib
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from attrs import frozen

from .._documents import MOST_BYTES, Fields, documents_in

_STDIN = "standard input"
_SUFFIXES = (".yaml", ".yml", ".json")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


@frozen
class Problem:
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class BadInput(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems


@frozen
class Given:
    """An object, as a file has it."""

    file: str
    fields: Fields

    @property
    def kind(self) -> str:
        return str(self.fields["kind"])

    @property
    def name(self) -> str:
        return str(self.fields["metadata"]["name"])

    def problem(self, message: str, path: str = "") -> Problem:
        """At the line of `path`, such as `spec.rings[0].name`, or of as much of it as is there."""
        return Problem(self.file, _line_of(self.fields, path, self.fields.line), message)


def objects_in(paths: Sequence[str], kinds: Mapping[str, str]) -> list[Given]:
    """`kinds` gives the `apiVersion` of each kind that is looked for. Raises `BadInput`.

    Other kinds of those API versions are returned too: to pass over a misspelt one would be to
    say that there is nothing to do.
    """
    findings: list[Given | Problem] = []
    for file, data in _contents(paths):
        try:
            for line, document in documents_in(data):
                findings += _objects(file, line, document, kinds)
        except yaml.YAMLError as error:
            findings.append(_unreadable(file, data, error))
    found = [each for each in findings if isinstance(each, Given)]
    problems = [each for each in findings if isinstance(each, Problem)]
    if not (problems or any(each.kind in kinds for each in found)):
        where = ", ".join(_STDIN if each == "-" else each for each in paths)
        lack = f"there is no {' or '.join(kinds)} in it"
        problems.append(found[0].problem(lack, "kind") if found else Problem(where, None, lack))
    if problems:
        raise BadInput(*problems)
    return found


def _contents(paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """All are read before any is parsed, so that the limit is met at once."""
    contents, room = dict[str, bytes](), MOST_BYTES
    for path in paths:
        name = _STDIN if path == "-" else path
        try:
            for name in _files_at(path):
                if name in contents:
                    continue
                if path == "-":
                    contents[name] = sys.stdin.buffer.read(room + 1)
                else:
                    with Path(name).open("rb") as file:
                        contents[name] = file.read(room + 1)
                if (room := room - len(contents[name])) < 0:
                    limit = "the input is larger than 16 MiB; give only the policy and the drivers"
                    raise BadInput(Problem(name, None, limit))
        except OSError as error:
            raise BadInput(Problem(name, None, f"cannot read it: {error.strerror}")) from None
    yield from contents.items()


def _files_at(path: str) -> list[str]:
    if path == "-":
        return [_STDIN]
    if not (path and Path(path).is_dir()):
        return [path]
    below = (each for each in Path(path).rglob("*") if each.suffix.lower() in _SUFFIXES)
    shown = (f for f in below if not any(p.startswith(".") for p in f.relative_to(path).parts))
    return sorted(str(each) for each in shown if not each.is_dir())


def _unreadable(file: str, data: bytes, error: yaml.YAMLError) -> Problem:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        mark = error.context_mark
        begun = f"{error.context} from line {mark.line + 1}" if mark else ""
        cause = ", ".join(filter(None, (error.problem, begun)))
        return Problem(file, error.problem_mark.line + 1, f"cannot read the YAML: {cause}")
    assert isinstance(error, yaml.reader.ReaderError)
    line = data.count(b"\n", 0, error.position) + 1
    return Problem(file, line, f"it is not UTF-8 text: {error.reason}")


def _objects(
    file: str, line: int, document: Any, kinds: Mapping[str, str]
) -> Iterator[Given | Problem]:
    if document is None:
        return
    if not isinstance(document, Fields):
        yield Problem(file, line, "this is not a Kubernetes object, which has apiVersion and kind")
        return
    given, kind, items = Given(file, document), document.get("kind"), document.get("items")
    if key := document.repeated:
        yield given.problem(f"{key} is given twice; is a `---` missing between two objects?", key)
    elif not (kind and isinstance(kind, str)):
        yield given.problem("this has no kind; give manifests, such as `helm template` prints")
    elif kind.lower().endswith("list") and isinstance(items, list):
        for item in items:
            yield from _objects(file, document.lines["items"], item, kinds)
    elif kind in kinds:
        yield _fault_in(given, kinds[kind]) or given
    elif document.get("apiVersion") in list(kinds.values()):
        if meant := _near_miss(kind, kinds):
            yield given.problem(f"there is no kind {kind!r}; did you mean {meant}?", "kind")
        else:
            yield given if kind.isalnum() else given.problem(f"there is no kind {kind!r}", "kind")


def _near_miss(kind: str, kinds: Iterable[str]) -> str:
    known = {each.lower(): each for each in kinds}
    near = difflib.get_close_matches(kind[:100].strip().lower(), known, 1, cutoff=0.9)
    return known[near[0]] if near else ""


def _fault_in(given: Given, api_version: str) -> Problem | None:
    metadata = given.fields.get("metadata")
    name = metadata.get("name") if isinstance(metadata, Fields) else None
    if given.fields.get("apiVersion") != api_version:
        return given.problem(f"{given.kind} needs `apiVersion: {api_version}`", "apiVersion")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        rule = "metadata.name must be text of lower-case letters, digits, '-' and '.'"
        return given.problem(rule, "metadata.name")
    for fields in _mappings_in(given.fields):
        if key := fields.repeated:
            return Problem(given.file, fields.lines[key], f"{key} is given twice; remove one")
    try:
        json.dumps(given.fields, allow_nan=False)
    except (TypeError, ValueError) as error:
        return given.problem(f"it has a value that JSON lacks; put that in quotes ({error})")
    return None


def _mappings_in(value: object) -> Iterator[Fields]:
    if isinstance(value, Fields):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _mappings_in(each)


def _line_of(value: object, path: str, line: int) -> int:
    path = path.lstrip(".")
    if isinstance(value, Fields):
        # A key may hold dots, and a rule's path has it in brackets.
        for key in sorted(value.lines, key=len, reverse=True):
            if found := re.match(rf"\[?{re.escape(key)}\]?(?=$|[.\[])", path):
                return _line_of(value.get(key), path[found.end() :], value.lines[key])
    elif isinstance(value, list) and (found := re.match(r"\[([0-9]+)\]", path)):
        for item in value[int(found[1]) :][:1]:
            return _line_of(item, path[found.end() :], getattr(item, "line", line))
    return line
