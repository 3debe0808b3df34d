"""What stands between some pods and an empty node. Upgrades and maintenance both ask here."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from attrs import frozen

from ..kube import EMPTY
from ._naming import pod_names, some
from ._reasons import Reason, ReasonCode
from ._workloads import Budget, Workload

_LONGEST_CLAUSE = 600


class Block(Enum):
    """Why a pod may not be evicted at all."""

    EMPTY_DIR = "use emptyDir volumes"
    NO_CONTROLLER = "declare no controller"
    DAEMON_SET = "are DaemonSet-managed"
    MIRROR = "were not evictable"


class Refusal(NamedTuple):
    message: str
    final: bool = False
    """Asking again cannot help."""
    by_budget: bool = False


class Return(Refusal):
    """Our own refusal to evict a pod that replaces evicted ones on the same node."""


@frozen
class NodeDrain:
    """The pods that must leave a node, and what the Eviction API has answered so far. It is pure.

    Unless the drain is `blocked`, hand it to `Evictor.drain`.
    """

    pods: Sequence[Workload]
    budgets: Sequence[Budget] = ()
    refusals: Mapping[str, Refusal] = EMPTY
    """As `Evictor.refusals` has them."""
    unread: Sequence[Workload] = ()
    """Pods that must leave or not, depending on a ResourceClaim that cannot be read."""

    def blocked(
        self,
        force: tuple[str, bool],
        delete_empty_dir: tuple[str, bool],
        delete_memory: tuple[str, bool] | None = None,
    ) -> str:
        """Why no pod is to be evicted, if some may not be. Give each setting's path and value."""
        found = blocks(
            self.pods,
            force=force[1],
            delete_empty_dir=delete_empty_dir[1],
            delete_memory=bool(delete_memory and delete_memory[1]),
        )
        if delete_memory and all(p.empty_dirs_are_memory for p in found.get(Block.EMPTY_DIR, ())):
            delete_empty_dir = delete_memory  # the smaller permission is enough
        remedies = {
            Block.EMPTY_DIR: f"set {delete_empty_dir[0]}=true",
            Block.NO_CONTROLLER: f"set {force[0]}=true",
            Block.DAEMON_SET: "take the DaemonSet off this node",
            Block.MIRROR: "remove the static pod from this node",
        }
        return "; ".join(
            f"{len(pods)} pod(s) {block.value}: {pod_names(pods)} ({remedies[block]})"
            for block, pods in found.items()
        )

    @property
    def refused_for_good(self) -> list[Workload]:
        return [pod for pod in self.pods if (r := self.refusals.get(pod.uid)) and r.final]

    def holdouts(self, most: int = 3) -> Reason:
        """Why the pods are still there, naming the first few. Refused ones come first."""
        ordered = sorted(
            self.pods, key=lambda pod: (pod.uid not in self.refusals, pod.terminating, pod.key)
        )
        reasons = [_why_present(pod, self.budgets, self.refusals.get(pod.uid)) for pod in ordered]
        clauses = [f"{pod.key} has a ResourceClaim that cannot be read" for pod in self.unread]
        clauses += (each.text[:_LONGEST_CLAUSE] for each in reasons)
        codes = {ReasonCode.POD_REMAINS, *(each.code for each in reasons)}
        return Reason(next(filter(codes.__contains__, ReasonCode)), some(clauses, most, joint="; "))


def blocks(
    pods: Iterable[Workload], *, force: bool, delete_empty_dir: bool, delete_memory: bool = False
) -> dict[Block, list[Workload]]:
    """The pods that stop a drain before it begins. One that is on its way out does not."""
    found: dict[Block, list[Workload]] = {block: [] for block in Block}
    for pod in pods:
        if pod.terminating:
            continue
        may_lose_data = delete_empty_dir or (delete_memory and pod.empty_dirs_are_memory)
        if pod.is_daemon:
            found[Block.DAEMON_SET].append(pod)
        elif pod.has_empty_dir and not may_lose_data:
            found[Block.EMPTY_DIR].append(pod)
        elif pod.controller is None and not force:
            found[Block.NO_CONTROLLER].append(pod)
        elif pod.is_mirror:
            found[Block.MIRROR].append(pod)
    return {block: blocked for block, blocked in found.items() if blocked}


def why_present(pod: Workload, budgets: Iterable[Budget], refusal: Refusal | None) -> str:
    """What keeps a pod that is to be evicted on its node, naming the pod and its budget."""
    return _why_present(pod, budgets, refusal).text


def _why_present(pod: Workload, budgets: Iterable[Budget], refusal: Refusal | None) -> Reason:
    covering = [budget for budget in budgets if budget.covers(pod)]
    code, text = ReasonCode.POD_REMAINS, "is being evicted"
    if refusal:
        code, text = ReasonCode.EVICTION_REFUSED, f"was refused: {refusal.message}"
    if pod.terminating:
        code, text = ReasonCode.POD_REMAINS, "is still terminating"
    elif isinstance(refusal, Return):
        code, text = ReasonCode.POD_RETURNS, refusal.message
    elif covering and not (refusal and refusal.final):
        names = " and ".join(str(budget.key) for budget in covering[:2])
        if len(covering) > 1:
            code = ReasonCode.OVERLAPPING_BUDGETS
            text = f"is under more than one PodDisruptionBudget: {names}"
        elif refusal.by_budget if refusal else covering[0].allowed <= 0:
            code = ReasonCode.DISRUPTION_BUDGET
            text = f"is protected by PodDisruptionBudget {names}"
    return Reason(code, f"{pod.key} {text}")
