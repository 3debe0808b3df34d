"""Telling OpenShift from plain Kubernetes."""

from rbln_operator import Client
from rbln_operator.kube import UnknownKind, metadata_of

_ClusterVersion = metadata_of("config.openshift.io/v1", "ClusterVersion")


async def is_openshift(client: Client) -> bool:
    """Any failure is raised: a wrong guess would give the operands the wrong permissions."""
    try:
        return await client.get(_ClusterVersion, "version") is not None
    except UnknownKind:
        return False
