"""Label and field selectors in their string syntax, matched as the API server matches them."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from attrs import frozen

from ._frozen import Manifest

LONGEST_SELECTOR = 16_384

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_TERM = re.compile(r"((?:[^,()]|\([^()]*\))*+)(,|\Z)")
_FOREIGN_SPACE = re.compile(r"[^\S \t\r\n]")
_WORD = r"[^\s!=<>(),]"
_EXISTS = re.compile(rf"(!?)\s*({_WORD}+)")
_COMPARISON = re.compile(rf"({_WORD}++)\s*(==|=|!=|<|>)\s*({_WORD}*)")
_SET = re.compile(rf"({_WORD}++)\s+(in|notin)\s*\((.*)\)", re.DOTALL)
_INTEGER = re.compile(r"[-+]?[0-9]+")
_FIELD_TERM = re.compile(r"([^!=]+)(!=|==|=)(.*)", re.DOTALL)


class SelectorError(ValueError):
    """The text is not a selector."""


def is_label_value(text: str) -> bool:
    return not text or _NAME.fullmatch(text) is not None


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    prefix_is_valid = not slash or (len(prefix) <= 253 and _SUBDOMAIN.fullmatch(prefix))
    return bool(prefix_is_valid and _NAME.fullmatch(name))


def _is_int64(text: str) -> bool:
    return _INTEGER.fullmatch(text) is not None and -(2**63) <= int(text) < 2**63


class _Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not all(map(_is_int64, (value, *self.values))):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == "Gt" else int(value) < bound


_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


@frozen
class Selector:
    """A label selector. The empty one matches everything."""

    _requirements: tuple[_Requirement, ...] = ()

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> "Selector":
        """Read `app=web,tier in (a,b),!legacy`. Raises `SelectorError`."""
        if len(text) > LONGEST_SELECTOR:
            raise SelectorError(f"a selector has at most {LONGEST_SELECTOR} characters")
        if space := _FOREIGN_SPACE.search(text):
            raise SelectorError(f"a selector cannot hold {space[0]!r}; use a plain space")
        requirements, position, more = [], 0, bool(text.strip())
        while more:
            if not (term := _TERM.match(text, position)):
                raise SelectorError(f"the parentheses in {text[position:]!r} do not match")
            requirements.append(_parse_requirement(term[1].strip()))
            position, more = term.end(), bool(term[2])
        return Selector(tuple(requirements))

    @staticmethod
    def from_manifest(selector: Manifest) -> "Selector":
        """Read the `matchLabels` and `matchExpressions` form. Raises `SelectorError`."""
        if unknown := selector.keys() - {"matchLabels", "matchExpressions"}:
            raise SelectorError(f"a selector has no field {min(unknown)!r}; put it in matchLabels")
        labels = selector.get("matchLabels") or {}
        expressions = selector.get("matchExpressions") or ()
        for expression in expressions:
            if (operator := expression["operator"]) not in _SET_OPERATORS:
                raise SelectorError(f"{operator!r} is none of {', '.join(_SET_OPERATORS)}")
        return Selector(
            tuple(_Requirement(key, "In", (value,)) for key, value in labels.items())
            + tuple(
                _Requirement(e["key"], e["operator"], tuple(e.get("values") or ()))
                for e in expressions
            )
        )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self._requirements)

    def _to_manifest(self) -> Manifest:
        """Raises `SelectorError` for what only the text form can say."""
        if any(each.operator not in _SET_OPERATORS for each in self._requirements):
            raise SelectorError("< and > cannot be used here; list the values with `in (a,b)`")
        expressions = [
            {"key": key, "operator": operator, **({"values": list(values)} if values else {})}
            for key, operator, values in self._requirements
        ]
        return {"matchExpressions": expressions} if expressions else {}


def node_selector(expressions: Iterable[Manifest]) -> Selector:
    """Read the `matchExpressions` or the `matchFields` of a node affinity."""
    return Selector(
        tuple(
            _Requirement(e["key"], e["operator"], tuple(e.get("values") or ())) for e in expressions
        )
    )


def _parse_requirement(term: str) -> _Requirement:
    if found := _EXISTS.fullmatch(term):
        requirement = _Requirement(found[2], "DoesNotExist" if found[1] else "Exists")
    elif found := _COMPARISON.fullmatch(term) or _SET.fullmatch(term):
        values = tuple(value.strip() for value in found[3].split(","))
        # The server reads commas in pairs, and then wants a value or one more.
        commas = found[3][len(found[3].rstrip(", \t\r\n")) :].count(",")
        if commas and commas % 2 == 0:
            raise SelectorError(f"{term!r} ends in too many commas")
        requirement = _Requirement(found[1], _OPERATORS[found[2]], values)
    else:
        raise SelectorError(
            f"{term!r} is not of the form key, !key, key=value, key!=value, "
            "key in (a,b) or key notin (a,b)"
        )
    if not is_label_key(requirement.key):
        raise SelectorError(f"{requirement.key!r} is not a valid label key")
    for value in requirement.values:
        if not is_label_value(value):
            raise SelectorError(f"{value!r} is not a valid label value")
        if requirement.operator in ("Gt", "Lt") and not _is_int64(value):
            raise SelectorError(f"{term!r} must compare with a whole number")
    return requirement


def parse_fields(text: str) -> list[tuple[str, bool, str]]:
    """A field selector as (path, must be equal, value) terms. Raises `SelectorError`."""
    terms = []
    for term in filter(None, re.split(r"(?<!\\),", text)):
        if not (found := _FIELD_TERM.fullmatch(term)):
            raise SelectorError(f"{term!r} is not of the form field=value or field!=value")
        terms.append((found[1], found[2] != "!=", re.sub(r"\\(.)", r"\1", found[3])))
    return terms


def fields_match(text: str, raw: Manifest) -> bool:
    return all(_field_is(raw, path, value) == equal for path, equal, value in parse_fields(text))


def _field_is(raw: Manifest, path: str, wanted: str) -> bool:
    value: Any = raw
    for step in path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    if value is None:
        # JSON leaves out a zero value, which the server spells by its type.
        return wanted in ("", "false", "0")
    return wanted == (str(value).lower() if isinstance(value, bool) else str(value))
