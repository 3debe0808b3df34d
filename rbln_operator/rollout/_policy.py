"""What an administrator allows a rollout to do. These classes are also the CRD's schema."""

import math
from typing import Annotated, Literal, TypeAlias

from attrs import frozen

from ..kinds import Node
from ..kube import Rule, Schema, Selector, SelectorError, is_label_key
from ._fleet.windows import Windows, problem_of

Count: TypeAlias = Annotated[int, Schema(minimum=0, maximum=2**31 - 1)]
NodeCount: TypeAlias = Annotated[
    int | str,
    Rule(
        "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",
        "must be a number from 0, or a percentage such as 10%",
    ),
]
"""A number of nodes, or a percentage of them."""


@frozen(kw_only=True)
class WaitForCompletion:
    """Jobs to wait for on a cordoned node, before anything is evicted."""

    pod_selector: str = ""
    """A label selector, such as `app=training`, for pods in any namespace. Empty: no wait."""
    timeout_seconds: Count = 0
    """After this long the upgrade goes on. 0: wait for ever."""


@frozen(kw_only=True)
class PodDeletion:
    """How the pods that use an accelerator are evicted. PodDisruptionBudgets always hold."""

    force: bool = False
    """Also evict pods that no controller would bring back."""
    delete_empty_dir_data: bool = False
    """Also evict pods with an emptyDir volume, whose data is then lost."""
    timeout_seconds: Count = 300
    """A node that is not empty after this long is skipped. 0: no limit."""
    pod_selector: str = ""
    """A label selector for further pods to evict: those that open a device without asking."""


_NO_WAIT, _DEFAULT_DELETION = WaitForCompletion(), PodDeletion()


@frozen(kw_only=True)
class Canary:
    """Nodes of each pool that try a new driver before the rest."""

    nodes: Annotated[int, Schema(minimum=1, maximum=100)] = 1
    """How many of each pool. One that is skipped is replaced by another."""
    soak_seconds: Count = 300
    """How long each must be back in service and healthy before the rest start."""


@frozen(kw_only=True)
class Drain:
    """How the pods that use no accelerator are evicted before a reboot. PodDisruptionBudgets
    always hold, and DaemonSet and static pods stay."""

    enable: bool = True
    """If off, an upgrade evicts only those that a budget covers. The rest go down with the node."""
    force: bool = False
    """Also evict pods that no controller would bring back."""
    delete_empty_dir: bool = False
    """Also evict pods with an emptyDir volume, whose data is then lost."""
    timeout_seconds: Count = 300
    """A node that is not drained after this long is skipped. 0: no limit."""


@frozen(kw_only=True)
class RebootPolicy:
    """When and how nodes are rebooted, if that is how their driver is loaded."""

    unattended_upgrade: bool = False
    """Reboot for a new driver without waiting for approval."""
    unattended_recovery: bool = False
    """Reboot for a driver that stays unhealthy without waiting for approval."""
    timeout_seconds: Count = 1200
    """A node that has no new boot ID after this long has failed. 0: no limit."""
    drain: Drain = Drain()


@frozen(kw_only=True, slots=False)
class Limits:
    """How many nodes are upgraded at once, when, and in what order."""

    auto_upgrade: bool = False
    """Replace outdated drivers. If off, a driver changes only when its pod is deleted."""
    max_parallel_upgrades: Count = 1
    """How many nodes may be upgrading or failed at once. 0: no limit."""
    max_unavailable: NodeCount | None = None
    """Start no node that would put more than this many out of service, also counting nodes that
    are NotReady or cordoned by anyone. A percentage is of the managed nodes, rounded up."""
    paused: bool = False
    """Start no further node. Those in flight finish."""
    canary: Canary | None = None
    on_failure: Literal["Continue", "Halt", "Rollback"] = "Continue"
    """At the first failed node or soak, `Halt` starts no more of that driver's nodes, and
    `Rollback` also returns them to the last good version."""
    windows: Windows = ()
    """Start nodes only inside one of these. Those in flight finish."""
    topology_key: Annotated[str, Schema(max_length=317)] = ""
    """A node label, such as `topology.kubernetes.io/zone`. Its values take turns."""

    @property
    def halts(self) -> bool:
        return self.on_failure != "Continue"

    @property
    def rolls_back(self) -> bool:
        return self.auto_upgrade and self.on_failure == "Rollback"

    def zone_of(self, node: Node) -> str:
        return node.labels.get(self.topology_key, "")

    def unavailable_limit(self, managed: int) -> int | None:
        if isinstance(self.max_unavailable, str):
            return math.ceil(int(self.max_unavailable.removesuffix("%")) * managed / 100)
        return self.max_unavailable

    @property
    def problem(self) -> str:
        """What is wrong that the API server could not tell. While anything is, no node starts."""
        if problem := problem_of(self.windows):
            return f"upgradePolicy.{problem}"
        if self.topology_key and not is_label_key(self.topology_key):
            return f"upgradePolicy.topologyKey {self.topology_key!r} is not a label's key"
        return ""


@frozen(kw_only=True, slots=False)
class Procedure:
    """How one node is emptied and given its new driver."""

    pod_restart_timeout_seconds: Count = 1800
    """A node whose new driver is not Ready after this long has failed. 0: no limit."""
    prevent_scale_down: bool = False
    """Keep the cluster autoscaler from removing a node while it is emptied for an upgrade."""
    wait_for_completion: WaitForCompletion | None = None
    pod_deletion: PodDeletion | None = None
    pre_pull_image: bool = False
    """Pull the new image before cordoning a node, and skip the node if that fails."""
    precheck_eviction: bool = False
    """Before cordoning a node, check that all its pods can be evicted, and skip it if not."""

    @property
    def waiting(self) -> WaitForCompletion:
        return self.wait_for_completion or _NO_WAIT

    @property
    def eviction(self) -> PodDeletion:
        return self.pod_deletion or _DEFAULT_DELETION

    @property
    def selector_problem(self) -> str:
        """With one of these, not even a node in flight can be emptied."""
        for field, text in (
            ("waitForCompletion", self.waiting.pod_selector),
            ("podDeletion", self.eviction.pod_selector),
        ):
            try:
                Selector.parse(text)
            except SelectorError as error:
                return f"upgradePolicy.{field}.podSelector is not a label selector: {error}"
        return ""


@frozen(kw_only=True)
class UpgradePolicy(Procedure, Limits):
    """How a new driver is rolled over the nodes."""

    @property
    def problem(self) -> str:
        """That of its limits, or of its procedure."""
        return super().problem or self.selector_problem

    def procedure_for(self, node: Node) -> Procedure:
        """Every node has the policy's own."""
        return self
