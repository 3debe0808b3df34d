"""Upgrades and recovery: the library's engine, told what is particular to Ascend NPUs."""

from attrs import evolve

from rbln_operator import Key, View
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.nodes import Devices, Workload, near_miss_warner
from rbln_operator.rollout import (
    Accelerator,
    RebootPolicy,
    Settings,
    UpgradePolicy,
    upgrade_controller,
)
from rbln_operator.runtime import Cache, KeyedController

from .api import NAME, NPUClusterPolicy
from .names import KEYS, NPU_PRESENT, REBOOT, RESOURCE_PREFIXES, WARNER
from .operands import DRIVER

_DEVICES = Devices(resource_prefixes=RESOURCE_PREFIXES, drivers=("npu.huawei.com",))


def controllers(namespace: str, own_pod: str) -> list[KeyedController]:
    return [
        upgrade_controller(Ascend(namespace, own_pod), name="ascend-upgrade"),
        near_miss_warner(WARNER, labels=[KEYS.skip], annotations=[REBOOT.approval, KEYS.requested]),
    ]


class Ascend(Accelerator):
    keys = KEYS
    driver_labels = f"app={DRIVER.labels['app']}"
    resource_prefixes = RESOURCE_PREFIXES
    reports_on = View(NPUClusterPolicy)

    def __init__(self, namespace: str, own_pod: str = "") -> None:
        self.daemon_sets = View(DaemonSet, namespace=namespace)
        self._own_pod = Key(namespace, own_pod)

    def settings(self, cache: Cache) -> Settings | None:
        if (policy := cache.get(NPUClusterPolicy, NAME)) is None:
            return (
                None if cache.unreadable(NPUClusterPolicy) else Settings(UpgradePolicy(), _DEVICES)
            )
        driver, given = policy.spec.driver, policy.spec.driver.upgrade_policy
        deletion, drain = given.pod_deletion, given.drain_spec
        may_lose_data = deletion.delete_empty_dir_data or drain.delete_empty_dir
        upgrades = UpgradePolicy(
            auto_upgrade=driver.managed,  # Ascend's `autoUpgrade` only opens the reboot's gate
            max_parallel_upgrades=given.max_parallel_upgrades,
            max_unavailable=given.max_unavailable,
            wait_for_completion=given.wait_for_completion,
            pod_deletion=evolve(deletion, delete_empty_dir_data=may_lose_data),
        )
        reboots = RebootPolicy(
            unattended_upgrade=given.auto_upgrade,
            unattended_recovery=driver.recovery_policy.auto_recover,
            timeout_seconds=given.reboot_timeout_second,
            drain=drain,
        )
        return Settings(upgrades, _DEVICES, reboots)

    def manages(self, node: Node) -> bool:
        return NPU_PRESENT in node.labels

    def is_own(self, pod: Workload) -> bool:
        """Evicted from the only node, the operator could not come back to uncordon it."""
        return pod.key == self._own_pod
