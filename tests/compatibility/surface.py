"""The public surface as facts, one to a line, and how to compare them with the record.

A line is `<subject>: <claim>`. Most claims are offers, which must hold for ever. A claim that
starts with `requires` is a demand on the caller: it may be dropped, but only a new subject may
bring a new one. No line holds an annotation or the name of a private module.
"""

import argparse
import asyncio
import inspect
import json
import pkgutil
import re
from contextlib import suppress
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Literal, NamedTuple, Union, get_args, get_origin, get_type_hints
from unittest import mock

import attrs
import yaml

import rbln_operator
from rbln_controllers import cli
from rbln_controllers.catalog import OPERATORS, kinds_of
from rbln_controllers.rbln.simulation import policy_manifest
from rbln_operator.deploy._command import _parser as operators_parser
from rbln_operator.kube import crd_for, encode
from rbln_operator.testing import plugin

RECORD = Path(__file__).with_name("surface.txt")
CHART = Path(__file__).parents[2] / "deploy/helm/rbln-npu-operator"

# What each command prints with `-o json`. Update a row when its class moves.
OUTPUTS = {
    "status": "rbln_operator.commands._overview:Overview",
    "explain": "rbln_operator.commands._explain:Explanation",
    "plan": "rbln_operator.commands._plan.version:VersionPlan",
    "plan-f": "rbln_operator.commands._plan.review:Review",
    "plan--kernel": "rbln_operator.commands._plan.kernel:KernelPlan",
    "history": "rbln_operator.commands._history:History",
    "retry": "rbln_operator.commands._steering:Result",
    "pause": "rbln_operator.commands._steering:Result",
    "resume": "rbln_operator.commands._steering:Result",
}

# The library makes these from private parts, so their constructors are no promise.
_HANDED_OUT = (
    "AuditLog",
    "Cache",
    "Context",
    "History",
    "Mirror",
    "Process",
    "Recorder",
    "Trouble",
)
_PUBLIC_MEMBER = re.compile(
    r"[A-Za-z]\w*|__(a?enter|a?exit|a?iter|bool|call|contains|getitem|init_subclass|len|or)__"
)
_DEMAND, _DROPPED = ": requires ", ": no longer requires "


class Difference(NamedTuple):
    broken: list[str]
    unrecorded: list[str]


def compare(recorded, found):
    dropped = {line for line in recorded - found if _DEMAND in line}
    found = found | {line.replace(_DEMAND, _DROPPED) for line in dropped}
    known = {line.partition(": ")[0] for line in recorded}
    demanded = {x for x in found - recorded if _DEMAND in x and x.partition(": ")[0] in known}
    broken = [f"lost: {line}" for line in recorded - found - dropped]
    broken += [f"new demand: {line}" for line in demanded]
    return Difference(sorted(broken), sorted(found - recorded - demanded))


def read(record=RECORD):
    return set(record.read_text().splitlines())


def grow(found, record=RECORD):
    """Add what is new, but for a demand that breaks callers. No line is ever taken out."""
    recorded = read(record)
    difference = compare(recorded, found)
    record.write_text("".join(f"{x}\n" for x in sorted({*recorded, *difference.unrecorded})))
    return difference


async def facts(cluster, registry):
    return {
        *(fact for package in packages() for fact in of_package(import_module(package))),
        *_of_pytest_plugin(),
        *of_command("rbln-operator", _parser_of(cli.main)),
        *of_command("kubectl rbln", _parser_of(cli.kubectl)),
        *of_command("run(operator)", operators_parser(rbln_operator.Operator("name"))),
        *_of_outputs(),
        *_of_crds(),
        *_of_chart(),
        *await _of_metrics(cluster, registry),
    }


def packages():
    found = pkgutil.walk_packages(rbln_operator.__path__, "rbln_operator.")
    return ["rbln_operator", *(each.name for each in found if each.ispkg and "._" not in each.name)]


def of_package(package):
    for name in package.__all__:
        subject, value = f"python {package.__name__}.{name}", getattr(package, name)
        yield f"{subject}: exists"
        if get_origin(value) is Literal:
            yield from (f"{subject}: may be {each!r}" for each in get_args(value))
        elif inspect.isclass(value):
            yield from _of_class(subject, value)
        elif inspect.isroutine(value):
            yield from _of_function(subject, value)


def _of_class(subject, cls):
    root = cls.__module__.partition(".")[0]
    ours = [each for each in cls.__mro__ if each.__module__.partition(".")[0] == root]
    if issubclass(cls, Enum):
        yield from (f"{subject}.{name}: is {x.value!r}" for name, x in cls.__members__.items())
    elif cls.__name__ not in _HANDED_OUT:
        with suppress(ValueError):  # an exception without a constructor of its own
            yield from _of_function(f"{subject}()", cls)
    if issubclass(cls, tuple):
        yield f"{subject}: unpacks to {', '.join(cls._fields)}"
    for base in cls.__mro__[1:-1]:
        if base.__module__ == "builtins" or _is_exported(base):
            yield f"{subject}: is a {base.__name__}"
    for name in getattr(cls, "__abstractmethods__", ()):
        yield f"{subject}{_DEMAND}an override of {name}"

    members = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    if cls.__name__ == "Metrics":  # its docstring keeps the other attributes for the runtime
        members.add("registry")
    elif inspect.isfunction(cls.__init__) and not attrs.has(cls):
        with suppress(OSError):  # a generated constructor has no source
            members.update(re.findall(r"self\.(\w+)(?::.+)? = ", inspect.getsource(cls.__init__)))
    for name in filter(_PUBLIC_MEMBER.fullmatch, members):
        yield f"{subject}.{name}: exists"
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, staticmethod | classmethod):
            yield f"{subject}.{name}: needs no instance"
            yield from _of_function(f"{subject}.{name}", getattr(cls, name))
        elif inspect.isfunction(member) and (name[0] != "_" or name == "__call__"):
            yield from _of_function(f"{subject}.{name}", member.__get__(cls))


def _is_exported(cls):
    return any(vars(import_module(each)).get(cls.__name__) is cls for each in packages())


def _of_function(subject, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{subject}: is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}"
    for at, each in enumerate(parameters):
        name = f"argument {at}" if each.kind is each.POSITIONAL_ONLY else each.name
        if name.startswith("_"):
            continue
        if each.kind is each.VAR_POSITIONAL:
            yield f"{subject}: takes any arguments from {at} on"
        elif each.kind is each.VAR_KEYWORD:
            unpacked = (inspect.get_annotations(x) for x in get_args(each.annotation))
            yield from (f"{subject}: takes {key}" for key in next(unpacked, ["any keywords"]))
        else:
            yield f"{subject}: takes {name}"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{subject}: takes {name} at {at}"
            if each.default is each.empty:
                yield f"{subject}{_DEMAND}{name}"
            elif isinstance(each.default, str | int | float | None):
                yield f"{subject}: {name} defaults to {json.dumps(each.default)}"


def _of_pytest_plugin():
    for name, value in vars(plugin).items():
        if "Fixture" in type(value).__name__ and not name.startswith("_"):
            yield f"pytest fixture {name}: exists"
    options = argparse.ArgumentParser(add_help=False)
    group = SimpleNamespace(addoption=options.add_argument)
    settings = []
    parser = SimpleNamespace(
        getgroup=lambda _: group, addini=lambda name, *_, **__: settings.append(name)
    )
    plugin.pytest_addoption(parser)
    yield from (f"pytest setting {name}: exists" for name in settings)
    yield from of_command("pytest", options)


def _parser_of(entry_point):
    with (
        mock.patch.object(
            argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
        ) as parse,
        suppress(SystemExit),
    ):
        entry_point([])
    return parse.call_args.args[0]


def of_command(words, parser):
    yield f"command {words}: exists"
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for name, below in action.choices.items():
                yield from of_command(f"{words} {name}", below)
            continue
        for name in action.option_strings or [f"argument {positionals.index(action)}"]:
            subject = f"command {words} {name}"
            counts = {0: "0", None: "1", "?": "0 1", "*": "0 1 many", "+": "1 many"}
            for count in counts.get(action.nargs, str(action.nargs)).split():
                yield f"{subject}: takes {count} values"
            yield from (f"{subject}: may be {each}" for each in action.choices or ())
            if action.choices:
                yield f"{subject}{_DEMAND}a listed value"
            if action.default not in (None, argparse.SUPPRESS):
                yield f"{subject}: defaults to {json.dumps(action.default, default=str)}"
            if action.required and action.nargs != "*":
                yield f"command {words}{_DEMAND}{name}"


def _of_outputs():
    for command, place in OUTPUTS.items():
        for path, _ in _paths(encode(_sample(pkgutil.resolve_name(place)))):
            yield f"output {command} {path}: exists"


def _sample(hint, within=()):
    """A value with every field filled in, so that the real encoder names the keys."""
    if attrs.has(hint):
        if hint in within:  # a document that holds further documents of its own kind
            return "sample"
        hints, within = get_type_hints(hint), (*within, hint)
        return hint(**{f.alias: _sample(hints[f.name], within) for f in attrs.fields(hint)})
    if get_origin(hint) in (Union, UnionType):
        return _sample(get_args(hint)[0], within)
    if get_origin(hint) not in (None, Literal):
        return [_sample(get_args(hint)[0], within)]
    return "sample"


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}", item
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")


def _of_crds():
    for kind in kinds_of(OPERATORS):
        spec = crd_for(kind)["spec"]
        for version in spec["versions"]:
            subject = f"crd {spec['names']['kind']}/{version['name']} "
            names = [spec["names"]["plural"], *spec["names"].get("shortNames", ())]
            yield from (f"{subject}.: is named {name}.{spec['group']}" for name in names)
            yield f"{subject}.: has the scope {spec['scope']}"
            yield from (f"{subject}.: serves /{name}" for name in version.get("subresources", ()))
            yield from of_schema(subject, version["schema"]["openAPIV3Schema"])


def _of_chart():
    schema = json.loads((CHART / "values.schema.json").read_text())
    yield from of_schema("chart ", schema, schema["definitions"])
    oldest, *_ = yaml.safe_load((CHART / "releases.yaml").read_text())
    # Values that name no release of the vendor's get the oldest one's defaults.
    defaults = yaml.safe_load((CHART / "values.yaml").read_text()), oldest["defaults"]
    for path, value in {path: v for each in defaults for path, v in _paths(each)}.items():
        # A release may move to newer images.
        is_version = path.endswith((".tag", ".version"))
        if not (isinstance(value, dict) or "[]" in path or is_version):
            yield f"chart {path}: defaults to {json.dumps(value, sort_keys=True)}"


def of_schema(prefix, schema, definitions=None, path=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    subject = prefix + (path or ".")
    types = schema.get("type", "any")
    if schema.get("x-kubernetes-int-or-string"):
        types = ["integer", "string"]
    for name in [types] if isinstance(types, str) else set(types) - {"null"}:
        yield f"{subject}: takes {name}"
    if "default" in schema:
        yield f"{subject}: defaults to {json.dumps(schema['default'], sort_keys=True)}"
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        yield f"{subject}: keeps unknown fields"
    if "enum" in schema:
        yield f"{subject}{_DEMAND}a listed value"
        yield from (f"{subject}: may be {json.dumps(each)}" for each in schema["enum"])
    yield from (f"{subject}{_DEMAND}{name}" for name in schema.get("required", ()))
    below = {f".{name}": each for name, each in schema.get("properties", {}).items()}
    below |= {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
    for step, each in below.items():
        if isinstance(each, dict):
            yield from of_schema(prefix, each, definitions, path + step)


async def _of_metrics(cluster, registry):
    """Most families exist only while the operators run, and some only under a policy."""
    await cluster.install(*kinds_of(OPERATORS))
    namespace = await cluster.namespace("rbln-system")
    await cluster.create(policy_manifest(registry, autoUpgrade=True, rings=[{"name": "all"}]))
    controllers = [x for each in OPERATORS.values() for x in await each.set_up(cluster, namespace)]
    last_to_come = {"rbln_operator_reconcile_failed", "rbln_operator_rollout_nodes"}
    async with cluster.running(*controllers) as manager:
        collectors = manager.metrics.registry
        with suppress(TimeoutError):  # the comparison then names what is missing
            async with asyncio.timeout(30):
                # Metrics cannot be watched, so this polls.
                while last_to_come - {each.name for each in collectors.collect()}:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        return list(_of_collectors(collectors))


def _of_collectors(collectors):
    for family in collectors.collect():
        subject = f"metric {family.name}{'_total' if family.type == 'counter' else ''}"
        yield f"{subject}: is a {family.type}"
        # Of a family with no series yet, only prometheus_client's own fields tell the labels.
        declared = getattr(collectors._names_to_collectors.get(family.name), "_labelnames", ())
        labels = {*declared, *getattr(family, "_labelnames", ())}
        labels.update(*(sample.labels for sample in family.samples))
        yield from (f"{subject}: has the label {label}" for label in labels - {"le"})
