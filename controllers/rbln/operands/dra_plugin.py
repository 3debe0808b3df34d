"""The DRA kubelet plugin offers NPUs to containers and virtual machines through DeviceClasses."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from rbln_operator.kube import Manifest
from rbln_operator.manifests import literal_env, privileged, rule, with_default_requests

from .. import names, pods
from ..api.components import DraKubeletPlugin
from ..pods import VALIDATIONS, HostPath
from .operand import ALL_WORKLOADS, Container, Operand, OperandInputs, Pod
from .parts import HOST_DEV, HOST_SYS, HOST_USR_BIN, check, logging_env

_DEFAULT = DraKubeletPlugin()
DRIVER, RESOURCE = _DEFAULT.driver_name, "rebellions.ai/npu"
_CDI = "/var/run/cdi"
_KUBEVIRT_METADATA = "/var/run/kubernetes.io/dra-device-attributes"


def _pod(inputs: OperandInputs) -> Pod:
    plugin = inputs.spec.dra_kubelet_plugin or _DEFAULT
    registrar = plugin.kubelet_registrar_directory_path or _DEFAULT.kubelet_registrar_directory_path
    plugins = plugin.kubelet_plugins_directory_path or _DEFAULT.kubelet_plugins_directory_path
    port = plugin.healthcheck_port if plugin.healthcheck_port > 0 else None
    probe = {
        "grpc": {"port": port, "service": "liveness"},
        "periodSeconds": 10,
        "failureThreshold": 3,
    }
    # Started before its devices are there, the plugin would publish an empty ResourceSlice.
    wait = check(
        inputs,
        "dra-ready",
        "dra-ready",
        mounts=[VALIDATIONS.mount(propagation="HostToContainer"), HOST_SYS.mount(read_only=True)],
    )
    main = Container(
        image=plugin,
        command=["npu-kubelet-plugin"],
        resources=with_default_requests(plugin.resources),
        security=privileged(as_root=False),
        env=[
            *literal_env(
                DRIVER_NAME=inputs.spec.device_class,
                CDI_ROOT=_CDI,
                KUBELET_REGISTRAR_DIRECTORY_PATH=registrar,
                KUBELET_PLUGINS_DIRECTORY_PATH=plugins,
            ),
            pods.NODE_NAME,
            pods.NAMESPACE,
            *literal_env(HEALTHCHECK_PORT=port),
            *logging_env("RBLN_DRA_DRIVER", plugin.logging),
        ],
        mounts=[
            VALIDATIONS.mount(),
            HostPath("plugins-registry", registrar, "DirectoryOrCreate").mount(),
            HostPath("plugins", plugins, "DirectoryOrCreate").mount(),
            HostPath("cdi", _CDI, "DirectoryOrCreate").mount(),
            HOST_DEV.mount(),
            HostPath("host-run-rbln", "/run/rbln", "DirectoryOrCreate").mount(),
            HOST_USR_BIN.mount("/host/usr/bin", read_only=True),
            HostPath("kubevirt-dra-metadata", _KUBEVIRT_METADATA, "DirectoryOrCreate").mount(),
        ],
        more={"livenessProbe": probe if port else None},
    )
    return Pod(init=[wait], main=main)


class DeviceClass(NamedTuple):
    name: str
    """`{}` stands for the driver's name."""
    tests: Sequence[str]
    """In CEL, where `{0}` stands for the attributes that the driver gives a device."""
    resource: str | None = None

    def manifest(self, driver: str) -> Manifest:
        quoted = json.dumps(driver)
        tests = (each.format(f"device.attributes[{quoted}]") for each in self.tests)
        expression = " && ".join((f"device.driver == {quoted}", *tests))
        return {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "DeviceClass",
            "metadata": {"name": self.name.format(driver)},
            "spec": {
                "selectors": [{"cel": {"expression": expression}}],
                "extendedResourceName": self.resource,
            },
        }


_IS_VFIO = '{0}.type == "vfio"'
WHOLE_NPU = DeviceClass("{}", ['{0}.type == "npu"'], RESOURCE)
ANY_PASSTHROUGH = DeviceClass("vfio-{}", [_IS_VFIO])
WHOLE_PASSTHROUGH = DeviceClass("vfio-{}", [_IS_VFIO, "has({0}.vf) && !{0}.vf"])


def classes_of_partition(mode: str) -> tuple[DeviceClass, DeviceClass]:
    """For containers, and for virtual machines."""
    name = f"npu-{mode}.rebellions.ai"
    has_mode = f'has({{0}}.partitionMode) && {{0}}.partitionMode == "{mode}"'
    return (
        DeviceClass(name, ['{0}.type == "npu-vf"', has_mode], f"{RESOURCE}-{mode}"),
        DeviceClass(f"vfio-{name}", [_IS_VFIO, "has({0}.vf) && {0}.vf", has_mode]),
    )


def offering(*classes: DeviceClass) -> Operand:
    def manifests(inputs: OperandInputs) -> list[Manifest]:
        return [each.manifest(inputs.spec.device_class) for each in classes]

    return evolve(OPERAND, extras=manifests)


OPERAND = Operand(
    id=names.DRA_PLUGIN,
    workload=ALL_WORKLOADS,
    settings=lambda spec: spec.dra_kubelet_plugin,
    pod=_pod,
    cluster_rules=lambda _: [
        rule("", "nodes", "get"),
        rule("resource.k8s.io", "resourceclaims", "get"),
        rule("resource.k8s.io", "deviceclasses resourceclasses", "get list watch"),
        rule("resource.k8s.io", "resourceslices", "get list watch create update patch delete"),
    ],
    cluster_role="rbln-dra-kubelet-plugin-role",
    cluster_binding="rbln-dra-kubelet-plugin-rolebinding",
)
