"""A change to a node, as a value that pure code can make and tests can apply."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from attrs import frozen

from ..kinds import Node, Taint
from ..kube import EMPTY, Client, encode


@frozen(kw_only=True)
class Edit:
    """Labels and annotations to set, or with `None` to remove. `a | b` is `a`, then `b`."""

    labels: Mapping[str, str | None] = EMPTY
    annotations: Mapping[str, str | None] = EMPTY
    unschedulable: bool | None = None
    taints: Mapping[str, Taint | None] = EMPTY
    """By key. Taints with other keys stay as they are."""

    def __or__(self, later: "Edit") -> "Edit":
        return Edit(
            labels={**self.labels, **later.labels},
            annotations={**self.annotations, **later.annotations},
            unschedulable=self.unschedulable
            if later.unschedulable is None
            else later.unschedulable,
            taints={**self.taints, **later.taints},
        )

    def changes(self, node: Node) -> bool:
        return bool(self._patch(node))

    def applied_to(self, node: Node) -> Node:
        """What the node would look like."""
        return node.replace(
            labels=_merged(node.labels, self.labels),
            annotations=_merged(node.annotations, self.annotations),
            unschedulable=node.unschedulable if self.unschedulable is None else self.unschedulable,
            taints=self._taints_of(node),
        )

    async def write(self, client: Client, node: Node) -> Node:
        """All in one write. Raises `Conflict` unless the node is still as it was read."""
        patch = self._patch(node)
        return await client.patch(node, patch, if_unchanged=True) if patch else node

    async def rehearse(self, client: Client, node: Node) -> None:
        """Raise what `write` would, and store nothing."""
        await client.patch(node, self._patch(node), if_unchanged=True, dry_run=True)

    def _patch(self, node: Node) -> dict[str, Any]:
        metadata = {
            "labels": _differences(node.labels, self.labels),
            "annotations": _differences(node.annotations, self.annotations),
        }
        patch: dict[str, Any] = {}
        if any(metadata.values()):
            patch["metadata"] = {name: keys for name, keys in metadata.items() if keys}
        if self.unschedulable not in (None, node.unschedulable):
            patch["spec"] = {"unschedulable": self.unschedulable}
        if (taints := self._taints_of(node)) != node.taints:
            # The list is replaced whole. That is safe only because the write is conditional.
            patch.setdefault("spec", {})["taints"] = encode(taints) or None
        return patch

    def _taints_of(self, node: Node) -> tuple[Taint, ...]:
        if not self.taints:
            return node.taints
        kept = [each for each in node.taints if self.taints.get(each.key, each) == each]
        return (*kept, *(each for each in self.taints.values() if each and each not in kept))


def _differences(now: Mapping[str, str], wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if now.get(key) != value}


def _merged(now: Mapping[str, str], wanted: Mapping[str, str | None]) -> Mapping[str, str]:
    # A read-only mapping's own `copy` is twenty times as quick as `dict()` of it.
    merged = now.copy() if isinstance(now, MappingProxyType) else dict(now)
    for key, value in wanted.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return MappingProxyType(merged)
