"""What happened in a schedule. It is put into words only if the schedule fails."""

import asyncio

from tests.shared_fleet import objects as o

_NOISE = ("resourceVersion", "generation", "Timestamp", "TransitionTime", "Generation", "uid")


class Trace:
    def __init__(self):
        self._time = asyncio.get_running_loop().time
        self._entries = []
        self._end = None

    def note(self, who, *words):
        self._entries.append((self._time(), who, words))

    def note_write(self, write):
        self._entries.append((self._time(), write.request.by if write.request else "", write))

    def close(self):
        """Leave out what follows, which is only the tearing down."""
        self._end = len(self._entries)

    def lines(self, most=None):
        for time, who, what in self._entries[: self._end][-(most or 0) :]:
            words = _described(what) if hasattr(what, "revision") else " ".join(map(str, what))
            yield f"{time:9.3f} {who!s:14} {words}"


def _described(write):
    subject = f"@{write.revision} {write.kind} {o.name_of(write.obj)}"
    if write.request and write.request.verb == "evict":
        return f"{subject} is evicted"
    if write.new is None:
        return f"{subject} is gone"
    if write.old is None and write.kind == "Pod":
        return f"{subject} is on {o.node_of(write.new)}"
    if o.is_leaving(write.new) and not o.is_leaving(write.old):
        return f"{subject} is deleted"
    old, new = dict(_leaves(write.old or {})), dict(_leaves(write.new))
    changes = [f"{path[-1]}={value}" for path, value in new.items() if old.get(path) != value]
    changes += [f"-{path[-1]}" for path in old if path not in new]
    return f"{subject}: {' '.join(changes)}"


def _leaves(value, path=()):
    if isinstance(value, dict) and "type" in value and "status" in value:
        words = (value.get(field) for field in ("status", "reason", "message"))
        yield (*path, value["type"]), repr(", ".join(filter(None, words)))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            is_scalar = isinstance(value, list) and isinstance(item, str)
            yield from _leaves(item, (*path, f"{path[-1]}[{key}]" if is_scalar else key))
    elif not path[-1].endswith(_NOISE):
        yield path, value
