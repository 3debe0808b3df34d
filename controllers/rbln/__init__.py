"""The operator for Rebellions NPUs: four reconcilers on one cache."""

import os
from contextlib import suppress

from rbln_operator import Client
from rbln_operator.kube import UnknownKind
from rbln_operator.runtime import KeyedController

from ..errors import SetupError
from ..lifecycle import Lifecycle
from ..settings import is_on
from .api import RBLNClusterPolicy, RBLNDriver
from .installation import Installation
from .openshift import is_openshift
from .stored import StoredPolicy, oldest

KINDS = (RBLNClusterPolicy, RBLNDriver)


async def set_up(client: Client, namespace: str) -> list[KeyedController]:
    from .driver.trust import registry_tls

    if image_check := is_on("DRIVER_IMAGE_CHECK"):
        registry_tls()  # a bad CA would otherwise let every image pass unchecked
    if not client.connection.in_cluster:
        await _refuse_a_second_namespace(client, namespace)
    return controllers(
        Installation(
            namespace=namespace,
            openshift=await is_openshift(client),
            image_check=image_check,
            own_pod=os.environ.get("POD_NAME", ""),
        )
    )


def controllers(installation: Installation) -> list[KeyedController]:
    from . import driver, metrics, policy, rsmd, upgrade

    return [
        controller
        for reconciler in (policy, driver, rsmd, upgrade, metrics)
        for controller in reconciler.controllers(installation)
    ]


def lifecycle() -> Lifecycle:
    from .leaving import RblnLifecycle

    return RblnLifecycle()


async def _refuse_a_second_namespace(client: Client, namespace: str) -> None:
    """There it would find a free Lease, and install a second driver beside the first."""
    with suppress(UnknownKind):
        policy = oldest(await client.list(StoredPolicy))
        if policy and policy.status.namespace not in ("", namespace):
            theirs = policy.status.namespace
            raise SetupError(
                f"RBLNClusterPolicy {policy.name} is operated from the namespace {theirs}, "
                f"not {namespace}; set OPERATOR_NAMESPACE={theirs}"
            )
