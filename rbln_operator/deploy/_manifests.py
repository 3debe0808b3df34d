"""All that deploys an operator, in an order that `kubectl apply` can follow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..kube import Key, Manifest, Resource, crd_for, encode
from ..runtime import Operator
from ..webhooks import Versions
from ..webhooks._configuration import configuration
from ..webhooks._server import READY_PATH
from . import _kinds as k8s
from ._assembly import WEBHOOK_PORT, wiring_of
from ._rbac import rbac_for

_PROBE_PORT, _METRICS_PORT = 8081, 8443
_CERTIFICATES = "/etc/webhook-certificate"


def manifests_for(
    operator: Operator,
    *,
    image: str,
    namespace: str = "",
    namespaces: Sequence[str] | None = None,
    replicas: int = 2,
    metrics: bool = False,
    certificate: str = "",
) -> list[Manifest]:
    """The Namespace, the CRDs, RBAC and the Deployment, and what its webhooks need.

    `image` has an entry point that calls `run(operator)`. It runs in `namespace`, by default one
    of its own name, and watches `namespaces`, by default all. `certificate` names a cert-manager
    Certificate there, with a Secret of the same name; without one, the operator issues its own.
    """
    if image.split() != [image]:
        raise ValueError(f"{image!r} is no image; write it as in registry.example/name:0.1")
    if replicas < 1:
        raise ValueError(f"`replicas` is 1 or more, not {replicas}")
    name, namespace = operator.name, namespace or operator.name
    wiring, key = wiring_of(operator, namespaces), Key(namespace, name)
    if certificate and not wiring.needs_server:
        raise ValueError(f"{name} has no webhook that would use a certificate; leave it out")
    arguments = [
        f"--health-probe-bind-address=:{_PROBE_PORT}",
        *([f"--namespaces={','.join(wiring.namespaces)}"] if wiring.namespaces else ()),
        *([f"--metrics-bind-address=:{_METRICS_PORT}"] if metrics else ()),
        *([f"--webhook-cert-path={_CERTIFICATES}"] if certificate else ()),
    ]
    ports = {"probes": _PROBE_PORT}
    ports |= {"metrics": _METRICS_PORT} if metrics else {}
    ports |= {"webhooks": WEBHOOK_PORT} if wiring.needs_server else {}
    workload: list[Resource] = [_deployment(key, image, replicas, arguments, ports, certificate)]
    if wiring.needs_server:
        workload += _front(key)
    entries = wiring.entries(partial(_service, key), home=namespace)
    callers = [
        configuration(kind, wiring.cluster_wide_name(namespace), hooks)
        for kind, hooks in entries.items()
    ]
    crds = crds_for(operator, namespace)
    if certificate:
        for each in [*callers, *(crd for crd in crds if "conversion" in crd["spec"])]:
            injection = {"cert-manager.io/inject-ca-from": f"{namespace}/{certificate}"}
            each["metadata"]["annotations"] = injection
    rbac = rbac_for(
        operator,
        namespace=namespace,
        namespaces=namespaces,
        metrics=metrics,
        issues_certificates=not certificate,
    )
    # Only a namespace of its own, since deleting these manifests would delete it with all in it.
    is_its_own = namespace == name != "default" and not name.startswith("kube-")
    home = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}]
    running = [each.to_manifest() for each in workload]
    whole = [*(home if is_its_own else ()), *crds, *rbac, *running, *callers]
    return [encode(each) for each in whole]


def crds_for(operator: Operator, namespace: str) -> list[Manifest]:
    place = partial(_service, Key(namespace, operator.name))
    return [
        each.crd(place(each.path)) if isinstance(each, Versions) else crd_for(each)
        for each in operator.crds
    ]


def _service(key: Key, path: str) -> dict[str, Any]:
    return {"service": {"namespace": key.namespace, "name": key.name, "path": path, "port": 443}}


def _labels(key: Key) -> dict[str, str]:
    return {"app.kubernetes.io/name": key.name, "app.kubernetes.io/component": "operator"}


def _deployment(
    key: Key, image: str, replicas: int, arguments: list[str], ports: dict[str, int], secret: str
) -> k8s.Deployment:
    selector = k8s.LabelSelector(match_labels=_labels(key))
    readiness = k8s.HTTPGetAction(path="/readyz", port="probes")
    if "webhooks" in ports:
        # Not the manager's readiness: it may need the webhooks to list its kinds.
        readiness = k8s.HTTPGetAction(path=READY_PATH, port="webhooks", scheme="HTTPS")
    mount = k8s.VolumeMount(name="certificate", mount_path=_CERTIFICATES, read_only=True)
    container = k8s.Container(
        name="operator",
        image=image,
        args=arguments,
        ports=[k8s.ContainerPort(name=name, container_port=port) for name, port in ports.items()],
        liveness_probe=k8s.Probe(
            http_get=k8s.HTTPGetAction(path="/healthz", port="probes"),
            initial_delay_seconds=15,
            timeout_seconds=5,
        ),
        readiness_probe=k8s.Probe(http_get=readiness, period_seconds=2, timeout_seconds=5),
        resources=k8s.ResourceRequirements(requests={"cpu": "50m", "memory": "128Mi"}),
        security_context=k8s.SecurityContext(
            allow_privilege_escalation=False,
            capabilities=k8s.Capabilities(drop=["ALL"]),
            read_only_root_filesystem=True,
            run_as_non_root=True,
            seccomp_profile=k8s.SeccompProfile(type="RuntimeDefault"),
        ),
        volume_mounts=[mount] if secret else (),
    )
    apart = k8s.TopologySpreadConstraint(
        max_skew=1,
        topology_key="kubernetes.io/hostname",
        when_unsatisfiable="ScheduleAnyway",
        label_selector=selector,
    )
    volume = k8s.Volume(name=mount.name, secret=k8s.SecretVolumeSource(secret_name=secret))
    pod = k8s.PodSpec(
        service_account_name=key.name,
        containers=[container],
        topology_spread_constraints=[apart],
        volumes=[volume] if secret else (),
    )
    template = k8s.PodTemplateSpec(metadata=k8s.ObjectMeta(labels=_labels(key)), spec=pod)
    spec = k8s.DeploymentSpec(replicas=replicas, selector=selector, template=template)
    return k8s.Deployment(key, labels=_labels(key), spec=spec)


def _front(key: Key) -> list[Resource]:
    """The way to the webhooks, and a budget so that a drain leaves one replica to answer."""
    labels = _labels(key)
    port = k8s.ServicePort(name="webhooks", port=443, target_port="webhooks")
    budget = k8s.PodDisruptionBudgetSpec(
        max_unavailable=1, selector=k8s.LabelSelector(match_labels=labels)
    )
    return [
        k8s.Service(key, labels=labels, spec=k8s.ServiceSpec(selector=labels, ports=[port])),
        k8s.PodDisruptionBudget(key, labels=labels, spec=budget),
    ]
