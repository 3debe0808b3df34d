"""The shapes of DRA claims that the scheduler in the upgrade's tests does not make."""

import pytest

from rbln_operator.kube import Client, Key, load_connection
from rbln_operator.nodes import Devices, Workload

DEVICES = Devices(resource_prefixes=("acme.example/",), device_classes=("chip",))
POD = Workload(Key("default", "job"), uid="uid", claims=("claim",))
EITHER = {
    "name": "one",
    "firstAvailable": [
        {"name": "gpu", "deviceClassName": "gpu"},
        {"name": "chip", "deviceClassName": "chip"},
    ],
}


@pytest.mark.parametrize(("chosen", "is_ours"), [(None, True), ("chip", True), ("gpu", False)])
async def test_of_alternatives_the_chosen_one_counts_and_until_then_any(cluster, chosen, is_ours):
    claim = await cluster.create(
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"namespace": "default", "name": "claim"},
            "spec": {"devices": {"requests": [EITHER]}},
        }
    )
    if chosen:
        result = {"request": f"one/{chosen}", "driver": "any.example", "pool": "p", "device": "d"}
        status = {"allocation": {"devices": {"results": [result]}}}
        await cluster.patch(claim, {"status": status}, subresource="status")

    assert await DEVICES.claimed_by(cluster, [POD]) == {"uid": is_ours}


async def test_where_dra_is_not_served_no_pod_has_a_claim(proxy):
    proxy.reject(404, path="/apis/resource.k8s.io")
    async with Client(load_connection(proxy.kubeconfig)) as client:
        assert await DEVICES.claimed_by(client, [POD]) == {"uid": False}


def test_the_first_beta_names_the_class_in_the_request_itself():
    claim = {"spec": {"devices": {"requests": [{"name": "one", "deviceClassName": "chip"}]}}}
    assert DEVICES._is_ours(claim, {"chip"})


def test_claims_are_found_by_name_through_templates_and_behind_extended_resources():
    uses = [{"name": "direct", "resourceClaimName": "a"}]
    uses += [{"name": n, "resourceClaimTemplateName": "t"} for n in ("made", "unneeded", "to-come")]
    status = {
        "resourceClaimStatuses": [{"name": "made", "resourceClaimName": "b"}, {"name": "unneeded"}],
        "extendedResourceClaimStatus": {"resourceClaimName": "c"},
    }
    spec = {"containers": [], "resourceClaims": uses}
    pod = Workload.from_manifest({"metadata": {"name": "job"}, "spec": spec, "status": status})
    assert pod.claims == ("a", "b", None, "c")
