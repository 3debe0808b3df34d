"""Enough of an image registry to answer whether an image exists."""

import base64
import hashlib
import re
import secrets
from collections.abc import Mapping
from typing import Literal, Self

import orjson
from aiohttp import web

from ._errors import ClusterError
from ._serving import LoopbackServer, SeenRequest, read_request

_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_MANIFEST_PATH = re.compile(r"/v2/(?P<repository>.+)/manifests/(?P<version>[^/]+)")
_REFERENCE = re.compile(
    r"(?P<repository>[a-z0-9][a-z0-9_-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_SERVICE = "test-registry"


class Registry:
    """An image registry on loopback, in plain HTTP. It serves manifests, and no layers.

        async with Registry() as registry:
            image = registry.push("rebellions/rbln-driver:3.1.0")

    It is open to anyone, unless `auth` names a scheme and `users` maps names to passwords.
    With "bearer" and no users it demands a token and gives one to anyone, as public registries do.

    A reference is `repository:tag` or `repository@digest`, with or without `host` in front.
    """

    host: str
    """`127.0.0.1:port`."""
    requests: list[SeenRequest]
    """Every request that has arrived, in order."""

    def __init__(
        self,
        *,
        auth: Literal["basic", "bearer"] | None = None,
        users: Mapping[str, str] | None = None,
    ) -> None:
        if auth not in (None, "basic", "bearer") or (users and auth is None):
            raise ClusterError('a registry with users needs auth="basic" or auth="bearer"')
        self.requests = []
        self._auth = auth
        self._logins = {
            base64.b64encode(f"{name}:{password}".encode()).decode()
            for name, password in (users or {}).items()
        }
        self._scopes_by_token: dict[str, list[str]] = {}
        self._manifests: dict[tuple[str, str], bytes] = {}
        self._server = LoopbackServer(self._handle)

    async def __aenter__(self) -> Self:
        self.host = await self._server.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._server.stop()

    def push(self, reference: str) -> str:
        """Make an image exist, by its tag and by its digest. Returns the reference with `host`."""
        repository, tag = self._parse(reference)
        if ":" in tag:
            raise ClusterError(f"cannot push {reference!r}: a digest follows from a tag; give one")
        manifest = _manifest(f"{repository}:{tag}")
        self._manifests[repository, tag] = self._manifests[repository, _digest(manifest)] = manifest
        return f"{self.host}/{repository}:{tag}"

    def remove(self, reference: str) -> None:
        """Make an image not exist, by either name."""
        manifest = self._manifests.get(self._parse(reference))
        self._manifests = {key: kept for key, kept in self._manifests.items() if kept != manifest}

    def has(self, reference: str) -> bool:
        """Whether the image is here. One that names another registry never is."""
        try:
            return self._parse(reference) in self._manifests
        except ClusterError:
            return False

    def _parse(self, reference: str) -> tuple[str, str]:
        parts = _REFERENCE.fullmatch(reference.removeprefix(f"{self.host}/"))
        if parts is None:
            raise ClusterError(
                f"{reference!r} is not an image of this registry; "
                f"write repository:tag or {self.host}/repository:tag"
            )
        return parts["repository"], parts["digest"] or parts["tag"] or "latest"

    async def _handle(self, request: web.Request) -> web.Response:
        self.requests.append(await read_request(request))
        if request.method not in ("GET", "HEAD"):
            return _error(405, "UNSUPPORTED", "this registry is read-only")
        if request.path == "/token" and self._auth == "bearer":
            return self._grant_token(request)
        wanted = _MANIFEST_PATH.fullmatch(request.path)
        scope = f"repository:{wanted['repository']}:pull" if wanted else None
        if not self._admits(request, scope):
            return self._challenge(scope)
        if request.path in ("/v2", "/v2/"):
            return _answer(200, b"{}")
        if wanted is None:
            return _error(404, "UNSUPPORTED", "this registry serves only manifests")
        manifest = self._manifests.get((wanted["repository"], wanted["version"]))
        if manifest is None:
            return _error(404, "MANIFEST_UNKNOWN", "manifest unknown")
        answer = _answer(200, manifest, _MANIFEST_TYPE)
        answer.headers["Docker-Content-Digest"] = _digest(manifest)
        return answer

    def _admits(self, request: web.Request, scope: str | None) -> bool:
        if self._auth == "basic":
            return _credential(request, "basic") in self._logins
        if self._auth == "bearer":
            granted = self._scopes_by_token.get(_credential(request, "bearer"))
            return granted is not None and (scope is None or scope in granted)
        return True

    def _challenge(self, scope: str | None) -> web.Response:
        challenge = f'Basic realm="{_SERVICE}"'
        if self._auth == "bearer":
            challenge = f'Bearer realm="http://{self.host}/token",service="{_SERVICE}"'
            challenge += f',scope="{scope}"' if scope else ""
        answer = _error(401, "UNAUTHORIZED", "authentication required")
        answer.headers["WWW-Authenticate"] = challenge
        return answer

    def _grant_token(self, request: web.Request) -> web.Response:
        if self._logins and _credential(request, "basic") not in self._logins:
            return _error(401, "UNAUTHORIZED", "incorrect username or password")
        token = secrets.token_urlsafe()
        self._scopes_by_token[token] = " ".join(request.query.getall("scope", [])).split()
        return _answer(200, orjson.dumps({"token": token}))


def _credential(request: web.Request, scheme: str) -> str:
    offered, _, credential = request.headers.get("Authorization", "").partition(" ")
    return credential if offered.lower() == scheme else ""


def _manifest(title: str) -> bytes:
    empty = {"mediaType": "application/vnd.oci.empty.v1+json", "digest": _digest(b"{}"), "size": 2}
    return orjson.dumps(
        {
            "schemaVersion": 2,
            "mediaType": _MANIFEST_TYPE,
            "config": empty | {"mediaType": "application/vnd.oci.image.config.v1+json"},
            "layers": [empty],
            "annotations": {"org.opencontainers.image.title": title},
        }
    )


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _error(status: int, code: str, message: str) -> web.Response:
    return _answer(status, orjson.dumps({"errors": [{"code": code, "message": message}]}))


def _answer(status: int, body: bytes, content_type: str = "application/json") -> web.Response:
    headers = {"Docker-Distribution-API-Version": "registry/2.0"}
    return web.Response(status=status, body=body, content_type=content_type, headers=headers)
