"""The scheduler from its own manifests: two replicas as processes, under the generated RBAC.

There is no kubelet or kube-proxy here. Each replica has the Deployment's arguments and a pod's
credentials, and a forwarder on loopback stands in for the Service and the readiness probe.
"""

import asyncio
import base64
import re
import signal
import ssl
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import aiohttp
import pytest
import yaml
from scheduler.api import Schedule, ScheduleV1, SpecV1
from scheduler.kinds import JobSpec, PodTemplateSpec
from yarl import URL

from rbln_operator import Key
from rbln_operator.kinds import Secret
from rbln_operator.kube import ApiError, Forbidden, metadata_of
from rbln_operator.runtime._election import Lease
from rbln_operator.webhooks import Validator
from rbln_operator.webhooks._configuration import CONFIGURATIONS
from rbln_operator.webhooks._keys import _public
from rbln_operator.webhooks._migration import CRD

EXAMPLES = Path(__file__).parent.parent / "examples"
HOME, KEYS = Key("scheduler", "scheduler"), Key("scheduler", "scheduler-webhook-keys")
HOST, VALIDATING = "scheduler.scheduler.svc", CONFIGURATIONS[Validator]
SPEC = SpecV1(cron="0 0 1 1 *", job=JobSpec(template=PodTemplateSpec()))
WITH_A_CALENDAR = """
import pathlib, runpy, sys
from rbln_operator.webhooks import _issuer, _keys
later, now = pathlib.Path(sys.argv.pop(1)), _issuer._now
_issuer._now = lambda: now() + _keys.TURN if later.exists() else now()
runpy.run_module("scheduler")
"""


async def eventually(attempt):
    """For what cannot be watched: a process's log, or what the API server has taken up."""
    async with asyncio.timeout(90):
        while not (result := await attempt()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return result


class Service:
    """Sends each new connection to the first of its ports."""

    def __init__(self):
        self.ports = []

    async def forward(self, incoming, outgoing):
        async def copy(reader, writer):
            with suppress(OSError):
                while data := await reader.read(2**16):
                    writer.write(data)
            writer.close()

        if not self.ports:
            return outgoing.close()
        back, on = await asyncio.open_connection("127.0.0.1", self.ports[0])
        return await asyncio.gather(copy(incoming, on), copy(back, outgoing))


@pytest.fixture
async def deployed(cluster, tmp_path):
    """Gives the Service, and a function that starts a replica."""
    plane, service, started = cluster.control_plane, Service(), []
    front = await asyncio.start_server(service.forward, "127.0.0.1", 0)
    command = [sys.executable, "-m", "scheduler"]
    env = plane.environ | {"PYTHONPATH": str(EXAMPLES)}
    printed = subprocess.check_output(
        [*command, "manifests", "--image=localhost/s:1"], env=env, text=True
    )
    port = front.sockets[0].getsockname()[1]
    objects = {
        each["kind"]: each
        for each in yaml.safe_load_all(printed.replace("port: 443", f"port: {port}"))
    }
    objects["Service"]["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    await cluster.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(objects.values()))

    account = metadata_of("v1", "ServiceAccount")(HOME)
    granted = await cluster.subresource(account, "token", {"spec": {}}, method="POST")
    files = {"token": granted["status"]["token"], "namespace": HOME.namespace}
    for name, text in (files | {"ca.crt": plane.ca_file.read_text()}).items():
        (tmp_path / name).write_text(text)
    del env["KUBECONFIG"]
    env |= {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(URL(plane.server).port),
        "RBLN_OPERATOR_SERVICE_ACCOUNT_DIR": str(tmp_path),
    }

    async def start():
        anywhere = [f"--{each}-bind-address=127.0.0.1:0" for each in ("webhook", "health-probe")]
        argv = [
            sys.executable,
            "-c",
            WITH_A_CALENDAR,
            tmp_path / "a-turn-later",
            *container["args"],
            *anywhere,
        ]
        started.append(replica := plane.spawn(argv, name="scheduler", env=env))

        async def its_port():
            assert replica.poll() is None, replica.log()
            return re.search(r'"Serving webhooks","port":(\d+)', replica.log())

        service.ports.append(port := int((await eventually(its_port))[1]))
        return replica, port

    yield service, start
    for replica in started:
        replica.kill()
        replica.wait()
        print(replica.log())  # shown on failure
    front.close()
    # The other tests of this control plane have no such Service.
    await cluster.patch(CRD(Key("", "schedules.jobs.example")), {"spec": {"conversion": None}})
    await cluster.kubectl("delete", "crd", "schedules.jobs.example")


async def test_no_call_fails_through_a_change_of_certificate_and_of_leader(
    cluster, deployed, tmp_path
):
    (service, start), mark = deployed, cluster.control_plane.audit.mark()
    replicas = dict(await asyncio.gather(start(), start()))
    numbers, written = count(), []

    async def write():
        """In the old version, so that all three webhooks are called."""
        return await cluster.create(ScheduleV1(Key("default", f"s{next(numbers)}"), spec=SPEC))

    async def is_reached():
        with suppress(ApiError):
            return await write()

    async def keep_writing():
        while True:
            await cluster.delete(await write())
            written.append(True)

    async def serves(port, pem):
        trust = ssl.create_default_context(cadata=_public(pem).decode())
        with suppress(aiohttp.ClientConnectorCertificateError):
            async with aiohttp.ClientSession() as client:
                url = f"https://127.0.0.1:{port}/readyz"
                return (await client.get(url, ssl=trust, server_hostname=HOST)).status
        return None

    first = await eventually(is_reached)
    with pytest.raises(Forbidden, match=r"spec\.cron"):
        await cluster.patch(first, {"spec": {"cron": "daily"}})

    secret = await cluster.get(Secret, KEYS)
    coming = base64.b64decode(secret.data["next"])
    holder = (await cluster.wait_for(Lease, HOME)).spec.holder_identity
    async with asyncio.TaskGroup() as tasks:
        writing = tasks.create_task(keep_writing())
        (tmp_path / "a-turn-later").touch()
        await cluster.patch(secret, {"metadata": {"labels": {"look": "at-the-calendar"}}})
        for port in replicas.values():
            assert await eventually(lambda port=port: serves(port, coming)) == 200

        [leader] = (each for each in replicas if '"Leading"' in each.log())
        service.ports.sort(key=lambda port: port != replicas[leader])
        leader.send_signal(signal.SIGTERM)
        await cluster.wait_for(
            Lease, HOME, lambda now: now.spec.holder_identity not in (holder, "", None)
        )

        async def is_unready():
            return await serves(replicas[leader], coming) == 503

        await eventually(is_unready)
        await write()  # by the old leader, which the Service has not dropped yet
        service.ports.remove(replicas[leader])
        assert await asyncio.to_thread(leader.wait, 90) == 0
        writing.cancel()
    assert written
    assert (await cluster.get(Schedule, first.key)).spec.history.failed == 1

    # `kubectl replace`, or a tool like it, takes the bundle away.
    drop = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    await cluster.patch(VALIDATING(Key("", "scheduler")), drop, style="json")
    await cluster.wait_for(VALIDATING, "scheduler", lambda now: b"caBundle" in now.json)
    requests = cluster.control_plane.audit.requests(
        user="system:serviceaccount:scheduler:scheduler", since=mark
    )
    assert requests
    assert [each for each in requests if each.code == 403] == []
