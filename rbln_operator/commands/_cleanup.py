"""`cleanup`: takes what an operator has left off the nodes, once the operator has stopped."""

import argparse
import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from attrs import evolve

from .._flags import connect, printable
from ..kinds import Node
from ..kube import EMPTY, Client, Conflict, KubeError, Manifest, NotFound, Resource, View
from ..nodes import Edit, Ledger, naming
from ._command_line import CommandError, CommandLine
from ._lifecycle import Chore, Lifecycle
from ._session import lifecycles_of

_RENEWAL_SECONDS = 3  # a leader renews every two
_WORKERS = 8
_TRIES = 5


class _Lease(Resource, api_version="coordination.k8s.io/v1", kind="Lease"):
    spec: Manifest = EMPTY


class _Selection(Resource, api_version="apps/v1", kind="DaemonSet"):
    keys: frozenset[str] = frozenset()
    """Of the node labels that decide where its pods may stay."""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        pod = raw["spec"]["template"]["spec"]
        affinity = pod.get("affinity", EMPTY).get("nodeAffinity", EMPTY)
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", EMPTY)
        terms = required.get("nodeSelectorTerms") or ()
        keys = (each["key"] for term in terms for each in term.get("matchExpressions", ()))
        return {"keys": frozenset([*pod.get("nodeSelector", ()), *keys])}


async def main(program: CommandLine, flags: argparse.Namespace) -> int:
    async with Client(connect(flags)) as client:
        await _refuse_beside_an_operator(program, client)
        selected = {key for each in await client.list(_Selection) for key in each.keys}
        lifecycles = lifecycles_of(program)
        cleanup = _Cleanup(client, lifecycles, selected, flags.dry_run)
        for lifecycle in lifecycles:
            await cleanup.do(await lifecycle.chores(client))
        await cleanup.nodes()
        await cleanup.ledgers()
    if cleanup.kept:
        print(f"Kept, because DaemonSets select on them: {printable(naming(cleanup.kept))}")
    if cleanup.failed:
        raise CommandError(f"could not clean {naming(cleanup.failed)}; see above, and run it again")
    if not cleanup.changes:
        print("Nothing to clean up.")
    elif flags.dry_run:
        print("This was a dry run: nothing was changed.")
    return 0


async def _refuse_beside_an_operator(program: CommandLine, client: Client) -> None:
    """Every namespace is looked at, so that naming the wrong one cannot hide an operator."""
    for lease in await client.list(View(_Lease, fields=f"metadata.name={program.lease}")):
        if (holder := lease.spec.get("holderIdentity")) and await _is_renewed(client, lease):
            scale = f"kubectl -n {lease.namespace} scale deployment -l {program.operator_labels}"
            how = f" with `{scale} --replicas=0`" if program.operator_labels else ""
            raise CommandError(
                f"an operator is running ({holder} holds the Lease {lease.key}) and would undo "
                f"this; stop it{how}"
            )


async def _is_renewed(client: Client, lease: _Lease) -> bool:
    """Waits until it is, or has run out: an uninstalled operator has no right to release it."""
    duration = lease.spec.get("leaseDurationSeconds", 0)
    renewed = lease.spec.get("renewTime")
    age = (datetime.now(UTC) - datetime.fromisoformat(renewed)).total_seconds() if renewed else 0
    # This machine's clock may be off either way, so it looks at least once and at most a term.
    left = max(duration - max(age, 0), _RENEWAL_SECONDS)
    for _ in range(math.ceil(left / _RENEWAL_SECONDS)):
        await asyncio.sleep(_RENEWAL_SECONDS)
        later = await client.get(_Lease, lease.key)
        if later is None or later.spec != lease.spec:
            return bool(later and later.spec.get("holderIdentity"))
    return False


class _Cleanup:
    """One object that cannot be written does not stop the others."""

    def __init__(
        self, client: Client, lifecycles: Sequence[Lifecycle], selected: Set[str], dry_run: bool
    ) -> None:
        self._client = client
        self._selected = selected
        self._dry_run = dry_run
        self._lifecycles = lifecycles
        self.changes = 0
        self.kept: set[str] = set()
        self.failed: list[str] = []

    async def do(self, chores: Iterable[Chore]) -> None:
        for obj, what, do in chores:
            try:
                if not self._dry_run:
                    with suppress(NotFound):
                        await do()
                self._tell(obj, what)
            except KubeError as error:
                self._fail(obj, error)

    async def nodes(self) -> None:
        remaining = iter(await self._client.list(Node))

        async def work() -> None:
            for node in remaining:
                try:
                    with suppress(NotFound):
                        await self._release(node)
                except KubeError as error:
                    self._fail(node, error)

        await asyncio.gather(*(work() for _ in range(_WORKERS)))

    async def ledgers(self) -> None:
        """Another program may keep its slots in the same ledger, or have a ledger of its own."""
        ours, client, chores = {each.holder for each in self._lifecycles}, self._client, []
        for stored in await client.list(Ledger.view("")):
            ledger = Ledger(stored)
            if not (others := [slot for slot in ledger.slots if slot.holder not in ours]):
                delete = partial(client.delete, stored, if_unchanged=True)
                chores.append(Chore(stored, "delete", delete))
            elif len(others) < len(ledger.slots):
                chores.append(
                    Chore(stored, "free our slots", partial(ledger.write, client, others))
                )
        await self.do(chores)

    async def _release(self, node: Node, tries: int = _TRIES) -> None:
        if not (edit := self._edit(node)).changes(node):
            return
        try:
            if not self._dry_run:
                await edit.write(self._client, node)
            self._tell(node, "; ".join(_differences(node, edit.applied_to(node))))
        except Conflict:
            if tries == 1:
                raise
            if fresh := await self._client.get(Node, node.key):
                await self._release(fresh, tries - 1)

    def _edit(self, node: Node) -> Edit:
        edit = Edit()
        # Twice, because an accelerator leaves its claim alone while only others hold the node.
        for lifecycle in (*self._lifecycles, *self._lifecycles):
            edit |= lifecycle.release(edit.applied_to(node), self._selected)
        self.kept |= edit.labels.keys() & node.labels.keys() & self._selected
        labels = {key: value for key, value in edit.labels.items() if key not in self._selected}
        return evolve(edit, labels=labels)

    def _tell(self, obj: Resource, what: str) -> None:
        self.changes += 1
        print(printable(f"{obj.kind} {obj.key}: {what}"))

    def _fail(self, obj: Resource, error: KubeError) -> None:
        self.failed.append(f"{obj.kind} {obj.key}")
        print(printable(f"{obj.kind} {obj.key}: failed: {error}"))


def _differences(before: Node, after: Node) -> Iterator[str]:
    if before.unschedulable:
        yield "leave its cordon, which is somebody else's" if after.unschedulable else "uncordon"
    yield from (f"remove the taint {each}" for each in before.taints if each not in after.taints)
    # With their values, which may be the last record of why a node failed.
    for what, old, new in (
        ("labels", before.labels, after.labels),
        ("annotations", before.annotations, after.annotations),
    ):
        if gone := [f"{key}={value}" for key, value in old.items() if new.get(key) != value]:
            yield f"remove the {what} {', '.join(gone)}"
