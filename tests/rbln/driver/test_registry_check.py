"""The registry check, against registries on loopback."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from rbln_controllers.rbln.driver import images
from rbln_controllers.rbln.driver import registry as check
from rbln_controllers.rbln.driver.credentials import Login, logins_for, logins_in
from rbln_controllers.rbln.driver.registry import NoAnswer, Reference, has_image, may_ask
from rbln_operator import Key
from rbln_operator.kinds import Secret
from rbln_operator.telemetry import get_logger
from rbln_operator.testing import Registry
from tests.rbln.driver.private_registry import private_registry


def b64(text):
    return base64.b64encode(text.encode()).decode()


LOGIN = b64("me:pass:wörd")
USERS = {"me": "pass:wörd"}


@asynccontextmanager
async def serving(answer):
    """A registry that gives whatever `answer` makes of a request. Yields its host."""

    async def handle(request):
        return answer(request)

    async with RawTestServer(handle, host="127.0.0.1") as server:
        yield f"127.0.0.1:{server.port}"


def challenge(text):
    return web.Response(status=401, headers={"WWW-Authenticate": text})


def redirect(to):
    return web.Response(status=307, headers={"Location": to})


@pytest.mark.parametrize(
    ("auth", "users"), [(None, None), ("basic", USERS), ("bearer", USERS), ("bearer", None)]
)
async def test_an_image_is_found_or_missing_and_never_downloaded(auth, users):
    async with Registry(auth=auth, users=users) as registry:
        logins = [Login(registry.host, LOGIN)] if users else []
        assert await has_image(registry.push("a/driver:1"), logins)
        assert not await has_image(f"{registry.host}/a/driver:2", logins)
    assert {each.method for each in registry.requests if "/manifests/" in each.path} == {"HEAD"}


@pytest.mark.parametrize("auth", ["basic", "bearer"])
async def test_a_refusal_says_nothing_about_the_image_and_no_other_login_is_offered(auth):
    async with Registry(auth=auth, users=USERS) as registry:
        with pytest.raises(NoAnswer, match="401"):
            await has_image(f"{registry.host}/a:1", [Login("other.example", LOGIN)])
        assert not any("Authorization" in each.headers for each in registry.requests)
        with pytest.raises(NoAnswer, match="401"):
            await has_image(f"{registry.host}/a:1", [Login(registry.host, b64("me:wrong"))])


ODD_REGISTRIES = {
    "404": lambda r: web.Response(status=404),
    "503": lambda r: web.Response(status=200 if r.path == "/v2/" else 503),
    "redirects more": lambda r: redirect(r.path),
    "longer than": lambda r: web.Response(body=b" " * (2 << 20)),
    "not safe to ask": lambda r: challenge("Bearer service=x"),
    "token service answered 404": lambda r: (
        web.Response(status=404)
        if r.path == "/t"
        else challenge(f'Bearer realm="{r.url.origin()}/t"')
    ),
    "gave no token": lambda r: (
        web.json_response([]) if r.path == "/t" else challenge(f'Bearer realm="{r.url.origin()}/t"')
    ),
}


@pytest.mark.parametrize("why", ODD_REGISTRIES)
async def test_only_a_404_for_the_manifest_means_missing(why):
    async with serving(ODD_REGISTRIES[why]) as host:
        with pytest.raises(NoAnswer, match=why):
            await has_image(f"{host}/a:1", [])


async def test_a_private_ca_is_trusted_besides_the_systems_and_read_anew(tmp_path, monkeypatch):
    async with (
        private_registry(tmp_path / "private") as (private, ca),
        private_registry(tmp_path / "public") as (public, systems),
    ):
        monkeypatch.setenv("SSL_CERT_FILE", str(systems))
        with pytest.raises(NoAnswer, match="CERTIFICATE_VERIFY_FAILED"):
            await has_image(f"{private}/a:1", [])

        monkeypatch.setenv("REGISTRY_CA_FILE", str(ca))
        assert not await has_image(f"{private}/a:1", [])
        assert not await has_image(f"{public}/a:1", [])

        ca.write_bytes(systems.read_bytes())
        with pytest.raises(NoAnswer, match="CERTIFICATE_VERIFY_FAILED"):
            await has_image(f"{private}/a:1", [])
        ca.unlink()
        with pytest.raises(NoAnswer, match=r"REGISTRY_CA_FILE names .* cannot be read"):
            await has_image(f"{private}/a:1", [])


async def test_a_silent_registry_is_given_up_on(monkeypatch):
    monkeypatch.setattr(check, "TIMEOUT_SECONDS", 0.05)
    writers = []
    async with await asyncio.start_server(lambda _, w: writers.append(w), "127.0.0.1") as server:
        with pytest.raises(NoAnswer, match="no answer within"):
            await has_image(f"127.0.0.1:{server.sockets[0].getsockname()[1]}/a:1", [])
        for writer in writers:
            writer.close()


async def test_credentials_follow_a_redirect_only_within_their_host(registry):
    def answer(request):
        if request.headers.get("Authorization") != f"Basic {LOGIN}":
            return challenge('Basic realm="x"')
        if request.path.startswith("/v2/"):
            return redirect(f"/moved{request.path}")
        return redirect(f"http://{registry.host}{request.path.removeprefix('/moved')}")

    registry.push("a:1")
    async with serving(answer) as host:
        assert await has_image(f"{host}/a:1", [Login(host, LOGIN)])
        with pytest.raises(NoAnswer, match="404"):
            await has_image(f"{host}/a:2", [Login(host, LOGIN)])
    assert ["Authorization" in each.headers for each in registry.requests] == [False, False]


@pytest.mark.parametrize("auth", ["basic", "bearer"])
async def test_a_host_that_we_were_redirected_to_cannot_ask_for_the_password(auth):
    async with (
        Registry(auth=auth, users=USERS) as other,
        serving(lambda request: redirect(f"http://{other.host}{request.path}")) as host,
    ):
        with pytest.raises(NoAnswer, match="401"):
            await has_image(f"{host}/a:1", [Login(host, LOGIN)])
    assert not any("Authorization" in each.headers for each in other.requests)


@pytest.mark.parametrize(
    ("url", "of_registry", "allowed"),
    [
        ("https://auth.example/token", "https://r.example", True),
        ("http://auth.example/token", "https://r.example", False),
        ("http://r.example/v2/", "https://r.example", False),
        ("http://auth.example/token", "http://127.0.0.1:5000", False),
        ("http://localhost:5001/token", "http://[::1]:5000", True),
        ("http://127.0.0.1:5000/token", "https://r.example", False),
    ],
)
def test_plain_http_is_for_loopback_alone(url, of_registry, allowed):
    assert may_ask(URL(url), URL(of_registry)) == allowed


def test_references_are_read_as_container_runtimes_read_them():
    hub = ("docker.io", "a/b", "1")
    assert Reference.parse("docker.io/a/b:1") == Reference.parse("a/b:1") == hub
    assert Reference.parse("mirror:5000/a/b:1_x") == ("mirror:5000", "a/b", "1_x")
    for invalid in ("r.example/A/b:1", "https://r.example/a:1", "r.example/../a:1", "a/b:1?x"):
        with pytest.raises(NoAnswer, match="not a valid"):
            Reference.parse(invalid)


@pytest.mark.parametrize(
    ("image", "scopes", "tried"),
    [
        ("r.io/rebellions/d", ["r.io/rebellions", "r.io/team-a"], [0]),
        ("r.io/rebellions/d", ["r.io", "r.io/rebellions/d", "r.io/rebel", "r.io"], [1, 2, 0, 3]),
        ("r.io/a/d", ["r.io/a/d/more", "r.io/*", "R.io", "r.io:443", "io"], []),
        ("r.io:5000/a/d", ["r.io", "r.io:5000", "r.io:*", "*.io:5000/a/"], [1, 3]),
        ("eu.r.io/a/d", ["*.io", "*.r.io", "*.*.*", "eu.r.io", "*"], [3, 1, 2]),
        ("app-1.r.io/a/d", ["app*.r.io", "a*-*1.r.io", "app-1*1.r.io", "*x*.r.io"], [0, 1]),
        ("[::1]:5000/a/d", ["[::1]", "[::1]:5000"], [1]),
        ("a/d", ["index.docker.io", "registry-1.docker.io"], [0]),
        ("index.docker.io/a/d", ["index.docker.io", "docker.io/a"], [1]),
        ("r.io/a/d", ["index.docker.io"], []),
    ],
)
def test_logins_are_chosen_and_ordered_as_by_the_kubelet(image, scopes, tried):
    host, repository, _ = Reference.parse(f"{image}:1")
    logins = [Login(scope, str(number)) for number, scope in enumerate(scopes)]
    assert logins_for(host, repository, logins) == [str(number) for number in tried]


@pytest.mark.parametrize(
    ("answers", "is_found"),
    [
        ([404, 200], True),
        ([401, 503, 200], True),
        ([401, 404], False),
        ([404, 403], False),
        ([404, 503], None),
        ([401, 403], None),
    ],
)
async def test_every_fitting_login_is_tried_before_an_image_counts_as_missing(answers, is_found):
    def answer(request):
        if login := request.headers.get("Authorization"):
            return web.Response(status=int(login.removeprefix("Basic ")))
        return challenge('Basic realm="x"')

    async with serving(answer) as host:
        try:
            found = await has_image(f"{host}/a:1", [Login(host, str(each)) for each in answers])
        except NoAnswer:
            found = None
    assert found is is_found


async def test_the_login_of_another_path_is_never_sent():
    async def get(_kind, key):
        auths = {f"{host}/{p}": {"auth": b64(f"{p}:pass")} for p in ("rebellions", "team-a")}
        data = {".dockerconfigjson": b64(json.dumps({"auths": auths}))}
        secret = Secret(key, type="kubernetes.io/dockerconfigjson", data=data)
        return secret if key.name == "both" else None

    def answer(request):
        if not (login := request.headers.get("Authorization")):
            return challenge('Basic realm="x"')
        sent.append(base64.b64decode(login.removeprefix("Basic ")).decode())
        return web.Response(status=200 if sent[-1] == "rebellions:pass" else 404)

    sent = []
    async with serving(answer) as host:
        image, client = f"{host}/rebellions/driver:1", SimpleNamespace(get=get)
        state, _, unusable = await images.check_image(client, "ns", image, ("absent", "both"))
    assert (state, sent, list(unusable)) == ("found", ["rebellions:pass"], ["absent"])


def test_logins_are_read_from_both_kinds_of_secret_however_the_host_is_spelt():
    entries = {
        "https://index.docker.io/v1/": {"auth": LOGIN},
        "http://r.example/v2/path": {"username": "me", "password": "pass:wörd"},
        "r.example:5000/": {"auth": b64("a:bc").rstrip("=")},
        "empty.example": {},
    }
    expected = [
        ("index.docker.io", LOGIN),
        ("r.example/path", LOGIN),
        ("r.example:5000", b64("a:bc")),
        ("empty.example", ""),
    ]
    for kind, content in (("dockerconfigjson", {"auths": entries}), ("dockercfg", entries)):
        data = {f".{kind}": b64(json.dumps(content))}
        secret = Secret(Key("ns", "s"), type=f"kubernetes.io/{kind}", data=data)
        assert logins_in(secret) == expected
        with pytest.raises(ValueError, match="no Docker configuration"):
            logins_in(secret.replace(data={f".{kind}": b64("[1]")}))


@pytest.mark.looptime
async def test_a_missing_image_is_asked_about_every_five_minutes_until_it_is_found(monkeypatch):
    loop, asked, woken = asyncio.get_running_loop(), [], asyncio.Queue()
    start = loop.time()

    async def published_after_ten_minutes(image, logins):
        asked.append(round(loop.time() - start))
        return len(asked) == 3

    monkeypatch.setattr(images, "has_image", published_after_ten_minutes)
    async with asyncio.TaskGroup() as tasks:
        ctx = SimpleNamespace(
            client=None,
            log=get_logger("test"),
            start_task=tasks.create_task,
            enqueue=lambda key, after=0: loop.call_later(after, woken.put_nowait, key),
        )
        checks, states = images.ImageChecks("ns"), []
        with pytest.raises(TimeoutError):  # noqa: PT012
            while True:
                finding = checks.look_up(ctx, Key("", "d"), "image", (), proven=False)
                states.append(finding and finding.state)
                await asyncio.wait_for(woken.get(), 7200)
        assert checks.look_up(ctx, Key("", "d"), "image", (), proven=True).state == "found"
    assert asked == [0, 300, 600]
    assert states == [None, "missing", "missing", "missing", "missing", "found"]
