"""The operator for Huawei Ascend NPUs. It is experimental: it has not run on the hardware."""

import os
from contextlib import suppress

from rbln_operator import Client
from rbln_operator.kube import UnknownKind
from rbln_operator.runtime import KeyedController

from ..errors import SetupError
from ..lifecycle import Lifecycle
from .api import NAME, NPUClusterPolicy

KINDS = (NPUClusterPolicy,)


async def set_up(client: Client, namespace: str) -> list[KeyedController]:
    if not client.connection.in_cluster:
        # In a second namespace it would find a free Lease, and install a second driver.
        with suppress(UnknownKind):
            policy = await client.get(NPUClusterPolicy, NAME)
            if policy and (theirs := policy.status.namespace) not in ("", namespace):
                raise SetupError(
                    f"NPUClusterPolicy {NAME} is operated from the namespace {theirs}, "
                    f"not {namespace}; set OPERATOR_NAMESPACE={theirs}"
                )
    return controllers(namespace, own_pod=os.environ.get("POD_NAME", ""))


def controllers(namespace: str, *, own_pod: str = "") -> list[KeyedController]:
    from . import labels, policy, upgrade

    return [
        labels.controller(),
        policy.controller(namespace),
        *upgrade.controllers(namespace, own_pod),
    ]


def lifecycle() -> Lifecycle:
    from .leaving import AscendLifecycle

    return AscendLifecycle()
