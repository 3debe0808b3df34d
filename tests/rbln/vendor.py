"""A cluster as the vendor's operator leaves it, for ours to take over.

The objects are spelt out from that operator's documented contract, and share no code with ours.
Its hashes are stand-ins: like the real ones, they follow the template and are not ours.
"""

import hashlib
import json

from rbln_controllers.rbln.api import RBLNClusterPolicy, RBLNDriver
from rbln_operator import Client, Key
from rbln_operator.kinds import Node
from rbln_operator.kube import Unstructured, encode, load_connection, owned_by

NFD = "feature.node.kubernetes.io/"
RAW_LABELS = (
    "rebellions.ai/npu.family",
    f"{NFD}system-os_release.ID",
    f"{NFD}system-os_release.VERSION_ID",
    f"{NFD}kernel-version.full",
)
OWNER, DEPLOY = "rebellions.ai/npu.driver.owner", "rebellions.ai/npu.deploy."
UPGRADE = "rebellions.ai/npu-driver-upgrade"
RDS = "rebellions.ai/rds.present"
TEMPLATE_HASH = "rebellions.ai/last-applied-template-hash"


class Vendor:
    """Its driver and RSMD side: the policy's operands are not made. Use it with `async with`.

    Create the policy, an RBLNDriver and the nodes first. Then `serve` them, and again after each
    edit. It writes whole objects, as another field manager than ours, and waits for nothing.
    It rewrites a driver's DaemonSet only if the template hash on it differs.
    """

    def __init__(self, cluster, namespace):
        connection = load_connection(cluster.control_plane.kubeconfig_for("vendor"))
        self.client = Client(connection, field_manager="npu-operator")
        self.namespace = namespace

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.client.close()

    async def serve(self, nodes, name="rbln-driver"):
        """Give these nodes to the RBLNDriver, and make or update what it owns."""
        driver = await self.client.get(RBLNDriver, name)
        [policy] = await self.client.list(RBLNClusterPolicy)
        for manifest in shared_objects(policy.spec, self.namespace):
            await self._put(owned_by(manifest, driver, controller=False))
        for node in nodes:
            node = await self._label(await self.client.get(Node, node), name, policy.spec)
            pool = driver_daemon_set(driver, policy.spec, node.labels, self.namespace)
            await self._put(owned_by(pool, driver))
        await self._put(owned_by(smd_daemon_set(driver, self.namespace), driver))

    async def leave_upgrading(self, node):
        """Stop with the node cordoned, and its pods yet to be evicted."""
        metadata = {
            "labels": {f"{UPGRADE}-state": "pod-deletion-required"},
            "annotations": {f"{UPGRADE}-cordon": "operator"},
        }
        patch = {"metadata": metadata, "spec": {"unschedulable": True}}
        await self.client.patch(Node(Key("", node)), patch)

    async def _label(self, node, owner, policy):
        labels = {"rebellions.ai/npu.present": "true", f"{DEPLOY}driver": "true"}
        labels |= {f"{DEPLOY}rbln-smd": "true"}
        annotations = {}
        if policy.upgrades.auto_upgrade:
            labels[f"{UPGRADE}-state"] = "upgrade-done"
            annotations[f"{UPGRADE}-enabled"] = "true"
        absent = {key: value for key, value in labels.items() if key not in node.labels}
        metadata = {"labels": absent | {OWNER: owner}, "annotations": annotations}
        return await self.client.patch(node, {"metadata": metadata})

    async def _put(self, manifest):
        kind = Unstructured.of(manifest["apiVersion"], manifest["kind"])
        key = Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])
        existing = await self.client.get(kind, key)
        stamp = manifest["metadata"].get("annotations", {}).get(TEMPLATE_HASH)
        if existing is None:
            await self.client.create(manifest)
        elif stamp is None or stamp != existing.annotations.get(TEMPLATE_HASH):
            await self.client.update(manifest)


def shared_objects(policy, namespace):
    def make(kind, name, **content):
        is_rbac = kind.startswith("ClusterRole")
        version = "rbac.authorization.k8s.io/v1" if is_rbac else "v1"
        metadata = {"name": name} if is_rbac else {"name": name, "namespace": namespace}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}

    yield make("ServiceAccount", "rbln-driver")
    yield make("ServiceAccount", "rbln-smd")
    yield make("ClusterRole", "rbln-driver", rules=MANAGER_RULES)
    yield make(
        "ClusterRoleBinding",
        "rbln-driver",
        roleRef={"kind": "ClusterRole", "name": "rbln-driver"},
        subjects=[{"kind": "ServiceAccount", "name": "rbln-driver", "namespace": namespace}],
    )
    yield make("ConfigMap", "rbln-driver-startup-probe", data={"startup-probe.sh": "exit 0\n"})
    if policy.rds and policy.rds.enabled:
        data = {
            each.node_name: f'TARGET_BDFS="{" ".join(each.target_bdfs)}"\n'
            for each in policy.rds.device_selection
        }
        yield make("ConfigMap", "rbln-driver-rds-bind-config", data=data)


MANAGER_RULES = [
    {
        "apiGroups": [""],
        "resources": ["nodes"],
        "verbs": ["get", "list", "watch", "patch", "update"],
    },
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]},
    {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["get"]},
    {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims"], "verbs": ["get"]},
]


def driver_daemon_set(driver, policy, node_labels, namespace):
    spec, eviction = driver.spec, policy.upgrades.eviction
    family, os_id, os_version, kernel = (node_labels[key] for key in RAW_LABELS)
    rds_enabled = bool(policy.rds and policy.rds.enabled)
    rds = rds_enabled and node_labels.get(RDS) == "true"
    short = kernel.replace("x86_64", "").replace("aarch64", "").replace("_", ".").removesuffix(".")
    pool = f"{family}-{os_id}{os_version}-{short}" + ("-rds" if rds else "")
    path, _, last = spec.image.rpartition("/")
    resources = encode(spec.resources) or {}
    resources["requests"] = {"cpu": "250m", "memory": "40Mi"} | resources.get("requests", {})
    container = {
        "name": "rbln-driver-container",
        "image": f"{spec.registry}/{path}/{family}/{last}:{spec.version}-{kernel}-{os_id}{os_version}",  # noqa: E501
        "imagePullPolicy": spec.image_pull_policy,
        "command": ["/opt/rebellions/bin/rbln-driver"],
        "args": ["init"],
        "env": encode(spec.env)
        + _env(RBLN_DRIVER_READY_DIR="/run/rbln/driver-state", RBLN_DRIVER_READY_FILE="ready")
        + (_env(RBLN_RDS_BINDING="enabled") if rds else []),
        "resources": resources,
        "securityContext": {"privileged": True, "runAsUser": 0, "seLinuxOptions": {"level": "s0"}},
        "startupProbe": {
            "exec": {"command": ["/bin/sh", "-c", "/usr/local/bin/rbln-startup-probe.sh"]},
            "periodSeconds": 10,
            "timeoutSeconds": 120,
            "failureThreshold": 60,
        },
        "volumeMounts": [
            _mount("host-run-rbln", "/host/run/rbln", mountPropagation="Bidirectional"),
            _mount("run-rbln-validations", "/run/rbln/validations"),
            _mount("host-dev", "/dev"),
            _mount("rbln-driver-state", "/run/rbln/driver-state"),
            _mount(
                "rbln-driver-startup-probe",
                "/usr/local/bin/rbln-startup-probe.sh",
                subPath="startup-probe.sh",
                readOnly=True,
            ),
        ],
    }
    digest = _hash(container)
    container["env"] += _env(DRIVER_CONFIG_DIGEST=digest)
    manager = {
        "name": "k8s-driver-manager",
        **_manager_image(spec.manager),
        "command": ["driver-manager"],
        "args": ["reconcile-driver-state"],
        "env": [
            _field("NODE_NAME", "spec.nodeName"),
            *_env(
                ENABLE_NPU_POD_EVICTION="true",
                NPU_POD_EVICTION_FORCE=json.dumps(eviction.force),
                NPU_POD_EVICTION_DELETE_EMPTYDIR_DATA=json.dumps(eviction.delete_empty_dir_data),
                NPU_POD_EVICTION_DEVICE_CLASS=policy.device_class,
            ),
            _field("OPERATOR_NAMESPACE", "metadata.namespace"),
            *_env(PROC_ROOT="/host/proc", DRIVER_CONFIG_DIGEST=digest),
        ],
        "securityContext": {"privileged": True, "seLinuxOptions": {"level": "s0"}},
        "volumeMounts": [
            _mount("host-run-rbln", "/run/rbln", mountPropagation="Bidirectional"),
            _mount("host-root", "/host", readOnly=True, mountPropagation="HostToContainer"),
            _mount("host-dev", "/host/dev"),
            _mount("host-sys", "/sys"),
            _mount("chroot-tmp", "/host/tmp"),
        ],
    }
    probe = {
        "name": "rbln-driver-startup-probe",
        "items": [{"key": "startup-probe.sh", "path": "startup-probe.sh"}],
        "defaultMode": 0o755,
    }
    pod = {
        **_from_spec(spec),
        "nodeSelector": {f"{DEPLOY}driver": "true", OWNER: driver.name}
        | {key: node_labels[key] for key in RAW_LABELS}
        | ({RDS: "true"} if rds else {}),
        "serviceAccountName": "rbln-driver",
        "initContainers": [manager],
        "containers": [container],
        "volumes": [
            _host("host-run-rbln", "/run/rbln", "DirectoryOrCreate"),
            _host("run-rbln-validations", "/run/rbln/validations", "DirectoryOrCreate"),
            _host("host-root", "/"),
            _host("host-dev", "/dev"),
            _host("host-sys", "/sys"),
            {"name": "chroot-tmp", "emptyDir": {}},
            {"name": "rbln-driver-state", "emptyDir": {}},
            {"name": "rbln-driver-startup-probe", "configMap": probe},
        ],
    }
    if policy.device_config_manager:
        _add_system_probe(pod)
    if rds_enabled and not rds:
        term = {"matchExpressions": [{"key": RDS, "operator": "NotIn", "values": ["true"]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["affinity"] = {"nodeAffinity": required}
    labels = _labels("rbln-driver", driver) | {"rebellions.ai/driver-node-pool": pool}
    stamp = {TEMPLATE_HASH: _hash(pod)}
    manifest = _daemon_set(f"{driver.name}-{pool}", namespace, labels, pod)
    manifest["spec"]["template"]["metadata"]["annotations"] = stamp
    own = {"rebellions.ai/last-applied-hash": digest, **stamp}
    manifest["metadata"]["annotations"] = {**spec.annotations, **own}
    return manifest


def _add_system_probe(pod):
    """As the latest sources of 0.7 do: from the operator's image, with its pull secrets."""
    name, path = "rbln-system-probe", "/opt/rbln-system-probe"
    install = {
        "name": "install-system-probe",
        "image": "vendor.invalid/rbln-npu-operator:v0.7.0",
        "command": [f"/usr/bin/{name}", "install"],
        "volumeMounts": [_mount(name, path)],
    }
    pod["initContainers"].append(install)
    pod["containers"][0]["volumeMounts"].append(_mount(name, path, readOnly=True))
    pod["volumes"].append({"name": name, "emptyDir": {}})
    pod["imagePullSecrets"] = [*pod.get("imagePullSecrets", ()), {"name": "of-the-operator"}]


def smd_daemon_set(driver, namespace):
    spec = driver.spec
    volumes = [
        _host("host-var-run", "/var/run"),
        _host("host-sys", "/sys"),
        _host("host-debug", "/sys/kernel/debug"),
        _host("host-log-rebellions", "/var/log/rebellions", "DirectoryOrCreate"),
    ]
    mounts = [_mount(each["name"], each["hostPath"]["path"]) for each in volumes]
    mounts[1]["readOnly"] = True
    validations = "run-rbln-validations", "/run/rbln/validations"
    wait = {
        "name": "driver-validation",
        **_manager_image(spec.manager),
        "command": ["sh", "-c"],
        "args": ["until [ -f /run/rbln/validations/.driver-ctr-ready ]; do sleep 5; done"],
        "securityContext": {"privileged": True},
        "volumeMounts": [_mount(*validations, mountPropagation="HostToContainer")],
    }
    daemon = {
        "name": "rbln-smd",
        "image": f"{spec.smd.registry}/{spec.smd.image}:{spec.version}",
        "imagePullPolicy": spec.image_pull_policy,
        "ports": [{"name": "rbln-smd", "containerPort": 50051, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "250m", "memory": "40Mi"}},
        "securityContext": {"privileged": True, "runAsUser": 0},
        "volumeMounts": mounts,
    }
    pod = {
        **_from_spec(spec),
        "nodeSelector": {
            f"{DEPLOY}driver": "true",
            OWNER: driver.name,
            f"{DEPLOY}rbln-smd": "true",
        },
        "serviceAccountName": "rbln-smd",
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 0,
        "initContainers": [wait],
        "containers": [daemon],
        "volumes": [*volumes, _host(*validations, "DirectoryOrCreate")],
    }
    return _daemon_set(f"{driver.name}-smd", namespace, _labels("rbln-smd", driver), pod)


def _daemon_set(name, namespace, labels, pod):
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "OnDelete"},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _labels(component, driver):
    return {
        "app.kubernetes.io/name": "rbln-npu-operator",
        "app.kubernetes.io/component": component,
        "rebellions.ai/driver-instance": driver.name,
    }


def _from_spec(spec):
    fields = {
        "priorityClassName": spec.priority_class_name,
        "tolerations": encode(spec.tolerations),
        "imagePullSecrets": [{"name": name} for name in spec.image_pull_secrets],
    }
    return {name: value for name, value in fields.items() if value}


def _manager_image(manager):
    return {
        "image": f"{manager.registry}/{manager.image}:{manager.version}",
        "imagePullPolicy": "Always" if manager.version == "latest" else manager.image_pull_policy,
    }


def _env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def _field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}


def _mount(name, path, **more):
    return {"name": name, "mountPath": path, **more}


def _host(name, path, kind="Directory"):
    return {"name": name, "hostPath": {"path": path, "type": kind}}


def _hash(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
