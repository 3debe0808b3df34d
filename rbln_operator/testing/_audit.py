"""The API server's own record of who asked for what."""

import os
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO

import orjson
from attrs import frozen

# A client can have its answer a moment before the server logs that answer.
_ANSWER_PATIENCE = timedelta(seconds=2)


@frozen
class AuditRecord:
    """One request. What does not apply to it, such as a list's `name`, is empty."""

    user: str
    verb: str
    """Kubernetes' verb: get, list, watch, create, update, patch, delete or deletecollection."""
    resource: str
    subresource: str
    namespace: str
    name: str
    uri: str
    code: int | None
    """The HTTP status, or None while the server has not answered."""


class AuditLog:
    """Every authenticated request but those of the control plane's own components."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def mark(self) -> int:
        """The present moment, to pass to `requests` as `since`."""
        return self._file.stat().st_size

    def requests(self, *, user: str | None = None, since: int = 0) -> list[AuditRecord]:
        """The requests that arrived after the mark `since`, in order of arrival.

        A request is here from the moment it arrives, so a watch shows while it is still open.
        """
        events: dict[str, dict[str, Any]] = {}
        with self._file.open("rb") as log:
            log.seek(max(since - 1, 0))
            if since:
                log.readline()  # The mark may have fallen inside a line.
            awaited = None
            while True:
                for event in _read_events(log):
                    if event["stage"] == "RequestReceived":
                        if awaited is None and user in (None, event["user"].get("username")):
                            events[event["auditID"]] = event
                    elif event["auditID"] in events:
                        events[event["auditID"]] = event
                awaited = [event for event in events.values() if _answer_is_due(event)]
                if not awaited:
                    return [_record(event) for event in events.values()]
                time.sleep(0.005)


def audit_policy(ignored_users: Sequence[str]) -> bytes:
    """Log each request twice, without bodies: on arrival, and with its status."""
    rules = [
        {"level": "None", "users": ignored_users},
        {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
        {"level": "Metadata"},
    ]
    return orjson.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})


def _read_events(log: BinaryIO) -> Iterator[dict[str, Any]]:
    while (line := log.readline()).endswith(b"\n"):
        yield orjson.loads(line)
    log.seek(-len(line), os.SEEK_CUR)  # The server is still writing this one.


def _answer_is_due(event: dict[str, Any]) -> bool:
    if event["stage"] != "RequestReceived":
        return False
    return datetime.now(UTC) - datetime.fromisoformat(event["stageTimestamp"]) < _ANSWER_PATIENCE


def _record(event: dict[str, Any]) -> AuditRecord:
    target = event.get("objectRef", {})
    return AuditRecord(
        user=event["user"].get("username", ""),
        verb=event["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        uri=event["requestURI"],
        code=event.get("responseStatus", {}).get("code"),
    )
