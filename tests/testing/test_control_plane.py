import asyncio
import json
import signal
import ssl
import time

import aiohttp
import pytest

from rbln_operator.testing import AuditRecord, ClusterError, ControlPlane, FaultProxy

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"]
WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.test.example"},
    "spec": {
        "group": "test.example",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def plane():
    """A control plane of this module's own, because these tests restart and stop it."""
    with ControlPlane() as plane:
        plane.kubectl("run", "first", "--image=unused")  # It must work with no wait at all.
        yield plane
        processes = [*plane._components.values(), plane.spawn(["sleep", "600"], name="stopped")]
        processes[-1].send_signal(signal.SIGSTOP)
    assert [process.returncode for process in processes] == [-signal.SIGKILL] * 5
    assert not plane.directory.exists()
    plane.stop()


def create(plane, api_version, kind, metadata, **fields):
    body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
    return json.loads(plane.kubectl("create", "-f-", "-ojson", input=json.dumps(body)))


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def session(plane, *identity):
    tls = ssl.create_default_context(cafile=plane.ca_file)
    tls.verify_flags |= ssl.VERIFY_X509_STRICT  # The default from Python 3.13.
    if identity:
        tls.load_cert_chain(*plane.certificate_for(*identity))
    return aiohttp.ClientSession(plane.server, connector=aiohttp.TCPConnector(ssl=tls))


def test_the_built_in_controllers_and_the_scheduler_run(plane):
    create(plane, "v1", "Node", {"name": "node"}, status={"capacity": {"pods": "10"}})
    claim = {"spec": {"devices": {}}}
    create(plane, "resource.k8s.io/v1", "ResourceClaimTemplate", {"name": "npu"}, spec=claim)
    template = {
        "metadata": {"labels": {"app": "daemon"}},
        "spec": {
            "containers": [{"name": "main", "image": "unused"}],
            "resourceClaims": [{"name": "npu", "resourceClaimTemplateName": "npu"}],
        },
    }
    spec = {"selector": {"matchLabels": {"app": "daemon"}}, "template": template}
    create(plane, "apps/v1", "DaemonSet", {"name": "daemon"}, spec=spec)
    plane.kubectl("create", "deployment", "web", "--image=unused")
    plane.kubectl("create", "job", "batch", "--image=unused")
    plane.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=1")

    scheduled = ["get", "pods", "--field-selector=spec.nodeName=node", "-oname"]
    eventually(lambda: len(plane.kubectl(*scheduled).split()) == 4)
    plane.kubectl("wait", "pdb/web", "--for=jsonpath={.status.expectedPods}=1", "--timeout=120s")


def test_device_classes_can_stand_for_extended_resources(plane):
    spec = {"extendedResourceName": "test.example/npu"}
    created = create(plane, "resource.k8s.io/v1", "DeviceClass", {"name": "npu"}, spec=spec)
    assert created["spec"] == spec


async def test_a_service_account_token_is_known_but_grants_nothing(plane):
    token = plane.kubectl("create", "token", "default").strip()

    async with session(plane) as http:
        response = await http.get("/api/v1/nodes", headers={"Authorization": f"Bearer {token}"})
        assert response.status == 403
        assert "system:serviceaccount:default:default" in await response.text()


async def test_a_watch_with_no_resource_version_works_on_a_kind_that_nobody_writes(plane):
    plane.kubectl("create", "configmap", "moves-the-revision-on")

    async with session(plane, "watcher") as http, http.get("/api/v1/services?watch=1") as watch:
        assert json.loads(await watch.content.readline())["type"] == "ADDED"


def test_a_user_in_no_group_is_refused_and_kubectl_says_why(plane):
    command = ["--kubeconfig", plane.kubeconfig_for("../no body", groups=()), "get", "nodes"]

    with pytest.raises(ClusterError, match=r'User "\.\./no body" cannot list'):
        plane.kubectl(*command)
    assert plane.kubectl(*command, check=False) == ""


async def test_the_audit_log_has_each_request_once_and_a_watch_while_it_is_open(plane):
    maps = "/api/v1/namespaces/default/configmaps"
    async with session(plane, "audited") as http, session(plane, "other") as other:
        earlier_watch = await http.get(f"{maps}?watch=1")
        await (await http.get("/version")).read()
        mark = plane.audit.mark()
        earlier_watch.close()
        await (await other.get("/version")).read()
        await (await http.post(maps, json={"metadata": {"name": "audited"}})).read()
        await (await http.get("/api/v1/nodes/absent/status")).read()
        async with http.get(f"{maps}?watch=1"):
            records = plane.audit.requests(user="audited", since=mark)

    status = "/api/v1/nodes/absent/status"
    assert records == [
        AuditRecord("audited", "create", "configmaps", "", "default", "audited", maps, 201),
        AuditRecord("audited", "get", "nodes", "status", "", "absent", status, 404),
        AuditRecord("audited", "watch", "configmaps", "", "default", "", f"{maps}?watch=1", 200),
    ]
    assert {record.user for record in plane.audit.requests(since=mark)} == {"audited", "other"}


def test_a_spawned_process_finds_only_this_cluster(plane, monkeypatch):
    for name in ("KUBERNETES_SERVICE_HOST", "https_proxy", "HTTP_PROXY", "HELM_KUBEAPISERVER"):
        monkeypatch.setenv(name, "misleading")
    monkeypatch.setenv("KUBECONFIG", "misleading")
    script = "env; command -v helm; kubectl config view >&2"

    process = plane.spawn(["sh", "-c", script], name="script")

    assert process.wait() == 0
    assert "misleading" not in process.log()
    assert f"{plane.binary('helm')}\n" in process.log()
    assert f"server: {plane.server}" in process.log()


def test_restarted_controllers_collect_the_garbage_of_a_new_kind(plane):
    plane.kubectl("create", "-f-", input=json.dumps(WIDGETS))
    eventually(lambda: "widgets" in plane.kubectl("api-resources", check=False))
    plane.restart_controller_manager()
    uid = create(plane, "test.example/v1", "Widget", {"name": "owner"})["metadata"]["uid"]
    owner = {"apiVersion": "test.example/v1", "kind": "Widget", "name": "owner", "uid": uid}
    create(plane, "v1", "ConfigMap", {"name": "owned", "ownerReferences": [owner]})

    plane.kubectl("delete", "widget", "owner")

    plane.kubectl("wait", "--for=delete", "configmap/owned", "--timeout=120s")


async def test_a_restarted_api_server_breaks_watches_and_keeps_its_address_and_data(plane):
    pods = "/api/v1/namespaces/default/pods"
    async with FaultProxy(plane, "survivor") as proxy, aiohttp.ClientSession(proxy.url) as http:
        watch = await http.get(f"{pods}?watch=1")

        await asyncio.to_thread(plane.restart_api_server)

        with pytest.raises(aiohttp.ClientPayloadError):
            await watch.read()
        async with http.get(f"{pods}/first") as response:
            assert response.status == 200
    assert [record.verb for record in plane.audit.requests(user="survivor")] == ["watch", "get"]


def test_misuse_is_refused_in_plain_words(plane):
    with pytest.raises(ClusterError, match="already running"):
        plane.start()
    with pytest.raises(ClusterError, match="not running"):
        ControlPlane().kubectl("version")
    with pytest.raises(ClusterError, match=r"choose from .*kubectl"):
        plane.binary("kubecuddle")
    with pytest.raises(ClusterError, match="1 to 64 bytes"):
        plane.kubeconfig_for("x" * 65)
    with pytest.raises(ClusterError, match="list of names"):
        plane.kubeconfig_for("someone", groups="system:masters")


def test_a_component_that_fails_to_start_is_quoted_and_nothing_stays(plane, tmp_path, monkeypatch):
    for name in [*PROGRAMS, "helm"]:
        if name != "kube-apiserver":
            (tmp_path / name).symlink_to(plane.binary(name))
    broken = tmp_path / "kube-apiserver"
    broken.write_text("#!/bin/sh\necho unknown flag >&2\nexit 3\n")
    broken.chmod(0o755)
    monkeypatch.setenv("RBLN_OPERATOR_BINARIES", str(tmp_path))
    failing = ControlPlane()

    with pytest.raises(ClusterError, match=r"apiserver exited with status 3.*\n +unknown flag"):
        failing.start()

    assert failing._components["etcd"].returncode is not None
    assert not failing.directory.exists()
