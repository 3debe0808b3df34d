"""What each operator is asked when it arrives in a cluster, and when it leaves."""

from collections.abc import Awaitable, Callable, Iterable, Sequence, Set
from functools import partial
from typing import NamedTuple, TypeVar

from rbln_operator import Client, Resource, View
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import UnknownKind
from rbln_operator.nodes import Edit, some

_Kind = TypeVar("_Kind", bound=Resource)
_MOST_NAMED = 20


class Chore(NamedTuple):
    obj: Resource
    what: str
    do: Callable[[], Awaitable[object]]


class Lifecycle:
    """The answers of an operator that leaves nothing behind. None of them may write.

    `objections` and `holds` run in the chart's hooks, with the rules in templates/preflight.yaml.
    """

    finalizers: Sequence[str] = ()
    """What `cleanup` removes from the operator's custom resources."""

    async def objections(self, client: Client) -> list[str]:
        """Why it must not be installed or upgraded now, each with the cure."""
        return []

    async def holds(self, client: Client, nodes: Sequence[Node]) -> dict[str, str]:
        """By name, the nodes that it keeps out of service or is about to, each with the reason."""
        return {}

    async def chores(self, client: Client) -> list[Chore]:
        """What `cleanup` does to other objects, before it turns to the nodes."""
        return []

    def release(self, node: Node, selected: Set[str]) -> Edit:
        """Takes its hold, labels and annotations off a node.

        DaemonSets select on the label keys in `selected`. `cleanup` leaves those labels alone,
        whatever the edit says.
        """
        return Edit()


async def deleting_errands(client: Client, label: str) -> list[Chore]:
    """For the engine's own pods. Anybody may use the label, but only ours belong to a node."""
    return [
        Chore(pod, "delete", partial(client.delete, pod))
        for pod in await client.list(View(Pod, labels=label))
        if not pod.terminating and any(owner.is_a(Node) for owner in pod.owners)
    ]


async def list_if_served(client: Client, kind: type[_Kind]) -> list[_Kind]:
    """An empty list where the CRD is not installed."""
    try:
        return await client.list(kind)
    except UnknownKind:
        return []


def naming(items: Iterable[str]) -> str:
    """For a message: the first few, and how many more there are."""
    return some(sorted(items), _MOST_NAMED)
