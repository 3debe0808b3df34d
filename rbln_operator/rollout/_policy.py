"""What an administrator allows a rollout to do. These classes are also the CRD's schema."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, TypeAlias

from attrs import evolve, frozen

from ..kinds import Node, Toleration
from ..kube import EMPTY, Rule, Schema, Selector, SelectorError, is_label_key, is_label_value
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
_KEY_LENGTH = Schema(max_length=317)
_LabelKey: TypeAlias = Annotated[str, _KEY_LENGTH]
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_RingName: TypeAlias = Annotated[str, Schema(pattern=f"^{_DNS_LABEL}$", max_length=63)]
_MOST_RINGS = 32
_TAINT_KEY = rf"^(({_DNS_LABEL}[.])*{_DNS_LABEL}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?$"
StartupTaint: TypeAlias = Annotated[
    str,
    _KEY_LENGTH,
    Rule(
        f"self == '' || self.matches('{_TAINT_KEY}')",
        "must be only the key of a taint, such as example.com/not-validated",
    ),
    Rule(
        "!self.startsWith('node.kubernetes.io/') && !self.startsWith('node-role.kubernetes.io/')"
        " && !self.startsWith('node.cloudprovider.kubernetes.io/')",
        "must be a key of your own; Kubernetes' own taints are not the operator's to remove",
    ),
]
"""For a field that sets `Accelerator.startup_taint`."""


def startup_tolerations(key: str) -> tuple[Toleration, ...]:
    """What a pod needs to run on a node that has this startup taint. Empty without a key."""
    return (Toleration(key=key, operator="Exists"),) if key else ()


@frozen(kw_only=True)
class WaitForCompletion:
    """Jobs to wait for, before anything is evicted."""

    pod_selector: str = ""
    """A label selector, such as `app=training`, for pods in any namespace. Empty: no wait."""
    timeout_seconds: Count = 0
    """After this long the upgrade goes on. 0: wait for ever."""
    mode: Literal["Cordon", "Defer"] = "Cordon"
    """`Cordon` waits on the cordoned node. With `Defer` the node waits in the queue, schedulable
    and without a slot, and the timeout counts its time there."""

    @property
    def defers(self) -> bool:
        return self.mode == "Defer" and bool(self.pod_selector.strip())


@frozen(kw_only=True)
class PodDeletion:
    """How the pods that use an accelerator are evicted. PodDisruptionBudgets always hold."""

    force: bool = False
    """Also evict pods that no controller would bring back."""
    delete_empty_dir_data: bool = False
    """Also evict pods with an emptyDir volume, whose data is then lost."""
    delete_memory_empty_dir_data: bool = False
    """Also evict pods whose emptyDir volumes are all of the medium Memory, such as `/dev/shm`."""
    timeout_seconds: Count = 300
    """A node that is not empty after this long is skipped. 0: no limit."""
    pod_selector: str = ""
    """A label selector for further pods to evict: those that open a device without asking."""


_NO_WAIT, _DEFAULT_DELETION = WaitForCompletion(), PodDeletion()


@frozen(kw_only=True)
class Acceptance:
    """Your own test of a new driver. It runs after validation, while the node is still cordoned."""

    pod_template: Annotated[
        str, Schema(pattern=rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$", max_length=253)
    ]
    """The name of a PodTemplate in the operator's namespace. Its pod passes by exiting with 0."""
    timeout_seconds: Count = 900
    """A node whose pod has not passed after this long has failed. 0: no limit."""


@frozen(kw_only=True)
class Ring:
    """Nodes that are upgraded as one stage, under rules of their own."""

    name: _RingName
    """Such as `staging`."""
    node_selector: Mapping[str, str] = EMPTY
    """Labels that its nodes have. A node is in the first ring that selects it."""
    after: Annotated[tuple[_RingName, ...], Schema(max_items=_MOST_RINGS)] = ()
    """Earlier rings that must have finished. Left out: the ring starts at once."""
    soak_seconds: Count = 0
    """The ring has finished once its nodes have run the revision in good health for this long."""
    approval: bool = False
    """Start no node on a new revision before that is approved for this ring."""
    max_parallel_upgrades: Count = 0
    """For the ring's nodes, besides the policy's own. 0: no further limit."""
    # The server cannot bound the cost of `NodeCount`'s rule inside a list.
    max_unavailable: (
        Annotated[int | str, Schema(minimum=0, pattern="^(100|[1-9]?[0-9])%$")] | None
    ) = None
    """For the ring's nodes, besides the policy's own. A percentage is of the ring."""
    windows: Windows = ()
    """Start the ring's nodes only while one of these is open, and one of the policy's too."""
    paused: bool = False
    """Start no further node of the ring."""
    wait_for_completion: WaitForCompletion | None = None
    """Replaces the policy's whole block."""
    pod_deletion: PodDeletion | None = None
    """Replaces the policy's whole block."""
    pod_restart_timeout_seconds: Count | None = None
    """Replaces the policy's."""
    acceptance: Acceptance | None = None
    """Replaces the policy's whole block."""

    def _problems(self, earlier: set[str]) -> Iterator[str]:
        if self.name in earlier:
            yield "name is also that of an earlier ring"
        for name in (name for name in self.after if name not in earlier):
            yield f"after names {name!r}, which is no earlier ring"
        for key, value in self.node_selector.items():
            if not (is_label_key(key) and is_label_value(value)):
                yield f"nodeSelector has {key!r}: {value!r}, which is not a label"
        yield problem_of(self.windows)
        yield _selector_problem(self.wait_for_completion, self.pod_deletion)


_PLACES = list(range(_MOST_RINGS))
_Rings: TypeAlias = Annotated[
    tuple[Ring, ...],
    Schema(max_items=_MOST_RINGS),
    Rule("self.all(a, self.exists_one(b, a.name == b.name))", "two rings have the same name"),
    Rule(
        f"{_PLACES}.all(i, i >= size(self) || !has(self[i].after) || "
        f"self[i].after.all(name, {_PLACES}.exists(j, j < i && self[j].name == name)))",
        "a ring's `after` may name only rings that stand before it in the list",
    ),
]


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
    topology_key: _LabelKey = ""
    """A node label, such as `topology.kubernetes.io/zone`. Its values take turns."""
    rings: _Rings = ()
    """Stages of the rollout. Nodes that are in none go after all of them."""
    gang_labels: Annotated[tuple[_LabelKey, ...], Schema(max_items=16)] = ()
    """Pod labels, such as `jobset.sigs.k8s.io/jobset-name`. Accelerator pods of one namespace that
    have the same value for one of them are one job, whose nodes are upgraded together."""
    steer_workloads: bool = False
    """Give queued nodes a PreferNoSchedule taint, so that evicted pods land on upgraded ones."""

    @property
    def halts(self) -> bool:
        return self.on_failure != "Continue"

    @property
    def rolls_back(self) -> bool:
        return self.auto_upgrade and self.on_failure == "Rollback"

    def zone_of(self, node: Node) -> str:
        return node.labels.get(self.topology_key, "")

    def ring_of(self, node: Node) -> Ring | None:
        labels = node.labels.items()
        return next((ring for ring in self.rings if ring.node_selector.items() <= labels), None)

    def unavailable_limit(self, managed: int) -> int | None:
        return nodes_in(self.max_unavailable, managed)

    @property
    def problem(self) -> str:
        """What is wrong that the API server could not tell. While anything is, no node starts."""
        if problem := problem_of(self.windows):
            return f"upgradePolicy.{problem}"
        if self.topology_key and not is_label_key(self.topology_key):
            return f"upgradePolicy.topologyKey {self.topology_key!r} is not a label's key"
        for key in (key for key in self.gang_labels if not is_label_key(key)):
            return f"upgradePolicy.gangLabels has {key!r}, which is not a label's key"
        earlier: set[str] = set()
        for index, ring in enumerate(self.rings):
            for problem in filter(None, ring._problems(earlier)):
                return f"upgradePolicy.rings[{index}].{problem}"
            earlier.add(ring.name)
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
    acceptance: Acceptance | None = None

    @property
    def waiting(self) -> WaitForCompletion:
        return self.wait_for_completion or _NO_WAIT

    @property
    def eviction(self) -> PodDeletion:
        return self.pod_deletion or _DEFAULT_DELETION

    @property
    def selector_problem(self) -> str:
        """With one of these, not even a node in flight can be emptied."""
        problem = _selector_problem(self.wait_for_completion, self.pod_deletion)
        return problem and f"upgradePolicy.{problem}"


@frozen(kw_only=True)
class UpgradePolicy(Procedure, Limits):
    """How a new driver is rolled over the nodes."""

    @property
    def problem(self) -> str:
        """That of its limits, or of its procedure."""
        return super().problem or self.selector_problem

    @property
    def _scopes(self) -> tuple["UpgradePolicy | Ring", ...]:
        return self, *self.rings

    def procedure_for(self, node: Node) -> Procedure:
        """The policy's own, with what the node's ring replaces."""
        if (ring := self.ring_of(node)) is None:
            return self
        given = {name: value for name in _REPLACED if (value := getattr(ring, name)) is not None}
        return evolve(self, **given) if given else self


_REPLACED = ("wait_for_completion", "pod_deletion", "pod_restart_timeout_seconds", "acceptance")


def nodes_in(count: int | str | None, total: int) -> int | None:
    """A percentage is rounded up."""
    if isinstance(count, str):
        return math.ceil(int(count.removesuffix("%")) * total / 100)
    return count


def _selector_problem(waiting: WaitForCompletion | None, eviction: PodDeletion | None) -> str:
    for field, block in (("waitForCompletion", waiting), ("podDeletion", eviction)):
        try:
            Selector.parse(block.pod_selector if block else "")
        except SelectorError as error:
            return f"{field}.podSelector is not a label selector: {error}"
    return ""
