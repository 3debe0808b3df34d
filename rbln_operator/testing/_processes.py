"""Child processes that cannot outlive their parent.

They all join the process group of a small warden, which kills that group when the parent is gone.
PR_SET_PDEATHSIG would not do: it fires when the *thread* that forked ends, and it misses
grandchildren. A group of their own also keeps the terminal's Ctrl-C away from them.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from ._errors import ClusterError

_WARDEN = """
import os, select, shutil, signal, sys, time

parent, directory = int(sys.argv[1]), sys.argv[2]
# The kernel sends SIGHUP to an orphaned group that has a stopped member.
for name in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(name, signal.SIG_IGN)
os.close(1)
# The pipe closes with the parent, unless a fork of the parent still holds it.
while not select.select([0], [], [], 1)[0] and os.getppid() == parent:
    pass
group = os.getpgrp()
if os.fork() == 0:
    os.setsid()  # Step out of the group, to tidy up after it.
    os.killpg(group, signal.SIGKILL)
    for _ in range(3):  # A dying process may still write a file.
        shutil.rmtree(directory, ignore_errors=True)
        time.sleep(0.1)
else:
    os.wait()
"""


class Process(subprocess.Popen[bytes]):
    """A `subprocess.Popen` whose output, both streams, goes to `log_file`."""

    name: str
    log_file: Path

    def log(self) -> str:
        """Everything that the process has written so far."""
        return self.log_file.read_text(encoding="utf-8", errors="replace")


class ProcessGroup:
    """A temporary directory and processes, all gone after `close()` or this process's death."""

    def __init__(self, *, prefix: str, inside: Path | None = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=prefix, dir=inside)).resolve()
        self._members: list[Process] = []
        self._lock = threading.Lock()
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WARDEN, str(os.getpid()), self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        assert self._warden.stdout is not None
        with self._warden.stdout as ready:
            ready.read()

    def spawn(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        name: str,
        env: Mapping[str, str],
        cwd: Path | None = None,
        keep_stderr: bool = False,
    ) -> Process:
        """Start a member. With `keep_stderr`, only its standard output goes to the log."""
        with self._lock:
            stem = "".join(letter if letter.isalnum() else "-" for letter in name[:64])
            log_file = self.directory / f"{len(self._members):02}-{stem}.log"
            with log_file.open("ab") as log:
                try:
                    process = Process(
                        argv,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=None if keep_stderr else log,
                        env=env,
                        cwd=cwd,
                        process_group=self._warden.pid,
                    )
                except OSError as error:
                    raise ClusterError(f"cannot start {name}: {error}") from error
            process.name, process.log_file = name, log_file
            self._members.append(process)
            return process

    def close(self) -> None:
        """Kill the members, youngest first, then their descendants; remove the directory."""
        with self._lock:
            while self._members:
                process = self._members.pop()
                process.kill()
                process.wait()
            if self._warden.returncode is None:
                # The warden is not yet reaped, so its group's number cannot be anyone else's.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._warden.pid, signal.SIGKILL)
                self._warden.communicate()
            shutil.rmtree(self.directory, ignore_errors=True)


def reserve_port(port: int = 0) -> socket.socket:
    """Hold a loopback port (by default a free one) without listening on it.

    A server binds it as well with SO_REUSEPORT, and may stop and start again. Nobody who asks for
    a free port is given this one meanwhile, and connections are refused while no server listens.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    reservation.bind(("127.0.0.1", port))
    return reservation
