"""Which of our labels a node should have. These are pure functions of the node."""

import re
from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeAlias

from rbln_operator.kinds import Node
from rbln_operator.kube import Manifest
from rbln_operator.nodes import Workload

from .. import names, partitions
from ..api.policy import CONTAINER, VM_PASSTHROUGH, WORKLOADS, PolicySpec
from ..operands import ALL_WORKLOADS, container_toolkit, family
from ..releases import RELEASES, Release

Labels: TypeAlias = Mapping[str, str]

_OF_DRIVER = frozenset({names.DEPLOY_DRIVER, names.DEPLOY_SMD})


class Layout(NamedTuple):
    """All that the labels take from a policy."""

    release: Release
    default: str
    """The workload of the nodes that name none."""
    partitions: bool = False
    """Whether the release's partitioner is enabled."""

    @staticmethod
    def of(release: Release, spec: PolicySpec) -> "Layout":
        is_on = release.partitioner is not None and release.partitioner.enabled(spec)
        return Layout(release, spec.workload_type, is_on)

    def __str__(self) -> str:
        return f"{self.release.name}/{self.default}/{self.partitions}"

    def serves(self, workload: str | None) -> bool:
        return workload != VM_PASSTHROUGH or self.partitions or self.release.partitioner is None


LAYOUTS = tuple(
    Layout(release, default, is_on)
    for release in RELEASES
    for default in WORKLOADS
    for is_on in ((False, True) if release.partitioner else (False,))
)


@cache
def _deployed(layout: Layout, workload: str) -> frozenset[str]:
    """Labels follow the workload, whichever operands are enabled. The partitioner's does not."""
    release = layout.release
    ids = (
        each.id
        for each in release.operands
        if each.workload in (workload, ALL_WORKLOADS)
        if layout.partitions or each is not release.partitioner
    )
    of_driver = _OF_DRIVER if workload in release.driver_workloads else ()
    return frozenset({*of_driver, *(names.DEPLOY + each for each in ids)})


# Only older releases of the vendor's set `rbln-daemon`. It is listed so that it is removed.
DEPLOY_LABELS = frozenset({f"{names.DEPLOY}rbln-daemon"}).union(
    *(_deployed(layout, workload) for layout in LAYOUTS for workload in WORKLOADS)
)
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
    return any(labels.get(key) in ("true", names.PAUSED) for key in DEPLOY_LABELS)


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


def workload_of(labels: Labels, layout: Layout) -> str | None:
    """None for a node that has no card or is skipped."""
    if not has_card(labels) or labels.get(names.DEPLOY_SKIP) == "true":
        return None
    chosen = labels.get(names.WORKLOAD, layout.default)
    if chosen in WORKLOADS:
        return chosen
    # A typing error must cost a node neither its virtual machines nor its driver.
    if names.DEPLOY_SANDBOX in labels and VM_PASSTHROUGH in layout.release.driver_workloads:
        return VM_PASSTHROUGH
    return CONTAINER if names.DEPLOY_DRIVER in labels else layout.default


def wanted(labels: Labels, layout: Layout) -> frozenset[str]:
    """The deploy labels that the node should have, with whatever value."""
    workload = workload_of(labels, layout)
    keys = _deployed(layout, workload) if workload else frozenset()
    if not layout.serves(workload):  # such a node stays as it is, whatever it was set up for
        keys = (keys | _deployed(layout, CONTAINER)).intersection(labels)
    pre_installed = labels.get(names.DEPLOY_DRIVER) == names.PRE_INSTALLED
    return keys - {names.DEPLOY_SMD} if pre_installed else keys


def toolkit_runtime(node: Node, layout: Layout) -> str | None:
    """The container runtime that the toolkit is to set up on the node, if it is to run there."""
    is_on = node.labels.get(_TOOLKIT, "true") in ("true", names.PAUSED)
    if is_on and node.container_runtime and _TOOLKIT in wanted(node.labels, layout):
        return container_toolkit.runtime_named(node.container_runtime)
    return None


def paused(labels: Labels, layout: Layout) -> list[str]:
    return [key for key in wanted(labels, layout) if labels.get(key) == names.PAUSED]


def may_use_an_npu(pod: Workload) -> bool:
    return bool(pod.claims) or any(name.startswith(names.RESOURCES) for name in pod.resources)


def awaits_idle(labels: Labels, layout: Layout) -> bool:
    """Whether a node that may run virtual machines is to gain or lose its driver.

    What a driver manager does to them is not known, so that waits until none runs there.
    """
    if names.DEPLOY_SANDBOX not in labels or workload_of(labels, layout) != VM_PASSTHROUGH:
        return False
    return (names.DEPLOY_DRIVER in labels) != (names.DEPLOY_DRIVER in wanted(labels, layout))


def changes(node: Node, layout: Layout, *, in_use: bool = False) -> dict[str, str | None]:
    """The labels to set, or with None to remove. A deploy label's value is never replaced."""
    if not is_examined(labels := node.labels):
        return {}
    keys, present = wanted(labels, layout), "true" if has_card(labels) else "false"
    if partitions.would_lose_functions(node):
        keys -= {names.DEPLOY_PARTITIONER}
    if in_use and awaits_idle(labels, layout):
        keys = (keys - _OF_DRIVER) | _OF_DRIVER.intersection(labels)
    return {
        **({} if labels.get(names.NPU_PRESENT) == present else {names.NPU_PRESENT: present}),
        **{key: "true" for key in keys if key not in labels},
        **{key: None for key in DEPLOY_LABELS - keys if key in labels},
    }


def _runtime_change(node: Node, layout: Layout) -> dict[str, str | None]:
    runtime = container_toolkit.runtime_named(node.container_runtime)
    if _TOOLKIT not in wanted(node.labels, layout):
        value = None
    elif not node.container_runtime:
        return {}  # a kubelet that does not say must not cost its node the toolkit
    else:
        value = None if runtime == container_toolkit.UNLABELLED else runtime
    return {} if node.labels.get(names.RUNTIME) == value else {names.RUNTIME: value}


def takes_away(node: Node, layout: Layout) -> bool:
    return any(value != "true" for value in changes(node, layout).values())


def patch(
    node: Node, layout: Layout, *, auto_upgrade: bool, discovered: bool = True, in_use: bool = False
) -> Manifest | None:
    """The merge patch that brings a node's labels and its upgrade annotation into line.

    Unless a card is `discovered` on some node, NFD is in doubt, and no node loses a label.
    """
    if not is_examined(node.labels):
        return None
    is_held = not discovered and takes_away(node, layout)
    labels = {} if is_held else changes(node, layout, in_use=in_use) | _runtime_change(node, layout)
    runs_our_driver = {**node.labels, **labels}.get(names.DEPLOY_DRIVER) == "true"
    enabled = "true" if auto_upgrade and runs_our_driver else None
    metadata = {"labels": labels} if labels else {}
    if node.annotations.get(names.UPGRADE_ENABLED) != enabled:
        metadata["annotations"] = {names.UPGRADE_ENABLED: enabled}
    return {"metadata": metadata} if metadata else None
