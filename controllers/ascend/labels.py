"""Labels each node from what Node Feature Discovery has found on it. The key is the node."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

from rbln_operator import Context, Controller, Index, Key, Watch
from rbln_operator.kinds import Node
from rbln_operator.nodes import WORKLOADS, Edit, Workload, live_workloads
from rbln_operator.rollout import Verdicts
from rbln_operator.runtime import Cache, Right, changed

from .api import NAME, NPUClusterPolicy, Spec
from .names import KEYS, NPU_PRESENT, RESOURCE_PREFIXES, RUNS_DRIVER
from .operands import DRIVER, RUNTIME, selects

_NFD = "feature.node.kubernetes.io/"
_CHIPS = {"d100": "310", "d500": "310P", "d801": "910", "d802": "910", "d803": "910", "d806": "A5"}
_ANY_CHIP = "|".join(_CHIPS)
# NFD joins the fields that it is told to, of: class, vendor, device, subsystem vendor and device.
_PCI = r"feature\.node\.kubernetes\.io/pci-(?:{})\.present"
_CHIP = re.compile(_PCI.format(rf"(?:1200_)?19e5_({_ANY_CHIP})(?:_[0-9a-f]{{4}}){{0,2}}"))
# A form that lacks the vendor or the device neither proves an NPU nor rules one out: a Kunpeng
# processor has accelerators of the same class and vendor.
_OTHER_FORM = re.compile(
    _PCI.format(rf"1200|19e5(_.*)?|1200_19e5(_19e5|_\w+_\w+)?|(1200_)?({_ANY_CHIP})(_.*)?")
)
_ARCHITECTURES = {"arm64": "huawei-arm", "amd64": "huawei-x86"}
# Other vendors use some of these keys too, so only values that begin so are ours to remove.
_OURS = {
    NPU_PRESENT: "",
    "masterselector": "dls-master-node",
    "workerselector": "dls-worker-node",
    "accelerator": "huawei-Ascend",
    "host-arch": "huawei-",
}


def controller(namespace: str) -> Controller:
    verdicts = Verdicts(KEYS, namespace)
    return Controller(
        Node,
        partial(_reconcile, verdicts),
        name="ascend-labels",
        when=changed(lambda node: (node.labels, KEYS.holds_slot(node))),
        watches=[
            Watch(NPUClusterPolicy, _all_nodes, when=changed(_selection)),
            Watch(WORKLOADS, _node_of_user, when=lambda c: c.new is None, at_start=False),
            verdicts.watch(_all_nodes),
        ],
        rights=[Right(Node, "patch")],
        workers=8,
    )


def wanted(labels: Mapping[str, str]) -> dict[str, str | None]:
    """Until discovery has looked at a node's devices, labels are added and never changed."""
    devices = {pci[1] for pci in map(_CHIP.fullmatch, labels) if pci and labels[pci[0]] == "true"}
    chip = _CHIPS[min(devices)] if devices else None
    is_discovered = chip or (
        any(key.startswith(_NFD) for key in labels) and not any(map(_OTHER_FORM.fullmatch, labels))
    )
    has_npu = bool(chip) if is_discovered else NPU_PRESENT in labels
    is_master = "node-role.kubernetes.io/control-plane" in labels
    values = {
        NPU_PRESENT: "" if has_npu else None,
        "masterselector": "dls-master-node" if is_master else None,
        "workerselector": "dls-worker-node" if has_npu or not is_master else None,
        "accelerator": chip and f"huawei-Ascend{chip}",
        "host-arch": _ARCHITECTURES.get(labels.get("kubernetes.io/arch", "")) if has_npu else None,
    }
    present: dict[str, str | None] = {k: v for k, v in values.items() if v is not None}
    if is_discovered:
        ours = (k for k, start in _OURS.items() if k in labels and labels[k].startswith(start))
        return dict.fromkeys(ours) | present
    return {key: value for key, value in present.items() if key not in labels}


def _if_unlabelled(node: Node) -> list[str]:
    is_due = NPU_PRESENT not in node.labels and wanted(node.labels).get(NPU_PRESENT) is not None
    return ["yes"] if is_due else []


UNLABELLED = Index(Node, _if_unlabelled)
"""The nodes on which an NPU has been discovered, and that do not say so yet."""


async def _reconcile(verdicts: Verdicts, node: Node, ctx: Context) -> None:
    if (policy := ctx.cache.get(NPUClusterPolicy, NAME)) is None:
        is_going = RUNS_DRIVER in node.labels and not ctx.cache.unreadable(NPUClusterPolicy)
        # An orphaned DaemonSet would take its pod from under a job.
        if is_going and not await _is_in_use(node, ctx):
            await Edit(labels={RUNS_DRIVER: None}).write(ctx.client, node)
        return
    labels = wanted(node.labels)
    is_selected = selects(policy.spec, Edit(labels=labels).applied_to(node).labels)
    if (
        is_selected
        and NPU_PRESENT not in node.labels
        and (failure := verdicts.against(ctx.cache, NAME))
    ):
        why = f"The node gets no driver until a retry or a new version, since {failure.node} failed"
        ctx.events.warning(node, "DriverHalted", why)
        return
    labels[RUNS_DRIVER] = "true" if is_selected else None
    # The driver's pod would go with either label.
    going = [
        k for k in (NPU_PRESENT, RUNS_DRIVER) if k in node.labels and labels.get(k, "") is None
    ]
    if going and await _is_in_use(node, ctx):
        labels = {key: value for key, value in labels.items() if key not in going}
    if (edit := Edit(labels=labels)).changes(node):
        await edit.write(ctx.client, node)
        ctx.log.info("Labelled a node", node=node.name, labels=labels)
        if NPU_PRESENT not in node.labels and labels.get(NPU_PRESENT) is not None:
            _warn_of_another_runtime(node, policy.spec, ctx)


def _warn_of_another_runtime(node: Node, spec: Spec, ctx: Context) -> None:
    is_served = (
        spec.oci_runtime.managed and RUNTIME.node_selector(spec).items() <= node.labels.items()
    )
    if is_served and node.container_runtime.partition(":")[0] not in ("", "containerd"):
        ctx.events.warning(
            node,
            "UnsupportedRuntime",
            f"The node runs {node.container_runtime}, and {RUNTIME.name} sets up only containerd. "
            "Set up the node's runtime yourself, and leave it out by spec.ociRuntime.nodeSelector",
        )


async def _is_in_use(node: Node, ctx: Context) -> bool:
    return KEYS.holds_slot(node) or any(map(_uses_npu, await live_workloads(ctx, node.name)))


def _uses_npu(pod: Workload) -> bool:
    """Any claim counts: whose device it is for is not worth finding out here."""
    return bool(pod.claims) or any(name.startswith(RESOURCE_PREFIXES) for name in pod.resources)


def _selection(policy: NPUClusterPolicy) -> object:
    return policy.uid, policy.spec.driver.managed, DRIVER.node_selector(policy.spec)


def _all_nodes(_: object, cache: Cache) -> Iterable[Key]:
    return (node.key for node in cache.all(Node))


def _node_of_user(pod: Workload, _: Cache) -> Iterable[Key]:
    return [Key("", pod.node)] if _uses_npu(pod) else []
