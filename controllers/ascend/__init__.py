"""The operator for Huawei Ascend NPUs. It is experimental: it has not run on the hardware."""

import os

from rbln_operator import Client
from rbln_operator.commands import AcceleratorLifecycle, Lifecycle, list_if_served
from rbln_operator.rollout import Accelerator
from rbln_operator.runtime import KeyedController

from ..settings import refuse_a_second_namespace
from .api import NPUClusterPolicy
from .names import KEYS, RUNS_DRIVER, WARNER

KINDS = (NPUClusterPolicy,)


async def set_up(client: Client, namespace: str) -> list[KeyedController]:
    for policy in () if client.connection.in_cluster else await list_if_served(client, *KINDS):
        refuse_a_second_namespace(policy, policy.status.namespace, namespace)
    return controllers(namespace, own_pod=os.environ.get("POD_NAME", ""))


def controllers(namespace: str, *, own_pod: str = "") -> list[KeyedController]:
    from . import labels, policy, upgrade

    return [
        labels.controller(namespace),
        policy.controller(namespace),
        *upgrade.controllers(namespace, own_pod),
    ]


def accelerator(namespace: str) -> Accelerator:
    from .upgrade import Ascend

    return Ascend(namespace)


def lifecycle() -> Lifecycle:
    """The labels from discovery stay: they may as well be set by hand, or by other software."""
    return AcceleratorLifecycle(KEYS, [f"rbln-operator/{WARNER}"], labels=[RUNS_DRIVER])
