"""The chart's values schema, from the defaults in values.yaml and the schemas of the CRDs.

A value that sets a resource's field takes that field's schema. Any other takes the type of its
default, unless `_OWN` says more. A block is closed, so that a misspelt key is refused.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import yaml

from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.api.common import REFUSED
from rbln_operator import Resource, crd_for

Schema: TypeAlias = dict[str, Any]

_IMAGE = {
    "registry": "registry",
    "image": "repository",
    "version": "tag",
    "imagePullPolicy": "pullPolicy",
}
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_KEYWORDS = ("type", "description", "enum", "pattern", "minimum", "maximum", "required")
_LENGTHS = ("minLength", "maxLength", "minItems", "maxItems")
_OFTEN_REPEATED = ("affinity", "env", "imagePullSecrets", "resources", "tolerations")
_DRAFT = "http://json-schema.org/draft-07/schema#"

# A number gets past the schema, so that the templates can refuse it and say why.
_TAG = {"type": ["string", "number"]}
_SECRETS = {
    "type": "array",
    "items": {
        "type": ["string", "object"],
        "minLength": 1,
        "properties": {"name": {"type": "string", "minLength": 1}},
        "required": ["name"],
        "additionalProperties": False,
    },
}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_ASCEND_KEYS = {
    "type": "array",
    "items": {"type": "string", "pattern": r"^huawei\.com/[A-Za-z0-9]+(-[A-Za-z0-9]+)*$"},
    "uniqueItems": True,
}
_OWN: dict[str, Schema] = {
    "ascend.acpQuota.keys": _ASCEND_KEYS,
    "ascend.acpQuota.hamiKeys": _ASCEND_KEYS,
    "crds.upgrade.imagePullSecrets": _SECRETS,
    "driver.deployDefault": {"type": "boolean"},
    "global.imagePullSecrets": {"type": "array"},
    "vendorRelease": {"type": ["string", "number"]},
    "operator.image.tag": _TAG,
    "operator.image.pullPolicy": {"type": "string", "enum": ["Always", "IfNotPresent", "Never"]},
    "operator.imagePullSecrets": _SECRETS,
    "operator.replicas": {"type": "integer", "minimum": 0},
    "operator.securityContext": {"type": "object"},
    "operator.nodeSelector": _TEXTS,
    "operator.extraArgs": {"type": "array", "items": {"type": "string"}},
    "operator.logging.level": {
        "type": ["string", "integer"],
        "pattern": "^(error|info|debug|panic|[1-9][0-9]*)$",
        "minimum": 1,
    },
    "operator.logging.encoder": {"type": "string", "enum": ["json", "console"]},
    "operator.logging.timeEncoding": {
        "type": "string",
        "enum": ["epoch", "millis", "nano", "nanos", "iso8601", "rfc3339", "rfc3339nano"],
    },
    "operator.metrics.port": {"type": "integer", "minimum": 1, "maximum": 65535},
    "operator.metrics.serviceMonitor.additionalLabels": _TEXTS,
    "operator.metrics.prometheusRule.additionalLabels": _TEXTS,
    "operator.metrics.dashboard.additionalLabels": _TEXTS,
    "operator.metrics.serviceMonitor.tokenSecret": {"type": "string", "pattern": "^[-.a-z0-9]*$"},
    "operator.registryCA.configMap": {"type": "string", "pattern": "^[-.a-z0-9]*$"},
    "operator.registryCA.key": {"type": "string", "pattern": "^[-._a-zA-Z0-9]*$"},
    "operator.tracing.endpoint": {"type": "string", "pattern": "^(https?://.+)?$"},
    "operator.tracing.sampleRatio": {"type": "number", "minimum": 0, "maximum": 1},
}
# `helm upgrade --reuse-values` leaves out what an earlier chart lacked, so templates do without.
_ADDED_LATER = ("operator.registryCA", "global", "driver.instances")
# Helm shares the first with every subchart, so the templates check it. The others configured
# the vendor's NFD subchart.
_IGNORED = ("global", "tags", "node-feature-discovery")
_REFUSED_IN_VALUES = {
    "daemonsets": "daemonsets was renamed; write podDefaults",
    "rblnDaemon": "rblnDaemon has moved; remove it, and set driver.smd.image",
    "driver.upgradePolicy.podDeletion": "that is a manifest's name for it; write npuPodDeletion",
    "driver.upgradePolicy.drain": (
        "drain was removed, as only NPU pods are evicted now; remove it, and set "
        "npuPodDeletion.deleteEmptyDirData, .force and .timeoutSeconds"
    ),
    "driver.manager.env": "manager.env was removed; set driver.upgradePolicy.npuPodDeletion",
}


def spec_schema(kind: type[Resource]) -> Schema:
    [version] = crd_for(kind)["spec"]["versions"]
    spec: Schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return spec


def refusal(field: Schema) -> str:
    """Why a field of a CRD is refused, if it is declared only for that."""
    rules = field.get("x-kubernetes-validations", ())
    return next((rule["message"] for rule in rules if rule["rule"] == REFUSED), "")


def walk(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Each property at any depth, by its dotted path."""
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, field
        yield from walk(field, f"{prefix}{name}.")


class Values:
    def __init__(self, text: str, releases: str) -> None:
        self.defaults = dict(_paths(yaml.safe_load(text)))
        self.by_release = {
            each["name"]: dict(_paths(each["defaults"])) for each in yaml.safe_load(releases)
        }
        self.comments = dict(_comments(yaml.compose(text), text.splitlines()))
        self._policy = _from_crd(spec_schema(RBLNClusterPolicy))
        self.schema = self._for_resources()
        self._add_own(self.schema, yaml.safe_load(text), "")

    def json_schema(self) -> Schema:
        schema = _for_helm(self.schema)
        shared: Schema = {}
        schema["properties"] |= {name: {} for name in _IGNORED}
        for _, block in [("", schema), *walk(schema)]:
            fields = block.get("properties", {})
            for name in (name for name in _OFTEN_REPEATED if name in fields):
                if fields[name] and shared.setdefault(name, fields[name]) == fields[name]:
                    fields[name] = {"$ref": f"#/definitions/{name}"}
        return {"$schema": _DRAFT, **schema, "definitions": shared}

    def rules(self) -> dict[str, Any]:
        """What the templates need to know."""
        fields = dict(walk(self.schema))

        def is_required(path: str, default: Any) -> bool:
            may_be_emptied = isinstance(default, list) or default in ("", {}, None)
            is_free = any(part in ("resources", "securityContext") for part in path.split("."))
            may_be_absent = may_be_emptied or is_free or path.startswith(_ADDED_LATER)
            return path in fields and not may_be_absent

        return {
            "policy": [name for name in self._policy["properties"] if name != "driver"],
            "required": [path for path, each in self.defaults.items() if is_required(path, each)],
            "refused": {
                path: _REFUSED_IN_VALUES.get(path, field["refused"])
                for path, field in fields.items()
                if "refused" in field
            },
        }

    def _for_resources(self) -> Schema:
        schema, driver = copy.deepcopy(self._policy), _from_crd(spec_schema(RBLNDriver))
        upgrades = schema["properties"]["driver"]["properties"]["upgradePolicy"]
        fields = upgrades["properties"]
        fields["npuPodDeletion"], fields["podDeletion"] = fields["podDeletion"], {"refused": ""}
        fields["reboot"] = {"description": "Accepted, and without effect."}
        fields["maxParallelUpgrades"] |= {"type": ["integer", "string"], "pattern": "^unlimited$"}
        instance = copy.deepcopy(driver)
        for block in (instance, instance["properties"]["manager"]):
            block["properties"] = {
                name: field for name, field in block["properties"].items() if "refused" not in field
            }
        driver["properties"] |= {
            "instances": {"type": "object", "additionalProperties": instance},
            "upgradePolicy": upgrades,
        }
        schema["properties"]["driver"] = driver
        return schema

    def _add_own(self, schema: Schema, defaults: dict[str, Any], prefix: str) -> None:
        known = schema["properties"]
        of_a_pod = self._policy["properties"]["containerToolkit"]["properties"]
        for name, default in defaults.items():
            path = prefix + name
            if name not in known:
                like = of_a_pod.get({"extraEnv": "env"}.get(name, name), {})
                if path in _OWN:
                    known[name] = dict(_OWN[path])
                elif name in ("resources", "tolerations", "affinity", "extraEnv"):
                    known[name] = copy.deepcopy(like)
                elif default and isinstance(default, dict):
                    known[name] = _block({})
                else:
                    known[name] = {"type": _TYPES[type(default)]}
            if path in self.comments:
                known[name]["description"] = self.comments[path]
            if isinstance(default, dict) and "properties" in known[name]:
                self._add_own(known[name], default, f"{path}.")
        # The order of values.yaml is the order of the reference.
        schema["properties"] = {name: known[name] for name in (*defaults, *known)}


def _block(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _from_crd(field: Schema, *, in_list: bool = False) -> Schema:
    if why := refusal(field):
        return {"refused": why}
    schema = {key: field[key] for key in (*_KEYWORDS, *_LENGTHS) if key in field}
    if not in_list:
        schema.pop("required", None)
    if field.get("x-kubernetes-int-or-string"):
        is_quantity = "KMGTPE" in field.get("pattern", "")
        schema["type"] = ["string", "number" if is_quantity else "integer"]
    for key in ("items", "additionalProperties"):
        if key in field:
            schema[key] = _from_crd(field[key], in_list=key == "items")
    if "properties" in field:
        fields = {name: _from_crd(each) for name, each in field["properties"].items()}
        if "image" in fields:
            image = {value: fields.pop(name) for name, value in _IMAGE.items() if name in fields}
            image.get("tag", {}).update(_TAG)
            fields["image"] = _block(image)
        fields.get("imagePullSecrets", {}).update(_SECRETS)
        schema |= _block(fields)
    return schema


def _for_helm(schema: Schema) -> Schema:
    """Without descriptions, and with null allowed for any key, which is how Helm unsets one."""
    plain = {key: value for key, value in schema.items() if key not in ("description", "refused")}

    def or_null(field: Schema) -> Schema:
        field = _for_helm(field)
        if types := field.get("type"):
            field["type"] = [*([types] if isinstance(types, str) else types), "null"]
        return field | ({"enum": [*field["enum"], None]} if "enum" in field else {})

    if "properties" in plain:
        required = plain.get("required", ())
        plain["properties"] = {
            name: _for_helm(field) if name in required else or_null(field)
            for name, field in plain["properties"].items()
        }
    if isinstance(plain.get("additionalProperties"), dict):
        plain["additionalProperties"] = or_null(plain["additionalProperties"])
    if "items" in plain:
        plain["items"] = _for_helm(plain["items"])
    return plain


def _paths(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield prefix + name, value
        if isinstance(value, dict):
            yield from _paths(value, f"{prefix}{name}.")


def _comments(node: yaml.Node, lines: list[str], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The comment that stands right above a key, by the key's path."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        above = (line.strip() for line in reversed(lines[: key.start_mark.line]))
        if comment := list(itertools.takewhile(lambda line: line.startswith("#"), above)):
            yield prefix + key.value, " ".join(line.lstrip("# ") for line in reversed(comment))
        yield from _comments(value, lines, f"{prefix}{key.value}.")
