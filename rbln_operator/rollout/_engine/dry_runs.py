"""Whether the server would admit the pods that an upgrade needs. One answer serves many nodes."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import orjson

from ...kinds import DaemonSet, Node
from ...kube import AlreadyExists, ApiError, Client, Key, Manifest
from .._stages.acceptance_pod import PodTemplate, acceptance_pod
from .._stages.transitions import clipped

Source: TypeAlias = DaemonSet | Key
"""Of pods. A key is that of a PodTemplate, which is read for each dry run and never cached."""

_FRESH_SECONDS = 1
_NOT_ALLOWED_TO_ASK = ('cannot create resource "pods"', 'cannot get resource "podtemplates"')
_NO_ANSWER = (401, 429)
_ANY_NODE = Node(Key("", "dry-run"), uid="dry-run")


class _Answer(NamedTuple):
    template: bytes
    asked_at: float
    refusal: str
    is_known: bool


def subject_of(source: Source) -> str:
    return f"{'PodTemplate' if isinstance(source, Key) else 'DaemonSet'}/{source.name}"


class DryRuns:
    def __init__(self, acceptance_label: str) -> None:
        self._label = acceptance_label
        self._answers: dict[str, _Answer] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def refusals(self) -> Mapping[str, str]:
        """By `subject_of` its source, what the server last said against a pod."""
        return {name: answer.refusal for name, answer in self._answers.items() if answer.refusal}

    @property
    def unknown(self) -> list[str]:
        """The subjects that this client may not ask about. A DaemonSet's pods count as admitted."""
        return [name for name, answer in self._answers.items() if not answer.is_known]

    def refusal_of(self, source: Source) -> str:
        answer = self._answers.get(subject_of(source))
        return answer.refusal if answer and answer.template == _template_of(source) else ""

    def assume(self, source: Source, refusal: str) -> None:
        self._answers[subject_of(source)] = _Answer(_template_of(source), 0, refusal, True)

    def keep_only(self, sources: Iterable[Source]) -> None:
        kept = set(map(subject_of, sources))
        self._answers = {name: answer for name, answer in self._answers.items() if name in kept}

    async def ask(self, client: Client, sources: Iterable[Source]) -> None:
        """Afterwards each has an answer that was at most a second old when this began."""
        now = asyncio.get_running_loop().time
        oldest = now() - _FRESH_SECONDS
        for each in sources:
            async with self._turns[name := subject_of(each)]:
                last, asked_at, template = self._answers.get(name), now(), _template_of(each)
                if last is None or last.template != template or last.asked_at < oldest:
                    refusal = await self._refusal(client, each)
                    is_known = not any(words in refusal for words in _NOT_ALLOWED_TO_ASK)
                    # Kubernetes makes a DaemonSet's pods, but a template's are ours to make.
                    refusal = clipped(refusal) if is_known or isinstance(each, Key) else ""
                    self._answers[name] = _Answer(template, asked_at, refusal, is_known)

    async def _refusal(self, client: Client, source: Source) -> str:
        try:
            if not isinstance(source, Key):
                pod = _pod_of(source)
            elif template := await client.get(PodTemplate, source):
                pod = acceptance_pod(template, "acceptance-dry-run", _ANY_NODE, label=self._label)
            else:
                return f"acceptance.podTemplate names {source}, which does not exist"
            await client.create(pod, dry_run=True)
        except AlreadyExists:
            pass  # which the server finds out only after admission
        except ApiError as error:
            if error.code in _NO_ANSWER:
                raise
            return str(error)
        return ""


def _template_of(source: Source) -> bytes:
    return b"" if isinstance(source, Key) else source.pod_template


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
