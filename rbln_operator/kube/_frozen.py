"""Read-only JSON values, so that nobody who reads from the cache can alter it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

Manifest: TypeAlias = Mapping[str, Any]
"""An object or a patch as JSON, with Kubernetes' own field names."""

EMPTY: Mapping[str, Any] = MappingProxyType({})

T = TypeVar("T")
# The replicas of a workload come one after the other in a list, so a short memory finds them.
RECENT = 256
_MOST_SHARED_LABELS, _LONGEST_SHARED_NOTE = 32, 8192


@lru_cache(maxsize=8192)
def shared(text: str) -> str:
    """One copy of a string that many objects repeat. (`sys.intern` never frees on Python 3.12.)"""
    return text


@lru_cache(maxsize=RECENT)
def shared_tuple(items: tuple[T, ...]) -> tuple[T, ...]:
    return items


def frozen_labels(labels: Mapping[str, str] | None) -> Mapping[str, str]:
    """A read-only copy of a map whose values are short and often repeated."""
    if not labels:
        return EMPTY
    if len(labels) > _MOST_SHARED_LABELS:  # a node's, which no other node has
        return _labels(labels, labels.values())
    return _shared_labels(tuple(labels), tuple(labels.values()))


def frozen_annotations(annotations: Mapping[str, str] | None) -> Mapping[str, str]:
    """A read-only copy. A long value, such as a node's list of features, is often repeated."""
    if not annotations:
        return EMPTY
    return MappingProxyType({shared(key): _note(value) for key, value in annotations.items()})


def _note(value: Any) -> Any:
    is_short = isinstance(value, str) and len(value) <= _LONGEST_SHARED_NOTE
    return _shared_note(value) if is_short else value


_shared_note = lru_cache(maxsize=RECENT)(shared.__wrapped__)


def _labels(keys: Iterable[str], values: Iterable[str]) -> Mapping[str, str]:
    return MappingProxyType(dict(zip(map(shared, keys), map(shared, values), strict=True)))


_shared_labels = lru_cache(maxsize=RECENT)(_labels)


def freeze(value: Any) -> Any:
    """A deep, read-only copy of a JSON value."""
    if isinstance(value, dict):
        return MappingProxyType({k: freeze(v) for k, v in value.items()}) if value else EMPTY
    if isinstance(value, list):
        return tuple(map(freeze, value))
    return value
