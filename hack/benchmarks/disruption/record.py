"""What the workloads went through, as the API server's watch streams tell it."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from rbln_controllers.rbln.simulation import NPU
from rbln_operator import Resource
from rbln_operator.kinds import Node, Pod
from rbln_operator.kube import Manifest, View
from rbln_operator.runtime import Change
from rbln_operator.testing import Cluster, Happening

WORKLOADS = "workloads"
WORKLOAD_PODS = View(Pod, namespace=WORKLOADS)
NPUS_OF_A_NODE = 8


class PodState(NamedTuple):
    uid: str
    node: str
    labels: dict[str, str]
    npus: int
    """Those that it holds: none before it is bound, or after it has ended."""
    is_running: bool
    is_evicted: bool


class NodeState(NamedTuple):
    name: str
    is_cordoned: bool


class Write(NamedTuple):
    seconds: float
    state: PodState | NodeState


class Spell(NamedTuple):
    """The time from one write to the next."""

    seconds: float
    cordoned: frozenset[str]
    pods: tuple[PodState, ...]


class Record:
    """Filled when the block of `recording` ends."""

    def __init__(self) -> None:
        self.writes: list[Write] = []

    def pods(self) -> Iterator[PodState]:
        """Each state of each pod, in the order in which the server stored them."""
        return (each.state for each in self.writes if isinstance(each.state, PodState))

    def cordon_order(self) -> list[str]:
        nodes = (each.state for each in self.writes if isinstance(each.state, NodeState))
        return list(dict.fromkeys(node.name for node in nodes if node.is_cordoned))

    def evictions(self) -> int:
        return len({pod.uid for pod in self.pods() if pod.is_evicted})

    def spells(self) -> Iterator[Spell]:
        cordoned, pods = frozenset[str](), dict[str, PodState]()
        for (began, state), (ended, _) in zip(self.writes, self.writes[1:], strict=False):
            if isinstance(state, PodState):
                pods[state.uid] = state
            else:
                cordoned = cordoned | {state.name} if state.is_cordoned else cordoned - {state.name}
            yield Spell(ended - began, cordoned, tuple(pods.values()))

    def idle_npu_seconds(self) -> float:
        """Free accelerators on cordoned nodes, summed over time."""
        total = 0.0
        for seconds, cordoned, pods in self.spells():
            held = Counter[str]()
            for pod in pods:
                held[pod.node] += pod.npus
            total += seconds * sum(NPUS_OF_A_NODE - held[node] for node in cordoned)
        return total


@asynccontextmanager
async def recording(cluster: Cluster) -> AsyncIterator[Record]:
    """The history has every write in order, but no clock. A second watch tells when each came."""
    record, arrivals = Record(), dict[str, float]()

    def note_arrival(change: Change[Resource]) -> None:
        if change.new:
            arrivals.setdefault(change.new.resource_version, time.monotonic())

    async with cluster.history(Node, Pod) as history, cluster.mirror(Node, WORKLOAD_PODS) as seen:
        seen.on_change(Node, note_arrival)
        seen.on_change(WORKLOAD_PODS, note_arrival)
        began = time.monotonic()
        yield record
        happenings = await history.so_far()
    record.writes += _writes(happenings, arrivals, began)


def _writes(
    happenings: Iterable[Happening], arrivals: dict[str, float], now: float
) -> Iterator[Write]:
    for kind, event, obj in happenings:
        metadata = obj["metadata"]
        # Nodes and pods come on two streams, so a later write may arrive a moment earlier.
        now = max(now, arrivals.get(metadata["resourceVersion"], now))
        if kind == Node.kind:
            yield Write(now, NodeState(metadata["name"], bool(obj["spec"].get("unschedulable"))))
        elif metadata["namespace"] == WORKLOADS:
            yield Write(now, _pod_state(obj, is_gone=event == "DELETED"))


def _pod_state(pod: Manifest, *, is_gone: bool) -> PodState:
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    node = spec.get("nodeName", "")
    has_ended = is_gone or status["phase"] in ("Succeeded", "Failed")
    wanted = int(spec["containers"][0]["resources"]["limits"][NPU])
    reasons = {each.get("reason") for each in status.get("conditions", ())}
    return PodState(
        uid=metadata["uid"],
        node=node,
        labels=metadata["labels"],
        npus=wanted if node and not has_ended else 0,
        is_running=status["phase"] == "Running" and not has_ended,
        is_evicted="EvictionByEvictionAPI" in reasons,  # the server itself writes this one
    )
