"""`rbln-operator demo`."""

import argparse
from importlib.util import find_spec

from rbln_operator.commands import CommandError, add_switch

HELP = "Roll a new driver over simulated nodes, on a real control plane that runs locally."


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scenario",
        choices=("rollout", "bad-driver", "rings"),
        default="rollout",
        help="a rollout that meets a disruption budget (the default), a broken version "
        "that is rolled back, or staging before production",
    )
    add_switch(parser, "--keep", "leave the cluster up afterwards, until Ctrl-C")


async def main(flags: argparse.Namespace) -> int:
    if find_spec("rbln_operator.testing") is None:
        raise CommandError("the operator's image has no demo; run hack/demo in the repository")
    # Imported here, so that the operator itself never loads the test cluster.
    from rbln_operator.testing import ClusterError

    from .scenarios import SCENARIOS
    from .screen import Screen
    from .story import tell

    try:
        return 0 if await tell(SCENARIOS[flags.scenario], Screen(), keep=flags.keep) else 1
    except ClusterError as error:
        raise CommandError(str(error)) from error
