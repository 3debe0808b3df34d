"""The device config manager partitions a node's NPUs, and binds them for the node's workload."""

from rbln_operator.manifests import literal_env, privileged, rule, with_default_requests

from .. import pods
from ..api.components import DeviceConfigManager
from ..pods import VALIDATIONS
from .gates import gate
from .operand import ALL_WORKLOADS, Container, Operand, OperandInputs, Pod
from .parts import HOST_ROOT, HOST_SYS, logging_env

_ID = "device-config-manager"


def _pod(inputs: OperandInputs) -> Pod:
    manager = inputs.spec.device_config_manager or DeviceConfigManager()
    main = Container(
        image=manager,
        args=["reconcile-partition-state"],
        resources=with_default_requests(manager.resources),
        security=privileged(selinux_level="s0"),
        env=[
            *literal_env(DEFAULT_WORKLOAD_TYPE=inputs.spec.workload_type),
            pods.NODE_NAME,
            pods.OPERATOR_NAMESPACE,
            *manager.env,
            *logging_env("RBLN_DEVICE_CONFIG_MANAGER", manager.logging),
        ],
        mounts=[
            VALIDATIONS.mount(),
            HOST_SYS.mount(),
            HOST_ROOT.mount("/host", read_only=True, propagation="HostToContainer"),
        ],
    )
    # RSMD, which makes the virtual functions, listens on the host's loopback.
    return Pod(init=[gate(inputs, _ID)], main=main, more={"hostNetwork": True})


OPERAND = Operand(
    id=_ID,
    workload=ALL_WORKLOADS,
    settings=lambda spec: spec.device_config_manager,
    pod=_pod,
    cluster_rules=lambda _: [
        rule("", "nodes", "get list watch patch update"),
        rule("", "nodes/status", "patch"),
        rule("", "pods", "get list watch delete"),
        rule("", "pods/eviction", "create"),
        rule("apps", "daemonsets", "get list watch"),
        rule("resource.k8s.io", "resourceslices", "list"),
        rule("resource.k8s.io", "resourceclaims", "get"),
        rule("rebellions.ai", "rblndrivers", "list"),
    ],
    binds_devices=True,
)
