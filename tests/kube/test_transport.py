"""What goes over the wire, seen from byte-level servers on loopback."""

import asyncio
import gzip
import socket
import ssl
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator.kube import (
    ApiError,
    ConnectionFailed,
    TooManyRequests,
    Unauthorized,
    Unreachable,
    _framing,
    _transport,
)
from tests.kube.connecting import (
    CHUNKED,
    chunk,
    connect,
    hang_up,
    opened,
    reset,
    response,
    stall,
    then,
    wire,
)

OK = response()
END = chunk(b"")
BUSY = response(429, b"", "Retry-After: 3")
CUTS = {"eof": hang_up, "reset": reset, "half a body": then(OK[:-1], hang_up)}


@pytest.fixture
def talking(tmp_path):
    @asynccontextmanager
    async def talking(*replies, prefix="", cluster=None, user=None, tls=None, **options):
        async with wire(*replies, tls=tls) as (url, received):
            connection = connect(tmp_path, {"server": url + prefix} | (cluster or {}), user)
            async with opened(connection, **options) as transport:
                yield transport, received

    return talking


async def read_all(transport, deadline=60, into=None):
    lines = [] if into is None else into
    async with transport.stream("/", query={}, deadline=deadline) as batches:
        async for batch in batches:
            assert batch
            lines += batch
    return lines


def serving(folder, name="api.test", days=1):
    """A server's context, and a CA in the old style: neither certificate has key identifiers."""
    key = ec.generate_private_key(ec.SECP256R1())
    ca_name, now = x509.Name.from_rfc4514_string("CN=old"), datetime.now(UTC)

    def sign(subject, extension, days):
        valid = now - timedelta(days=9), now + timedelta(days=days)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(ca_name, subject, key.public_key(), serial, *valid)
        certificate = builder.add_extension(extension, False).sign(key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    subject = x509.Name.from_rfc4514_string("CN=api.test")
    leaf = sign(subject, x509.SubjectAlternativeName([x509.DNSName(name)]), days)
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    folder.mkdir(exist_ok=True)
    (folder / "server.pem").write_bytes(
        leaf + key.private_bytes(*pem, serialization.NoEncryption())
    )
    (folder / "ca.crt").write_bytes(sign(ca_name, x509.BasicConstraints(True, None), 1))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    return tls, {"certificate-authority": folder / "ca.crt", "tls-server-name": "api.test"}


async def test_the_path_goes_as_given_behind_the_servers_prefix(talking):
    async with talking(OK, prefix="/k8s/c-1/") as (transport, received):
        query = {"labelSelector": "a in (b),c=+&d"}
        await transport.request("PUT", "/a%2Fb/..", query=query, body=b"{}", content_type="x/y")
    [put] = received
    assert put.line == "PUT /k8s/c-1/a%2Fb/..?labelSelector=a%20in%20%28b%29%2Cc%3D%2B%26d HTTP/1.1"
    assert (put.body, put.headers["Content-Type"]) == (b"{}", "x/y")


async def test_answers_are_compressed_unless_the_kubeconfig_says_not(talking):
    async with talking(response(200, gzip.compress(b"ok"), "Content-Encoding: gzip")) as (t, seen):
        assert await t.request("GET", "/") == b"ok"
    async with talking(OK, cluster={"disable-compression": True}) as (t, plain):
        await t.request("GET", "/")
    assert [r.headers["Accept-Encoding"] for r in seen + plain] == ["gzip", "identity"]


async def test_a_redirect_is_an_error(talking):
    async with talking(response(307, b"", "Location: /elsewhere"), OK) as (transport, received):
        with pytest.raises(ApiError, match="HTTP 307"):
            await transport.request("GET", "/")
    assert len(received) == 1


@pytest.mark.looptime
@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_retry_after_is_obeyed_for_any_method(talking, method):
    codes = []
    replies = BUSY, response(503, b"", "Retry-After: 7"), OK
    async with talking(*replies, on_response=lambda *c: codes.append(c)) as (transport, received):
        assert await transport.request(method, "/", body=b"x") == b"ok"
    assert [(r.at - received[0].at, r.body) for r in received] == [(0, b"x"), (3, b"x"), (10, b"x")]
    assert codes == [(method, "429"), (method, "503"), (method, "200")]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("reply", "obey", "attempts"),
    [
        (BUSY, True, 11),
        (BUSY, False, 1),
        (response(429), True, 1),
        (response(500), True, 1),
        (response(503, b"", "Retry-After: Fri, 31 Dec 2100 23:59:59 GMT"), True, 1),
        (response(409, b"", "Retry-After: 1"), True, 1),
    ],
)
async def test_only_a_busy_answer_with_a_delay_is_retried_and_only_ten_times(
    talking, reply, obey, attempts
):
    async with talking(reply) as (transport, received):
        with pytest.raises(ApiError):
            await transport.request("GET", "/", obey_retry_after=obey)
    assert len(received) == attempts


@pytest.mark.looptime
@pytest.mark.parametrize("cut", CUTS)
async def test_a_cut_read_is_sent_again_after_a_second(talking, cut):
    async with talking(CUTS[cut], OK) as (transport, received):
        assert await transport.request("GET", "/") == b"ok"
    assert received[1].at - received[0].at == 1


@pytest.mark.looptime
async def test_cuts_and_busy_answers_share_one_budget(talking):
    codes = []
    async with talking(BUSY, BUSY, reset, on_response=lambda _, c: codes.append(c)) as (t, _):
        with pytest.raises(ConnectionFailed, match="was cut"):
            await t.request("GET", "/")
    assert codes == ["429"] * 2 + ["<error>"] * 9


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_cut_write_is_never_sent_again_even_on_a_reused_connection(talking, method, cut):
    async with talking(OK, CUTS[cut], OK) as (transport, received):
        await transport.request("GET", "/")
        with pytest.raises(ConnectionFailed, match="was cut") as caught:
            await transport.request(method, "/", body=b"{}")
    assert not isinstance(caught.value, Unreachable)
    assert [request.port for request in received] == [received[0].port] * 2


@pytest.mark.looptime
@pytest.mark.parametrize("reply", [stall, then(OK[:-1], stall)])
async def test_an_attempt_ends_at_its_timeout(talking, looptime, reply):
    async with talking(reply, timeout=20) as (transport, received):
        with pytest.raises(ConnectionFailed, match=r"no whole answer .* timed out after 20 s"):
            await transport.request("GET", "/")
    assert (looptime, len(received)) == (20, 1)


@pytest.mark.looptime
async def test_the_fence_is_asked_before_each_attempt_and_stops_it_unsent(talking):
    asked, codes = [], []

    def fence():
        asked.append(len(received))
        if len(asked) == 2:
            raise TimeoutError("no longer the leader")

    async with talking(BUSY, OK, on_response=lambda _, c: codes.append(c)) as (transport, received):
        with pytest.raises(TimeoutError, match="no longer the leader"):
            await transport.request("DELETE", "/fenced", body=b"{}", before_send=fence)
        await transport.request("GET", "/after")
    assert (asked, codes) == ([0, 1], ["429", "200"])
    assert [request.line.split()[1] for request in received] == ["/fenced", "/after"]


@pytest.mark.looptime
async def test_the_fence_is_asked_after_the_wait_for_a_connection(talking, monkeypatch):
    async def slowly(reader, writer):
        await asyncio.sleep(30)
        writer.write(OK)

    monkeypatch.setattr(_transport, "POOL_SIZE", 1)
    asked, now = [], asyncio.get_running_loop().time
    async with talking(slowly, OK) as (transport, received):
        await asyncio.gather(
            transport.request("GET", "/"),
            transport.request("PUT", "/", before_send=lambda: asked.append(now())),
        )
    assert asked == [received[0].at + 30]


async def test_an_idle_connection_is_dropped_before_a_server_would(talking, monkeypatch):
    async with talking(OK) as (transport, received):
        for idle in (0, 5, 45):
            # aiohttp ages its pool by this clock, not by the loop's.
            monkeypatch.setattr("aiohttp.connector.monotonic", lambda idle=idle: idle)
            await transport.request("GET", "/")
    assert received[0].port == received[1].port != received[2].port


async def test_a_refused_connection_is_unreachable_at_once(tmp_path):
    codes = []
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unused.getsockname()[1]}"
        connection = connect(tmp_path, {"server": server})
        async with opened(connection, on_response=lambda _, c: codes.append(c)) as transport:
            with pytest.raises(Unreachable, match=f"{server}: connection refused; check that"):
                await transport.request("GET", "/")
    assert codes == ["<error>"]


@pytest.mark.looptime
@pytest.mark.parametrize(("code", "error"), [(429, Unreachable), (504, ConnectionFailed)])
async def test_a_write_that_may_have_happened_is_never_called_unsent(tmp_path, code, error):
    async def answer_and_leave(reader, writer):
        listener.close()
        await reader.readuntil(b"\r\n\r\n")
        writer.write(response(code, b"", "Retry-After: 1", "Connection: close"))
        writer.close()

    listener = await asyncio.start_server(answer_and_leave, "127.0.0.1", 0)
    server = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    async with opened(connect(tmp_path, {"server": server})) as transport:
        with pytest.raises(ConnectionFailed, match="refused") as caught:
            await transport.request("POST", "/")
    assert type(caught.value) is error


async def test_a_name_that_does_not_resolve_is_unreachable(tmp_path, monkeypatch):
    async def no_such_host(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr("aiohttp.resolver.DefaultResolver.resolve", no_such_host)
    async with opened(connect(tmp_path, {"server": "https://api.invalid"})) as transport:
        with pytest.raises(Unreachable, match=r"'api\.invalid' does not resolve"):
            await transport.request("GET", "/")


@pytest.mark.looptime
async def test_a_handshake_that_never_ends_is_unreachable(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        connection = connect(tmp_path, {"server": f"https://127.0.0.1:{mute.getsockname()[1]}"})
        async with opened(connection) as transport:
            with pytest.raises(Unreachable, match="timed out after 30 s"):
                await transport.request("POST", "/")


async def test_an_answer_that_is_not_http_says_so(talking):
    async with talking(b"SSH-2.0-OpenSSH\r\n\r\n") as (transport, _):
        with pytest.raises(ConnectionFailed, match="not valid HTTP"):
            await transport.request("GET", "/")


async def test_an_old_ca_is_trusted_and_the_server_name_is_sent_for_streams_too(talking, tmp_path):
    tls, cluster = serving(tmp_path)
    names = []
    tls.sni_callback = lambda _, name, __: names.append(name)
    async with talking(response(200, b"ok\n"), tls=tls, cluster=cluster) as (transport, _):
        assert await transport.request("GET", "/") == b"ok\n"
        assert await read_all(transport) == [b"ok"]
    assert names == ["api.test", "api.test"]


@pytest.mark.parametrize(
    ("certificate", "ca", "cure"),
    [
        ({}, "stranger", "is this cluster's CA"),
        ({"name": "other.test"}, "own", "set tls-server-name"),
        ({"days": -1}, "own", "check this machine's clock"),
    ],
)
async def test_a_certificate_that_fails_verification_is_sent_nothing(
    talking, tmp_path, certificate, ca, cure
):
    tls, cluster = serving(tmp_path / "own", **certificate)
    serving(tmp_path / "stranger")
    cluster["certificate-authority"] = tmp_path / ca / "ca.crt"
    async with talking(OK, tls=tls, cluster=cluster) as (transport, received):
        with pytest.raises(Unreachable, match=f"failed verification .*{cure}"):
            await transport.request("GET", "/")
    assert received == []


async def test_a_password_is_sent_over_tls_and_never_in_the_clear(talking, tmp_path):
    tls, cluster = serving(tmp_path)
    user = {"username": "ann", "password": "pä:ss"}
    async with talking(OK, tls=tls, cluster=cluster, user=user) as (transport, secure):
        await transport.request("GET", "/")
    async with talking(OK, user=user) as (transport, clear):
        await transport.request("GET", "/")
    assert secure[0].headers["Authorization"] == "Basic YW5uOnDDpDpzcw=="
    assert "Authorization" not in clear[0].headers


async def test_a_401_is_retried_once_however_often_the_token_changes(talking, tmp_path):
    async def rotate_and_refuse(reader, writer):
        (tmp_path / "token").write_text(str(len(received)))
        writer.write(response(401))

    tls, cluster = serving(tmp_path)
    (tmp_path / "token").write_text("0")
    options = {"tls": tls, "cluster": cluster, "user": {"tokenFile": "token"}}
    async with talking(rotate_and_refuse, **options) as (transport, received):
        with pytest.raises(Unauthorized):
            await transport.request("POST", "/")
    assert [request.headers["Authorization"] for request in received] == ["Bearer 0", "Bearer 1"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.text("ab\n", min_size=1, max_size=8).map(str.encode), max_size=8))
def test_lines_come_whole_however_they_are_chunked(tmp_path_factory, chunks):
    async def dribble(reader, writer):
        for data in (CHUNKED, *map(chunk, [*chunks, b"\n"]), END):
            writer.write(data)
            for _ in range(5):  # lets the client read each on its own
                await asyncio.sleep(0)

    async def lines():
        async with wire(dribble) as (url, _):
            connection = connect(tmp_path_factory.getbasetemp(), {"server": url})
            async with opened(connection) as transport:
                return await read_all(transport)

    assert asyncio.run(lines()) == b"".join(chunks).split()


@pytest.mark.parametrize("is_secure", [False, True])
@pytest.mark.parametrize("end", [END, b""])
async def test_a_busy_stream_loses_nothing_in_its_pauses_though_it_ends_in_one(
    talking, tmp_path, is_secure, end
):
    async def busy(reader, writer):
        writer.write(CHUNKED + chunk(b"a\n" * 100))
        await first_batch.wait()
        writer.write(chunk(b"b\n" * 100) + end)
        await writer.drain()
        writer.close()

    first_batch, lines = asyncio.Event(), []
    tls, cluster = serving(tmp_path) if is_secure else (None, None)
    async with talking(busy, tls=tls, cluster=cluster) as (transport, _):
        with nullcontext() if end else pytest.raises(ConnectionFailed):
            async with transport.stream("/", query={}, deadline=60) as batches:
                async for batch in batches:
                    lines += batch
                    first_batch.set()
    assert lines == ([b"a"] * 100 + [b"b"] * 100)[: 200 if end else max(len(lines), 100)]


async def test_a_line_of_three_megabytes_comes_whole(talking):
    line = b"0123456789" * 300_000
    pieces = b"".join(chunk(line[at : at + 2048]) for at in range(0, len(line), 2048))
    async with talking(CHUNKED + chunk(b"a\n") + pieces + chunk(b"\nz\n") + END) as (transport, _):
        assert await read_all(transport) == [b"a", line, b"z"]


async def test_a_line_past_the_limit_is_refused_without_waiting_for_its_end(talking, monkeypatch):
    monkeypatch.setattr(_framing, "LONGEST_FRAME", 2**20)
    async with talking(then(CHUNKED + chunk(b"x" * (2**20 + 1)), stall)) as (transport, _):
        with pytest.raises(ConnectionFailed, match="longer than 1 MiB"):
            await read_all(transport)


@pytest.mark.looptime
@pytest.mark.parametrize("start", [CHUNKED + chunk(b"a\n"), b"HTTP/1.0 200 OK\r\n\r\na\nhalf"])
@pytest.mark.parametrize("cut", [hang_up, reset])
async def test_a_cut_stream_is_an_error_and_gives_no_half_line(talking, start, cut):
    async def later(reader, writer):
        await asyncio.sleep(1)
        await cut(reader, writer)

    lines = []
    async with talking(then(start, later)) as (transport, received):
        with pytest.raises(ConnectionFailed, match="was cut"):
            await read_all(transport, into=lines)
    assert (lines, len(received)) == ([b"a"], 1)


@pytest.mark.looptime
@pytest.mark.parametrize("every", [7, 10_000])
async def test_a_stream_busy_or_silent_lasts_until_its_deadline(talking, looptime, every):
    async def tick(reader, writer):
        while True:
            writer.write(chunk(b"tick\n"))
            await asyncio.sleep(every)

    async with talking(then(CHUNKED, tick)) as (transport, _):
        with pytest.raises(ConnectionFailed, match="timed out after 605 s"):
            await read_all(transport, deadline=605)
    assert looptime == 605


async def test_a_refused_stream_is_not_retried_and_carries_the_delay(talking):
    async with talking(BUSY) as (transport, received):
        with pytest.raises(TooManyRequests) as caught:
            await read_all(transport)
    assert (caught.value.retry_after, len(received)) == (3, 1)


async def test_streams_leave_room_for_requests_and_end_when_closed(talking):
    many = _transport.POOL_SIZE + 1
    async with talking(*[CHUNKED] * many, OK) as (transport, _), AsyncExitStack() as stack:
        for _ in range(many):
            lines = await stack.enter_async_context(transport.stream("/", query={}, deadline=60))
        assert await transport.request("GET", "/") == b"ok"

        reading = asyncio.ensure_future(anext(lines))
        await transport.close()
        with pytest.raises(ConnectionFailed, match="was closed"):
            await reading
        with pytest.raises(Unreachable, match="client is closed"):
            await transport.request("GET", "/")


async def test_every_socket_has_tcp_keepalive(talking, monkeypatch):
    sockets, make = [], _transport.keepalive_socket
    monkeypatch.setattr(
        _transport, "keepalive_socket", lambda to: sockets.append(make(to)) or sockets[-1]
    )
    idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
    async with talking(OK, CHUNKED) as (transport, _):
        await transport.request("GET", "/")
        async with transport.stream("/", query={}, deadline=60):
            assert all(s.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) for s in sockets)
            assert [s.getsockopt(socket.IPPROTO_TCP, idle) for s in sockets] == [30, 30]
