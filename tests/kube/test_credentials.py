import asyncio
import base64
import json
import math
import os
import ssl
import time
from urllib.parse import parse_qs

import pytest

from rbln_operator.kube import ConfigError, _exec_plugin, load_connection
from rbln_operator.kube._credentials import Credential, IssuedCredentials
from rbln_operator.kube._tls import Trust
from rbln_operator.testing._pki import Authority
from tests.kube.connecting import (
    V1,
    answer_with,
    connect,
    opened,
    plugin,
    response,
    runs,
    wire,
)

CLUSTER = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}


def credentials_of(folder, user):
    return connect(folder, CLUSTER, user)._route.credentials


async def token(credentials):
    return (await credentials.current()).authorization.removeprefix("Bearer ")


class Issuer:
    """Takes 5 s to issue each token."""

    def __init__(self, lifetime):
        self.lifetime, self.runs, self.broken = lifetime, 0, False
        self.credentials = IssuedCredentials(Trust("test", insecure=True), self.issue)

    async def issue(self):
        self.runs += 1
        await asyncio.sleep(5)
        if self.broken:
            raise ConfigError("logged out")
        return Credential(f"Bearer {self.runs}", expires=time.time() + self.lifetime)


@pytest.mark.looptime
async def test_a_token_file_is_trimmed_and_read_again_after_fifty_seconds(tmp_path):
    (tmp_path / "token").write_text("old\r\n")
    credentials = credentials_of(tmp_path, {"tokenFile": "token"})
    assert await token(credentials) == "old"
    (tmp_path / "token").write_text("new\n")
    await asyncio.sleep(49)
    assert await token(credentials) == "old"
    await asyncio.sleep(1)
    assert await token(credentials) == "new"


@pytest.mark.looptime
@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text("\n")])
async def test_a_failed_reread_keeps_the_old_token(tmp_path, caplog, damage):
    (tmp_path / "token").write_text("old")
    credentials = credentials_of(tmp_path, {"tokenFile": "token"})
    await credentials.current()
    damage(tmp_path / "token")
    await asyncio.sleep(50)
    assert await token(credentials) == "old"
    assert "Keeping the credentials" in caplog.text


@pytest.mark.looptime
async def test_a_credential_is_renewed_before_it_expires_and_nobody_waits():
    issuer, loop = Issuer(lifetime=900), asyncio.get_running_loop()
    assert await token(issuer.credentials) == "1"
    await asyncio.sleep(800)
    assert (await token(issuer.credentials), issuer.runs) == ("1", 1)
    await asyncio.sleep(60)
    before = loop.time()
    assert [await token(issuer.credentials) for _ in range(3)] == ["1"] * 3
    assert loop.time() == before
    await asyncio.sleep(6)
    assert (await token(issuer.credentials), issuer.runs) == ("2", 2)


@pytest.mark.looptime
async def test_a_failed_renewal_is_an_error_only_once_the_credential_has_expired():
    issuer = Issuer(lifetime=900)
    await issuer.credentials.current()
    issuer.broken = True
    await asyncio.sleep(850)
    for _ in range(12):
        assert await token(issuer.credentials) == "1"
        await asyncio.sleep(1)
    assert issuer.runs == 2
    await asyncio.sleep(40)
    with pytest.raises(ConfigError, match="logged out"):
        await issuer.credentials.current()
    issuer.broken = False
    assert await token(issuer.credentials) == "4"


@pytest.mark.looptime
async def test_a_credential_with_no_expiry_lasts_until_it_is_rejected():
    issuer = Issuer(lifetime=math.inf)
    first = await issuer.credentials.current()
    await asyncio.sleep(10**6)
    assert await issuer.credentials.current() is first

    renewed = await asyncio.gather(*(issuer.credentials.replace(first) for _ in range(5)))
    late = await issuer.credentials.replace(first)
    assert {identity.authorization for identity in [*renewed, late]} == {"Bearer 2"}


@pytest.mark.looptime
async def test_a_waiter_that_gives_up_does_not_cancel_the_renewal():
    issuer = Issuer(lifetime=900)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(issuer.credentials.current(), 3)
    assert await asyncio.wait_for(token(issuer.credentials), 3) == "1"


def test_one_credential_serves_successive_event_loops(tmp_path):
    answer_with(tmp_path, token="t", expirationTimestamp="2999-01-01T00:00:00.123456789Z")
    credentials = credentials_of(tmp_path, plugin(tmp_path, "cat answer"))
    assert [asyncio.run(token(credentials)) for _ in range(2)] == ["t", "t"]
    assert runs(tmp_path) == 1


async def test_an_expired_answer_is_not_kept(tmp_path):
    answer_with(tmp_path, token="t", expirationTimestamp="2001-01-01T09:00:00+09:00")
    credentials = credentials_of(tmp_path, plugin(tmp_path, "cat answer"))
    assert [await token(credentials) for _ in range(2)] == ["t", "t"]
    assert runs(tmp_path) == 2


async def test_a_plugin_gets_its_arguments_environment_and_cluster(tmp_path):
    answer_with(tmp_path, version=f"{V1}beta1", token="t")
    plugin(tmp_path, 'printf "%s\\n" "$@" "$A" "$B" "$KUBERNETES_EXEC_INFO" > seen; cat answer')
    (tmp_path / "config").write_text(f"""
        current-context: c
        contexts: [{{name: c, context: {{cluster: c, user: u}}}}]
        clusters:
        - name: c
          cluster:
            server: https://127.0.0.1:6443
            insecure-skip-tls-verify: yes
            extensions:
            - name: client.authentication.k8s.io/exec
              extension: {{retries: 3, fast: true}}
        users:
        - name: u
          user:
            exec:
              apiVersion: {V1}beta1
              command: plugin
              args: [--account, 012345, "two words; $HOME"]
              env: [{{name: A, value: own}}]
              provideClusterInfo: true
    """)
    environ = {"PATH": f"{tmp_path}:/usr/bin:/bin", "A": "inherited", "B": "inherited"}
    assert await token(load_connection(tmp_path / "config", environ=environ)._route.credentials)

    *words, info = (tmp_path / "seen").read_text().splitlines()
    assert words == ["--account", "012345", "two words; $HOME", "own", "inherited"]
    assert json.loads(info) == {
        "kind": "ExecCredential",
        "apiVersion": f"{V1}beta1",
        "spec": {
            "interactive": os.isatty(0),
            "cluster": CLUSTER | {"config": {"retries": 3, "fast": True}},
        },
    }


@pytest.mark.parametrize(
    ("script", "settings", "status", "message"),
    [
        ("", {"command": "no-such", "installHint": "Get it:\n  here"}, {}, "found; Get it: here"),
        ("", {"command": "./answer"}, {}, "cannot be run: Permission denied"),
        ("", {"interactiveMode": "Always"}, {}, "needs a terminal"),
        ("echo hunter2; exit 3", {}, {}, "failed with exit code 3"),
        ("echo hunter2", {}, {}, "other than an ExecCredential"),
        ("exec yes hunter2", {}, {}, "printed more than 1 MiB"),
        ("cat answer", {"apiVersion": f"{V1}beta1"}, {"token": "hunter2"}, "did not answer in"),
        ("cat answer", {}, {}, "neither a token"),
        ("cat answer", {}, {"clientKeyData": "hunter2"}, "certificate with its key"),
        ("cat answer", {}, {"clientKeyData": "hunter2", "clientCertificateData": "x"}, "in PEM"),
        ("cat answer", {}, {"token": "hunter2", "expirationTimestamp": "soon"}, "not RFC 3339"),
    ],
)
async def test_a_failing_plugin_gets_one_line_with_no_secret(
    tmp_path, monkeypatch, script, settings, status, message
):
    monkeypatch.setattr(os, "isatty", lambda fd: False)
    answer_with(tmp_path, **status)
    with pytest.raises(ConfigError, match=message) as caught:
        await credentials_of(tmp_path, plugin(tmp_path, script, **settings)).current()
    assert "hunter2" not in str(caught.value)
    assert "\n" not in str(caught.value)


async def test_a_plugin_that_hangs_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(_exec_plugin, "TIMEOUT", 0)
    with pytest.raises(ConfigError, match="did not finish"):
        await credentials_of(tmp_path, plugin(tmp_path, "exec sleep 600")).current()


async def test_closing_the_last_transport_ends_a_running_plugin(tmp_path):
    os.mkfifo(tmp_path / "pid")
    connection = connect(tmp_path, CLUSTER, plugin(tmp_path, "echo $$ > pid; exec sleep 600"))
    async with opened(connection) as last:
        async with opened(connection) as first:
            requests = [asyncio.create_task(t.request("GET", "/")) for t in (first, last)]
            pid = int(await asyncio.to_thread((tmp_path / "pid").read_text))
        os.kill(pid, 0)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    for request in requests:
        with pytest.raises(ConfigError, match="was closed"):
            await request


def id_token(lifetime):
    claims = json.dumps({"exp": int(time.time()) + lifetime}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_an_oidc_token_is_refreshed_when_it_expires_and_only_at_a_verified_provider(tmp_path):
    authority, stranger = Authority(tmp_path / "pki"), Authority(tmp_path / "stranger")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.server())
    valid, brief, fresh = id_token(3600), id_token(-1), id_token(7200)

    def as_json(**body):
        return response(200, json.dumps(body).encode(), "Content-Type: application/json")

    async def discovery(reader, writer):
        writer.write(as_json(token_endpoint=f"{url}/token"))

    def oidc(current, ca):
        settings = {"idp-issuer-url": url, "client-id": "cli", "refresh-token": "r1"}
        settings |= {"id-token": current, "idp-certificate-authority": ca}
        return credentials_of(tmp_path, {"auth-provider": {"name": "oidc", "config": settings}})

    first, second = as_json(id_token=brief, refresh_token="r2"), as_json(id_token=fresh)
    async with wire(discovery, first, discovery, second, tls=tls) as (url, received):
        assert await token(oidc(valid, authority.file)) == valid
        for ca in (stranger.file, None):
            with pytest.raises(ConfigError, match="cannot reach or verify"):
                await token(oidc(brief, ca))
        assert received == []

        credentials = oidc(id_token(-60), authority.file)
        saved = (tmp_path / "kubeconfig").read_bytes()
        assert [await token(credentials) for _ in range(3)] == [brief, fresh, fresh]
    traded = [parse_qs(request.body)[b"refresh_token"] for request in received if request.body]
    assert traded == [[b"r1"], [b"r2"]]
    assert (tmp_path / "kubeconfig").read_bytes() == saved
