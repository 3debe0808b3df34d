"""From Kubernetes' schemas to a plain JSON Schema of the classes to write, with Python's names."""

import keyword
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import Factory, define

from ...kube import EMPTY, Key, Manifest, Resource
from .._command_line import CommandError

MOST_CLASSES = 5000

# The names that a generated module imports or uses as types.
_TAKEN = ("Annotated", "Any", "Definition", "EMPTY", "Mapping", "Resource", "Schema", "Sequence")
_TYPE_NAMES = {"bool", "datetime", "float", "int", "str", "self"}
_OF_A_RESOURCE = {*dir(Resource(Key("", ""))), "api_version", "kind"}
_ENVELOPE = ("apiVersion", "kind", "metadata")
_WORD = re.compile(r"[A-Z][A-Z0-9]+s?(?![a-z])|[A-Z]?[a-z0-9]+|[A-Z]")

Choice: TypeAlias = "dict[str, Choice] | None"
"""Which fields below one are wanted, besides the required. None stands for all."""


class Wish(NamedTuple):
    api_version: str
    kind: str
    path: tuple[str, ...]

    @staticmethod
    def parse(text: str) -> "Wish":
        api_version, _, rest = text.strip().rpartition("/")
        kind, *path = rest.replace("[]", "").split(".")
        if not (kind and all(path)):
            raise CommandError(f"{text!r} is not like Job, batch/v1/Job or Job.spec.template")
        return Wish(api_version, kind, tuple(path))


class Offer(NamedTuple):
    """One version of a kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool
    is_preferred: bool
    schema: Manifest
    shared: Manifest = EMPTY
    """The schemas that `$ref` leads to."""


class Note(NamedTuple):
    """What the template writes of a field besides its type, each as Python or empty."""

    default: str
    json_name: str
    docstring: str


@define
class Class:
    keywords: str = ""
    """Those of a `Resource`. A part of one has none."""
    docstring: str = ""
    types: dict[str, Manifest] = Factory(dict)
    """By field, a JSON Schema."""
    notes: dict[str, Note] = Factory(dict)


class Model:
    def __init__(self, chosen: Sequence[tuple[Offer, Wish]], *, docstrings: bool) -> None:
        self.classes: dict[str, Class] = {}
        self._docstrings = docstrings
        self._names: dict[object, str] = {}
        self._whole: set[str] = set()
        for offer, _ in chosen:  # first, so that no part takes the name of a kind
            version = offer.api_version.rpartition("/")[2]
            name = self._name_for(offer[:2], offer.kind, f"{offer.kind}{version.capitalize()}")
            self.classes[name] = Class(_keywords(offer, name))
        for offer, wish in chosen:
            choice: Choice = None
            for step in reversed(wish.path):
                choice = {step: choice}
            self._shared = offer.shared
            try:
                self._class(self._names[offer[:2]], offer.schema, choice, offer.kind)
            except (AttributeError, KeyError, TypeError):
                raise CommandError(f"the schema of {offer.kind} is not OpenAPI") from None

    def _name_for(self, identity: object, *wanted: str) -> str:
        if identity not in self._names:
            if len(self._names) >= MOST_CLASSES:
                raise CommandError(f"that is over {MOST_CLASSES} classes; name the fields you need")
            taken = {*_TAKEN, *keyword.kwlist, *self._names.values()}
            names = [re.sub(r"^(?![A-Z])", "X", re.sub(r"[^A-Za-z0-9]", "", n)) for n in wanted]
            names += (f"{names[-1]}{number}" for number in range(2, len(taken) + 2))
            self._names[identity] = next(name for name in names if name not in taken)
        return self._names[identity]

    def _class(self, name: str, schema: Manifest, choice: Choice, path: str) -> None:
        if name in self._whole:
            return
        if choice is None:
            self._whole.add(name)
        made = self.classes.setdefault(name, Class())
        made.docstring = self._docstring(schema)
        is_kind, required = bool(made.keywords), schema.get("required") or ()
        offered = {
            str(field): each
            for field, each in (schema.get("properties") or {}).items()
            if not (is_kind and field in _ENVELOPE)
        }
        wanted = {
            _field_named(step, offered, path): below for step, below in (choice or {}).items()
        }
        names = _python_names(offered, is_kind)
        for field, each in offered.items():
            if not (choice is None or field in wanted or field in required):
                continue
            below = None if choice is None else wanted.get(field, {})
            inner = name + field[:1].upper() + field[1:]
            hint = self._type(each, (name, field), inner, below, f"{path}.{field}")
            # Kubernetes' own kinds give null for an empty list, even a required one.
            may_be_null = each.get("nullable") or (self._shared and _empty(hint) != "None")
            default = "" if field in required and not may_be_null else _empty(hint)
            if default and each.get("default"):  # then an empty list is not the same as none
                default = "None"
            if path == "Secret" and default == "EMPTY":  # a traceback or a log may show a repr
                default = "field(default=EMPTY, repr=False)"
            made.types[names[field]] = hint
            made.notes[names[field]] = Note(
                default=default,
                json_name="" if _plain_name(names[field]) == field else repr(field),
                docstring=self._docstring(each),
            )
        made.types = {each: made.types[each] for each in names.values() if each in made.types}

    def _type(
        self, schema: Manifest, identity: object, name: str, choice: Choice, path: str
    ) -> dict[str, Any]:
        wanted = [name]
        if reference := (schema.get("allOf") or [schema])[0].get("$ref"):
            identity = reference.rpartition("/")[2]
            schema, wanted = self._shared[identity], [identity.rpartition(".")[2], name]
        sort, values = schema.get("type"), schema.get("additionalProperties")
        is_open = schema.get("x-kubernetes-preserve-unknown-fields") and not choice
        if sort == "array":
            items = self._type(schema.get("items") or {}, identity, name, choice, path)
            return {"type": "array", "items": items}
        if isinstance(values, Mapping):
            items = self._type(values, identity, name, choice, path)
            return {"type": "object", "additionalProperties": items}
        if schema.get("properties") and not is_open:
            self._class(name := self._name_for(identity, *wanted), schema, choice, path)
            return {"$ref": f"#/definitions/{name}"}
        if choice:
            raise CommandError(f"{path} has no fields to choose from; ask for it whole")
        if schema.get("x-kubernetes-int-or-string") or (not sort and "oneOf" in schema):
            return {"type": ["integer", "string"]}
        if sort == "string" and schema.get("format") == "date-time" and wanted[0] != "MicroTime":
            return {"type": sort, "format": "date-time"}
        if sort and sort not in ("boolean", "integer", "number", "object", "string"):
            raise CommandError(f"{path} has the type {sort!r}, which OpenAPI does not know")
        return {"type": sort} if sort else {}

    def _docstring(self, schema: Manifest) -> str:
        """The first sentence. More would make a CRD that embeds the class too large to apply."""
        words = str(schema.get("description") or "").split() if self._docstrings else ()
        text = "".join(filter(str.isprintable, " ".join(words)))
        first = re.split(r"(?<=[a-z)]{2}\.) (?=[A-Z])", text, maxsplit=1)[0]
        lines = textwrap.wrap(first, 88, break_on_hyphens=False, break_long_words=False)
        escaped = "\n    ".join(lines).replace("\\", "\\\\").replace('"', "'")
        return escaped and f'"""{escaped}"""'


def _keywords(offer: Offer, name: str) -> str:
    keywords = [f"api_version={offer.api_version!r}"]
    if name != offer.kind:
        keywords.append(f"kind={offer.kind!r}")
    # After these letters, a CRD of ours and RBAC would each assume another plural.
    is_plain = offer.plural == f"{offer.kind.lower()}s" and offer.kind[-1] not in "hsxy"
    definition = [] if is_plain else [f"plural={offer.plural!r}"]
    if not offer.namespaced:
        definition.append("scope='Cluster'")
    if definition:
        keywords.append(f"definition=Definition({', '.join(definition)})")
    return ", ".join(keywords)


def _field_named(step: str, offered: Manifest, path: str) -> str:
    plain = step.replace("_", "").lower()
    alike = [step] if step in offered else [f for f in offered if f.lower() == plain]
    if len(alike) != 1:
        raise CommandError(f"{path} has no field {step}; it has {', '.join(offered) or 'none'}")
    return alike[0]


def _python_names(offered: Manifest, is_kind: bool) -> dict[str, str]:
    taken = {*keyword.kwlist, *_TYPE_NAMES, *(_OF_A_RESOURCE if is_kind else ())}
    names = {}
    for field in offered:
        name = re.sub(r"^(?![a-z])", "field_", "_".join(_WORD.findall(field)).lower())
        while name in taken:
            name += "_"
        names[field] = name
        taken.add(name)
    return names


def _plain_name(name: str) -> str:
    return re.sub(r"_+(.?)", lambda found: found[1].upper(), name)


def _empty(hint: Manifest) -> str:
    """The default of an optional field, as Python."""
    if hint.get("type") == "array":
        return "()"
    return "EMPTY" if "additionalProperties" in hint else "None"
