"""The installed command, as processes. The fleet that they work on is `tests.rbln.fleet`."""

import asyncio
import json
import signal
import sys
from pathlib import Path

from rbln_operator import Key
from rbln_operator.runtime._election import Lease
from tests.rbln.fleet import NAMESPACE

COMMAND = Path(sys.executable).with_name("rbln-operator")
LEASE = Key(NAMESPACE, "91ec02eb.rebellions.ai")


class Operator:
    """One `rbln-operator run`, known to the audit log as `user`."""

    def __init__(self, control_plane, *flags, user="operator", env=None, command=COMMAND):
        self.user = user
        own = {
            "KUBECONFIG": str(control_plane.kubeconfig_for(user)),
            "OPERATOR_NAMESPACE": NAMESPACE,
        }
        self.process = control_plane.spawn(
            [command, "run", "--health-probe-bind-address=0", *flags],
            name=user,
            env=control_plane.environ | own | (env or {}),
        )

    def records(self, message=None):
        """What it has logged so far. Any line that is not JSON is an error."""
        records = map(json.loads, self.process.log().split("\n")[:-1])
        return [record for record in records if message in (None, record["msg"])]

    async def logged(self, message, fits=lambda record: True):
        """The first record with this message. A file cannot be watched, so this one polls."""
        async with asyncio.timeout(90):
            while True:
                has_ended = self.process.poll() is not None
                if found := list(filter(fits, self.records(message))):
                    return found[0]
                assert not has_ended, self.process.log()
                await asyncio.sleep(0.02)

    def send(self, number):
        self.process.send_signal(number)

    async def exit_status(self):
        return await asyncio.to_thread(self.process.wait, 90)

    async def stop(self):
        self.send(signal.SIGTERM)
        return await self.exit_status()

    async def kill(self):
        self.send(signal.SIGKILL)
        await self.exit_status()


class Operators:
    """Starts operators, and kills what is left of them when the test ends."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.started = []

    def start(self, *flags, **options):
        self.started.append(Operator(self._cluster.control_plane, *flags, **options))
        return self.started[-1]

    async def void_lease(self):
        """After a kill, spare the successor the 15 s in which the Lease would run out."""
        if lease := await self._cluster.get(Lease, LEASE):
            await self._cluster.patch(lease, {"spec": {"holderIdentity": ""}})

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for operator in self.started:
            await operator.kill()
            print(f"--- {operator.user}\n{operator.process.log()[-20_000:]}")  # shown on failure
