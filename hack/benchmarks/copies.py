"""One real object many times over, served as lists and watches in JSON or in protobuf."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

import orjson
from aiohttp import web

from rbln_operator.kube._decoder import JSON, PROTOBUF
from rbln_operator.kube._messages import PROTOBUF_MAGIC
from rbln_operator.testing import Cluster, SeenRequest
from rbln_operator.testing._faults import expired_watch, rejection
from tests.kube.protobufs import envelope, event, field, fields_in

from .objects import app_of, digest

NODES = 5_000
_NODE = "node-00000"
# What differs between copies has a fixed width, so that protobuf's lengths stay true.
_FIRST_VERSION, _NUMBER, _RACK = 9_000_000, "-NUMBER", "rack-NNN"


class Original(NamedTuple):
    metadata: dict
    json: bytes
    protobuf: bytes


async def original(cluster: Cluster, path: str) -> Original:
    """The object at `path` as the server spells it, with room for what a copy has of its own."""
    raw = orjson.loads(await cluster.request("GET", path))
    metadata = raw["metadata"]
    if metadata["name"] != _NODE:
        metadata["name"] += _NUMBER
    metadata["resourceVersion"] = str(_FIRST_VERSION)
    body = await cluster._transport.request("GET", path, accept=PROTOBUF)
    (_, in_protobuf), *rest = fields_in(dict(fields_in(body[len(PROTOBUF_MAGIC) :]))[2])
    own = {1: metadata["name"], 6: metadata["resourceVersion"]}
    rack = field(1, "example.com/rack")
    parts = [
        field(number, rack + field(2, _RACK) if is_rack else own.get(number, value))
        for number, value in fields_in(in_protobuf)
        for is_rack in [number == 11 and value.startswith(rack)]
    ]
    return Original(
        metadata,
        orjson.dumps(raw).replace(b'"rack-0"', f'"{_RACK}"'.encode()),
        b"".join([field(1, b"".join(parts)), *(field(*each) for each in rest)]),
    )


class Copies:
    """Each original once for each node, with a name, a UID and a node of its own."""

    def __init__(self, kind: str, originals: Iterable[Original]) -> None:
        self._kind = kind
        self._originals = list(originals)
        self._versions: dict[int, int] = {}
        self.changes: asyncio.Queue[int] = asyncio.Queue()
        self.expired = False
        """Until the next list, a watch gets a 410."""

    def __len__(self) -> int:
        return len(self._originals) * NODES

    def _copy(self, number: int, is_binary: bool) -> bytes:
        (metadata, *formats), node = self._originals[number // NODES], number % NODES
        changes = {
            metadata["uid"]: digest(metadata["uid"] + str(number))[:36],
            app_of(0): app_of(number),
            _NODE: f"node-{node:05}",
        }
        if metadata["name"] == _NODE:
            changes |= {digest("0")[:16]: digest(str(node))[:16], _RACK: f"rack-{node // 20:03}"}
        for owner in metadata.get("ownerReferences", ()):
            if owner["kind"] != "DaemonSet":
                changes[owner["uid"]] = digest(owner["uid"] + app_of(number))[:36]
        data = formats[is_binary].replace(_NUMBER.encode(), b"-%06d" % number, 1)
        if version := self._versions.get(number):
            data = data.replace(b"%d" % _FIRST_VERSION, b"%d" % version, 1)
        for old, new in changes.items():
            data = data.replace(old.encode(), new.encode())
        return data

    async def answer(self, request: web.Request, seen: SeenRequest) -> web.StreamResponse:
        is_binary = request.headers.get("Accept", "").startswith(PROTOBUF)
        if seen.watch and self.expired:
            return expired_watch()
        if "resourceVersionMatch" in seen.query:  # the question that follows a cut watch
            return rejection(410, None, {})
        if not seen.watch:
            self.expired = False
            first, limit = int(seen.query.get("continue", 0)), int(seen.query["limit"])
            page = self._page(range(first, min(first + limit, len(self))), is_binary)
            return web.Response(body=page, content_type=PROTOBUF if is_binary else JSON)
        stream = web.StreamResponse(headers={"Content-Type": PROTOBUF if is_binary else JSON})
        await stream.prepare(request)
        while True:
            number = await self.changes.get()
            self._versions[number] = self._version + 1
            await stream.write(self._event(self._copy(number, is_binary), is_binary))
            self.changes.task_done()

    @property
    def _version(self) -> int:
        return _FIRST_VERSION + len(self._versions)

    def _page(self, numbers: range, is_binary: bool) -> bytes:
        version, token = str(self._version), str(numbers.stop) if numbers.stop < len(self) else ""
        items = [self._copy(number, is_binary) for number in numbers]
        if is_binary:
            metadata = field(1, field(2, version) + field(3, token))
            content = b"".join([metadata, *(field(2, item) for item in items)])
            return envelope(f"{self._kind}List", content)
        metadata = orjson.dumps({"resourceVersion": version, "continue": token})
        return b'{"metadata":%b,"items":[%b]}' % (metadata, b",".join(items))

    def _event(self, obj: bytes, is_binary: bool) -> bytes:
        if is_binary:
            return event("MODIFIED", self._kind, obj)
        return b'{"type":"MODIFIED","object":%b}\n' % obj
