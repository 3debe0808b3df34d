"""The labels, annotations and resource keys of Ascend nodes."""

from attrs import evolve

from rbln_operator.rollout import Keys, RebootKeys

NPU_PRESENT = "openfuyao.com/npu.present"
"""Its value is empty, so only its presence counts."""
RUNS_DRIVER = "npu.openfuyao.com/driver.deploy"
"""Keeps the driver's pod on a node. It outlasts the node's selection while a job runs there."""
HAMI_KEY, HAMI_VALUE = "ascend", "on"
RESOURCE_PREFIXES = ("huawei.com/Ascend", "huawei.com/npu", "huawei.com/vnpu-")

REBOOT = RebootKeys.in_domain("npu.openfuyao.com")
KEYS = evolve(
    Keys.with_prefix("npu.openfuyao.com/driver-upgrade"),
    holder="ascend-upgrade",
    done="npu.openfuyao.com/driver-upgrade-done",
    reboot=REBOOT,
)
WARNER = "ignored-ascend-settings"
