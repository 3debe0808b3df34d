"""The DRA kubelet plugin offers NPUs to containers and virtual machines through DeviceClasses."""

import json

from rbln_operator.kube import Manifest
from rbln_operator.manifests import literal_env, privileged, rule, with_default_requests

from .. import pods
from ..api.components import DraKubeletPlugin
from ..pods import VALIDATIONS, HostPath
from .operand import ALL_WORKLOADS, Container, Operand, OperandInputs, Pod
from .parts import HOST_DEV, HOST_SYS, HOST_USR_BIN, check, logging_env

_DEFAULT = DraKubeletPlugin()
RESOURCE = "rebellions.ai/npu"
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


def _device_classes(inputs: OperandInputs) -> list[Manifest]:
    driver = inputs.spec.device_class
    quoted = json.dumps(driver)

    def device_class(name: str, device_type: str, resource: str | None = None) -> Manifest:
        test = f'device.driver == {quoted} && device.attributes[{quoted}].type == "{device_type}"'
        return {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "DeviceClass",
            "metadata": {"name": name},
            "spec": {
                "selectors": [{"cel": {"expression": test}}],
                "extendedResourceName": resource,
            },
        }

    return [
        device_class(driver, "npu", RESOURCE),
        device_class(f"vfio-{driver}", "vfio"),
    ]


OPERAND = Operand(
    id="dra-kubelet-plugin",
    workload=ALL_WORKLOADS,
    settings=lambda spec: spec.dra_kubelet_plugin,
    pod=_pod,
    cluster_rules=[
        rule("", "nodes", "get"),
        rule("resource.k8s.io", "resourceclaims", "get"),
        rule("resource.k8s.io", "deviceclasses resourceclasses", "get list watch"),
        rule("resource.k8s.io", "resourceslices", "get list watch create update patch delete"),
    ],
    cluster_role="rbln-dra-kubelet-plugin-role",
    cluster_binding="rbln-dra-kubelet-plugin-rolebinding",
    extras=_device_classes,
)
