"""A pool's DaemonSet and the objects that all pools share, as the vendor's images expect them."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from rbln_operator import manifests
from rbln_operator.kube import Manifest
from rbln_operator.manifests import host_path, literal_env, mount, privileged, pull_secrets, rule

from .. import names, pods
from ..api import RBLNDriver
from ..api.policy import Rds
from ..installation import Installation
from ..pods import VALIDATIONS
from .pools import PLATFORM, POOL_OF_POD, Pool
from .revision import ALIASES, READY_DIR, READY_ENV, PodInputs, write_aliases

CONTAINER = "rbln-driver-container"
DIGEST = "rebellions.ai/last-applied-hash"
RDS_CONFIG = "rbln-driver-rds-bind-config"

_PROBE = "rbln-driver-startup-probe"
_PROBE_KEY, _PROBE_PATH = "startup-probe.sh", "/usr/local/bin/rbln-startup-probe.sh"
_SUBSCRIPTIONS_ON_OPENSHIFT = {
    "/etc/pki/entitlement": "/var/run/secrets/etc-pki-entitlement",
    "/etc/rhsm": "/var/run/secrets/rhsm",
    "/etc/yum.repos.d": "/etc/yum.repos.d",
}
_MANAGER_RULES = (
    rule("", "nodes", "get list watch patch update"),
    rule("", "pods", "get list watch"),
    rule("", "pods/eviction", "create"),
    rule("apps", "daemonsets", "get"),
    rule("resource.k8s.io", "resourceclaims", "get"),
)


@cache
def script(name: str) -> str:
    return (files(__package__) / "scripts" / name).read_text()


def shared(installation: Installation) -> list[Manifest]:
    namespace = installation.namespace
    probe = _config_map(_probe_name(), namespace, {_PROBE_KEY: script(_PROBE_KEY)})
    return [
        manifests.service_account(names.DRIVER, namespace),
        *manifests.cluster_role(names.DRIVER, namespace, _MANAGER_RULES),
        *manifests.role(names.DRIVER, namespace, (), openshift=installation.openshift),
        {**probe, "immutable": True},
    ]


def rds_config(rds: Rds, namespace: str) -> Manifest:
    disks = {each.node_name: " ".join(each.target_bdfs) for each in rds.device_selection}
    data = {node: f'TARGET_BDFS="{addresses}"\n' for node, addresses in disks.items() if addresses}
    return _config_map(RDS_CONFIG, namespace, data)


def _config_map(name: str, namespace: str, data: Mapping[str, str]) -> Manifest:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _probe_name() -> str:
    """Named by its content, so that a running pod keeps the script that it started with."""
    return f"{_PROBE}-{hashlib.sha256(script(_PROBE_KEY).encode()).hexdigest()[:16]}"


def node_selector(owner: str, pool: str) -> dict[str, str]:
    return {names.DEPLOY_DRIVER: "true", names.OWNER: owner, names.POOL: pool}


def daemon_set(
    driver: RBLNDriver,
    pool: Pool,
    inputs: PodInputs,
    aliases: Mapping[str, str],
    installation: Installation,
) -> Manifest:
    digest, template_hash = inputs.revision(aliases)
    labels = {**pods.labels(names.DRIVER), POOL_OF_POD: pool.name, names.INSTANCE: driver.name}
    annotations = {
        **driver.spec.annotations,
        DIGEST: digest,
        names.TEMPLATE_HASH: template_hash,
        names.VERSION: driver.spec.version,
        PLATFORM: str(pool.platform),
        ALIASES: write_aliases(aliases),
    }
    subscriptions = _subscriptions(pool, installation.openshift)
    pod = {
        "nodeSelector": node_selector(driver.name, pool.name),
        "serviceAccountName": names.DRIVER,
        "priorityClassName": inputs.priority_class or None,
        "tolerations": inputs.tolerations or None,
        "imagePullSecrets": pull_secrets(inputs.pull_secrets, inputs.manager_pull_secrets),
        "initContainers": [
            _manager(inputs, digest),
            *([_rds_selection(inputs)] if pool.rds else []),
        ],
        "containers": [_driver(inputs, digest, subscriptions, pool.rds)],
        "volumes": _volumes(subscriptions, pool.rds),
    }
    identity = {"name": f"{driver.name}-{pool.name}", "namespace": installation.namespace}
    metadata = {**identity, "labels": labels, "annotations": annotations}
    notes = {"annotations": {names.TEMPLATE_HASH: template_hash}}
    return manifests.daemon_set(metadata, labels, pod, pod_metadata=notes, on_delete=True)


def _manager(inputs: PodInputs, digest: str) -> Manifest:
    eviction = pods.eviction_env(
        force=inputs.force_eviction,
        delete_empty_dirs=inputs.delete_empty_dirs,
        device_class=inputs.device_class,
    )
    state = literal_env(PROC_ROOT="/host/proc", DRIVER_CONFIG_DIGEST=digest)
    return {
        "name": names.MANAGER_CONTAINER,
        "image": inputs.manager_image,
        "imagePullPolicy": inputs.manager_pull_policy,
        "command": ["driver-manager"],
        "args": ["reconcile-driver-state"],
        "env": [pods.NODE_NAME, *eviction, pods.OPERATOR_NAMESPACE, *state],
        "securityContext": privileged(as_root=False, selinux_level="s0"),
        "volumeMounts": [
            mount("host-run-rbln", "/run/rbln", propagation="Bidirectional"),
            mount("host-root", "/host", read_only=True, propagation="HostToContainer"),
            mount("host-dev", "/host/dev"),
            mount("host-sys", "/sys"),
            mount("chroot-tmp", "/host/tmp"),
        ],
    }


def _rds_selection(inputs: PodInputs) -> Manifest:
    return {
        "name": "rds-bind-config-select",
        "image": inputs.manager_image,
        "imagePullPolicy": inputs.manager_pull_policy,
        "command": ["/bin/sh", "-c", script("select-rds-config.sh")],
        "env": [pods.NODE_NAME],
        "volumeMounts": [
            mount("rds-bind-config", "/rds-bind-config", read_only=True),
            mount("rds-bind-conf", "/rds-bind-conf"),
        ],
    }


def _driver(
    inputs: PodInputs, digest: str, subscriptions: Mapping[str, tuple[str, str]], rds: bool
) -> Manifest:
    mounts = [
        mount("host-run-rbln", "/host/run/rbln", propagation="Bidirectional"),
        VALIDATIONS.mount().mount,
        mount("host-dev", "/dev"),
        mount("rbln-driver-state", READY_DIR),
        mount(_PROBE, _PROBE_PATH, read_only=True, sub_path=_PROBE_KEY),
        *(mount(name, path, read_only=True) for name, (path, _) in subscriptions.items()),
    ]
    if rds:
        file = "rblnfs-bind.conf"
        mounts += [mount("rds-bind-conf", f"/etc/rebellions/{file}", read_only=True, sub_path=file)]
    return {
        "name": CONTAINER,
        "image": inputs.image,
        "imagePullPolicy": inputs.pull_policy,
        "command": ["/bin/sh", "-c", script("entrypoint.sh"), "entrypoint"],
        "args": ["/opt/rebellions/bin/rbln-driver", "init"],
        "env": [*inputs.env, *READY_ENV, *literal_env(DRIVER_CONFIG_DIGEST=digest)],
        "resources": inputs.resources,
        "securityContext": privileged(selinux_level="s0"),
        "startupProbe": {
            "exec": {"command": ["/bin/sh", "-c", _PROBE_PATH]},
            "periodSeconds": 10,
            "timeoutSeconds": 120,
            "failureThreshold": 60,
        },
        "lifecycle": {"preStop": {"exec": {"command": ["/bin/sh", "-c", script("pre-stop.sh")]}}},
        "volumeMounts": mounts,
    }


def _subscriptions(pool: Pool, openshift: bool) -> dict[str, tuple[str, str]]:
    """By volume, where Red Hat's entitlements are mounted and where the host has them."""
    if not openshift and pool.platform.os_id != "rhel":
        return {}
    paths = (
        (inside if openshift else on_host, on_host)
        for on_host, inside in _SUBSCRIPTIONS_ON_OPENSHIFT.items()
    )
    return {f"subscription-config-{number}": pair for number, pair in enumerate(sorted(paths))}


def _volumes(subscriptions: Mapping[str, tuple[str, str]], rds: bool) -> list[Manifest]:
    probe = {
        "name": _probe_name(),
        "items": [{"key": _PROBE_KEY, "path": _PROBE_KEY}],
        "defaultMode": 0o755,
    }
    for_rds: list[Manifest] = [
        {"name": "rds-bind-config", "configMap": {"name": RDS_CONFIG, "optional": True}},
        {"name": "rds-bind-conf", "emptyDir": {}},
    ]
    return [
        host_path("host-run-rbln", "/run/rbln", "DirectoryOrCreate"),
        VALIDATIONS.volume,
        host_path("host-root", "/"),
        host_path("host-dev", "/dev"),
        host_path("host-sys", "/sys"),
        {"name": "chroot-tmp", "emptyDir": {}},
        {"name": "rbln-driver-state", "emptyDir": {}},
        {"name": _PROBE, "configMap": probe},
        *(host_path(name, on_host) for name, (_, on_host) in subscriptions.items()),
        *(for_rds if rds else ()),
    ]
