"""The releases of the vendor's operator, each as one table. No other module asks which it is.

Pods must match their images: the validator's program of one release cannot run the other's checks.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from attrs import evolve, frozen

from rbln_operator.kube import DecodeError, decode, encode

from .api.components import Validator
from .api.policy import CONTAINER, VM_PASSTHROUGH, WORKLOADS, PolicySpec
from .operands import (
    Operand,
    container_toolkit,
    device_config_manager,
    device_plugin,
    dra_plugin,
    feature_discovery,
    gates,
    metrics_exporter,
    sandbox_plugin,
    validator,
    vfio_manager,
)

_VERSION = re.compile(r"v?([0-9]{1,2})\.([0-9]{1,3})(?![0-9a-z])", re.IGNORECASE)


class Dropped(NamedTuple):
    """A field of an earlier release's spec that has no effect any more."""

    path: str
    is_used: Callable[[PolicySpec], object]
    effect: str


@frozen(kw_only=True, eq=False)
class Release:
    version: tuple[int, int]
    is_marked: Callable[[PolicySpec], bool] = lambda _: False
    """Whether a spec has what no earlier release has."""
    operands: tuple[Operand, ...]
    """In the order in which they are applied and reported."""
    dropped: tuple[Dropped, ...] = ()
    driver_workloads: tuple[str, ...]
    """The workloads whose nodes get a driver and RSMD."""
    partitioner: Operand | None = None
    """Runs on every node while it is enabled, and no VM node is served without it."""
    partitions: tuple[str, ...] = ()
    """The values of the partition label. Any other keeps a node's gates shut."""
    evicted_classes: tuple[dra_plugin.DeviceClass, ...]
    spared_classes: tuple[dra_plugin.DeviceClass, ...] = ()
    """A rollout evicts the pods that claim a device of the first, and not of the second."""
    rsmd_finds_its_driver: bool = False
    """RSMD waits with the validator's program, and not only for a file."""
    drivers: Mapping[str, str]
    """By NPU family, the driver that the vendor released with it."""
    built_in: tuple[str, ...] = ()
    """The RBLNDrivers that the chart renders unasked, each for all nodes of a family."""

    @property
    def name(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def validator_tag(self) -> str:
        return f"v{self.name}.0"

    @property
    def successor(self) -> "Release | None":
        return next((each for each in RELEASES if each.version > self.version), None)

    def namesakes(self, operand: Operand) -> Iterator[Operand]:
        """The operand as each other release has it."""
        return (each for each in self._foreign if each.name == operand.name)

    @property
    def retired(self) -> list[Operand]:
        """The operands that only other releases have."""
        own = {each.id for each in self.operands}
        return [each for each in self._foreign if each.id not in own]

    @property
    def _foreign(self) -> list[Operand]:
        return [each for other in RELEASES if other is not self for each in other.operands]

    def left_over(self, spec: PolicySpec) -> tuple[Dropped, ...]:
        """What the spec uses, though the release has dropped it."""
        return tuple(each for each in self.dropped if each.is_used(spec))

    def reading_of(self, spec: PolicySpec) -> PolicySpec:
        """Without the fields that the release has dropped, and with its own validator."""
        if self.dropped:
            fields = encode(spec)
            for each in self.dropped:
                block, _, name = each.path.rpartition(".")
                (fields.get(block, {}) if block else fields).pop(name, None)
            spec = decode(fields, PolicySpec)
        return evolve(spec, validator=spec.validator or Validator(version=self.validator_tag))


V0_6 = Release(
    version=(0, 6),
    operands=(
        vfio_manager.OPERAND,
        feature_discovery.OPERAND,
        metrics_exporter.OPERAND,
        device_plugin.OPERAND,
        dra_plugin.offering(dra_plugin.WHOLE_NPU, dra_plugin.ANY_PASSTHROUGH),
        sandbox_plugin.OPERAND,
        container_toolkit.OPERAND,
        validator.OPERAND,
    ),
    driver_workloads=(CONTAINER,),
    evicted_classes=(dra_plugin.WHOLE_NPU,),
    spared_classes=(dra_plugin.ANY_PASSTHROUGH,),
    drivers={"atom": "3.4.1", "rebel100": "3.5.1"},
)

_SIX_CLASSES = (
    dra_plugin.WHOLE_NPU,
    dra_plugin.WHOLE_PASSTHROUGH,
    *dra_plugin.classes_of_partition("vf1"),
    *dra_plugin.classes_of_partition("vf4"),
)
V0_7 = Release(
    version=(0, 7),
    is_marked=lambda spec: spec.device_config_manager is not None,
    operands=(
        gates.gated(feature_discovery.OPERAND),
        gates.gated(metrics_exporter.OPERAND),
        gates.gated(gates.without_variable(device_plugin.OPERAND, "USE_GENERIC_RESOURCE_NAME")),
        gates.gated_by_policy(
            gates.without_variable(dra_plugin.offering(*_SIX_CLASSES), "DRIVER_NAME")
        ),
        device_config_manager.OPERAND,
        gates.gated_by_default_workload(sandbox_plugin.OPERAND),
        gates.finding_its_driver(container_toolkit.OPERAND),
        gates.finding_its_driver(validator.OPERAND, may_read=True),
    ),
    dropped=(
        Dropped(
            "vfioManager",
            vfio_manager.OPERAND.enabled,
            "deviceConfigManager.enabled takes its place",
        ),
        Dropped(
            "devicePlugin.useGenericResourceName",
            lambda spec: not spec.device_plugin.use_generic_resource_name,
            "pods that ask for a product's own resource cannot be scheduled, and must ask for "
            f"{dra_plugin.RESOURCE}",
        ),
        Dropped(
            "draKubeletPlugin.driverName",
            lambda spec: spec.device_class != dra_plugin.DRIVER,
            f"claims must name the class {dra_plugin.DRIVER}, and a rollout does not see the pods "
            "that hold an NPU under the former name",
        ),
    ),
    driver_workloads=WORKLOADS,
    partitioner=device_config_manager.OPERAND,
    partitions=("pf", "vf1", "vf4"),
    evicted_classes=_SIX_CLASSES,
    rsmd_finds_its_driver=True,
    drivers={"atom": "3.4.1", "rebel100": "3.7.0"},
    built_in=("rbln-driver-atom", "rbln-driver-rebel100"),
)

RELEASES = (V0_6, V0_7)


def of_tag(tag: str) -> Release | None:
    """The release that a validator's tag plainly belongs to. `latest` and a digest tell none."""
    if not (numbers := _VERSION.match(tag.strip())):
        return None
    version = int(numbers[1]), int(numbers[2])
    return next((each for each in reversed(RELEASES) if each.version <= version), RELEASES[0])


def release_of(spec: PolicySpec) -> Release:
    """The latest release that the spec's fields or its validator's tag belong to."""
    tagged = spec.validator and of_tag(spec.validator.version)
    shown = (each for each in reversed(RELEASES) if each is tagged or each.is_marked(spec))
    return next(shown, RELEASES[0])


def check(spec: PolicySpec) -> None:
    """Raises `DecodeError` for a spec whose pods could never start."""
    release, tag = release_of(spec), spec.validator.version if spec.validator else ""
    if (tagged := of_tag(tag)) and tagged is not release:
        raise DecodeError(
            f"validator.version is {tag.strip()}, which cannot run the checks of release "
            f"{release.name}, but deviceConfigManager makes this a policy of that release; set it "
            f"to {release.validator_tag}, or remove deviceConfigManager"
        )
    needed = release.partitioner
    if spec.workload_type == VM_PASSTHROUGH and needed and not needed.enabled(spec):
        raise DecodeError(
            f"validator.version is {tag.strip()}, of release {release.name}, in which workloadType "
            "vm-passthrough needs deviceConfigManager.enabled; enable that, or keep the former tag"
        )
