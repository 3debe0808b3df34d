"""What the vendor's images expect of their pods, written out. No image is run."""

import pytest

from rbln_controllers.rbln import names
from rbln_controllers.rbln.installation import Installation
from rbln_controllers.rbln.operands import family
from rbln_controllers.rbln.releases import V0_6
from rbln_operator.kube import Selector, encode
from tests.rbln.operands.rendering import containers, env, grants, mounts, objects, pod, runs

V = "run-rbln-validations /run/rbln/validations create"
SYS = "host-sys /sys dir"
NODE_NAME = "NODE_NAME=<spec.nodeName>"
ROOT = {"privileged": True, "runAsUser": 0}
VALIDATOR = "docker.io/rebellions/rbln-npu-operator-validator:v0.6.0"
LOGGING = {"logging": {"level": "debug", "format": "text"}}
DRIVER_CHECK = {
    "host-root / dir at /host ro from-host",
    "driver-install-dir /run/rbln/driver create from-host",
    f"{V} both-ways",
}


@pytest.mark.parametrize(
    "component", ["device-plugin", "metrics-exporter", "npu-feature-discovery"]
)
def test_container_operands_wait_for_the_toolkit(component):
    spec = pod(component)
    [wait] = spec["initContainers"]
    assert (wait["name"], wait["image"]) == ("toolkit-validation", VALIDATOR)
    assert wait["securityContext"] == {"privileged": True}
    assert mounts(spec, wait) == {f"{V} from-host"}


def test_device_plugin():
    assert list(objects("device-plugin")) == [
        "ServiceAccount/rbln-device-plugin",
        "DaemonSet/rbln-device-plugin",
    ]
    spec = pod("device-plugin")
    [main] = spec["containers"]
    assert main["image"] == "docker.io/rebellions/k8s-device-plugin:latest"
    assert (runs(main), main["securityContext"]) == ([], ROOT)
    assert env(main) == ["USE_GENERIC_RESOURCE_NAME=true", NODE_NAME]
    assert mounts(spec, main) == {
        "devicesock /var/lib/kubelet/device-plugins dir",
        "plugins-registry /var/lib/kubelet/plugins_registry dir",
        "log /var/log dir",
        "device-info /var/run/k8s.cni.cncf.io/devinfo/dp create",
        SYS,
        "host-dev /dev dir",
        "host-usr-bin /usr/bin dir at /host/usr/bin ro",
        "host-driver-usr-bin /run/rbln/driver/usr/bin create at /host/driver/usr/bin ro",
    }
    settings = {"useGenericResourceName": False, "otlpEndpoint": "otel:4317", **LOGGING}
    assert env(pod("device-plugin", devicePlugin=settings)["containers"][0]) == [
        "USE_GENERIC_RESOURCE_NAME=false",
        NODE_NAME,
        "OTEL_EXPORTER_OTLP_ENDPOINT=otel:4317",
        "RBLN_DEVICE_PLUGIN_LOG_LEVEL=debug",
        "RBLN_DEVICE_PLUGIN_LOG_FORMAT=text",
    ]


def test_dra_plugin():
    spec = pod("dra-kubelet-plugin")
    wait, main = containers(spec)
    assert (wait["name"], runs(wait)) == ("dra-ready", ["rbln-validator", "dra-ready"])
    assert mounts(spec, wait) == {f"{V} from-host", f"{SYS} ro"}
    assert main["image"] == "docker.io/rebellions/k8s-dra-driver-npu:latest"
    assert (runs(main), main["securityContext"]) == (["npu-kubelet-plugin"], {"privileged": True})
    assert env(main) == [
        "DRIVER_NAME=npu.rebellions.ai",
        "CDI_ROOT=/var/run/cdi",
        "KUBELET_REGISTRAR_DIRECTORY_PATH=/var/lib/kubelet/plugins_registry",
        "KUBELET_PLUGINS_DIRECTORY_PATH=/var/lib/kubelet/plugins",
        NODE_NAME,
        "NAMESPACE=<metadata.namespace>",
        "HEALTHCHECK_PORT=51515",
    ]
    assert main["livenessProbe"] == {
        "grpc": {"port": 51515, "service": "liveness"},
        "periodSeconds": 10,
        "failureThreshold": 3,
    }
    assert mounts(spec, main) == {
        V,
        "plugins-registry /var/lib/kubelet/plugins_registry create",
        "plugins /var/lib/kubelet/plugins create",
        "cdi /var/run/cdi create",
        "host-dev /dev dir",
        "host-run-rbln /run/rbln create",
        "host-usr-bin /usr/bin dir at /host/usr/bin ro",
        "kubevirt-dra-metadata /var/run/kubernetes.io/dra-device-attributes create",
    }

    moved = {"enabled": True, "healthcheckPort": -1, "kubeletPluginsDirectoryPath": "/k/plugins"}
    spec = pod("dra-kubelet-plugin", draKubeletPlugin=moved | {"logging": {"level": "warn"}})
    [main] = spec["containers"]
    assert "livenessProbe" not in main
    assert env(main)[3:] == [
        "KUBELET_PLUGINS_DIRECTORY_PATH=/k/plugins",
        NODE_NAME,
        "NAMESPACE=<metadata.namespace>",
        "RBLN_DRA_DRIVER_LOG_LEVEL=warn",
    ]
    assert "plugins /k/plugins create" in mounts(spec, main)


def test_dra_plugins_permissions_and_device_classes():
    made = objects("dra-kubelet-plugin")
    assert grants(made["ClusterRole/rbln-dra-kubelet-plugin-role"]) == {
        "/nodes": "get",
        "resource.k8s.io/resourceclaims": "get",
        "resource.k8s.io/deviceclasses": "get list watch",
        "resource.k8s.io/resourceclasses": "get list watch",
        "resource.k8s.io/resourceslices": "get list watch create update patch delete",
    }
    binding = made["ClusterRoleBinding/rbln-dra-kubelet-plugin-rolebinding"]
    assert binding["roleRef"]["name"] == "rbln-dra-kubelet-plugin-role"
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": "rbln-dra-kubelet-plugin", "namespace": "ns"}
    ]
    test = 'device.driver == "npu.rebellions.ai" && device.attributes["npu.rebellions.ai"].type'
    assert made["DeviceClass/npu.rebellions.ai"]["spec"] == {
        "selectors": [{"cel": {"expression": f'{test} == "npu"'}}],
        "extendedResourceName": "rebellions.ai/npu",
    }
    assert made["DeviceClass/vfio-npu.rebellions.ai"]["spec"] == {
        "selectors": [{"cel": {"expression": f'{test} == "vfio"'}}]
    }


def test_metrics_exporter():
    spec = pod("metrics-exporter", metricsExporter={"logging": {"format": "text"}})
    [main] = spec["containers"]
    assert main["image"] == "docker.io/rebellions/rbln-metrics-exporter:latest"
    assert spec["terminationGracePeriodSeconds"] == 0
    assert main["securityContext"] == ROOT | {"runAsGroup": 0, "readOnlyRootFilesystem": False}
    assert env(main) == [
        "NODE_IP=<status.hostIP>",
        NODE_NAME,
        "RBLN_METRICS_EXPORTER_RBLN_DAEMON_URL=http://$(NODE_IP):50051",
        "PROMETHEUS_METRIC_NAMES=true",
        "RBLN_METRICS_EXPORTER_LOG_FORMAT=text",
    ]
    assert mounts(spec, main) == {
        "pod-resources /var/lib/kubelet/pod-resources dir ro",
        "sysfs /sys dir ro",
    }
    service = objects("metrics-exporter")["Service/rbln-metrics-exporter-service"]
    labels = {
        "app.kubernetes.io/name": "rbln-npu-operator",
        "app.kubernetes.io/component": "metrics-exporter",
    }
    assert service["metadata"]["labels"] == labels
    assert service["metadata"]["annotations"] == {
        "prometheus.io/scrape": "true",
        "prometheus.io/path": "/metrics",
        "prometheus.io/port": "9090",
    }
    assert service["spec"] == {
        "type": "ClusterIP",
        "selector": labels,
        "ports": [{"name": "http", "protocol": "TCP", "port": 9090, "targetPort": 9090}],
    }


def test_feature_discovery():
    spec = pod("npu-feature-discovery", npuFeatureDiscovery={"logging": {"level": "error"}})
    [main] = spec["containers"]
    assert main["image"] == "docker.io/rebellions/rbln-npu-feature-discovery:latest"
    assert (runs(main), env(main)) == ([], ["RBLN_NPU_FEATURE_DISCOVERY_LOG_LEVEL=error"])
    assert spec["terminationGracePeriodSeconds"] == 0
    assert mounts(spec, main) == {
        "features-dir /etc/kubernetes/node-feature-discovery/features.d create"
    }


@pytest.mark.parametrize(
    ("runtime", "socket", "directory", "file"),
    [
        ("containerd", "/run/containerd/containerd.sock", "/etc/containerd", "config.toml"),
        ("crio", "/var/run/crio/crio.sock", "/etc/crio/crio.conf.d", "99-rbln.conf"),
        ("docker", "/var/run/docker.sock", "/etc/docker", "daemon.json"),
    ],
)
def test_container_toolkit(runtime, socket, directory, file):
    validator = {"env": [{"name": "A", "value": "1"}], "driver": {"env": [{"name": "B"}]}}
    spec = pod("container-toolkit", runtime=runtime, validator=validator)
    wait, main = containers(spec)
    assert spec["hostPID"]
    assert (wait["name"], runs(wait)) == ("driver-validation", ["rbln-validator", "driver"])
    assert (env(wait), mounts(spec, wait)) == (["A=1", "B="], DRIVER_CHECK)
    assert main["image"] == "docker.io/rebellions/rbln-container-toolkit:latest"
    assert runs(main) == ["/bin/entrypoint.sh"]
    assert env(main) == [
        "RBLN_CTK_DAEMON_REFRESH_INTERVAL=5s",
        f"RBLN_CTK_DAEMON_RUNTIME={runtime}",
        f"RBLN_CTK_DAEMON_SOCKET={socket}",
        f"RBLN_CTK_DAEMON_CONFIG_PATH=/runtime/config-dir/{file}",
    ]
    script = "rbln-container-toolkit-entrypoint"
    assert mounts(spec, main) == {
        f"{script} {script}[entrypoint.sh] 755 at /bin/entrypoint.sh ro",
        V,
        "driver-install-dir /run/rbln/driver create",
        "host-root / dir at /host ro",
        "cdi-root /var/run/cdi create",
        "run-rbln /run/rbln create",
        "host-bin /usr/local/bin create at /host/usr/local/bin",
        f"{runtime}-sock {socket} socket",
        f"runtime-config-dir {directory} create at /runtime/config-dir",
    }
    assert grants(objects("container-toolkit")["Role/rbln-container-toolkit"]) == {
        "apps/daemonsets": "list"
    }


def test_the_toolkits_env_gives_paths_on_the_host():
    def toolkit(**values):
        variables = [{"name": f"RBLN_CTK_DAEMON_{k}", "value": v} for k, v in values.items()]
        return pod(
            "container-toolkit", containerToolkit={"env": variables, "refreshInterval": "0s"}
        )

    spec = toolkit(SOCKET="/run/k3s/c.sock", CONFIG_PATH="/k3s/config.tmpl", RUNTIME="crio")
    [main] = spec["containers"]
    assert env(main) == [
        "RBLN_CTK_DAEMON_REFRESH_INTERVAL=0s",
        "RBLN_CTK_DAEMON_RUNTIME=crio",
        "RBLN_CTK_DAEMON_SOCKET=/run/k3s/c.sock",
        "RBLN_CTK_DAEMON_CONFIG_PATH=/runtime/config-dir/config.tmpl",
    ]
    assert mounts(spec, main) >= {
        "containerd-sock /run/k3s/c.sock socket",
        "runtime-config-dir /k3s create at /runtime/config-dir",
    }
    with pytest.raises(ValueError, match=r"CONFIG_PATH in spec\.containerToolkit\.env .* absolute"):
        toolkit(CONFIG_PATH="config.toml")


def test_validator():
    settings = {
        "env": [{"name": "A", "value": "all"}],
        "driver": {"env": [{"name": "TMPDIR", "value": "/t"}]},
        "toolkit": {"env": [{"name": "A", "value": "toolkit"}]},
    }
    spec = pod("operator-validator", validator=settings)
    binding, driver, toolkit, main = containers(spec)
    assert spec["hostPID"]
    assert all((c["image"], c["securityContext"]) == (VALIDATOR, ROOT) for c in containers(spec))
    assert [(c["name"], *runs(c)) for c in spec["initContainers"]] == [
        ("rbln-binding-validation", "rbln-validator", "vfio-pci", "assert-rbln"),
        ("driver-validation", "rbln-validator", "driver"),
        ("toolkit-validation", "rbln-validator", "toolkit"),
    ]
    assert [env(c) for c in containers(spec)] == [
        [],
        ["TMPDIR=/t", "A=all"],
        ["TMPDIR=/run/rbln/validations", "A=toolkit"],
        ["TMPDIR=/run/rbln/validations", "A=all"],
    ]
    assert mounts(spec, binding) == {V, SYS}
    assert mounts(spec, driver) == DRIVER_CHECK | {
        "host-dev /dev dir at /host/dev",
        "chroot-tmp empty at /host/tmp",
    }
    assert mounts(spec, toolkit) == {f"{V} both-ways", "cdi-root /var/run/cdi create"}
    assert mounts(spec, main) == {f"{V} both-ways"}
    assert "resources" not in main

    spec = pod("operator-validator", workloadType="vm-passthrough", validator={"resources": {}})
    assert spec["initContainers"][0]["name"] == "driver-validation"
    assert spec["containers"][0]["resources"] == {"requests": {"cpu": "250m", "memory": "40Mi"}}

    made = objects("operator-validator")
    assert grants(made["ClusterRole/rbln-operator-validator"]) == {"/nodes": "get list watch"}
    assert grants(made["Role/rbln-operator-validator"]) == {
        "/pods": "get list watch create update patch delete",
        "apps/daemonsets": "get list watch",
    }


def test_vfio_manager():
    spec = pod(
        "vfio-manager",
        vfioManager={"driverManager": {"version": "v0.3.0", "env": [{"name": "PROC_ROOT"}]}},
        driver={"upgradePolicy": {"podDeletion": {"force": True}}},
        draKubeletPlugin={"driverName": "npu.example.com"},
    )
    manager, main = containers(spec)
    assert manager["name"] == "k8s-driver-manager"
    assert manager["image"] == "docker.io/rebellions/rbln-k8s-driver-manager:v0.3.0"
    assert runs(manager) == ["driver-manager", "reconcile-vfio-state"]
    assert env(manager) == [
        NODE_NAME,
        "OPERATOR_NAMESPACE=<metadata.namespace>",
        "ENABLE_NPU_POD_EVICTION=true",
        "NPU_POD_EVICTION_FORCE=true",
        "NPU_POD_EVICTION_DELETE_EMPTYDIR_DATA=false",
        "NPU_POD_EVICTION_DEVICE_CLASS=npu.example.com",
        "PROC_ROOT=",
    ]
    assert env(pod("vfio-manager")["initContainers"][0])[-1] == "PROC_ROOT=/host/proc"
    assert mounts(spec, manager) == {SYS, "host-root / dir at /host ro from-host"}
    assert main["image"] == "docker.io/rebellions/rbln-vfio-manager:latest"
    assert main["securityContext"] == ROOT | {"seLinuxOptions": {"level": "s0"}}
    assert main["resources"] == {"requests": {"cpu": "100m", "memory": "200Mi"}}
    assert mounts(spec, main) == {
        "rbln-vfio-manager rbln-vfio-manager-config[vfio-manage.sh] 700 at /bin/vfio-manage.sh ro",
        SYS,
        "host-root / dir at /host",
    }
    assert spec["terminationGracePeriodSeconds"] == 30

    made = objects("vfio-manager", openshift=True)
    assert grants(made["ClusterRole/rbln-vfio-manager"]) == {
        "/nodes": "get list watch patch update",
        "/pods": "get list watch",
        "/pods/eviction": "create",
        "resource.k8s.io/resourceclaims": "get",
    }
    assert grants(made["Role/rbln-vfio-manager"]) == {
        "apps/daemonsets": "get list watch",
        "security.openshift.io/securitycontextconstraints": "use",
    }


def test_sandbox_plugin():
    spec = pod("sandbox-device-plugin", sandboxDevicePlugin={"logging": {"level": "info"}})
    wait, main = containers(spec)
    assert (wait["name"], runs(wait)) == ("vfio-pci-validation", ["rbln-validator", "vfio-pci"])
    assert mounts(spec, wait) == {V, SYS}
    assert main["image"] == "docker.io/rebellions/sandbox-device-plugin:latest"
    assert env(main) == [
        "RBLN_PT_ALIAS=",
        "RBLN_SYSFS_PCI_PATH=/sys/bus/pci/devices",
        "RBLN_KUBELET_DEVICE_PLUGIN_PATH=/var/lib/kubelet/device-plugins",
        "RBLN_SANDBOX_DEVICE_PLUGIN_LOG_LEVEL=info",
    ]
    assert mounts(spec, main) == {
        "devicesock /var/lib/kubelet/device-plugins dir",
        "host-vfio /dev/vfio dir",
        "sys-bus-pci /sys/bus/pci/devices dir ro",
    }


def test_family_rule():
    rules = encode(family.rule("nfd.k8s-sigs.io/v1alpha1", ""))["spec"]["rules"]
    for rule, (name, devices) in zip(
        rules, [("atom", "1220 1221 1250 1251"), ("rebel100", "2030 2031 2130 2131")], strict=True
    ):
        expressions = {
            "vendor": {"op": "In", "value": ["1eff"]},
            "device": {"op": "In", "value": devices.split()},
        }
        assert rule == {
            "name": f"rbln-family-{name}",
            "labels": {"rebellions.ai/npu.family": name},
            "matchFeatures": [{"feature": "pci.device", "matchExpressions": expressions}],
        }


@pytest.mark.parametrize("component", [operand.id for operand in V0_6.operands])
def test_only_the_pods_that_prove_or_manage_a_driver_are_cached(component):
    manages = names.MANAGER_CONTAINER in [c["name"] for c in pod(component)["initContainers"]]
    selector = Selector.parse(Installation(namespace="any").pods.labels)
    is_cached = selector.matches({names.COMPONENT: component})
    assert is_cached == (
        manages or component in (names.VALIDATOR, names.DRA_PLUGIN, names.SANDBOX_PLUGIN)
    )
