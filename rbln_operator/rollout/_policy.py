"""What an administrator allows a rollout to do. These classes are also the CRD's schema."""

import math
from typing import Annotated, TypeAlias

from attrs import frozen

from ..kube import Rule, Schema, Selector, SelectorError

Count: TypeAlias = Annotated[int, Schema(minimum=0, maximum=2**31 - 1)]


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


@frozen(kw_only=True)
class UpgradePolicy:
    """How a new driver is rolled over the nodes."""

    auto_upgrade: bool = False
    """Replace outdated drivers. If off, a driver changes only when its pod is deleted."""
    max_parallel_upgrades: Count = 1
    """How many nodes may be upgrading or failed at once. 0: no limit."""
    max_unavailable: Annotated[
        int | str | None,
        Rule(
            "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",
            "must be a number from 0, or a percentage such as 10%",
        ),
    ] = None
    """Start no node that would put more than this many out of service, also counting nodes that
    are NotReady or cordoned by anyone. A percentage is of the managed nodes, rounded up."""
    pod_restart_timeout_seconds: Count = 1800
    """A node whose new driver is not Ready after this long has failed. 0: no limit."""
    prevent_scale_down: bool = False
    """Keep the cluster autoscaler from removing a node while it is emptied for an upgrade."""
    wait_for_completion: WaitForCompletion | None = None
    pod_deletion: PodDeletion | None = None

    @property
    def waiting(self) -> WaitForCompletion:
        return self.wait_for_completion or WaitForCompletion()

    @property
    def eviction(self) -> PodDeletion:
        return self.pod_deletion or PodDeletion()

    def unavailable_limit(self, managed: int) -> int | None:
        if isinstance(self.max_unavailable, str):
            return math.ceil(int(self.max_unavailable.removesuffix("%")) * managed / 100)
        return self.max_unavailable

    @property
    def problem(self) -> str:
        """What is wrong that the API server could not tell; empty if nothing is."""
        for field, text in (
            ("waitForCompletion", self.waiting.pod_selector),
            ("podDeletion", self.eviction.pod_selector),
        ):
            try:
                Selector.parse(text)
            except SelectorError as error:
                return f"upgradePolicy.{field}.podSelector is not a label selector: {error}"
        return ""
