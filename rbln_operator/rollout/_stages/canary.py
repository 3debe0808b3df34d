"""A node's soak, as a canary or for its ring. All of it is kept in one annotation."""

from typing import Literal

import orjson
from attrs import frozen

from ...kinds import Node
from ...kube import DecodeError, decode, encode


@frozen(kw_only=True)
class CanaryRecord:
    """Written when the node is cordoned, and completed once it is back in service."""

    devices: int
    """How many the node advertised before."""
    pool: str = ""
    digest: str = ""
    phase: Literal["upgrading", "settling", "soaking", "passed", "failed"] = "upgrading"
    since: int = 0
    restarts: int = 0
    """Of its operands, when the soak began."""
    reason: str = ""
    """Why its soak failed. It stays through a retry of that revision, until a soak passes."""
    ring: Literal["canary-passed", "upgraded", "joined"] | None = None
    """Unless it soaks as a canary, how it came to soak for its ring. One that has `joined` got the
    revision without an upgrade, and so neither holds the ring up nor can fail."""

    @property
    def proves_pool(self) -> bool:
        return self.phase == "passed" if self.ring is None else self.ring == "canary-passed"

    @staticmethod
    def read(node: Node, key: str) -> "CanaryRecord | None":
        """None also for one that was garbled by hand."""
        if key not in node.annotations:
            return None
        try:
            return decode(orjson.loads(node.annotations[key]), CanaryRecord)
        except (DecodeError, ValueError):
            return None

    def __str__(self) -> str:
        return orjson.dumps(encode(self)).decode()


@frozen(kw_only=True)
class Health:
    """What a soak watches on a node."""

    devices: int = 0
    restarts: int = 0
    unready: str = ""
    """The first thing that is not Ready, as a clause."""

    def complaint(self, record: CanaryRecord) -> str:
        if self.unready:
            return self.unready
        if self.devices < record.devices:
            return f"it advertises {self.devices} devices, and had {record.devices}"
        if record.phase == "soaking" and self.restarts != record.restarts:
            return "a container of the driver or of its companions restarted"
        return ""
