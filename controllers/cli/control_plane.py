"""`rbln-operator control-plane`."""

import argparse
import asyncio
import shlex
import signal
from importlib.util import find_spec

from rbln_operator.commands import CommandError

HELP = "Run a Kubernetes control plane with no nodes on loopback, to develop against, until Ctrl-C."


def add_flags(_: argparse.ArgumentParser) -> None:
    pass


async def main(_: argparse.Namespace) -> int:
    if find_spec("rbln_operator.testing") is None:
        raise CommandError("the operator's image has no control plane; install the library")
    # Imported here, so that the operator itself never loads the test cluster.
    from rbln_operator.testing import ClusterError, ControlPlane

    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    try:
        with ControlPlane() as started:
            programs = shlex.quote(str(started.binary("kubectl").parent))
            print("# It runs, and nothing of it outlives this command. In another terminal:")
            print(f"export KUBECONFIG={shlex.quote(str(started.kubeconfig))}")
            print(f'export PATH={programs}:"$PATH"', flush=True)
            await stopped.wait()
    except ClusterError as error:
        raise CommandError(str(error)) from error
    return 0
