"""`rbln-operator run`."""

import argparse
import os
import re
from pathlib import Path

from rbln_operator import Client, Manager
from rbln_operator.commands import (
    CommandError,
    add_connection_flags,
    add_switch,
    connect,
    listen_address,
)
from rbln_operator.kube import UnknownKind
from rbln_operator.runtime import Election, run_until_signalled
from rbln_operator.telemetry import get_logger

from ..catalog import OPERATORS, add_controllers_flag, kinds_of
from . import log_flags

HELP = "Run the operator, in the namespace that OPERATOR_NAMESPACE names."

# The vendor's operator uses these too, so the two never act at once, and filters keep working.
LEASE = "91ec02eb.rebellions.ai"
COMPONENT = "rbln-npu-operator"

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")

log = get_logger("setup")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_controllers_flag(parser)
    add_connection_flags(parser)
    add_switch(
        parser,
        "--leader-elect",
        "act only while holding the Lease (default: true, but false in a pod)",
        default=None,
    )
    add_switch(parser, "--dry-run", "log the writes that it would make, and make none")
    parser.add_argument(
        "--health-probe-bind-address",
        type=listen_address,
        default=":8081",
        metavar="HOST:PORT",
        help="where to serve /healthz and /readyz; 0 is nowhere (default: :8081)",
    )
    parser.add_argument(
        "--metrics-bind-address",
        type=listen_address,
        metavar="HOST:PORT",
        help="where to serve /metrics, over HTTPS and to authorized tokens (default: 0, nowhere)",
    )
    parser.add_argument(
        "--metrics-cert-path",
        type=Path,
        metavar="FOLDER",
        help="holds tls.crt and tls.key, without which the certificate is self-signed "
        "(default: /tmp/k8s-metrics-server/serving-certs)",
    )
    log_flags.add_flags(parser)


async def main(flags: argparse.Namespace) -> int:
    log_flags.configure(flags)
    connection, namespace = connect(flags), _namespace()
    elect = not connection.in_cluster if flags.leader_elect is None else flags.leader_elect
    log.info(
        "Starting",
        context=connection.context,
        server=connection.server,
        namespace=namespace,
        leaderElect=elect and not flags.dry_run,
        dryRun=flags.dry_run,
    )
    async with Client(connection) as client:
        await _point_out_missing_crds(client, flags.controllers)
        controllers = [
            controller
            for name in flags.controllers
            for controller in await OPERATORS[name].set_up(client, namespace)
        ]
    manager = Manager(
        *controllers,
        connection=connection,
        name=COMPONENT,
        lease=Election(LEASE, namespace=namespace) if elect else None,
        probes=flags.health_probe_bind_address,
        metrics_address=flags.metrics_bind_address,
        metrics_certificates=flags.metrics_cert_path,
        dry_run=flags.dry_run,
    )
    await run_until_signalled(manager)
    log.info("Stopped")
    return 0


async def _point_out_missing_crds(client: Client, operators: list[str]) -> None:
    missing = []
    for kind in kinds_of(operators):
        try:
            await client.is_namespaced(kind)
        except UnknownKind:
            missing.append(kind.kind)
    if missing:
        cure = f"rbln-operator crds --controllers={','.join(operators)} --apply"
        log.error("Waiting for CRDs that are not installed", kinds=missing, cure=cure)


def _namespace() -> str:
    namespace = os.environ.get("OPERATOR_NAMESPACE", "")
    if not _NAMESPACE.fullmatch(namespace):
        state = f"is {namespace!r}, which is no namespace" if namespace else "is not set"
        raise CommandError(
            f"OPERATOR_NAMESPACE {state}; set it to where the operands run, such as rbln-system"
        )
    return namespace
