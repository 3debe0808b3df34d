"""An operator as a real process: signals, stalls, exit statuses and last words."""

import asyncio
import json
import signal
import socket
import sys

import pytest

from rbln_operator import Controller, Key, View
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import Election
from rbln_operator.runtime._election import Lease

KEY = Key("default", "process")

OPERATOR = """
import asyncio, os, signal, time
from contextlib import suppress

from rbln_operator import Controller, Key, Manager, View, run
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import Election, KeyedController, run_until_signalled
from rbln_operator.telemetry import configure_logging

KEY = Key("default", "process")
MAPS = View(ConfigMap, labels="test=process")

def once(reconcile):
    async def announced(key, ctx):
        await ctx.client.create(ConfigMap(key))
        await reconcile(ctx)
    return KeyedController("c", announced, watches=[], start_with=[KEY])

async def nothing(*_):
    pass

async def ignore_cancellation(ctx):
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

async def write_after_a_stall(ctx):
    os.kill(os.getpid(), signal.SIGSTOP)
    await ctx.client.create(ConfigMap(Key("default", "too-late")))
"""


@pytest.fixture
def operator(cluster):
    """Starts a process that ends with this line of code."""
    control_plane, started = cluster.control_plane, []

    def start(code, kubeconfig=control_plane.kubeconfig):
        env = control_plane.environ | {"KUBECONFIG": str(kubeconfig)}
        argv = [sys.executable, "-c", OPERATOR + code]
        started.append(control_plane.spawn(argv, name="operator", env=env))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


async def exit_status(process):
    return await asyncio.to_thread(process.wait, 90)


def last_words(process):
    """The one error that it logged. Every line must be a log record, so no traceback passes."""
    records = [json.loads(line) for line in process.log().splitlines()]
    (record,) = (record for record in records if record["level"] == "error")
    assert (record, "stacktrace" in record) == (records[-1], False)
    return record["error"]


async def holder(cluster):
    return (await cluster.get(Lease, KEY)).spec.holder_identity


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_releases_the_lease_and_exits_cleanly(cluster, operator, number):
    process = operator("run(once(nothing), lease='process')")
    await cluster.wait_for(ConfigMap, KEY)
    process.send_signal(number)
    assert (await exit_status(process), await holder(cluster)) == (0, "")
    messages = [json.loads(line)["msg"] for line in process.log().splitlines()]
    assert messages == ["Leading", "Stopping"]


async def test_a_second_signal_exits_at_once_and_keeps_the_lease(cluster, operator):
    process = operator("run(once(ignore_cancellation), lease='process')")
    await cluster.wait_for(ConfigMap, KEY)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    assert await exit_status(process) == 1
    assert await holder(cluster)
    assert "did not stop" not in process.log()


async def test_a_reconcile_that_ignores_cancellation_keeps_the_lease_but_not_the_process(
    cluster, operator
):
    process = operator(
        "configure_logging()\n"
        "manager = Manager(once(ignore_cancellation), lease='process', stop_timeout=0.5)\n"
        "asyncio.run(run_until_signalled(manager))"
    )
    await cluster.wait_for(ConfigMap, KEY)
    process.terminate()
    assert await exit_status(process) == 1
    assert await holder(cluster)
    assert last_words(process).startswith("worker of c did not stop")


async def test_a_leader_thawed_after_a_takeover_writes_nothing_and_exits(cluster, operator):
    control_plane = cluster.control_plane
    process = operator(
        "lease = Election('process', duration=3, renew_deadline=2.5, retry_period=0.2)\n"
        "run(once(write_after_a_stall), lease=lease)",
        control_plane.kubeconfig_for("thawed"),
    )
    await cluster.wait_for(ConfigMap, KEY)
    idle = Controller(View(ConfigMap, labels="test=process"), lambda *_: asyncio.sleep(0))
    async with cluster.running(idle, lease=Election(KEY.name)) as successor:
        await successor.leading.wait()
        mark = control_plane.audit.mark()
        process.send_signal(signal.SIGCONT)
        assert await exit_status(process) == 1
    assert last_words(process) == "lost the Lease default/process: it was not renewed in time"
    writes = [r for r in control_plane.audit.requests(user="thawed", since=mark) if r.verb != "get"]
    assert [write for write in writes if write.resource != "leases"] == []
    assert await cluster.get(ConfigMap, Key("default", "too-late")) is None


async def test_a_port_in_use_is_one_line(operator):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        process = operator(f"run(once(nothing), probes='{address}')")
        assert await exit_status(process) == 1
    assert process.log().count("\n") == 1
    assert last_words(process) == (
        f"cannot serve health probes on {address}: Address already in use; choose another address"
    )


@pytest.mark.parametrize(
    ("code", "granted", "words"),
    [
        ("run(Controller(MAPS, nothing))", [], ["cannot watch ConfigMap", "grant it list"]),
        ("run(once(nothing), lease='process')", [], ["cannot watch Lease", "grant it list"]),
        (
            "run(once(nothing), lease='process')",
            ["list", "watch"],
            ["cannot take the Lease", "grant get, list, watch, create and update"],
        ),
    ],
    ids=["a watch", "watching the Lease", "taking the Lease"],
)
async def test_a_missing_permission_is_one_line(cluster, operator, code, granted, words):
    user = "onlooker" if granted else "nobody"
    if granted:
        await cluster.kubectl("create", "role", user, "--resource=leases", "--verb=list,watch")
        await cluster.kubectl("create", "rolebinding", user, f"--role={user}", f"--user={user}")
    process = operator(code, cluster.control_plane.kubeconfig_for(user, groups=()))
    assert await exit_status(process) == 1
    assert process.log().count("\n") == 1
    assert all(part in last_words(process) for part in words), process.log()
