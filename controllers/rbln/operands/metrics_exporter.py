"""The metrics exporter serves to Prometheus what RSMD, on its node, knows of the NPUs."""

from rbln_operator.kube import Manifest
from rbln_operator.manifests import literal_env, privileged, with_default_requests

from .. import pods
from ..pods import HostPath
from .operand import Container, Operand, OperandInputs, Pod
from .parts import logging_env, wait_for_toolkit

_ID, _PORT = "metrics-exporter", 9090


def _pod(inputs: OperandInputs) -> Pod:
    exporter = inputs.spec.metrics_exporter
    main = Container(
        image=exporter,
        resources=with_default_requests(exporter.resources),
        security=privileged() | {"runAsGroup": 0, "readOnlyRootFilesystem": False},
        env=[
            pods.NODE_IP,  # before the variable that refers to it
            pods.NODE_NAME,
            *literal_env(
                RBLN_METRICS_EXPORTER_RBLN_DAEMON_URL="http://$(NODE_IP):50051",
                PROMETHEUS_METRIC_NAMES=True,
            ),
            *logging_env("RBLN_METRICS_EXPORTER", exporter.logging),
        ],
        mounts=[
            HostPath("pod-resources", "/var/lib/kubelet/pod-resources").mount(read_only=True),
            HostPath("sysfs", "/sys").mount(read_only=True),
        ],
    )
    return Pod(
        init=[wait_for_toolkit(inputs)], main=main, more={"terminationGracePeriodSeconds": 0}
    )


def _service(inputs: OperandInputs) -> list[Manifest]:
    metadata = {
        "namespace": inputs.namespace,
        "name": "rbln-metrics-exporter-service",
        "labels": pods.labels(_ID),
        "annotations": {
            "prometheus.io/scrape": "true",
            "prometheus.io/path": "/metrics",
            "prometheus.io/port": str(_PORT),
        },
    }
    spec = {
        "type": "ClusterIP",
        "selector": pods.labels(_ID),
        "ports": [{"name": "http", "protocol": "TCP", "port": _PORT, "targetPort": _PORT}],
    }
    return [{"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}]


OPERAND = Operand(id=_ID, settings=lambda spec: spec.metrics_exporter, pod=_pod, extras=_service)
