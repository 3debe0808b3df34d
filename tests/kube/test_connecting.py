"""Credentials and routes against the real API server, with kubectl as the judge."""

import asyncio
import json
import shutil
import subprocess
import sys
import uuid

import pytest
from yarl import URL

from rbln_operator.kube import (
    ConnectionFailed,
    NotFound,
    Unauthorized,
    Unreachable,
    load_connection,
)
from tests.kube.connecting import (
    answer_with,
    config,
    connect,
    embedded,
    opened,
    plugin,
    response,
    runs,
    save,
    wire,
)

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}'


@pytest.fixture(scope="module")
def namespace(control_plane):
    name = f"connecting-{uuid.uuid4().hex[:8]}"
    control_plane.kubectl("create", "namespace", name)
    control_plane.kubectl("-n", name, "create", "serviceaccount", "one")
    control_plane.kubectl("-n", name, "create", "serviceaccount", "two")
    group = f"--group=system:serviceaccounts:{name}"
    control_plane.kubectl(
        "-n", name, "create", "rolebinding", "all", "--clusterrole=cluster-admin", group
    )
    yield name
    control_plane.kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture(scope="module")
def tokens(control_plane, namespace):
    create = "-n", namespace, "create", "token"
    return {name: control_plane.kubectl(*create, name).strip() for name in ("one", "two")}


@pytest.fixture
def server(control_plane):
    return {"server": control_plane.server, "certificate-authority": control_plane.ca_file}


async def whoami(transport):
    review = json.loads(await transport.request("POST", REVIEWS, body=REVIEW))
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


def watching(transport, namespace, name):
    query = {"watch": "true", "resourceVersion": "0", "fieldSelector": f"metadata.name={name}"}
    return transport.stream(f"/api/v1/namespaces/{namespace}/configmaps", query=query, deadline=120)


async def sees_creation(transport, events, namespace, name):
    body = json.dumps({"metadata": {"name": name}}).encode()
    await transport.request("POST", f"/api/v1/namespaces/{namespace}/configmaps", body=body)
    [event] = await anext(events)
    return json.loads(event)["object"]["metadata"]["name"] == name


def pem_of(control_plane, user):
    certificate, key = control_plane.certificate_for(user)
    return {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("inline certificate", "ann"),
        ("relative files", "ann"),
        ("token", "one"),
        ("token file over token", "two"),
        ("token when its file is missing", "one"),
        ("token over plugin", "one"),
        ("certificate over plugin", "ann"),
        ("plugin's token", "two"),
        ("plugin's certificate", "bob"),
        ("plugin's certificate and token", "bob"),
    ],
)
async def test_we_are_whoever_kubectl_is(control_plane, tokens, tmp_path, case, expected):
    users, clusters = tmp_path / "users", tmp_path / "clusters"
    certificate, key = control_plane.certificate_for("ann")
    for folder, files in ((users, [certificate, key]), (clusters, [control_plane.ca_file])):
        folder.mkdir()
        for file in files:
            shutil.copy(file, folder)
    (users / "token").write_text(tokens["two"] + "\n")
    status = {"token": tokens["two"]} if "token" in case else {}
    if "plugin's certificate" in case:
        status |= pem_of(control_plane, "bob")
    answer_with(users, **status)
    files = {"client-certificate": certificate.name, "client-key": f"../users/{key.name}"}
    inline = {"client-certificate-data": embedded(certificate), "client-key-data": embedded(key)}
    token, by_plugin = {"token": tokens["one"]}, plugin(users, "cat answer")
    user = {
        "inline certificate": inline,
        "relative files": files,
        "token": token,
        "token file over token": token | {"tokenFile": "token"},
        "token when its file is missing": token | {"tokenFile": "missing"},
        "token over plugin": token | by_plugin,
        "certificate over plugin": files | by_plugin,
    }.get(case, by_plugin)
    cluster = {"server": control_plane.server, "certificate-authority": "ca.crt"}
    first = save(users / "config", config({}, user) | {"clusters": None})
    second = save(clusters / "config", config(cluster, {"token": "shadowed"}))
    environ = control_plane.environ | {"KUBECONFIG": f"{first}:{tmp_path}/missing::{second}"}

    async with opened(load_connection(environ=environ)) as transport:
        assert await whoami(transport) == expected
    command = control_plane.binary("kubectl"), "create", "--raw", REVIEWS, "-f", "-"
    done = await asyncio.to_thread(
        subprocess.run, command, input=REVIEW, env=environ, stdout=subprocess.PIPE, check=True
    )
    assert json.loads(done.stdout)["status"]["userInfo"]["username"].endswith(expected)


async def test_a_pods_replaced_token_is_read_after_a_401_and_watches_carry_on(
    control_plane, namespace, tokens, tmp_path
):
    shutil.copy(control_plane.ca_file, tmp_path / "ca.crt")
    (tmp_path / "token").write_text("expired")
    connection = load_connection(
        environ={
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(URL(control_plane.server).port),
            "RBLN_OPERATOR_SERVICE_ACCOUNT_DIR": str(tmp_path),
        }
    )
    codes = []
    async with opened(connection, on_response=lambda _, code: codes.append(code)) as transport:
        with pytest.raises(Unauthorized):
            await whoami(transport)
        assert codes == ["401"]

        (tmp_path / "token").write_text(tokens["one"])
        async with watching(transport, namespace, "rotation") as events:
            assert codes == ["401", "401", "200"]
            (tmp_path / "token").write_text(tokens["two"])
            credentials = connection._route.credentials
            await credentials.replace(await credentials.current())
            assert await whoami(transport) == "two"
            assert await sees_creation(transport, events, namespace, "rotation")


async def test_many_rejected_requests_on_two_transports_share_one_plugin_run(
    server, tokens, tmp_path
):
    answer_with(tmp_path, token=tokens["one"])
    (tmp_path / "answer").rename(tmp_path / "next")
    answer_with(tmp_path, token="revoked")
    connection = connect(tmp_path, server, plugin(tmp_path, "cat answer; cp next answer"))
    async with opened(connection) as first, opened(connection) as second:
        names = await asyncio.gather(*map(whoami, [first, second] * 5))
    assert (names, runs(tmp_path)) == (["one"] * 10, 2)


async def test_a_new_certificate_ends_the_use_of_old_connections(
    control_plane, server, namespace, tmp_path
):
    answer_with(
        tmp_path, **pem_of(control_plane, "ann"), expirationTimestamp="2001-01-01T00:00:00Z"
    )
    connection = connect(tmp_path, server, plugin(tmp_path, "cat answer"))
    async with (
        opened(connection) as transport,
        opened(connection) as watcher,
        watching(watcher, namespace, "renewal") as events,
    ):
        assert await whoami(transport) == "ann"
        assert await sees_creation(transport, events, namespace, "renewal")

        answer_with(tmp_path, **pem_of(control_plane, "bob"))
        assert await whoami(transport) == "bob"
        with pytest.raises(ConnectionFailed, match="was closed"):
            await anext(events)


def test_a_connection_outlives_its_event_loop(control_plane):
    connection = load_connection(control_plane.kubeconfig, environ={})

    async def ask():
        async with opened(connection) as transport:
            return await whoami(transport)

    assert [asyncio.run(ask()), asyncio.run(ask())] == ["admin", "admin"]


async def test_a_refusal_is_a_typed_error(control_plane):
    async with opened(load_connection(control_plane.kubeconfig, environ={})) as transport:
        with pytest.raises(NotFound, match='namespaces "nowhere" not found'):
            await transport.request("GET", "/api/v1/namespaces/nowhere")


async def test_the_server_is_verified_unless_the_kubeconfig_says_not(server, tokens, tmp_path):
    async def ask(cluster):
        async with opened(connect(tmp_path, cluster, {"token": tokens["one"]})) as transport:
            return await whoami(transport)

    bare = {"server": server["server"]}
    assert await ask(bare | {"insecure-skip-tls-verify": True}) == "one"
    assert await ask(server | {"tls-server-name": "localhost"}) == "one"
    assert await ask(server | {"server": bare["server"].removeprefix("https://")}) == "one"
    with pytest.raises(Unreachable, match="check that certificate-authority"):
        await ask(bare)
    with pytest.raises(Unreachable, match="set tls-server-name"):
        await ask(server | {"tls-server-name": "other.test"})


async def test_requests_and_watches_go_through_the_kubeconfigs_proxy(
    server, namespace, tokens, tmp_path
):
    target = URL(server["server"])

    async def pipe(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def tunnel(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with wire(response(407), tunnel) as (proxy, received):
        cluster = {
            "proxy-url": proxy.replace("//", "//me:hunter2@"),
            "tls-server-name": "localhost",
        }
        connection = connect(tmp_path, server | cluster, {"token": tokens["one"]})
        async with opened(connection) as transport:
            with pytest.raises(Unreachable, match=f"proxy {proxy}: the proxy answered 407"):
                await whoami(transport)
            async with watching(transport, namespace, "proxied") as events:
                assert await sees_creation(transport, events, namespace, "proxied")
    assert "hunter2" not in repr(connection)
    assert len(received) == 3
    for request in received:
        assert request.line == f"CONNECT {target.authority} HTTP/1.1"
        assert request.headers["Proxy-Authorization"] == "Basic bWU6aHVudGVyMg=="
        assert "Authorization" not in request.headers


def test_connecting_does_not_import_the_generated_client(control_plane):
    script = (
        "import sys; from rbln_operator.kube import load_connection; load_connection();"
        "print('kubernetes_asyncio' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=control_plane.environ)
    assert output.strip() == b"False"
