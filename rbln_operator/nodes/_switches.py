"""Tells people when they have nearly, but not quite, flipped a switch."""

import hashlib
from collections.abc import Iterator, Sequence

from ..kinds import Node
from ..kube import Resource
from ..kube._view import as_view
from ..runtime import Context, Controller, Right, changed
from ._edit import Edit

_MEANT_AS_TRUE = frozenset({"true", "t", "yes", "y", "on", "1", "enabled", ""})


def near_misses(
    obj: Resource, *, labels: Sequence[str], annotations: Sequence[str]
) -> Iterator[str]:
    """The fix for each of these switches that looks turned on, but is not exactly `true`."""
    places = {"label": obj.labels, "annotation": obj.annotations}
    target = f"{obj.kind.lower()} {obj.name}" + (f" -n {obj.namespace}" if obj.namespace else "")
    for keys, right, wrong in (
        (labels, "label", "annotation"),
        (annotations, "annotation", "label"),
    ):
        verb = "label" if right == "label" else "annotate"
        for key in keys:
            value, misplaced = places[right].get(key), places[wrong].get(key)
            fix = f"use `kubectl {verb} {target} {key}=true --overwrite`"
            if value != "true" and _is_meant_as_true(value):
                yield f"The {right} {key}={value!r} has no effect: only `true` counts; {fix}"
            if _is_meant_as_true(misplaced):
                yield f"The {wrong} {key} has no effect; remove it, and {fix}"


def _is_meant_as_true(value: str | None) -> bool:
    return value is not None and value.strip(" \"'").lower() in _MEANT_AS_TRUE


def near_miss_warner(
    name: str,
    *,
    on: type[Resource] = Node,
    labels: Sequence[str] = (),
    annotations: Sequence[str] = (),
) -> Controller:
    """A controller that records one `IgnoredSetting` event per near miss.

    A node remembers that across restarts. Other kinds are never written, and so are told again.
    """
    warned = f"rbln-operator/{name}"

    def misses(obj: Resource) -> dict[str, str]:
        texts = near_misses(obj, labels=labels, annotations=annotations)
        return {hashlib.sha256(text.encode()).hexdigest()[:8]: text for text in texts}

    async def warn(obj: Resource, ctx: Context) -> None:
        present, known = misses(obj), obj.annotations.get(warned, "").split(",")
        if isinstance(obj, Node):
            await Edit(annotations={warned: ",".join(present) or None}).write(ctx.client, obj)
        for digest, text in present.items():
            if digest not in known:
                ctx.events.warning(obj, "IgnoredSetting", text)

    rights = [Right(on, "patch")] if issubclass(as_view(on).kind, Node) else []
    return Controller(on, warn, name=name, when=changed(misses), rights=rights)
