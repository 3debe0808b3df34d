"""What is known about driver images. Registries are asked in the background."""

import asyncio
from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import frozen

from rbln_operator import Client, Context, Key
from rbln_operator.kube import EMPTY

from .credentials import read_logins
from .registry import NoAnswer, has_image

FOUND_SECONDS = 3600.0
RETRY_SECONDS = 300.0

_State: TypeAlias = Literal["found", "missing", "unknown"]
_Question: TypeAlias = tuple[str, tuple[str, ...]]


@frozen
class Finding:
    state: _State
    expires: float = 0
    unreadable_secrets: Mapping[str, str] = EMPTY


async def check_image(
    client: Client, namespace: str, image: str, secrets: tuple[str, ...]
) -> tuple[_State, str, dict[str, str]]:
    """The image's state, why the registry gave no answer, and why some Secrets were of no use."""
    logins, unreadable = await read_logins(client, namespace, secrets)
    try:
        return "found" if await has_image(image, logins) else "missing", "", unreadable
    except NoAnswer as error:
        return "unknown", str(error), unreadable


class ImageChecks:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._findings: dict[_Question, Finding] = {}
        self._askers: dict[_Question, set[Key]] = {}

    def look_up(
        self, ctx: Context, asker: Key, image: str, secrets: tuple[str, ...], *, proven: bool
    ) -> Finding | None:
        """None while the registry is being asked. `asker` is reconciled when there is news.

        An image is `proven` if a ready pool carries it. That is not asked about, so that a
        settled cluster reads no Secret, whatever its registry says or fails to say.
        """
        question, now = (image, secrets), asyncio.get_running_loop().time()
        finding = self._findings.get(question)
        is_missing = finding is not None and finding.state == "missing"
        if proven and not is_missing:
            return Finding("found")
        if finding and finding.expires > now:
            if finding.state != "found":
                ctx.enqueue(asker, after=finding.expires - now)
            return finding
        if question not in self._askers:
            ctx.start_task(self._ask(ctx, question))
        self._askers.setdefault(question, set()).add(asker)
        return finding if is_missing else None

    async def _ask(self, ctx: Context, question: _Question) -> None:
        image, secrets = question
        state, error, unreadable = await check_image(ctx.client, self._namespace, image, secrets)
        for name, why in unreadable.items():
            ctx.log.info("Cannot use a pull Secret", secret=name, error=why, effect="skipped")
        if error:
            ctx.log.info("Cannot check an image", image=image, error=error, effect="deployed")
        now = asyncio.get_running_loop().time()
        lifetime = FOUND_SECONDS if state == "found" else RETRY_SECONDS
        long_ago = now - FOUND_SECONDS
        self._findings = {q: f for q, f in self._findings.items() if f.expires > long_ago}
        self._findings[question] = Finding(state, now + lifetime, unreadable)
        for asker in self._askers.pop(question):
            ctx.enqueue(asker)
