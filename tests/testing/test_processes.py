"""Nothing outlives its parent."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rbln_operator.testing import ClusterError
from rbln_operator.testing._processes import ProcessGroup, reserve_port

# Starts its children from a thread that then ends, stops one of them, and waits for its fate.
PARENT = """
import json, os, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from rbln_operator.testing._processes import ProcessGroup

def start():
    group = ProcessGroup(prefix="orphans-")
    scripts = ["exec sleep 600", "trap '' HUP TERM; sleep 600 & echo forked; wait"]
    return group, [group.spawn(["sh", "-c", s], name="sh", env=os.environ) for s in scripts]

signal.signal(signal.SIGINT, signal.default_int_handler)
with ThreadPoolExecutor() as thread:
    group, (plain, stubborn) = thread.submit(start).result()
while not stubborn.log():
    time.sleep(0.01)
stubborn.send_signal(signal.SIGSTOP)
os.waitpid(stubborn.pid, os.WUNTRACED)
if sys.argv[1] == "forks" and os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
try:
    print(json.dumps([os.getpgid(plain.pid), str(group.directory)]), flush=True)
    while True:
        time.sleep(0.01)
except KeyboardInterrupt:
    plain.terminate()
    print(plain.wait(), flush=True)
    group.close()
"""


def living_members(group):
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, its_group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state not in "ZX":
                members.append(stat.parent.name)
    return members


@contextlib.contextmanager
def parent_that_must_leave_nothing(habit="plain"):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, habit],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        try:
            group, directory = json.loads(parent.stdout.readline())
            assert len(living_members(group)) == 4  # The warden, two children and a grandchild.
            yield parent
            deadline = time.monotonic() + 60
            while living_members(group) or Path(directory).exists():
                assert time.monotonic() < deadline, (living_members(group), directory)
                time.sleep(0.02)
        finally:
            parent.kill()


def test_killing_the_parents_whole_job_ends_running_stopped_and_distant_descendants():
    with parent_that_must_leave_nothing() as parent:
        os.killpg(parent.pid, signal.SIGKILL)


def test_a_surviving_fork_of_the_parent_keeps_nothing_alive():
    with parent_that_must_leave_nothing("forks") as parent:
        parent.kill()


def test_ctrl_c_reaches_only_the_parent_which_then_stops_its_children():
    with parent_that_must_leave_nothing() as parent:
        os.killpg(parent.pid, signal.SIGINT)
        assert int(parent.stdout.readline()) == -signal.SIGTERM


def test_a_program_that_is_not_there_is_named(tmp_path):
    with (
        contextlib.closing(ProcessGroup(prefix="missing-")) as group,
        pytest.raises(ClusterError, match=r"cannot start my/operator: .*absent"),
    ):
        group.spawn([tmp_path / "absent"], name="my/operator", env={})


def test_a_reserved_port_refuses_both_connections_and_other_servers():
    with reserve_port() as reservation:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(reservation.getsockname())
        with pytest.raises(OSError, match="in use"):
            socket.create_server(reservation.getsockname())
