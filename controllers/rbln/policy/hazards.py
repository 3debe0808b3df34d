"""What a policy's release does that its user may not expect, and what the next one would do."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rbln_operator.kinds import DaemonSet
from rbln_operator.nodes import some

from .. import names
from ..api.policy import VM_PASSTHROUGH, PolicySpec
from ..driver.pools import PLATFORM, Platform
from ..releases import Dropped, Release
from .fleet import NpuNodes
from .labels import Layout

_NAMED = 3


class Driver(NamedTuple):
    """What an RBLNDriver gives to the nodes of one NPU family."""

    name: str
    family: str
    version: str

    @staticmethod
    def of(daemon_set: DaemonSet) -> "Driver | None":
        platform = Platform.parse(daemon_set.annotations.get(PLATFORM, ""))
        name, version = (
            daemon_set.labels.get(names.INSTANCE),
            daemon_set.annotations.get(names.VERSION),
        )
        return Driver(name, platform.family, version) if name and platform and version else None

    def __str__(self) -> str:
        return f"RBLNDriver {self.name} gives {self.version} to {self.family} nodes"


def present(
    spec: PolicySpec,
    layout: Layout,
    left_over: Iterable[Dropped],
    nodes: NpuNodes,
    drivers: Collection[Driver],
) -> Iterator[str]:
    release = layout.release
    yield from _of_fields(release, left_over)
    yield from _of_nodes(layout, nodes)
    if (asking := nodes.asking_for_functions).count and not layout.partitions:
        yield (
            f"the label {names.PARTITION} asks for virtual functions on {asking}, and nothing "
            "makes them without deviceConfigManager.enabled"
        )
    if nodes.changing.count and not layout.partitions:
        yield (
            f"a device config manager has left {nodes.changing} in mid-change; enable it again, or "
            f"uncordon them and remove the annotations {' and '.join(names.PARTITIONING)}"
        )
    if misplaced := [str(each) for each in sorted(drivers) if _is_for_another(each, release)]:
        yield f"{some(misplaced, _NAMED)}, but {_released(release)}"
    if spec.vfio_manager is None and (later := release.successor):
        yield (
            f"this policy is served as release {release.name}, though it has no vfioManager; if "
            f"its images are of {later.name}, add `deviceConfigManager: {{}}`"
        )


def of_move(
    spec: PolicySpec, to: Layout, nodes: NpuNodes, drivers: Collection[Driver]
) -> Iterator[str]:
    """`nodes` are as the layout `to` would have them."""
    release = to.release
    yield from _of_fields(release, release.left_over(spec))
    if vm_nodes := nodes.groups[VM_PASSTHROUGH].count:
        yield f"{vm_nodes} VM node(s) are served only with deviceConfigManager.enabled"
    yield from _of_nodes(to, nodes)
    known = {each.name for each in drivers}
    if known and (added := [name for name in release.built_in if name not in known]):
        yield (
            f"the chart adds the RBLNDrivers {' and '.join(added)}, which select every node of "
            "their family, unless they are null in driver.instances"
        )
    if names.FALLBACK in known and release.built_in:
        yield (
            f"the nodes of RBLNDriver {names.FALLBACK} go to the built-in ones, which replaces "
            "their drivers; to keep it in their place, set driver.deployDefault to true"
        )
    others = [d for d in sorted(drivers) if release.drivers.get(d.family, d.version) != d.version]
    if others:
        yield (
            f"{some(list(map(str, others)), _NAMED)}, but {_released(release)}, which the chart "
            "takes unless the values give a tag"
        )


def _of_fields(release: Release, used: Iterable[Dropped]) -> Iterator[str]:
    return (f"{each.path} has no effect in release {release.name}: {each.effect}" for each in used)


def _of_nodes(layout: Layout, nodes: NpuNodes) -> Iterator[str]:
    if nodes.with_unasked_functions.count and layout.partitions:
        yield (
            "the device config manager would remove the virtual functions of "
            f"{nodes.with_unasked_functions}, and is kept off until they have the label "
            f"{names.PARTITION}"
        )
    if nodes.misspelt.count:
        yield (
            f"no plugin can start on {nodes.misspelt} until the label {names.PARTITION} is one of "
            f"{', '.join(layout.release.partitions)}"
        )
    if nodes.awaiting_idle.count:
        verb = "get" if VM_PASSTHROUGH in layout.release.driver_workloads else "lose"
        yield (
            f"the VM nodes {nodes.awaiting_idle} {verb} the label {names.DEPLOY_DRIVER}, and with "
            "it a driver pod, each once no virtual machine runs there"
        )


def _is_for_another(driver: Driver, release: Release) -> bool:
    own = release.drivers.get(driver.family, driver.version)
    return driver.version != own and driver.version in release.drivers.values()


def _released(release: Release) -> str:
    versions = " and ".join(
        f"{version} for {family}" for family, version in release.drivers.items()
    )
    return f"the drivers of release {release.name} are {versions}"
