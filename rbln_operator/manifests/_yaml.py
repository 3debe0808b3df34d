"""YAML that means to kubectl what it means here."""

import re
from typing import Any

import yaml

from ..kube import encode


class _Dumper(yaml.SafeDumper):
    """Also quotes the text that only Go's parser takes for a boolean or a number: `y`, `1e3`."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]$"), "yYnN")
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(
        r"[-+]?(0[oOxXbB][0-9a-fA-F_]+|(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?)$"
    ),
    "-+.0123456789",
)


def to_yaml(*manifests: Any) -> str:
    """A document for each, for `kubectl apply`."""
    documents = map(encode, manifests)
    return yaml.dump_all(documents, Dumper=_Dumper, explicit_start=True, sort_keys=False, width=100)
