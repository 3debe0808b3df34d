"""What an operator is asked when it arrives in a cluster, while it is there, and when it leaves."""

from collections.abc import Awaitable, Callable, Sequence, Set
from functools import partial
from typing import Any, NamedTuple, TypeVar

from attrs import frozen

from ..kinds import Node, Pod
from ..kube import Client, Forbidden, Resource, UnknownKind, View
from ..nodes import Edit, State
from ..rollout import Keys, stored_histories, stored_verdicts
from ..runtime import Cache

R = TypeVar("R", bound=Resource)


class Chore(NamedTuple):
    """Something that `cleanup` does to an object."""

    obj: Resource
    what: str
    do: Callable[[], Awaitable[object]]


@frozen(kw_only=True)
class RequestLine:
    """A request for a node's maintenance, as `status` and `explain` show it."""

    name: str
    node: str
    requestor: str
    phase: str
    message: str


class Lifecycle:
    """The answers of an operator that leaves nothing behind. None of them may write."""

    holder: str = ""
    """Its name in the ledger of slots."""
    reads: Sequence[View[Any]] = ()
    """What `requests` reads. A view that is not served or not allowed is empty."""

    def requests(self, cache: Cache) -> list[RequestLine]:
        return []

    async def objections(self, client: Client) -> list[str]:
        """Why the operator must not be installed or upgraded now, each with the cure."""
        return []

    async def holds(self, client: Client, nodes: Sequence[Node]) -> dict[str, str]:
        """By name, the nodes that it keeps out of service or is about to, each with the reason."""
        return {}

    async def chores(self, client: Client) -> list[Chore]:
        """What `cleanup` does to other objects, before it turns to the nodes."""
        return []

    def release(self, node: Node, selected: Set[str]) -> Edit:
        """Takes the operator's hold, labels and annotations off a node.

        DaemonSets select on the label keys in `selected`. `cleanup` leaves those labels alone,
        whatever the edit says.
        """
        return Edit()


class AcceleratorLifecycle(Lifecycle):
    """That of the upgrade engine. `annotations` and `labels` are further ones to remove."""

    def __init__(
        self, keys: Keys, annotations: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> None:
        self.holder, self._keys = keys.holder, keys
        self._further = Edit(labels=dict.fromkeys(labels), annotations=dict.fromkeys(annotations))

    def is_upgraded(self, node: Node) -> bool:
        """Whether the engine is in charge of the node's driver, as far as the node shows."""
        return self._keys.has_state(node)

    async def holds(self, client: Client, nodes: Sequence[Node]) -> dict[str, str]:
        keys = self._keys

        def is_next(node: Node) -> bool:
            """Between two turns nothing is held, but a node may be before the operator stops."""
            may_start = node.ready and node.labels.get(keys.skip) != "true"
            return keys.state_of(node) is State.QUEUED and may_start and self.is_upgraded(node)

        def is_held(node: Node) -> bool:
            """One that keeps only its slot has been given back already."""
            return keys.holds_slot(node) and keys.no_driver not in node.annotations

        return {n.name: keys.state_of(n).value for n in nodes if is_held(n) or is_next(n)}

    async def chores(self, client: Client) -> list[Chore]:
        """A reboot pod that has yet to run would reboot a node that is back in service."""
        keys = self._keys
        pods = [
            pod
            for label in keys.pod_labels
            for pod in await client.list(View(Pod, labels=label))
            # Anybody may use the label, but only the engine's pods belong to a node.
            if not pod.terminating and any(owner.is_a(Node) for owner in pod.owners)
        ]
        try:
            records = await stored_verdicts(client, keys.holder)
            records += await stored_histories(client, keys.holder)
        except Forbidden:  # they do no harm, and the nodes must be released all the same
            records = []
        return [Chore(obj, "delete", partial(client.delete, obj)) for obj in (*pods, *records)]

    def release(self, node: Node, selected: Set[str]) -> Edit:
        return self._keys.cleaning(node, adopt=self.is_upgraded(node)) | self._further


async def list_if_served(client: Client, kind: type[R]) -> list[R]:
    """An empty list where the kind's CRD is not installed."""
    try:
        return await client.list(kind)
    except UnknownKind:
        return []
