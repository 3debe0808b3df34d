"""The command line of `run(operator)`."""

import argparse
import asyncio
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .._flags import Parser, add_connection_flags, add_switch, connect, listen_address, printable
from ..kube import Client, KubeError, Manifest
from ..kube._view import require_namespace
from ..manifests import to_yaml
from ..runtime import Election, ManagerError, Operator, run_until_signalled
from ..telemetry import configure_logging, get_logger
from ._assembly import WEBHOOK_PORT, manager_of, wiring_of

log = get_logger("manager")

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "error": logging.ERROR}
_COMMANDS = {
    "run": "Run the operator. This is the default.",
    "manifests": "Print all that it takes to deploy it.",
    "crds": "Print its CustomResourceDefinitions.",
    "migrate": "Write each object again in its stored version, so that other ones can be removed.",
}


def main(operator: Operator, argv: Sequence[str]) -> int:
    """Returns the exit status."""
    wiring_of(operator, None)
    is_named = bool(argv) and (argv[0] in ("-h", "--help") or not argv[0].startswith("-"))
    flags = _parser(operator).parse_args(argv if is_named else ["run", *argv])
    if flags.command == "run":
        return _run(operator, flags)
    try:
        if flags.command == "migrate":
            asyncio.run(_migrate(operator, flags))
        else:
            print(to_yaml(*_manifests(operator, flags)), end="")
    except (KubeError, ValueError) as error:
        print(f"{operator.name}: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0


def _parser(operator: Operator) -> Parser:
    name = operator.name
    parser = Parser(name, prog=name, epilog=f"For the flags of a run, see `{name} run --help`.")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND")
    run, manifests, crds, migrate = (
        choices.add_parser(command, program=name, help=text, description=text)
        for command, text in _COMMANDS.items()
    )
    for each in (run, migrate):
        add_connection_flags(each)
    for each in (run, manifests):
        text = "those to watch, divided by commas (default: all)"
        each.add_argument(
            "--namespaces", type=_namespaces, action="extend", metavar="LIST", help=text
        )
    for each in (manifests, crds):
        text = f"the one that the operator runs in (default: {name})"
        each.add_argument("--namespace", type=_namespace, default=name, help=text)
    _add_run_flags(run)
    manifests.add_argument("--image", required=True, help="whose entry point runs the operator")
    manifests.add_argument("--replicas", type=int, default=2, help="default: 2")
    add_switch(manifests, "--metrics", "serve /metrics on port 8443, to authorized tokens")
    manifests.add_argument(
        "--certificate",
        default="",
        metavar="NAME",
        help="of a cert-manager Certificate and its Secret, for the webhooks "
        "(default: the operator issues its own)",
    )
    return parser


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--leader-elect", "act only with the Lease (default: true)", default=True)
    parser.add_argument(
        "--leader-election-namespace",
        type=_namespace,
        metavar="NAME",
        help="of the Lease (default: the pod's, or the context's)",
    )
    for flag, default, what in (
        ("--health-probe-bind-address", "0", "/healthz and /readyz"),
        ("--metrics-bind-address", "0", "/metrics, over HTTPS and to authorized tokens"),
        ("--webhook-bind-address", f":{WEBHOOK_PORT}", "webhooks, in a pod or with a folder"),
    ):
        text = f"where to serve {what}; 0 is nowhere (default: {default})"
        parser.add_argument(
            flag, type=listen_address, default=default, metavar="HOST:PORT", help=text
        )
    for flag, otherwise in (("metrics", "self-signed"), ("webhook", "the operator's own")):
        text = f"holds tls.crt and tls.key (default: {otherwise})"
        parser.add_argument(f"--{flag}-cert-path", type=_folder, metavar="FOLDER", help=text)
    add_switch(parser, "--webhooks", "serve its webhooks (default: true)", default=True)
    parser.add_argument("--log-level", type=str.lower, choices=_LEVELS, help="default: info")
    parser.add_argument(
        "--log-format", type=str.lower, choices=("json", "console"), help="default: json"
    )


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is no folder")
    return Path(text)


def _namespace(text: str) -> str:
    try:
        require_namespace(text.strip())
    except ValueError:
        why = f"{text!r} is no name of a namespace, which has a to z, digits and hyphens"
        raise argparse.ArgumentTypeError(why) from None
    return text.strip()


def _namespaces(text: str) -> list[str]:
    return [_namespace(name) for name in re.findall(r"[^,\s]+", text) or [text]]


def _run(operator: Operator, flags: argparse.Namespace) -> int:
    if flags.log_level or flags.log_format or not logging.getLogger().handlers:
        level = _LEVELS[flags.log_level or "info"]
        configure_logging(level=level, encoder=flags.log_format or "json")
    lease = Election(operator.lease, namespace=flags.leader_election_namespace or "")
    try:
        manager = manager_of(
            operator,
            connect(flags),
            webhook_address=flags.webhook_bind_address if flags.webhooks else None,
            webhook_certificates=flags.webhook_cert_path,
            lease=lease if flags.leader_elect else None,
            namespaces=flags.namespaces,
            probes=flags.health_probe_bind_address,
            metrics_address=flags.metrics_bind_address,
            metrics_certificates=flags.metrics_cert_path,
        )
        asyncio.run(run_until_signalled(manager))
    except (KubeError, ManagerError) as error:
        log.error("Cannot go on", error=str(error))
        return 1
    return 0


def _manifests(operator: Operator, flags: argparse.Namespace) -> list[Manifest]:
    from ._manifests import crds_for, manifests_for  # a run needs none of these classes

    if flags.command == "crds":
        return crds_for(operator, flags.namespace)
    options = ("image", "namespace", "namespaces", "replicas", "metrics", "certificate")
    return manifests_for(operator, **{name: getattr(flags, name) for name in options})


async def _migrate(operator: Operator, flags: argparse.Namespace) -> None:
    if not (all_versions := wiring_of(operator, None).versions):
        print("Each kind has one version, so there is nothing to migrate.")
        return
    async with Client(connect(flags), field_manager=operator.name) as client:
        for versions in all_versions:
            count = await versions.migrate(client)
            print(f"{versions.hub.kind}: {count} stored as {versions.stored.api_version}")
