"""The limits on lists, as the API server enforces them."""

from contextlib import suppress
from functools import reduce

import pytest

from rbln_controllers.ascend.api import NPUClusterPolicy
from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.simulation import policy_manifest
from rbln_operator.kube import Invalid, crd_for


def env(count, value="x"):
    return [{"name": f"V{number}", "value": value} for number in range(count)]


def nested(path, value):
    return reduce(lambda inner, name: {name: inner}, reversed(path.split(".")), value)


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (RBLNDriver, "env"),
        (RBLNClusterPolicy, "validator.driver.env"),
        (NPUClusterPolicy, "driver.env"),
    ],
)
async def test_a_long_list_is_refused_unless_it_is_stored_already(cluster, registry, kind, path):
    def manifest(count):
        rest = policy_manifest(registry)["spec"] if kind is RBLNClusterPolicy else {}
        head = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "cluster"}}
        return head | {"spec": rest | nested(path, env(count))}

    def edit(obj, entries, **options):
        return cluster.patch(obj, {"spec": nested(path, entries)}, **options)

    await cluster.install(kind)
    refusal = f"spec.{path} may have at most 1000 entries"
    with pytest.raises(Invalid, match=refusal):
        await cluster.create(manifest(1001))
    stored = await cluster.create(manifest(1000))
    with pytest.raises(Invalid, match=refusal):
        await edit(stored, env(1001))

    unlimited = crd_for(kind)
    del unlimited["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"]
    await cluster.apply(unlimited)
    while stored.generation == 1:  # until the server has taken up the schema
        with suppress(Invalid):
            stored = await edit(stored, env(1200))
    await cluster.install(kind)
    with pytest.raises(Invalid, match=refusal):  # noqa: PT012
        while True:
            await edit(stored, env(1201), dry_run=True)

    await cluster.patch(stored, {"status": {"namespace": "ns"}}, subresource="status")
    await cluster.patch(stored, {"metadata": {"labels": {"still": "editable"}}})
    for entries in (env(1200, "changed"), env(1100), None):
        await edit(stored, entries)
