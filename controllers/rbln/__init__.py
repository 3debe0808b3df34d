"""The operator for Rebellions NPUs: four reconcilers on one cache."""

import os

from rbln_operator import Client
from rbln_operator.commands import Lifecycle, list_if_served
from rbln_operator.rollout import Accelerator
from rbln_operator.runtime import KeyedController

from ..settings import is_on, refuse_a_second_namespace
from .api import RBLNClusterPolicy, RBLNDriver
from .installation import Installation
from .openshift import is_openshift
from .stored import StoredPolicy, oldest

KINDS = (RBLNClusterPolicy, RBLNDriver)


async def set_up(client: Client, namespace: str) -> list[KeyedController]:
    from .driver.trust import registry_tls

    if image_check := is_on("DRIVER_IMAGE_CHECK"):
        registry_tls()  # a bad CA would otherwise let every image pass unchecked
    policies = [] if client.connection.in_cluster else await list_if_served(client, StoredPolicy)
    if policy := oldest(policies):
        refuse_a_second_namespace(policy, policy.status.namespace, namespace)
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


def accelerator(namespace: str) -> Accelerator:
    from .upgrade import Npu

    return Npu(Installation(namespace=namespace), acts=False)


def lifecycle() -> Lifecycle:
    from .leaving import RblnLifecycle

    return RblnLifecycle()
