"""What a node shows of its NPUs' partitions. People ask for them by a label."""

from rbln_operator.kinds import Node

from . import names
from .releases import Release

WHOLE = "pf"


def is_misspelt(node: Node, release: Release) -> bool:
    wanted = node.labels.get(names.PARTITION, WHOLE)
    return bool(release.partitions) and wanted not in release.partitions


def asks_for_functions(node: Node) -> bool:
    return node.labels.get(names.PARTITION, "").startswith("vf")


def _functions(node: Node) -> list[str]:
    """How many the node advertises, of each resource that is a virtual function."""
    return [
        amount
        for name, amount in node.extended_resources.items()
        if name.startswith(names.RESOURCES) and ("npu-vf" in name or name.endswith("_VF"))
    ]


def is_changing(node: Node) -> bool:
    return any(map(node.annotations.get, names.PARTITIONING))


def needs_its_manager(node: Node) -> bool:
    has_functions = asks_for_functions(node) or any(each != "0" for each in _functions(node))
    return _has_manager(node) and (has_functions or is_changing(node))


def would_lose_functions(node: Node) -> bool:
    """Whether a device config manager that came to the node would remove its virtual functions.

    Their number does not count, as it falls to 0 while the plugin that advertises them restarts.
    """
    is_unasked = names.PARTITION not in node.labels and names.DEPLOY_PARTITIONER not in node.labels
    return is_unasked and bool(_functions(node))


def _has_manager(node: Node) -> bool:
    """Without a device config manager, nobody would clear what an earlier one has left."""
    return node.labels.get(names.DEPLOY_PARTITIONER) in ("true", names.PAUSED)


def unsettled(node: Node) -> str:
    if _has_manager(node) and (note := next(filter(node.annotations.get, names.PARTITIONING), "")):
        return f"the device config manager to finish a change of partition (see {note})"
    return ""


def unprepared(node: Node, release: Release) -> str:
    """What keeps the node's plugins from serving its NPUs, whatever its driver."""
    if is_misspelt(node, release):
        return f"the label {names.PARTITION} to be one of {', '.join(release.partitions)}"
    if _has_manager(node) and node.extended_conditions.get(names.PARTITION_READY) != "True":
        return f"the device config manager to set the condition {names.PARTITION_READY} to True"
    return ""
