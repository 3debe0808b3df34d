"""`rbln-operator crds`."""

import argparse

from rbln_operator import Client, Resource, crd_for
from rbln_operator.commands import add_connection_flags, add_switch, connect
from rbln_operator.manifests import to_yaml

from ..catalog import add_controllers_flag, kinds_of

HELP = "Print the CustomResourceDefinitions, or apply them."

# The vendor's chart applies its CRDs under this name, so ours replace them field for field.
_FIELD_MANAGER = "rbln-npu-operator-crd"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_controllers_flag(parser)
    add_switch(parser, "--apply", "apply them to the cluster instead of printing them")
    add_connection_flags(parser)


async def main(flags: argparse.Namespace) -> int:
    kinds = kinds_of(flags.controllers)
    if not flags.apply:
        print(*map(as_yaml, kinds), sep="", end="")
        return 0
    async with Client(connect(flags), field_manager=_FIELD_MANAGER) as client:
        version = await client.server_version()
        for kind in kinds:
            applied = await client.apply(crd_for(kind, server_version=version))
            print(f"{applied.name} applied")
    return 0


def as_yaml(kind: type[Resource]) -> str:
    return to_yaml(crd_for(kind))
