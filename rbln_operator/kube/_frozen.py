"""Read-only JSON values, so that nobody who reads from the cache can alter it."""

from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any, TypeAlias

Manifest: TypeAlias = Mapping[str, Any]
"""An object or a patch as JSON, with Kubernetes' own field names."""

EMPTY: Mapping[str, Any] = MappingProxyType({})


@lru_cache(maxsize=8192)
def shared(text: str) -> str:
    """One copy of a string that many objects repeat. (`sys.intern` never frees on Python 3.12.)"""
    return text


def frozen_labels(labels: Mapping[str, str] | None) -> Mapping[str, str]:
    """A read-only copy of a map whose values are short and often repeated."""
    if not labels:
        return EMPTY
    return MappingProxyType({key: shared(value) for key, value in labels.items()})


def freeze(value: Any) -> Any:
    """A deep, read-only copy of a JSON value."""
    if isinstance(value, dict):
        return MappingProxyType({k: freeze(v) for k, v in value.items()}) if value else EMPTY
    if isinstance(value, list):
        return tuple(map(freeze, value))
    return value
