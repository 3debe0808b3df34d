"""The events of nodes, which the API server keeps for an hour unless it is told otherwise."""

from datetime import datetime
from typing import Any

from ..kube import Manifest, Resource, View


class Event(Resource, api_version="v1"):
    subject: str = ""
    """The UID of what it is about. A kubelet gives its node's name instead."""
    reason: str = ""
    message: str = ""
    is_warning: bool = False
    count: int = 1
    time: datetime
    """Of its last occurrence."""

    @classmethod
    def project(cls, raw: Manifest) -> dict[str, Any]:
        last = raw.get("lastTimestamp") or raw.get("eventTime")
        return {
            "subject": raw["involvedObject"].get("uid", ""),
            "reason": raw.get("reason", ""),
            "message": raw.get("message", ""),
            "is_warning": raw.get("type") == "Warning",
            "count": raw.get("count") or 1,
            "time": datetime.fromisoformat(last or raw["metadata"]["creationTimestamp"]),
        }


def of_nodes(selector: str) -> View[Event]:
    return View(Event, namespace="default", fields=f"involvedObject.kind=Node,{selector}")


STARTS = of_nodes("reason=DriverUpgradeStarted")
ENDS = of_nodes("reason=DriverUpgradeCompleted")
