"""Finding the accelerators that a cluster has, and reading what their engines read."""

import argparse
import asyncio
import shlex
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from attrs import define

from .._flags import connect
from ..kinds import Node
from ..kube import Client, Forbidden, Resource, View
from ..rollout import Accelerator, Inspector, Settings
from ..runtime import Cache, Index, snapshot
from ._command_line import CommandError, CommandLine
from ._lifecycle import AcceleratorLifecycle, Lifecycle, RequestLine

_READERS = 8


class Rollout:
    """One accelerator in the cluster. `policy` shows its rollout, and is as it was at the start."""

    def __init__(self, name: str, accelerator: Accelerator, policy: Resource) -> None:
        self.name, self.accelerator, self.policy = name, accelerator, policy
        self.keys, self.driver_kind = accelerator.keys, accelerator.driver_kind
        self.inspector = Inspector(accelerator)

    def settings(self, cache: Cache) -> Settings:
        if (now := cache.get(self.accelerator.reports_on, self.policy.key)) is None:
            raise CommandError(f"{self.policy.kind} {self.policy.name} has been deleted")
        if (settings := self.inspector.settings(cache)) is None:
            problem = getattr(now, "problem", "the operator cannot use it")
            raise CommandError(f"correct {now.kind} {now.name}: {problem}")
        return settings

    def drivers(self, cache: Cache) -> list[Any]:
        every = cache.all(self.driver_kind.view) if self.driver_kind else ()
        return sorted((each for each in every if not each.terminating), key=lambda d: d.name)


@define
class Session:
    program: CommandLine
    flags: argparse.Namespace
    client: Client
    lifecycles: Sequence[Lifecycle]
    rollouts: list[Rollout]
    """There is at least one."""
    notes: Sequence[str]
    """Which accelerators could not be looked for."""

    @property
    def reads(self) -> list[View[Any] | Index[Any]]:
        self.namespace_of(self.rollouts[0])  # raises while the operator's namespace is unknown
        return [read for each in self.rollouts for read in each.inspector.reads]

    def namespace_of(self, it: Rollout) -> str:
        """The operator's. Raises if it is not known."""
        if not (namespace := it.accelerator.daemon_sets.namespace):
            raise CommandError(
                f"no operator has reported on {it.policy.kind} {it.policy.name} yet; "
                "name its namespace with -n"
            )
        return namespace

    def optional(self, *others: View[Any]) -> list[View[Any] | Index[Any]]:
        """What a command can do without, where it is not served or not allowed."""
        requests = (view for each in self.lifecycles for view in each.reads)
        reads = (view for each in self.rollouts for view in each.inspector.optional_reads)
        return [*reads, *requests, *others]

    def requests(self, cache: Cache) -> list[RequestLine]:
        return [line for each in self.lifecycles for line in each.requests(cache)]

    async def claimed(self, it: Rollout, cache: Cache, nodes: Iterable[Node]) -> dict[str, bool]:
        """By UID, whether the pods on these nodes that have DRA claims claim this accelerator."""
        pods, devices = it.inspector.claimants(cache, nodes), it.settings(cache).devices
        shares = (devices.claimed_by(self.client, pods[at::_READERS]) for at in range(_READERS))
        return {uid: uses for share in await asyncio.gather(*shares) for uid, uses in share.items()}

    def kubectl(self, *words: str) -> str:
        """A command to paste into a shell. It goes to the cluster that this one went to."""
        return self._line("kubectl", *words)

    def again(self, it: Rollout, *words: str) -> str:
        """Like `kubectl`, for another command of this program about this accelerator."""
        is_alone = len(self.rollouts) == 1 and not self.flags.accelerator
        only = [] if is_alone else [f"--accelerator={it.name}"]
        return self._line(*(self.program.spelled or self.program.name).split(), *words, *only)

    def _line(self, *words: str) -> str:
        given = {"kubeconfig": self.flags.kubeconfig, "context": self.flags.context}
        return shlex.join(
            [*words, *(f"--{flag}={value}" for flag, value in given.items() if value)]
        )


def lifecycles_of(program: CommandLine) -> Sequence[Lifecycle]:
    if program.lifecycles:
        return program.lifecycles()
    return [AcceleratorLifecycle(make("").keys) for make in program.accelerators.values()]


@asynccontextmanager
async def visit(program: CommandLine, flags: argparse.Namespace) -> AsyncIterator[Session]:
    manager = "-".join((program.spelled or program.name).split())
    async with Client(connect(flags), field_manager=manager) as client:
        named = [flags.accelerator] if flags.accelerator else program.accelerators
        blanks = {name: program.accelerators[name]("") for name in named}
        cache = await snapshot(client, optional=[each.reports_on for each in blanks.values()])
        rollouts: list[Rollout] = []
        refusals, namespace = dict[str, Exception](), flags.namespace or ""
        for name, blank in blanks.items():
            if isinstance(error := cache.error(blank.reports_on), Forbidden):
                refusals[name] = error
            for key, problem in cache.unreadable(blank.reports_on).items():
                refusals[name] = CommandError(f"cannot read {_kind(blank)} {key}: {problem}")
            if name in refusals and not rollouts:
                raise refusals[name]  # or a command would take the next accelerator for this one
            policies = (each for each in cache.all(blank.reports_on) if blank.governs(each, cache))
            if (policy := min(policies, key=lambda each: each.key, default=None)) is None:
                continue
            own = getattr(policy.status, "namespace", "") or blank.daemon_sets.namespace
            # In any other namespace every node would seem to have lost its driver.
            if own and namespace not in ("", own) and not rollouts:
                raise CommandError(
                    f"{policy.kind} {policy.name} is operated from the namespace {own}, "
                    f"not {namespace}; leave out -n"
                )
            namespace = namespace or own
            rollouts.append(Rollout(name, program.accelerators[name](own or namespace), policy))
        if not rollouts:
            kinds = ", and no ".join(map(_kind, blanks.values()))
            raise CommandError(
                f"there is no {kinds}; install the operator, or use another --context"
            )
        notes = [f"{name} is left out: {error}" for name, error in refusals.items()]
        yield Session(program, flags, client, lifecycles_of(program), rollouts, notes)


def _kind(accelerator: Accelerator) -> str:
    return str(accelerator.reports_on.kind.kind)
