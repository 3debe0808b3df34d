import codecs
import json
import os
import shutil
import traceback

import pytest
import yaml
from yarl import URL

from rbln_operator.kube import ConfigError, load_connection
from rbln_operator.kube._documents import LARGEST_FILE
from rbln_operator.kube._proxies import proxy_from_environment
from rbln_operator.testing._pki import Authority
from tests.kube.connecting import V1, config, embedded, save

SERVER = "https://127.0.0.1:6443"
SECRET = "hunter2"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("kubeconfig") / "pki")


def named(path, name):
    return save(path, config({"server": f"{SERVER}/{name}"}, name=name))


def listing(*paths):
    return {"KUBECONFIG": os.pathsep.join(map(str, paths))}


def pod(folder, authority, host="127.0.0.1"):
    folder.mkdir()
    (folder / "token").write_text(SECRET)
    (folder / "namespace").write_text("npu\n")
    shutil.copy(authority.file, folder / "ca.crt")
    return {
        "KUBERNETES_SERVICE_HOST": host,
        "KUBERNETES_SERVICE_PORT": "6443",
        "RBLN_OPERATOR_SERVICE_ACCOUNT_DIR": str(folder),
    }


def refusal(*args, environ=None):
    with pytest.raises(ConfigError) as caught:
        load_connection(*args, environ=environ or {})
    assert "\n" not in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_the_flag_beats_the_variable_beats_the_pod_beats_the_home_folder(tmp_path, authority):
    named(tmp_path / ".kube/config", "home")
    home = {"HOME": str(tmp_path)}
    in_pod = home | pod(tmp_path / "account", authority)
    everything = in_pod | listing(named(tmp_path / "listed", "listed"))

    assert load_connection(named(tmp_path / "flag", "flag"), environ=everything).context == "flag"
    assert load_connection(environ=everything).context == "listed"
    found = load_connection(environ=in_pod | {"KUBECONFIG": ""})
    assert (found.in_cluster, found.server, found.namespace) == (True, SERVER, "npu")
    assert found.context == ""
    assert load_connection(environ=home).context == "home"
    assert not load_connection(context="home", environ=in_pod).in_cluster


def test_an_ipv6_service_host_is_put_in_brackets(tmp_path, authority):
    environ = pod(tmp_path / "account", authority, host="fd00::1")
    assert load_connection(environ=environ).server == "https://[fd00::1]:6443"


def test_the_first_file_to_define_something_wins_whole(tmp_path):
    clusters = save(tmp_path / "a", {"clusters": [{"name": "one", "cluster": {"server": SERVER}}]})
    first = save(tmp_path / "b", config({"server": f"{SERVER}/b"}, name="one"))
    second = save(
        tmp_path / "c", config({}, name="one", namespace="late") | {"current-context": "x"}
    )
    other = named(tmp_path / "d", "two")
    (tmp_path / "empty").touch()
    environ = listing("", tmp_path / "missing", tmp_path / "empty", clusters, first, second, other)

    found = load_connection(environ=environ)
    assert (found.context, found.server, found.namespace) == ("one", SERVER, "")
    assert load_connection(context="two", environ=environ).server == f"{SERVER}/two"


SAMPLE = config({"server": SERVER}, {"token": SECRET}, name="클러스터", namespace="npu")
YAML = yaml.safe_dump(SAMPLE, allow_unicode=True)
FORMS = {
    "json with tabs": json.dumps(SAMPLE, indent="\t").encode(),
    "json with a bom": json.dumps(SAMPLE, indent="\t").encode("utf-8-sig"),
    "crlf": YAML.replace("\n", "\r\n").encode(),
    "bom": YAML.encode("utf-8-sig"),
    "powershell": YAML.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": codecs.BOM_UTF16_BE + YAML.encode("utf-16-be"),
    "trailing tabs": YAML.replace("\n", "\t\n").encode(),
    "document markers": f"---\n{YAML}---\n".encode(),
    "nulls": f"{YAML}    exec: null\n    as-groups: ~\npreferences:\nextensions: null\n".encode(),
    "merge key": ("x: &x {namespace: npu}\n" + YAML.replace("namespace: npu", "<<: *x")).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_a_kubeconfig_reads_the_same(tmp_path, form):
    (tmp_path / "config").write_bytes(FORMS[form])
    found = load_connection(tmp_path / "config", environ={})
    assert (found.server, found.context, found.namespace) == (SERVER, "클러스터", "npu")
    assert SECRET not in repr(found)


@pytest.mark.parametrize("name", ["007", "1.10", "no", "true", "2024-01-01", "12:30", "0x1F", "="])
def test_a_name_stays_as_it_is_written(tmp_path, name):
    (tmp_path / "config").write_text(YAML.replace("클러스터", name).replace("npu", name))
    found = load_connection(tmp_path / "config", name, environ={})
    assert (found.context, found.namespace) == (name, name)


@pytest.mark.parametrize(
    ("cluster", "server"),
    [
        ({"server": "localhost:8001"}, "http://localhost:8001"),
        ({"server": "127.0.0.1:6443", "insecure-skip-tls-verify": True}, SERVER),
        ({"server": f"{SERVER}/"}, SERVER),
        ({"server": f"{SERVER}/k8s/clusters/c-1/?x=1"}, f"{SERVER}/k8s/clusters/c-1"),
    ],
)
def test_the_server_becomes_a_base_url(tmp_path, cluster, server):
    assert load_connection(save(tmp_path / "config", config(cluster)), environ={}).server == server


def with_user(**user):
    return config({"server": SERVER}, {key.replace("_", "-"): value for key, value in user.items()})


def with_cluster(**cluster):
    return config({"server": SERVER} | {key.replace("_", "-"): v for key, v in cluster.items()})


BAD = [
    (f"users:\n- user:\n    token: {SECRET}: x\n".encode(), "not valid YAML or JSON at line 3"),
    (f'{{"token": "{SECRET}"'.encode(), "not valid YAML or JSON"),
    (f"token: !!python/name:{SECRET} x".encode(), "not valid YAML or JSON"),
    (f"token: {SECRET}\0".encode(), "not valid YAML or JSON"),
    (SECRET.encode(), "if it is base64, decode it"),
    (b"\x80\x81", "save it as UTF-8"),
    (b"", "defines no context"),
    ({"contexts": None, "clusters": None, "users": None}, "defines no context"),
    ({"kind": "Secret"}, "not a kubeconfig"),
    (SAMPLE | {"users": {"token": SECRET}}, "users must be a list"),
    (SAMPLE | {"users": [SECRET]}, "each of users must be a mapping"),
    (SAMPLE | {"users": SAMPLE["users"] * 2}, "defined twice"),
    (SAMPLE | {"users": None}, "its user is not defined"),
    (SAMPLE | {"clusters": None}, "its cluster '클러스터' is not defined"),
    (SAMPLE | {"current-context": ""}, "sets no current-context; pass --context"),
    (SAMPLE | {"current-context": "a\nb"}, "no context 'a\\nb'; pass --context with one of: '클"),
    (with_cluster(server=""), "server is not set"),
    (with_cluster(server="https://127.0.0.1:port"), "not a valid URL"),
    (with_cluster(server="ftp://127.0.0.1"), "not a valid URL"),
    (with_cluster(server=f"https://me:{SECRET}@127.0.0.1"), "holds a login"),
    (with_cluster(certificate_authority="gone.crt"), "gone.crt': No such file"),
    (with_cluster(certificate_authority_data="REDACTED"), "not a PEM certificate"),
    (with_cluster(certificate_authority_data="DATA+OMITTED!"), "not base64"),
    (with_cluster(certificate_authority="a", certificate_authority_data="YQ=="), "remove one"),
    (with_cluster(certificate_authority="a", insecure_skip_tls_verify=True), "remove one"),
    (with_cluster(insecure_skip_tls_verify="maybe"), "must be true or false"),
    (with_cluster(proxy_url=f"socks5://me:{SECRET}@127.0.0.1:1080"), "SOCKS"),
    (with_cluster(proxy_url=f"http://me:{SECRET}@"), "not a proxy's URL"),
    (with_user(token=[SECRET]), "token must be text"),
    (with_user(token=f"{SECRET}\nX: y"), "line break"),
    (with_user(token=SECRET, username="me"), "both a token and a username"),
    (with_user(tokenFile="gone"), "cannot read token file"),
    (with_user(client_certificate_data="YQ=="), "has no key"),
    (with_user(client_certificate_data="YQ==", client_key_data="YQ=="), "matching pair"),
    (with_user(client_certificate_data="YQ==", client_key=f"--\n{SECRET}\n--"), "not its name"),
    (with_user(**{"as": "viewer"}), "impersonation"),
    (with_user(as_groups=["viewers"]), "impersonation"),
    (with_user(auth_provider={"name": "gcp"}), "use gke-gcloud-auth-plugin"),
    (with_user(auth_provider={"name": "azure"}), "use kubelogin"),
    (with_user(auth_provider={"name": "oidc"}), "idp-issuer-url is not set"),
    (with_user(exec={"apiVersion": V1}), "command is not set"),
    (with_user(exec={"apiVersion": V1, "command": "x"}), "set interactiveMode"),
    (with_user(exec={"apiVersion": f"{V1}alpha1", "command": "x"}), "update the plugin"),
]


@pytest.mark.parametrize(("content", "message"), BAD, ids=[message for _, message in BAD])
def test_a_bad_kubeconfig_gets_one_line_with_no_secret(tmp_path, content, message):
    path = tmp_path / "config"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    assert message in refusal(path)


def test_a_missing_kubeconfig_is_never_replaced_by_another(tmp_path, authority):
    home = {"HOME": str(tmp_path)}
    assert "pass --kubeconfig or set KUBECONFIG" in refusal(environ=home)
    in_pod = home | pod(tmp_path / "account", authority)
    assert "No such file" in refusal(tmp_path / "typo", environ=in_pod)
    assert "no file in KUBECONFIG exists" in refusal(environ=in_pod | listing(tmp_path / "typo"))
    assert "Is a directory" in refusal(environ=in_pod | listing(tmp_path))
    (tmp_path / "account/token").unlink()
    assert "automountServiceAccountToken" in refusal(environ=in_pod)


def test_a_kubeconfig_pasted_into_the_variable_is_not_echoed():
    assert "not its name" in refusal(environ={"KUBECONFIG": YAML})


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    assert "larger than 16 MiB" in refusal(tmp_path / "big")


def test_a_key_that_is_encrypted_or_of_another_certificate_is_refused(tmp_path, authority):
    from cryptography.hazmat.primitives import serialization as pem

    certificate, key = authority.client("ann", ())
    encrypted = pem.load_pem_private_key(key.read_bytes(), None).private_bytes(
        pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.BestAvailableEncryption(b"x")
    )
    (tmp_path / "encrypted").write_bytes(encrypted)
    for bad_key, message in [("encrypted", "is encrypted"), (authority.signing_key(), "MISMATCH")]:
        document = with_user(client_certificate=certificate, client_key=bad_key)
        assert message in refusal(save(tmp_path / "config", document))


@pytest.mark.parametrize("has_memory_files", [True, False])
def test_an_inline_key_is_not_left_on_disk(tmp_path, authority, monkeypatch, has_memory_files):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    if not has_memory_files:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    certificate, key = map(embedded, authority.client("ann", ()))
    good = with_user(client_certificate_data=certificate, client_key_data=key)
    load_connection(save(tmp_path / "good", good), environ={})
    refusal(save(tmp_path / "bad", with_user(client_certificate_data="YQ==", client_key_data=key)))
    assert list(scratch.iterdir()) == []


# These only choose a proxy; nothing is sent.
@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.corp.test", "", False),
        ("api.corp.test", "*", True),
        ("api.corp.test", "other.test, API.corp.test", True),
        ("api.corp.test", "corp.test", True),
        ("api.corp.test", ".corp.test", True),
        ("api.corp.test", "*.corp.test", True),
        ("corp.test", ".corp.test", False),
        ("api.mycorp.test", "corp.test,,", False),
        ("api.corp.test:6443", "corp.test:6443", True),
        ("api.corp.test", "corp.test:443", True),
        ("api.corp.test:6443", "corp.test:443", False),
        ("192.0.2.1", "192.0.2.1", True),
        ("192.0.2.1:6443", "192.0.2.1:6443", True),
        ("192.0.2.1", "corp.test,192.0.2.7/24", True),
        ("192.0.2.1", "192.0.2.128/25,2001:db8::/32,2.1", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::443]", "2001:db8:0::443", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("localhost", "", True),
        ("127.0.0.1", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_covers_names_addresses_and_networks(host, no_proxy, direct):
    environ = {"https_proxy": "127.0.0.1:3128", "NO_PROXY": no_proxy}
    proxy = proxy_from_environment(URL(f"https://{host}"), environ)
    assert proxy == (None if direct else URL("http://127.0.0.1:3128"))


def test_the_kubeconfigs_proxy_wins_over_the_environment(tmp_path):
    def port(cluster, **environ):
        path = save(tmp_path / "config", config({"server": "https://api.corp.test"} | cluster))
        proxy = load_connection(path, environ=environ)._route.proxy
        return proxy and proxy.port

    own = {"proxy-url": "http://127.0.0.1:1"}
    assert port({}, HTTP_PROXY="127.0.0.1:2") is None
    assert port({}, HTTPS_PROXY="127.0.0.1:2") == 2
    assert port(own, HTTPS_PROXY="127.0.0.1:2", NO_PROXY="*") == 1
