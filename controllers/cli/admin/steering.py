"""`retry`, `pause` and `resume`. Each only writes an annotation, and the operator does the rest."""

import argparse
import asyncio
from collections.abc import Callable, Sequence

from attrs import frozen

from rbln_operator import Resource
from rbln_operator.kinds import Node
from rbln_operator.kube import KubeError, Manifest
from rbln_operator.rollout import State

from ...errors import SetupError
from ...rbln.driver import rollback
from ...rbln.driver.instance import Instance
from ...rbln.keys import KEYS
from ...rbln.names import PAUSE_ANNOTATION
from ..arguments import printable
from .explain import no_such_node
from .output import dump
from .site import Site, visit

_WRITERS = 8


@frozen(kw_only=True)
class Result:
    changed: Sequence[str]
    """As `kind/name`."""
    notes: Sequence[str]


async def pause(flags: argparse.Namespace) -> int:
    async with visit(flags) as site:
        changed = await _set_paused(site, "true")
    note = "No further node is started. Those in flight finish."
    return _report(flags, changed, "paused", [note if changed else "It was paused already."])


async def resume(flags: argparse.Namespace) -> int:
    async with visit(flags) as site:
        if site.policy.spec and site.policy.spec.upgrades.paused:
            raise SetupError(
                f"RBLNClusterPolicy {site.policy.name} is paused by its spec, which no command "
                "writes; turn off spec.driver.upgradePolicy.paused where you keep it"
                + ", and resume again"
                * (PAUSE_ANNOTATION in site.policy.annotations)
            )
        changed = await _set_paused(site, None)
    return _report(flags, changed, "resumed", [] if changed else ["It was not paused."])


async def _set_paused(site: Site, value: str | None) -> list[str]:
    if site.policy.annotations.get(PAUSE_ANNOTATION) == value:
        return []
    return [_name(await site.client.patch(site.policy, _annotation(PAUSE_ANNOTATION, value)))]


async def retry(flags: argparse.Namespace) -> int:
    if bool(flags.nodes) == bool(flags.failed or flags.skipped):
        flags.refuse("give either the names of nodes, or --failed, --skipped or both")

    def is_due(obj: Resource) -> bool:
        if isinstance(obj, Instance):
            return rollback.rejection(obj) is not None
        assert isinstance(obj, Node)
        state = KEYS.state_of(obj)
        if state is State.SKIPPED:
            return bool(flags.nodes or flags.skipped)
        has_failed = state is State.FAILED or bool(KEYS.failed_digest(obj))
        return has_failed and bool(flags.nodes or flags.failed)

    async with visit(flags) as site:
        nodes = await site.client.list(Node)
        drivers = await site.client.list(Instance) if flags.failed else []
        chosen = _named(site, flags.nodes, nodes, is_due) if flags.nodes else [*drivers, *nodes]
        changed, errors = await _request(site, list(filter(is_due, chosen)), is_due)
    _report(flags, changed, "will be retried", _retry_notes(site, bool(changed or errors)))
    if errors:
        raise SetupError(f"{len(errors)} could not be asked to retry, first {errors[0]}")
    return 0


def _named(
    site: Site, names: Sequence[str], nodes: Sequence[Node], is_due: Callable[[Node], bool]
) -> list[Resource]:
    """All or none, since a request would have a healthy node emptied."""
    known = {node.name: node for node in nodes}
    for name in names:
        if name not in known:
            raise no_such_node(name, list(known))
        if not is_due(known[name]):
            raise SetupError(
                f"{name} is {KEYS.state_of(known[name])}, and neither failed nor skipped, so "
                f"nothing was retried; see `{site.kubectl('rbln', 'explain', name)}`"
            )
    return [known[name] for name in dict.fromkeys(names)]


async def _request(
    site: Site, objects: Sequence[Resource], is_due: Callable[[Resource], bool]
) -> tuple[list[str], list[str]]:
    """Those that were asked, and the errors. One that has moved on meanwhile is left alone."""
    changed, errors, remaining = [], [], iter(objects)

    def request(obj: Resource) -> Manifest | None:
        return _annotation(KEYS.requested, "true") if is_due(obj) else None

    async def work() -> None:
        for obj in remaining:
            try:
                if (stored := await site.client.modify(obj, request)) and is_due(stored):
                    changed.append(_name(obj))
            except KubeError as error:
                errors.append(f"{_name(obj)}: {error}")

    await asyncio.gather(*(work() for _ in range(_WRITERS)))
    return sorted(changed), sorted(errors)


def _retry_notes(site: Site, any_found: bool) -> list[str]:
    policy = site.policy.spec and site.policy.spec.upgrades
    if not any_found:
        return ["There is nothing to retry."]
    if policy and not policy.auto_upgrade:
        return ["autoUpgrade is off, so nothing happens until it is on."]
    if (policy and policy.paused) or site.policy.annotations.get(PAUSE_ANNOTATION) == "true":
        return ["The rollout is paused: only nodes that hold a slot start before it is resumed."]
    return []


def _annotation(key: str, value: str | None) -> Manifest:
    return {"metadata": {"annotations": {key: value}}}


def _name(obj: Resource) -> str:
    return f"{obj.kind.lower()}/{obj.name}"


def _report(flags: argparse.Namespace, changed: list[str], verb: str, notes: list[str]) -> int:
    if flags.output:
        dump(Result(changed=changed, notes=notes), flags.output)
    else:
        for line in (*(f"{name} {verb}" for name in changed), *notes):
            print(printable(line))
    return 0
