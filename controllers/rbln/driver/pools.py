"""Pools: the nodes of one RBLNDriver that need the same driver image."""

import hashlib
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from rbln_operator.manifests import image_reference

from .. import names
from ..api.driver import DriverSpec
from .instance import LONGEST_LABEL

PLATFORM = "rebellions.ai/npu.driver.platform"
"""On a node or a DaemonSet: what its pool stands for, which outlasts an absence of NFD's labels."""
POOL_OF_POD = "rebellions.ai/driver-node-pool"

_LABELS = (names.FAMILY, names.OS_ID, names.OS_VERSION, names.KERNEL)
_RDS = "-rds"
_SEGMENT = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_FAMILY = re.compile(_SEGMENT)
_NAME = re.compile(rf"{_SEGMENT}(\.{_SEGMENT})*")
_ARCHITECTURE = re.compile(r"(x86_64|aarch64)(_64k)?")


class Platform(NamedTuple):
    """What a driver image is built for."""

    family: str
    os_id: str
    os_version: str
    kernel: str

    @staticmethod
    def of(labels: Mapping[str, str]) -> "Platform | None":
        """None unless all four labels are there, and the family is well-formed."""
        platform = Platform(*(labels.get(key, "") for key in _LABELS))
        return platform if all(platform) and _FAMILY.fullmatch(platform.family) else None

    @staticmethod
    @lru_cache
    def parse(text: str) -> "Platform | None":
        return Platform.of(dict(zip(_LABELS, text.split("/"), strict=False)))

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def labels(self) -> dict[str, str]:
        return dict(zip(_LABELS, self, strict=True))

    @property
    def plain_name(self) -> str:
        kernel = _ARCHITECTURE.sub("", self.kernel).replace("_", ".").removesuffix(".").lower()
        return f"{self.family}-{self.os_id}{self.os_version}-{kernel}"


def lacks_family(labels: Mapping[str, str]) -> bool:
    """Whether only the family keeps these labels from making a platform."""
    return all(map(labels.get, _LABELS[1:])) and Platform.of(labels) is None


class Pool(NamedTuple):
    name: str
    platform: Platform

    @property
    def rds(self) -> bool:
        # A kernel's own name may end like that, too.
        return self.name.endswith(_RDS) and self.name != self.platform.plain_name


def pool_for(platform: Platform, rds: bool, existing: Collection[Pool]) -> Pool:
    """The existing pool for such nodes, or a new one whose name is valid and not taken.

    Of existing pools that share a name, the first has it.
    """
    taken = {pool.name: pool for pool in reversed(list(existing))}
    if same := [pool for pool in taken.values() if (pool.platform, pool.rds) == (platform, rds)]:
        return min(same)
    suffix = _RDS if rds else ""
    name = platform.plain_name + suffix
    if name in taken or len(name) > LONGEST_LABEL or not _NAME.fullmatch(name):
        suffix = f"-{hashlib.sha256(str(platform).encode()).hexdigest()[:8]}{suffix}"
        stem = re.sub(r"[^a-z0-9]{2,}|_", "-", platform.plain_name.lower())
        name = stem[: LONGEST_LABEL - len(suffix)].rstrip("-.") + suffix
    return Pool(name, platform)


def driver_image(spec: DriverSpec, platform: Platform) -> str:
    *path, last = spec.image.strip().strip("/").split("/")
    tag = f"{spec.version.strip()}-{platform.kernel}-{platform.os_id}{platform.os_version}"
    return image_reference(spec.registry, "/".join([*path, platform.family, last]), tag)
