"""Finding the operator's policy and namespace, and reading what its reconcilers read."""

import argparse
import asyncio
import shlex
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from attrs import evolve

from rbln_operator import Client, Index, View
from rbln_operator.kinds import Node
from rbln_operator.kube import UnknownKind
from rbln_operator.rollout import Inspector, Settings
from rbln_operator.runtime import Cache, Draft

from ...errors import SetupError
from ...rbln.driver import fleet
from ...rbln.driver.instance import Instance
from ...rbln.installation import Installation
from ...rbln.stored import StoredPolicy, active_policy, oldest
from ...rbln.upgrade import Npu
from ..arguments import connect

_READERS = 8
_NO_POLICY = "there is no RBLNClusterPolicy; install the operator, or use another --context"


class Site:
    def __init__(self, client: Client, flags: argparse.Namespace, policy: StoredPolicy) -> None:
        self.client = client
        self.policy = policy
        """As it was at the start."""
        self._flags = flags
        self.installation = Installation(namespace=flags.namespace or policy.status.namespace)
        self.inspector = Inspector(Npu(self.installation))

    @property
    def reads(self) -> list[View[Any] | Index[Any]]:
        if not self.installation.namespace:
            raise SetupError(
                f"no operator has reported on RBLNClusterPolicy {self.policy.name} yet; "
                "name its namespace with -n"
            )
        return [*self.inspector.reads, View(Instance), fleet.POOLS]

    def optional(self, *others: View[Any]) -> list[View[Any] | Index[Any]]:
        """What a command can do without, where it is not served or not allowed."""
        return [*self.inspector.optional_reads, *others]

    def settings(self, cache: Cache) -> Settings:
        """By the policy as it is written, which a stopped operator may not have seen."""
        if (policy := active_policy(cache)) is None:
            raise SetupError(_NO_POLICY)
        draft, status = Draft(cache), evolve(policy.status, observed_generation=policy.generation)
        draft.put(policy.replace(status=status))
        if (settings := self.inspector.accelerator.settings(draft)) is None:
            raise SetupError(f"correct RBLNClusterPolicy {policy.name}: {policy.problem}")
        return settings

    async def claimed(self, cache: Cache, nodes: Iterable[Node]) -> dict[str, bool]:
        """By UID, whether the pods on these nodes that have DRA claims have one for an NPU."""
        pods, devices = self.inspector.claimants(cache, nodes), self.settings(cache).devices
        shares = (devices.claimed_by(self.client, pods[at::_READERS]) for at in range(_READERS))
        return {uid: is_npu for s in await asyncio.gather(*shares) for uid, is_npu in s.items()}

    def kubectl(self, *words: str) -> str:
        """A command to paste into a shell. It goes to the cluster that this one went to."""
        given = {"kubeconfig": self._flags.kubeconfig, "context": self._flags.context}
        flags = (f"--{name}={value}" for name, value in given.items() if value)
        return shlex.join(["kubectl", *words, *flags])


@asynccontextmanager
async def visit(flags: argparse.Namespace) -> AsyncIterator[Site]:
    async with Client(connect(flags), field_manager="kubectl-rbln") as client:
        try:
            policy = oldest(await client.list(StoredPolicy))
        except UnknownKind:
            policy = None
        if policy is None:
            raise SetupError(_NO_POLICY)
        # In any other namespace every node would seem to have lost its driver.
        if flags.namespace and policy.status.namespace not in ("", flags.namespace):
            raise SetupError(
                f"RBLNClusterPolicy {policy.name} is operated from the namespace "
                f"{policy.status.namespace}, not {flags.namespace}; leave out -n"
            )
        yield Site(client, flags, policy)
