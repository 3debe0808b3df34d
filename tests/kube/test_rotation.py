"""Certificate authorities and credentials that are replaced while a client runs."""

import ssl

import pytest

from rbln_operator.kube import Unauthorized, Unreachable, load_connection
from rbln_operator.testing._pki import Authority
from tests.kube.connecting import config, connect, embedded, opened, response, save, wire

CLOSE = "Connection: close"


def in_a_pod(folder, url, ca):
    (folder / "token").write_text("t")
    (folder / "ca.crt").write_bytes(ca.read_bytes())
    environ = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": url.rpartition(":")[2],
        "RBLN_OPERATOR_SERVICE_ACCOUNT_DIR": str(folder),
    }
    return load_connection(environ=environ)


def by_a_file(folder, url, ca):
    (folder / "ca.crt").write_bytes(ca.read_bytes())
    return connect(folder, {"server": url, "certificate-authority": "ca.crt"})


def by_data(folder, url, ca):
    return connect(folder, {"server": url, "certificate-authority-data": embedded(ca)})


@pytest.fixture
def authorities(tmp_path):
    return Authority(tmp_path / "old"), Authority(tmp_path / "new")


def serving(authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.server())
    return tls


@pytest.mark.parametrize("set_up", [in_a_pod, by_a_file, by_data])
async def test_a_replaced_authority_is_read_when_the_servers_certificate_fails(
    tmp_path, authorities, set_up
):
    old, new = authorities
    async with (
        wire(response(200, b"ok", CLOSE), tls=(tls := serving(old))) as (url, received),
        opened(set_up(tmp_path, url, old.file)) as transport,
    ):
        assert await transport.request("GET", "/") == b"ok"
        tls.load_cert_chain(*new.server())
        with pytest.raises(Unreachable, match="failed verification"):
            await transport.request("GET", "/")
        set_up(tmp_path, url, new.file)
        assert await transport.request("POST", "/", body=b"once") == b"ok"
    assert [each.body for each in received] == [b"", b"once"]


@pytest.mark.parametrize(
    "cluster",
    [
        lambda url, ca: {"server": "https://127.0.0.1:1", "certificate-authority": ca},
        lambda url, ca: {"server": url, "insecure-skip-tls-verify": True},
        lambda url, ca: {"server": url, "certificate-authority": "kubeconfig"},
        lambda url, ca: {"server": url, "certificate-authority": "missing"},
    ],
    ids=["another server's", "none", "not PEM", "missing"],
)
async def test_an_unusable_authority_leaves_the_old_one_in_force(tmp_path, authorities, cluster):
    old, new = authorities
    async with (
        wire(response(200, b"ok", CLOSE), tls=(tls := serving(new))) as (url, _),
        opened(by_data(tmp_path, url, old.file)) as transport,
    ):
        save(tmp_path / "kubeconfig", config(cluster(url, new.file)))
        with pytest.raises(Unreachable, match="failed verification"):
            await transport.request("GET", "/")
        tls.load_cert_chain(*old.server())
        assert await transport.request("GET", "/") == b"ok"


@pytest.mark.parametrize("is_same_server", [True, False])
async def test_credentials_inside_a_kubeconfig_are_read_again_after_a_401(
    tmp_path, authorities, is_same_server
):
    authority, _ = authorities
    async with wire(response(401), response(), tls=serving(authority)) as (url, received):
        cluster = {"server": url, "certificate-authority": authority.file}
        async with opened(connect(tmp_path, cluster, {"token": "old"})) as transport:
            if is_same_server:
                connect(tmp_path, cluster, {"token": "new"})
                assert await transport.request("GET", "/") == b"ok"
            else:
                connect(tmp_path, cluster | {"server": "https://127.0.0.1:1"}, {"token": "new"})
                with pytest.raises(Unauthorized):
                    await transport.request("GET", "/")
    tokens = [each.headers["Authorization"].removeprefix("Bearer ") for each in received]
    assert tokens == (["old", "new"] if is_same_server else ["old"])


async def test_a_real_server_takes_a_client_certificate_that_was_replaced_in_the_kubeconfig(
    tmp_path, authorities, control_plane
):
    def written_with(certificate, key):
        cluster = {"server": control_plane.server, "certificate-authority": control_plane.ca_file}
        user = {"client-certificate-data": embedded(certificate), "client-key-data": embedded(key)}
        return connect(tmp_path, cluster, user)

    async with opened(written_with(*authorities[0].client("admin", []))) as transport:
        with pytest.raises(Unauthorized):
            await transport.request("GET", "/api")
        written_with(*control_plane.certificate_for("admin"))
        assert await transport.request("GET", "/api")
