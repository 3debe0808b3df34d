"""`rbln-operator demo`."""

import argparse

from ...settings import SetupError
from ..arguments import add_switch

HELP = "Roll a new driver over simulated nodes, on a real control plane that runs locally."


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--keep", "leave the cluster up afterwards, until Ctrl-C")


async def main(flags: argparse.Namespace) -> int:
    # Imported here, so that the operator itself never loads the test cluster.
    from rbln_operator.testing import ClusterError

    from .story import tell

    try:
        return 0 if await tell(keep=flags.keep) else 1
    except ClusterError as error:
        raise SetupError(str(error)) from error
