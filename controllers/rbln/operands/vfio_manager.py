"""The VFIO manager binds a node's NPUs to vfio-pci, for virtual machines."""

from rbln_operator.manifests import literal_env, privileged, rule, with_default_requests

from .. import names, pods
from ..api.components import VfioDriverManager, VfioManager
from ..api.policy import VM_PASSTHROUGH
from .operand import Container, Operand, OperandInputs, Pod
from .parts import HOST_ROOT, HOST_SYS, MountedScript, inline

_SCRIPT = MountedScript(
    source="vfio-manage.sh",
    config_map="rbln-vfio-manager-config",
    volume="rbln-vfio-manager",
    key="vfio-manage.sh",
    mode=0o700,
)


def _pod(inputs: OperandInputs) -> Pod:
    vfio, eviction = inputs.spec.vfio_manager or VfioManager(), inputs.spec.upgrades.eviction
    manager = vfio.driver_manager or VfioDriverManager()
    clear_node = Container(
        name=names.MANAGER_CONTAINER,
        image=manager,
        command=["driver-manager"],
        args=["reconcile-vfio-state"],
        env=[
            pods.NODE_NAME,
            pods.OPERATOR_NAMESPACE,
            *pods.eviction_env(
                force=eviction.force,
                delete_empty_dirs=eviction.delete_empty_dir_data,
                device_class=inputs.spec.device_class,
            ),
            *literal_env(PROC_ROOT="/host/proc"),
            *manager.env,
        ],
        mounts=[
            HOST_SYS.mount(),
            HOST_ROOT.mount("/host", read_only=True, propagation="HostToContainer"),
        ],
    )
    main = Container(
        image=vfio,
        command=["/bin/bash", "-c"],
        args=[inline("vfio-start.sh")],
        resources=with_default_requests(vfio.resources, cpu="100m", memory="200Mi"),
        security=privileged(selinux_level="s0"),
        mounts=[_SCRIPT.mount(), HOST_SYS.mount(), HOST_ROOT.mount("/host")],
    )
    return Pod(init=[clear_node], main=main, more={"terminationGracePeriodSeconds": 30})


OPERAND = Operand(
    id="vfio-manager",
    workload=VM_PASSTHROUGH,
    settings=lambda spec: spec.vfio_manager,
    pod=_pod,
    rules=[rule("apps", "daemonsets", "get list watch")],
    cluster_rules=lambda _: [
        rule("", "nodes", "get list watch patch update"),
        rule("", "pods", "get list watch"),
        rule("", "pods/eviction", "create"),
        rule("resource.k8s.io", "resourceclaims", "get"),
    ],
    extras=_SCRIPT.objects,
    binds_devices=True,
)
