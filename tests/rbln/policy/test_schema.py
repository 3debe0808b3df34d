"""What the API server makes of policies as people write them."""

import json
from functools import reduce

import pytest

from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_controllers.rbln.api.common import REFUSED
from rbln_operator import crd_for
from rbln_operator.kube import Invalid
from rbln_operator.testing import ClusterError
from tests.rbln.policy.world import ALL_BUT_DRA, OFF, ON, POLICY

COMPONENTS = [*ALL_BUT_DRA, "draKubeletPlugin", "deviceConfigManager"]
# The field, a value that people gave it, and what the refusal tells them to do.
OTHER_RELEASES = [
    ("name", "rbln", "remove it"),
    ("namespace", "rbln-system", "operator's namespace"),
    ("daemonsets", {"labels": {"a": "b"}}, "podDefaults"),
    ("rblnDaemon", ON, "spec.smd"),
    ("partitionManager", ON, "write deviceConfigManager"),
    ("devicePlugin.resourceList", [{"resourceName": "ATOM"}], "remove it"),
    ("devicePlugin.hostBinPath", "/usr/bin", "remove it"),
    ("sandboxDevicePlugin.resourceList", [], "remove it"),
    ("sandboxDevicePlugin.vfioChecker", {}, "remove it"),
    ("containerToolkit.args", ["--debug"], "env"),
    ("validator.args", ["--debug"], "env"),
    ("validator.plugin", {"env": []}, "remove it"),
    ("validator.vfioPCI", {"env": []}, "remove it"),
    ("driver.upgradePolicy.drain", {"enable": True}, "podDeletion"),
    ("driver.upgradePolicy.reboot", {"enable": False}, "remove it"),
    ("driver.upgradePolicy.npuPodDeletion", {"force": True}, "write podDeletion"),
    *((f"{name}.priorityClassName", "high", "podDefaults") for name in COMPONENTS),
]


def manifest(fields):
    spec = {name: {} for name in (*ALL_BUT_DRA, "driver")}
    for path, value in fields.items():
        *parents, last = path.split(".")
        reduce(lambda block, name: block.setdefault(name, {}), parents, spec)[last] = value
    head = {"apiVersion": "rebellions.ai/v1beta1", "kind": "RBLNClusterPolicy"}
    return {**head, "metadata": {"name": POLICY}, "spec": spec}


def fields(schema, path=()):
    """Each field with its schema, but not the insides of Kubernetes' own types."""
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield ".".join((*path, name)), field
        if name not in ("affinity", "tolerations", "resources", "env", "conditions"):
            yield from fields(field, (*path, name))


def is_refused(field):
    return any(rule["rule"] == REFUSED for rule in field.get("x-kubernetes-validations", ()))


SCHEMA = crd_for(RBLNClusterPolicy)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def test_each_field_of_the_spec_is_described_or_refused():
    found = dict(fields(SCHEMA["properties"]["spec"]))
    refused = {path for path, field in found.items() if is_refused(field)}
    assert refused == {path for path, _, _ in OTHER_RELEASES}
    assert [path for path in found.keys() - refused if not found[path].get("description")] == []


async def test_what_cannot_work_is_refused_with_the_field_and_the_fix(cluster):
    await cluster.install(RBLNClusterPolicy)
    # This client does not ask for strict validation.
    for path, value, fix in OTHER_RELEASES:
        with pytest.raises(Invalid) as refusal:
            await cluster.create(manifest({path: value}))
        [cause] = refusal.value.causes
        assert cause.field == f"spec.{path}"
        assert fix in cause.message

    vm, dra = {"workloadType": "vm-passthrough"}, {"draKubeletPlugin": ON}
    for given, named in [
        (vm | {"vfioManager": OFF}, "needs vfioManager.enabled"),
        (vm | {"deviceConfigManager": {}}, "needs deviceConfigManager.enabled"),
        ({"validator.updateStrategy": {"type": "OnDelete", "rollingUpdate": {}}}, "no meaning"),
        *(
            ({"devicePlugin.updateStrategy.rollingUpdate.maxUnavailable": most}, "maxUnavailable")
            for most in (0, "0%", "05%", "101%", "2")
        ),
        (vm | {"sandboxDevicePlugin": OFF}, "sandboxDevicePlugin.enabled or draKubeletPlugin"),
        (dra | {"sandboxDevicePlugin": OFF}, "draKubeletPlugin and devicePlugin"),
        (dra | {"devicePlugin": OFF}, "draKubeletPlugin and sandboxDevicePlugin"),
        ({"workloadType": "vm"}, 'spec.workloadType: Unsupported value: "vm"'),
        ({"devicePlugin.version": 3.10}, "spec.devicePlugin.version in body must be of type str"),
        ({"devicePlugin.imagePullSecrets": [{"name": "a"}]}, "imagePullSecrets[0]"),
        ({"containerToolkit.refreshInterval": "5"}, "spec.containerToolkit.refreshInterval"),
        ({"draKubeletPlugin.driverName": 'a"b'}, "spec.draKubeletPlugin.driverName"),
        ({"rds.deviceSelection": [{"nodeName": "a", "targetBDFs": ["3b:00.0"]}]}, "targetBDFs[0]"),
    ]:
        with pytest.raises(Invalid) as refusal:
            await cluster.create(manifest(given))
        assert named in str(refusal.value)

    misspelt = json.dumps(manifest({"devicePlugin.enable": False}))
    with pytest.raises(ClusterError, match=r'unknown field "spec\.devicePlugin\.enable"'):
        await cluster.kubectl("apply", "-f", "-", stdin=misspelt)


async def test_the_crd_and_a_null_update_strategy_pass_kubectl_apply(cluster):
    await cluster.install(RBLNClusterPolicy)
    await cluster.kubectl("apply", "-f", "-", stdin=json.dumps(crd_for(RBLNClusterPolicy)))
    sample = json.dumps(manifest({f"{n}.updateStrategy": None for n in (*COMPONENTS, "validator")}))
    for how in (["create"], ["apply"], ["apply", "--server-side"]):
        await cluster.kubectl(*how, "-f", "-", stdin=sample)
        found = await cluster.get(RBLNClusterPolicy, POLICY)
        assert found.spec.vfio_manager.enabled
        assert not found.spec.dra_kubelet_plugin.enabled
        await cluster.delete(found)


async def test_a_drivers_selector_with_a_null_value_is_refused_whenever_the_server_sees_it(cluster):
    await cluster.install(RBLNDriver)
    head = "apiVersion: rebellions.ai/v1alpha1\nkind: RBLNDriver\nmetadata: {name: a}\n"

    async def send(how, value):
        text = f"{head}spec:\n  nodeSelector:\n    env: {value}\n"
        return await cluster.kubectl(*how, "-f-", "-o=jsonpath={.spec.nodeSelector}", stdin=text)

    for how in (["create"], ["apply", "--server-side"]):
        with pytest.raises(ClusterError, match=r"spec\.nodeSelector.*has no value; give it one"):
            await send(how, "")
    assert json.loads(await send(["create", "--dry-run=server"], '""')) == {"env": ""}
    # The limit that docs/drivers.md states: here kubectl drops the key itself.
    assert json.loads(await send(["apply"], "")) == {}
