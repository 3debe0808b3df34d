"""Tells people when they have nearly, but not quite, flipped a switch on a node."""

import hashlib
from collections.abc import Iterator, Sequence

from ..kinds import Node
from ..runtime import Context, Controller, changed
from ._edit import Edit

_MEANT_AS_TRUE = frozenset({"true", "t", "yes", "y", "on", "1", "enabled", ""})


def near_misses(node: Node, *, labels: Sequence[str], annotations: Sequence[str]) -> Iterator[str]:
    """The fix for each of these switches that looks turned on, but is not exactly `true`."""
    places = {"label": node.labels, "annotation": node.annotations}
    for keys, right, wrong in (
        (labels, "label", "annotation"),
        (annotations, "annotation", "label"),
    ):
        verb = "label" if right == "label" else "annotate"
        for key in keys:
            value, misplaced = places[right].get(key), places[wrong].get(key)
            fix = f"use `kubectl {verb} node {node.name} {key}=true --overwrite`"
            if value != "true" and _is_meant_as_true(value):
                yield f"The {right} {key}={value!r} has no effect: only `true` counts; {fix}"
            if _is_meant_as_true(misplaced):
                yield f"The {wrong} {key} has no effect; remove it, and {fix}"


def _is_meant_as_true(value: str | None) -> bool:
    return value is not None and value.strip(" \"'").lower() in _MEANT_AS_TRUE


def near_miss_warner(
    name: str, *, labels: Sequence[str] = (), annotations: Sequence[str] = ()
) -> Controller:
    """A controller that records one `IgnoredSetting` event per near miss, also across restarts."""
    warned = f"rbln-operator/{name}"

    def misses(node: Node) -> dict[str, str]:
        texts = near_misses(node, labels=labels, annotations=annotations)
        return {hashlib.sha256(text.encode()).hexdigest()[:8]: text for text in texts}

    async def warn(node: Node, ctx: Context) -> None:
        present, known = misses(node), node.annotations.get(warned, "").split(",")
        await Edit(annotations={warned: ",".join(present) or None}).write(ctx.client, node)
        for digest, text in present.items():
            if digest not in known:
                ctx.events.warning(node, "IgnoredSetting", text)

    return Controller(Node, warn, name=name, when=changed(misses))
