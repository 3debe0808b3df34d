"""An operator's ServiceAccount on a test cluster, with the rights that its code declares."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import orjson
from attrs import evolve

from ..kube import Client, Connection, Manifest, Unauthorized, load_connection
from ..runtime._mirror import PATIENCE
from ._pki import write_kubeconfig


async def log_in(
    administrator: Client, rbac: Sequence[Manifest], kubeconfig: str, folder: Path
) -> Connection:
    """Apply `rbac`, and connect as its account to the cluster of `kubeconfig`, which is JSON."""
    account, *_ = [await administrator.apply(each) for each in rbac]
    granted = await administrator.subresource(account, "token", {"spec": {}}, method="POST")
    cluster = orjson.loads(kubeconfig)["clusters"][0]["cluster"]
    file = write_kubeconfig(folder / "kubeconfig", cluster, {"token": granted["status"]["token"]})
    connection = evolve(load_connection(file), namespace=account.namespace)
    async with Client(connection) as client, asyncio.timeout(PATIENCE):
        for role in (each for each in rbac if "rules" in each):
            # The authorizer learns of a binding a moment later, and that cannot be watched.
            while not await _is_in_force(client, role):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    return connection


async def _is_in_force(client: Client, role: Manifest) -> bool:
    rule = role["rules"][0]
    resource, _, subresource = rule["resources"][0].partition("/")
    attributes = {
        "namespace": role["metadata"].get("namespace"),
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "name": rule.get("resourceNames", [""])[0],
        "verb": rule["verbs"][0],
    }
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    with suppress(Unauthorized):  # it still knows an earlier account of this name
        asked = {**review, "metadata": {}, "spec": {"resourceAttributes": attributes}}
        return bool((await client.create(asked)).to_manifest()["status"]["allowed"])
    return False
