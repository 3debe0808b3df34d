"""Where the server keeps each kind."""

import asyncio
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import quote

from ._answers import parse
from ._errors import NotFound, UnknownKind
from ._resource import Key
from ._transport import Transport


class Endpoint(NamedTuple):
    prefix: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool = False

    def collection(self, namespace: str) -> str:
        place = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        return f"{self.prefix}{place}/{self.plural}"

    def item(self, key: Key, subresource: str = "") -> str:
        self.check_scope(key.namespace)
        path = f"{self.collection(key.namespace)}/{_segment(key.name)}"
        return f"{path}/{subresource}" if subresource else path

    def check_scope(self, namespace: str) -> None:
        if self.namespaced and not namespace:
            raise ValueError(f"a {self.kind} is namespaced; give Key(namespace, name)")


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} cannot be the name of an object")
    return quote(name, safe="")


class Discovery:
    """Asks for a group when it is first needed. A miss is never remembered: CRDs come later."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._groups: dict[str, dict[str, Endpoint]] = {}
        self._loading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def endpoint(self, api_version: str, kind: str) -> Endpoint:
        if known := self._known(api_version, kind):
            return known
        async with self._loading[api_version]:
            if not self._known(api_version, kind):
                self._groups[api_version] = await self._load(api_version)
        if known := self._known(api_version, kind):
            return known
        raise UnknownKind(api_version, kind)

    def forget(self, api_version: str) -> None:
        self._groups.pop(api_version, None)

    def _known(self, api_version: str, kind: str) -> Endpoint | None:
        return self._groups.get(api_version, {}).get(kind)

    async def _load(self, api_version: str) -> dict[str, Endpoint]:
        root = "/apis/" if "/" in api_version else "/api/"
        prefix = root + "/".join(map(_segment, api_version.split("/")))
        try:
            served = parse(await self._transport.request("GET", prefix))
        except NotFound:
            return {}
        entries = {entry["name"]: entry for entry in served.get("resources") or ()}
        return {
            entry["kind"]: Endpoint(
                prefix, entry["kind"], name, entry["namespaced"], f"{name}/status" in entries
            )
            for name, entry in entries.items()
            if "/" not in name
        }
