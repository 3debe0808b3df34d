"""The sandbox device plugin advertises NPUs on vfio-pci to KubeVirt, one resource per model."""

from rbln_operator.manifests import literal_env, with_default_requests

from .. import names
from ..api.policy import VM_PASSTHROUGH
from ..pods import VALIDATIONS, HostPath
from .operand import Container, Operand, OperandInputs, Pod
from .parts import DEVICE_SOCKETS, HOST_SYS, check, logging_env

_PCI_DEVICES = HostPath("sys-bus-pci", "/sys/bus/pci/devices")


def _pod(inputs: OperandInputs) -> Pod:
    plugin = inputs.spec.sandbox_device_plugin
    wait = check(
        inputs, "vfio-pci-validation", "vfio-pci", mounts=[VALIDATIONS.mount(), HOST_SYS.mount()]
    )
    main = Container(
        image=plugin,
        resources=with_default_requests(plugin.resources),
        env=[
            *literal_env(
                RBLN_PT_ALIAS="",
                RBLN_SYSFS_PCI_PATH=_PCI_DEVICES.path,
                RBLN_KUBELET_DEVICE_PLUGIN_PATH=DEVICE_SOCKETS.path,
            ),
            *logging_env("RBLN_SANDBOX_DEVICE_PLUGIN", plugin.logging),
        ],
        mounts=[
            DEVICE_SOCKETS.mount(),
            HostPath("host-vfio", "/dev/vfio").mount(),
            _PCI_DEVICES.mount(read_only=True),
        ],
    )
    return Pod(init=[wait], main=main)


OPERAND = Operand(
    id=names.SANDBOX_PLUGIN,
    workload=VM_PASSTHROUGH,
    settings=lambda spec: spec.sandbox_device_plugin,
    pod=_pod,
)
