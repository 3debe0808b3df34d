"""The device plugin advertises `rebellions.ai/npu` to the kubelet."""

from rbln_operator.manifests import literal_env, with_default_requests

from .. import pods
from ..pods import HostPath
from .operand import Container, Operand, OperandInputs, Pod
from .parts import DEVICE_SOCKETS, HOST_DEV, HOST_SYS, HOST_USR_BIN, logging_env, wait_for_toolkit

_DEVICE_INFO = HostPath("device-info", "/var/run/k8s.cni.cncf.io/devinfo/dp", "DirectoryOrCreate")
_DRIVER_BIN = HostPath("host-driver-usr-bin", "/run/rbln/driver/usr/bin", "DirectoryOrCreate")


def _pod(inputs: OperandInputs) -> Pod:
    plugin = inputs.spec.device_plugin
    main = Container(
        image=plugin,
        resources=with_default_requests(plugin.resources),
        env=[
            *literal_env(USE_GENERIC_RESOURCE_NAME=plugin.use_generic_resource_name),
            pods.NODE_NAME,
            *literal_env(OTEL_EXPORTER_OTLP_ENDPOINT=plugin.otlp_endpoint or None),
            *logging_env("RBLN_DEVICE_PLUGIN", plugin.logging),
        ],
        mounts=[
            DEVICE_SOCKETS.mount(),
            HostPath("plugins-registry", "/var/lib/kubelet/plugins_registry").mount(),
            HostPath("log", "/var/log").mount(),
            _DEVICE_INFO.mount(),
            HOST_SYS.mount(),
            HOST_DEV.mount(),
            HOST_USR_BIN.mount("/host/usr/bin", read_only=True),
            _DRIVER_BIN.mount("/host/driver/usr/bin", read_only=True),
        ],
    )
    return Pod(init=[wait_for_toolkit(inputs)], main=main)


OPERAND = Operand(id="device-plugin", settings=lambda spec: spec.device_plugin, pod=_pod)
