"""Which of our labels a node should have. These are pure functions of the node."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import TypeAlias

from rbln_operator.kinds import Node
from rbln_operator.kube import Manifest

from .. import names
from ..api.policy import CONTAINER, VM_PASSTHROUGH, WORKLOADS
from ..operands import ALL_WORKLOADS, OPERANDS, container_toolkit, family

Labels: TypeAlias = Mapping[str, str]


def _operands_of(workload: str) -> set[str]:
    return {names.DEPLOY + o.id for o in OPERANDS if o.workload in (workload, ALL_WORKLOADS)}


# Labels follow the workload, whichever operands are enabled.
_DEPLOYED = {
    CONTAINER: frozenset({names.DEPLOY_DRIVER, names.DEPLOY_SMD, *_operands_of(CONTAINER)}),
    VM_PASSTHROUGH: frozenset(_operands_of(VM_PASSTHROUGH)),
}
_DEPLOY_LABELS = _DEPLOYED[CONTAINER] | _DEPLOYED[VM_PASSTHROUGH] | {f"{names.DEPLOY}rbln-daemon"}
# What only a running NFD worker reports. Other labels of NFD's may come from third parties.
_FROM_NFD_WORKER = tuple(
    f"feature.node.kubernetes.io/{source}-" for source in ("cpu", "kernel", "pci", "system")
)
# NFD joins the fields that it is told to, of: class, vendor, device, subsystem vendor and device.
_PCI = r"feature\.node\.kubernetes\.io/pci-({})\.present"
_CARD = re.compile(_PCI.format(r"(1200_)?1eff(_[0-9a-f]{4}){0,3}"))
# A form without the vendor's field neither proves a card nor rules one out.
_ANY_DEVICE = "|".join(chain(*family.DEVICES.values()))
_PERHAPS_A_CARD = re.compile(_PCI.format(rf"1200|.*1eff.*|(1200_)?({_ANY_DEVICE})(_.*)?"))
_TOOLKIT = names.DEPLOY + container_toolkit.OPERAND.id


def shows_card(labels: Labels) -> bool:
    keys = chain(names.PCI_LABELS, filter(_CARD.fullmatch, labels))
    return any(labels.get(key) == "true" for key in keys)


def _had_card(labels: Labels) -> bool:
    # Feature discovery publishes `npu.present` through NFD, which may thus take it away too.
    if names.NPU_PRESENT in labels:
        return labels[names.NPU_PRESENT] == "true"
    return any(labels.get(key) in ("true", names.PAUSED) for key in _DEPLOY_LABELS)


def is_examined(labels: Labels) -> bool:
    return shows_card(labels) or _had_card(labels)


def has_card(labels: Labels) -> bool:
    """A card is lost only if NFD is reporting on the node, and not while NFD restarts."""
    if shows_card(labels):
        return True
    if not _had_card(labels):
        return False
    reported = [key for key in labels if key.startswith(_FROM_NFD_WORKER)]
    return not reported or any(
        labels[key] == "true" and _PERHAPS_A_CARD.fullmatch(key) for key in reported
    )


def workload_of(labels: Labels, default: str) -> str | None:
    """None for a node that has no card or is skipped."""
    if not has_card(labels) or labels.get(names.DEPLOY_SKIP) == "true":
        return None
    chosen = labels.get(names.WORKLOAD, default)
    if chosen in WORKLOADS:
        return chosen
    # A typing error must not cost a node its driver.
    return CONTAINER if names.DEPLOY_DRIVER in labels else default


def wanted(labels: Labels, default: str) -> frozenset[str]:
    """The deploy labels that the node should have, with whatever value."""
    workload = workload_of(labels, default)
    keys = _DEPLOYED[workload] if workload else frozenset()
    pre_installed = labels.get(names.DEPLOY_DRIVER) == names.PRE_INSTALLED
    return keys - {names.DEPLOY_SMD} if pre_installed else keys


def toolkit_runtime(node: Node, default: str) -> str | None:
    """The container runtime that the toolkit is to set up on the node, if it is to run there."""
    is_on = node.labels.get(_TOOLKIT, "true") in ("true", names.PAUSED)
    if is_on and node.container_runtime and _TOOLKIT in wanted(node.labels, default):
        return container_toolkit.runtime_named(node.container_runtime)
    return None


def paused(labels: Labels, default: str) -> list[str]:
    return [key for key in wanted(labels, default) if labels.get(key) == names.PAUSED]


def changes(labels: Labels, default: str) -> dict[str, str | None]:
    """The labels to set, or with None to remove. A deploy label's value is never replaced."""
    if not is_examined(labels):
        return {}
    keys, present = wanted(labels, default), "true" if has_card(labels) else "false"
    return {
        **({} if labels.get(names.NPU_PRESENT) == present else {names.NPU_PRESENT: present}),
        **{key: "true" for key in keys if key not in labels},
        **{key: None for key in _DEPLOY_LABELS - keys if key in labels},
    }


def _runtime_change(node: Node, default: str) -> dict[str, str | None]:
    runtime = container_toolkit.runtime_named(node.container_runtime)
    if _TOOLKIT not in wanted(node.labels, default):
        value = None
    elif not node.container_runtime:
        return {}  # a kubelet that does not say must not cost its node the toolkit
    else:
        value = None if runtime == container_toolkit.UNLABELLED else runtime
    return {} if node.labels.get(names.RUNTIME) == value else {names.RUNTIME: value}


def takes_away(labels: Labels, default: str) -> bool:
    return any(value != "true" for value in changes(labels, default).values())


def patch(
    node: Node, default: str, *, auto_upgrade: bool, discovered: bool = True
) -> Manifest | None:
    """The merge patch that brings a node's labels and its upgrade annotation into line.

    Unless a card is `discovered` on some node, NFD is in doubt, and no node loses a label.
    """
    if not is_examined(node.labels):
        return None
    is_held = not discovered and takes_away(node.labels, default)
    labels = {} if is_held else changes(node.labels, default) | _runtime_change(node, default)
    runs_our_driver = {**node.labels, **labels}.get(names.DEPLOY_DRIVER) == "true"
    enabled = "true" if auto_upgrade and runs_our_driver else None
    metadata = {"labels": labels} if labels else {}
    if node.annotations.get(names.UPGRADE_ENABLED) != enabled:
        metadata["annotations"] = {names.UPGRADE_ENABLED: enabled}
    return {"metadata": metadata} if metadata else None
