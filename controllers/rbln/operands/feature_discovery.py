"""NPU feature discovery writes a file from which Node Feature Discovery makes node labels."""

from rbln_operator.manifests import with_default_requests

from ..pods import HostPath
from .operand import Container, Operand, OperandInputs, Pod
from .parts import logging_env, wait_for_toolkit

_FEATURES = "/etc/kubernetes/node-feature-discovery/features.d"


def _pod(inputs: OperandInputs) -> Pod:
    discovery = inputs.spec.npu_feature_discovery
    main = Container(
        image=discovery,
        resources=with_default_requests(discovery.resources),
        env=logging_env("RBLN_NPU_FEATURE_DISCOVERY", discovery.logging),
        mounts=[HostPath("features-dir", _FEATURES, "DirectoryOrCreate").mount()],
    )
    return Pod(
        init=[wait_for_toolkit(inputs)], main=main, more={"terminationGracePeriodSeconds": 0}
    )


OPERAND = Operand(
    id="npu-feature-discovery", settings=lambda spec: spec.npu_feature_discovery, pod=_pod
)
