"""The rest of the API: logs, any subresource, any path."""

import codecs
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal, TypeAlias
from urllib.parse import quote

from ._answers import parse
from ._built_in import is_built_in
from ._codec import encode
from ._frozen import Manifest
from ._misuse import require_choice, require_object
from ._resource import Resource
from ._writing import MERGE, _Writing

Method: TypeAlias = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]

LONGEST_LOG_LINE = 2**20


class _Further(_Writing):
    async def logs(
        self,
        pod: Resource,
        *,
        container: str = "",
        follow: bool = False,
        previous: bool = False,
        tail: int | None = None,
        since_seconds: int | None = None,
        timestamps: bool = False,
    ) -> AsyncIterator[str]:
        """A pod's log, line by line and without line ends: `async for line in client.logs(pod)`.

        With `follow`, it goes on until the container ends or the loop is left. A line of over 2²⁰
        characters comes in pieces. Raises `ConnectionFailed` if the stream is cut.
        """
        require_object(pod)
        if (pod.api_version, pod.kind) != ("v1", "Pod"):
            raise TypeError(f"a {pod.kind} has no log; list its pods, and pass one of those")
        options = {
            "container": container or None,
            "follow": follow or None,
            "previous": previous or None,
            "tailLines": tail,
            "sinceSeconds": since_seconds,
            "timestamps": timestamps or None,
        }
        query = {name: str(value).lower() for name, value in options.items() if value is not None}
        path = (await self._endpoint(type(pod))).item(pod.key, "log")
        decoder, rest = codecs.getincrementaldecoder("utf-8")(errors="replace"), ""
        async with self._transport.chunks(path, query=query) as chunks:
            async for chunk in chunks:
                *lines, rest = (rest + decoder.decode(chunk)).split("\n")
                for line in lines:
                    yield line.removesuffix("\r")
                while len(rest) > LONGEST_LOG_LINE:
                    yield rest[:LONGEST_LOG_LINE]
                    rest = rest[LONGEST_LOG_LINE:]
        if rest := rest + decoder.decode(b"", final=True):
            yield rest

    async def subresource(
        self, obj: Resource, name: str, body: Manifest | None = None, *, method: Method = "GET"
    ) -> dict[str, Any]:
        """What a subresource answers, as JSON. A `PATCH` is a merge patch:

        await client.subresource(deployment, "scale")
        await client.subresource(account, "token", {"spec": {}}, method="POST")
        """
        require_object(obj)
        path = (await self._endpoint(type(obj))).item(obj.key, name)
        sent = encode(body, keep_nulls=method == "PATCH", built_in=is_built_in(obj.api_version))
        answer: dict[str, Any] = parse(await self._request(method, path, {}, sent))
        return answer

    async def request(
        self,
        method: Method,
        path: str,
        body: Manifest | None = None,
        *,
        query: Mapping[str, str] | None = None,
    ) -> bytes:
        """The body of the answer from any path of the API server, such as `/apis/metrics.k8s.io`.

        A `PATCH` is a merge patch. All but a `GET` counts as a write, which only a leader makes,
        and a cache learns of it from its watch.
        """
        if not path.startswith("/") or "?" in path:
            raise ValueError(f"{path!r} is no path; begin it with a slash, and pass `query=` apart")
        sent = encode(body, keep_nulls=method == "PATCH")
        return await self._request(method, quote(path, safe="/:%"), query or {}, sent)

    async def _request(
        self, method: Method, path: str, query: Mapping[str, str], body: Any
    ) -> bytes:
        require_choice("method", method, Method)
        if method == "GET":
            if body is not None:
                raise ValueError('a GET has no body; name the method, such as `method="POST"`')
            return await self._transport.request(method, path, query=query, accept="*/*")
        if method != "DELETE":
            content_type = MERGE if method == "PATCH" else "application/json"
            return await self._send(method, path, body, content_type, query)
        if body is not None and self.dry_run:
            body = {**body, "dryRun": ["All"]}  # with a body, the server ignores a DELETE's query
        return await self._write(method, path, body, query=query)
