"""The entries of an index, in little memory: a cache may have one for every pod of the cluster."""

from collections.abc import Set
from typing import TypeAlias

from ..kube import Key

# A key takes 8 bytes in a list, 40 in a dict and 80 in a set. Only a short list is quick to search.
_LONGEST_LIST = 64

Entries: TypeAlias = dict[str, list[Key] | dict[Key, None]]


def refile(entries: Entries, key: Key, before: Set[str], after: Set[str]) -> None:
    """Move a key from the values that it had to those that it has."""
    for value in before - after:
        if key in (keys := entries.get(value, [])):
            if isinstance(keys, list):
                keys.remove(key)
            else:
                del keys[key]
            if not keys:
                del entries[value]
    for value in after - before:
        keys = entries.setdefault(value, [])
        if not isinstance(keys, list):
            keys[key] = None
        elif len(keys) >= _LONGEST_LIST:
            entries[value] = dict.fromkeys([*keys, key])
        elif key not in keys:
            keys.append(key)
