"""Has an API server on this machine call webhooks that are served on loopback.

An address on loopback proves nothing: it may be a tunnel to production, or a port of a container.
So nothing that could refuse a write is registered until a harmless probe has been called. The
server takes up a change a moment after it is stored, and probes also tell when it has.
"""

import asyncio
import ipaddress
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import orjson

from ..kinds import ConfigMap
from ..kube import ApiError, Client, Key, Manifest, Unstructured
from ..kube._crd import crd_name
from ..runtime import ManagerError
from ..telemetry._certificate import context_of
from ..telemetry._listening import Address
from ._admission import Validator
from ._configuration import CONFIGURATIONS, Wiring, configuration
from ._keys import keys_for
from ._migration import CRD
from ._reviews import ADMISSION, CONVERSION, Answer
from ._server import LARGEST_ADMISSION, Route, Server
from ._versions import Versions, conversion_by

_HOST = "127.0.0.1"
_PROBE_LABEL = "rbln-operator/webhook-probe"
# A run that is killed cannot put a CRD back, so the next one finds here how it was.
_BEFORE = "rbln-operator/conversion-before-local-run"
_PATIENCE = 20
_PAUSE = 0.02
_OUT_OF_REACH = (
    "so it cannot call webhooks here; use `rbln-operator control-plane`, or pass --webhooks=false"
)


def _is_on_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class LocalWiring:
    """It adds its probes to `routes`, which the server must answer from."""

    def __init__(self, client: Client, wiring: Wiring, routes: dict[str, Route]) -> None:
        self._client = client
        self._wiring = wiring
        self._name = f"{wiring.name}-local"
        self._probe = Key("default", f"probe-{uuid4()}")
        self._calls = 0
        self._keys = keys_for(_HOST, {}, datetime.now(UTC))
        self._port = 0
        routes["/probe"] = Route(self._allow, LARGEST_ADMISSION, _PATIENCE)
        for path in (each.path for each in wiring.versions):
            routes[path] = routes[path]._replace(answer=partial(self._convert, routes[path].answer))

    @asynccontextmanager
    async def serving(self, server: Server) -> AsyncIterator[None]:
        """Afterwards all is as it was. Raises `ManagerError` if the server cannot call us."""
        if not _is_on_loopback(address := self._client.connection.server):
            raise ManagerError(f"the API server {address} is on another machine, {_OUT_OF_REACH}")
        context = context_of(self._keys.serving)
        async with AsyncExitStack() as stack:
            listening = server.serving(Address(_HOST, 0), lambda: context)
            self._port = await stack.enter_async_context(listening)
            entries = self._wiring.entries(self._place)
            for kind in dict.fromkeys([CONFIGURATIONS[Validator], *entries]):
                stack.push_async_callback(self._remove, kind)
            await self._register(CONFIGURATIONS[Validator], [], stage="reach")
            for versions in self._wiring.versions:
                await self._convert_here(versions, stack)
            for kind, hooks in entries.items():
                await self._register(kind, hooks, stage=kind.kind)
            yield

    def _place(self, path: str) -> Manifest:
        bundle = b64encode(self._keys.bundle).decode()
        return {"url": f"https://{_HOST}:{self._port}{path}", "caBundle": bundle}

    async def _register(self, kind: type[Unstructured], hooks: list[Manifest], stage: str) -> None:
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
        probe = {
            "name": f"probe.local.{self._wiring.name}",
            "clientConfig": self._place("/probe"),
            "rules": [{**rule, "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {_PROBE_LABEL: stage}},
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        await self._client.apply(configuration(kind, self._name, [probe, *hooks]))
        await self._until(partial(self._write_probe, stage), is_called=True)

    async def _remove(self, kind: type[Unstructured]) -> None:
        found = await self._client.get(kind, self._name)
        if found and self._is_ours(found) and await self._client.delete(found):
            for stage in ("reach", kind.kind):
                await self._until(partial(self._write_probe, stage), is_called=False)

    def _is_ours(self, caller: Unstructured) -> bool:
        """A later run may have taken it over."""
        return self._place("/")["url"].encode() in caller.json

    async def _convert_here(self, versions: Versions, stack: AsyncExitStack) -> None:
        if (crd := await self._client.get(CRD, name := crd_name(versions.hub))) is None:
            raise ManagerError(f"{name} is not installed; apply what the command `crds` prints")
        stored = crd.to_manifest()["spec"]
        if len(stored["versions"]) < 2:
            raise ManagerError(f"{name} has one version; apply what the command `crds` prints")

        before = crd.annotations.get(_BEFORE) or orjson.dumps(stored["conversion"]).decode()

        async def switch(conversion: Manifest, note: str | None) -> None:
            blank = {"url": None, "service": None, "caBundle": None}
            if webhook := conversion.get("webhook"):
                webhook = {**webhook, "clientConfig": blank | webhook["clientConfig"]}
            spec = {"conversion": {**conversion, "webhook": webhook}}
            await self._client.patch(
                crd, {"metadata": {"annotations": {_BEFORE: note}}, "spec": spec}
            )
            await self._until(partial(self._convert_probe, versions), is_called=bool(note))

        async def put_back() -> None:
            if (now := await self._client.get(CRD, name)) and self._is_ours(now):
                await switch(orjson.loads(before), None)

        stack.push_async_callback(put_back)
        await switch(conversion_by(self._place(versions.path)), before)

    async def _until(self, probe: Callable[[], Awaitable[object]], *, is_called: bool) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                while True:
                    before = self._calls
                    with suppress(ApiError):  # whether it was called is all that counts
                        await probe()
                    if (self._calls > before) == is_called:
                        return
                    await asyncio.sleep(_PAUSE)
        except TimeoutError:
            if is_called:
                reason = f"the API server does not reach this machine's loopback, {_OUT_OF_REACH}"
                raise ManagerError(reason) from None

    async def _write_probe(self, stage: str) -> None:
        await self._client.create(
            ConfigMap(self._probe, labels={_PROBE_LABEL: stage}), dry_run=True
        )

    async def _convert_probe(self, versions: Versions) -> None:
        """The server converts an object for each manager of its fields, before it validates it."""
        hub, other = versions.kinds[:2]
        manager = {"manager": "probe", "operation": "Apply", "apiVersion": other.api_version}
        fields = {"fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:a": {}}}}}
        metadata = {"name": self._probe.name, "managedFields": [manager | fields]}
        if await self._client.is_namespaced(hub):
            metadata["namespace"] = self._probe.namespace
        probe = {"apiVersion": hub.api_version, "kind": hub.kind, "metadata": metadata}
        await self._client.create(probe, dry_run=True)

    async def _allow(self, review: Any) -> Manifest:
        self._calls += 1
        return {**ADMISSION, "response": {"uid": review["request"]["uid"], "allowed": True}}

    async def _convert(self, answer: Answer, review: Any) -> Manifest:
        match review:
            case {
                "request": {"objects": [{"metadata": {"name": self._probe.name}} as raw]} as asked
            }:
                self._calls += 1
                converted = [{**raw, "apiVersion": asked["desiredAPIVersion"]}]
                response = {"result": {"status": "Success"}, "convertedObjects": converted}
                return {**CONVERSION, "response": {"uid": asked["uid"], **response}}
        return await answer(review)
