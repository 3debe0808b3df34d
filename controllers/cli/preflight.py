"""`rbln-operator preflight`, which the chart's hooks run."""

import argparse
import os
import sys
from collections.abc import Sequence

from rbln_operator import Client
from rbln_operator.commands import Lifecycle, add_connection_flags, connect, printable
from rbln_operator.kinds import Node
from rbln_operator.nodes import naming

from ..catalog import OPERATORS, add_controllers_flag

HELP = "Tell whether it is safe to install, upgrade or uninstall now. It changes nothing."


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "step", choices=("install", "uninstall"), help="`install` stands for an upgrade too"
    )
    add_controllers_flag(parser)
    add_connection_flags(parser)


async def main(flags: argparse.Namespace) -> int:
    lifecycles = [OPERATORS[name].lifecycle() for name in flags.controllers]
    async with Client(connect(flags)) as client:
        if flags.step == "install":
            reasons = [reason for each in lifecycles for reason in await each.objections(client)]
        else:
            reasons = await _stranded(client, lifecycles)
    for reason in reasons:
        print(f"rbln-operator: refusing to {flags.step}: {printable(reason)}", file=sys.stderr)
    if not reasons:
        print(f"It is safe to {flags.step}.")
    return 1 if reasons else 0


async def _stranded(client: Client, lifecycles: Sequence[Lifecycle]) -> list[str]:
    nodes = await client.list(Node)
    held = [pair for each in lifecycles for pair in (await each.holds(client, nodes)).items()]
    if not held:
        return []
    return [
        f"the operator is not done with {naming(f'{node} ({why})' for node, why in held)}; "
        "wait until it is, or run `helm uninstall --no-hooks` and then `rbln-operator cleanup`"
        + _way_to_stay()
    ]


def _way_to_stay() -> str:
    """Helm marks a release before it runs the hook, and only a rollback takes the mark off."""
    name, namespace = os.environ.get("RELEASE_NAME"), os.environ.get("RELEASE_NAMESPACE")
    if not (name and namespace):
        return ""
    release = f"{name} -n {namespace}"
    revision = f"helm get all {release} --template '{{{{.Release.Version}}}}'"
    return (
        ". Helm now has the release as uninstalling; to keep it, unless its last upgrade had "
        f'failed, run `helm rollback {release} "$({revision})"`'
    )
