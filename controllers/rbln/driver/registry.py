"""Asking a registry whether it has an image."""

import asyncio
import ipaddress
import re
import urllib.request
from collections.abc import Iterable
from typing import NamedTuple

import aiohttp
import orjson
from yarl import URL

from rbln_operator.commands import CommandError

from .credentials import DOCKER_HUB, DOCKER_INDEX, Login, logins_for
from .trust import registry_tls

TIMEOUT_SECONDS = 10.0
_HUB_ADDRESS = "registry-1.docker.io"
_MOST_REDIRECTS = 5
_LARGEST_ANSWER = 1 << 20
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_SEGMENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|(?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d+)/)?"
    rf"(?P<repository>{_SEGMENT}(?:/{_SEGMENT})*):(?P<tag>\w[\w.-]{{0,127}})",
    re.ASCII,
)
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')


class NoAnswer(Exception):
    """The registry did not say whether it has the image."""


class _Refused(NoAnswer):
    """The registry does not accept the login, or not for this image."""


class Reference(NamedTuple):
    host: str
    repository: str
    tag: str

    @staticmethod
    def parse(image: str) -> "Reference":
        if (parts := _REFERENCE.fullmatch(image)) is None:
            raise NoAnswer("it is not a valid image reference")
        host = DOCKER_HUB if parts["host"] in (None, DOCKER_INDEX) else parts["host"]
        return Reference(host, parts["repository"], parts["tag"])


def is_loopback(url: URL) -> bool:
    try:
        return url.host == "localhost" or ipaddress.ip_address(url.host or "").is_loopback
    except ValueError:
        return False


def may_ask(url: URL, registry: URL) -> bool:
    """Only over HTTPS, unless it all stays on this machine. No other registry may send us here."""
    if is_loopback(url):
        return is_loopback(registry) and url.scheme in ("http", "https")
    return url.scheme == "https"


async def has_image(image: str, logins: Iterable[Login]) -> bool:
    """Whether any fitting login finds it. Raises `NoAnswer`.

    False only if the registry answers 404 for the manifest itself, to each login that it accepts.
    """
    reference = Reference.parse(image)
    fitting = logins_for(reference.host, reference.repository, logins) or [""]
    try:
        # The CA is read for each inquiry, so that a renewed one needs no restart.
        tls = await asyncio.to_thread(registry_tls)
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls or True), cookie_jar=aiohttp.DummyCookieJar()
            ) as session,
        ):
            return await _try_each(session, reference, fitting)
    except TimeoutError:
        raise NoAnswer(f"no answer within {TIMEOUT_SECONDS:g} s") from None
    except aiohttp.ClientResponseError as error:  # its own text may hold a proxy's password
        raise NoAnswer(f"unusable answer: {error.status} {error.message}") from None
    except (aiohttp.ClientError, OSError, ValueError, CommandError) as error:
        raise NoAnswer(str(error) or type(error).__name__) from None


async def _try_each(
    session: aiohttp.ClientSession, reference: Reference, logins: list[str]
) -> bool:
    """A 404 is no last word: a registry may hide from one login what it shows to another."""
    failures: list[NoAnswer] = []
    for login in logins:
        try:
            if await _Inquiry(session, reference, login and f"Basic {login}").has_manifest():
                return True
        except NoAnswer as failure:
            failures.append(failure)
    doubts = [each for each in failures if not isinstance(each, _Refused)]
    if doubts or len(failures) == len(logins):
        raise (doubts or failures)[0]
    return False


def _failure(status: int, message: str) -> NoAnswer:
    return _Refused(message) if status in (401, 403) else NoAnswer(message)


class _Answer(NamedTuple):
    status: int
    challenge: str
    body: bytes
    url: URL


class _Inquiry:
    def __init__(
        self, session: aiohttp.ClientSession, reference: Reference, basic: str | None
    ) -> None:
        self._session = session
        self._reference = reference
        self._basic = basic
        host = _HUB_ADDRESS if reference.host == DOCKER_HUB else reference.host
        self._base = URL(f"https://{host}/v2/")

    async def has_manifest(self) -> bool:
        greeting = await self._greet()
        if greeting.status not in (200, 401):
            raise NoAnswer(f"{self._base} answered {greeting.status}")
        url = self._base / self._reference.repository / "manifests" / self._reference.tag
        authorization = await self._authorize(greeting)
        answer = await self._ask("HEAD", url, authorization)
        if answer.status == 401 and greeting.status == 200:  # it guards single repositories
            authorization = await self._authorize(answer)
            answer = await self._ask("HEAD", url, authorization)
        # A host that never saw our credentials may be hiding a private image.
        is_informed = not authorization or _is_same_host(answer.url, url)
        if answer.status == 200 or (answer.status == 404 and is_informed):
            return answer.status == 200
        raise _failure(
            answer.status, f"{answer.url.host} answered {answer.status} for the manifest"
        )

    async def _greet(self) -> _Answer:
        if is_loopback(secure := self._base):
            self._base = secure.with_scheme("http")
            try:
                if (answer := await self._ask("GET", self._base)).status != 400:
                    return answer
            except aiohttp.ClientConnectionError:
                pass  # like 400, what a TLS server makes of plain HTTP
            self._base = secure
        return await self._ask("GET", self._base)

    async def _authorize(self, answer: _Answer) -> str | None:
        if answer.status != 401:
            return None
        # Whoever we were redirected to has no claim on this registry's password.
        basic = self._basic if _is_same_host(answer.url, self._base) else None
        scheme, _, rest = answer.challenge.partition(" ")
        if scheme.lower() != "bearer":
            return basic
        told = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(rest)}
        query = {"scope": f"repository:{self._reference.repository}:pull"}
        if "service" in told:
            query["service"] = told["service"]
        granted = await self._ask("GET", URL(told.get("realm", "")).update_query(query), basic)
        if granted.status != 200:
            raise _failure(granted.status, f"its token service answered {granted.status}")
        match orjson.loads(granted.body):
            case {"token": str(token)} | {"access_token": str(token)}:
                return f"Bearer {token}"
        raise NoAnswer("its token service gave no token")

    async def _ask(self, method: str, url: URL, authorization: str | None = None) -> _Answer:
        for _ in range(_MOST_REDIRECTS + 1):
            if not may_ask(url, self._base):
                raise NoAnswer(f"it points to {url.scheme}://{url.host}, which is not safe to ask")
            headers = {"Accept": _MANIFEST_TYPES} if method == "HEAD" else {}
            if authorization:
                headers["Authorization"] = authorization
            async with self._session.request(
                method, url, headers=headers, allow_redirects=False, proxy=_proxy_for(url)
            ) as response:
                location = response.headers.get("Location")
                if not (location and response.status in (301, 302, 303, 307, 308)):
                    challenge = response.headers.get("WWW-Authenticate", "")
                    return _Answer(response.status, challenge, await _read(response), url)
            previous, url = url, url.join(URL(location))
            if not _is_same_host(url, previous):
                authorization = None
        raise NoAnswer(f"it redirects more than {_MOST_REDIRECTS} times")


def _is_same_host(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _proxy_for(url: URL) -> str | None:
    if is_loopback(url) or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get("https")


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_ANSWER:
            raise NoAnswer(f"its answer is longer than {_LARGEST_ANSWER} bytes")
    return bytes(body)
