"""Whether the server would admit a DaemonSet's pods. One answer serves all nodes of a pool."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson

from ...kinds import DaemonSet
from ...kube import AlreadyExists, ApiError, Client, Manifest
from .._stages.transitions import clipped

_FRESH_SECONDS = 1
_NOT_ALLOWED_TO_ASK = 'cannot create resource "pods"'
_NO_ANSWER = (401, 429)


class _Answer(NamedTuple):
    template: bytes
    asked_at: float
    refusal: str
    is_known: bool


def subject_of(daemon_set: DaemonSet) -> str:
    return f"DaemonSet/{daemon_set.name}"


class DryRuns:
    def __init__(self) -> None:
        self._answers: dict[str, _Answer] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def refusals(self) -> Mapping[str, str]:
        """By `subject_of` its DaemonSet, what the server last said against a pod."""
        return {name: answer.refusal for name, answer in self._answers.items() if answer.refusal}

    @property
    def unknown(self) -> list[str]:
        """The subjects that this client may not ask about. They count as admitted."""
        return [name for name, answer in self._answers.items() if not answer.is_known]

    def refusal_of(self, daemon_set: DaemonSet) -> str:
        answer = self._answers.get(subject_of(daemon_set))
        return answer.refusal if answer and answer.template == daemon_set.pod_template else ""

    def assume(self, daemon_set: DaemonSet, refusal: str) -> None:
        self._answers[subject_of(daemon_set)] = _Answer(daemon_set.pod_template, 0, refusal, True)

    def keep_only(self, daemon_sets: Iterable[DaemonSet]) -> None:
        kept = set(map(subject_of, daemon_sets))
        self._answers = {name: answer for name, answer in self._answers.items() if name in kept}

    async def ask(self, client: Client, daemon_sets: Iterable[DaemonSet]) -> None:
        """Afterwards each has an answer that was at most a second old when this began."""
        now = asyncio.get_running_loop().time
        oldest = now() - _FRESH_SECONDS
        for each in daemon_sets:
            async with self._turns[name := subject_of(each)]:
                last, asked_at = self._answers.get(name), now()
                if last is None or last.template != each.pod_template or last.asked_at < oldest:
                    refusal = await _refusal(client, each)
                    is_known = _NOT_ALLOWED_TO_ASK not in refusal
                    refusal = clipped(refusal) if is_known else ""
                    self._answers[name] = _Answer(each.pod_template, asked_at, refusal, is_known)


async def _refusal(client: Client, daemon_set: DaemonSet) -> str:
    try:
        await client.create(_pod_of(daemon_set), dry_run=True)
    except AlreadyExists:
        pass  # which the server finds out only after admission
    except ApiError as error:
        if error.code in _NO_ANSWER:
            raise
        return str(error)
    return ""


def _pod_of(daemon_set: DaemonSet) -> Manifest:
    """It has a fixed name, so that a refusal which quotes the name stays the same."""
    template, stem = orjson.loads(daemon_set.pod_template), f"{daemon_set.name[:240].rstrip('.')}-"
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon_set.name}
    metadata = template.get("metadata", {}) | {
        "namespace": daemon_set.namespace,
        "name": f"{stem}dry-run",
        "generateName": stem,
        "ownerReferences": [owner | {"uid": daemon_set.uid, "controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec")}
