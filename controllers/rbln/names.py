"""Labels and annotations that more than one reconciler, or the vendor's images, rely on."""

# On nodes, from Node Feature Discovery.
_NFD = "feature.node.kubernetes.io/"
PCI_LABELS = (f"{_NFD}pci-1200_1eff.present", f"{_NFD}pci-1eff.present")
"""The usual forms. NFD can be told to add the device and its subsystem."""
OS_ID = f"{_NFD}system-os_release.ID"
OS_VERSION = f"{_NFD}system-os_release.VERSION_ID"
KERNEL = f"{_NFD}kernel-version.full"
FAMILY = "rebellions.ai/npu.family"

# On nodes, from people.
WORKLOAD = "rebellions.ai/npu.workload.config"
DEPLOY_SKIP = "rebellions.ai/npu.deploy.skip"
RDS_PRESENT = "rebellions.ai/rds.present"
PARTITION = "rebellions.ai/npu.partition"

# On nodes, from the device config manager.
PARTITION_READY = "NPUPartitionReady"
"""A condition."""
PARTITIONING = (f"{PARTITION}.transition-pfs", f"{PARTITION}.cordoned-by")
"""Annotations that have a value while it changes the node's NPUs."""

# On nodes, from us.
NPU_PRESENT = "rebellions.ai/npu.present"
DEPLOY = "rebellions.ai/npu.deploy."
DEPLOY_DRIVER = f"{DEPLOY}driver"
DEPLOY_SMD = f"{DEPLOY}rbln-smd"
DEPLOY_SANDBOX = f"{DEPLOY}sandbox-device-plugin"
"""Every node that is set up for virtual machines has it, with whatever value, and no other."""
DEPLOY_PARTITIONER = f"{DEPLOY}device-config-manager"
OWNER = "rebellions.ai/npu.driver.owner"
POOL = "rebellions.ai/npu.driver.pool"
RUNTIME = "rebellions.ai/npu.container-runtime"
"""`crio` or `docker`. A node of containerd has none. Also on the toolkit's DaemonSets."""
UPGRADE_ENABLED = "rebellions.ai/npu-driver-upgrade-enabled"

WARNER = "ignored-npu-settings"
"""The controller that points out near misses, and the end of its annotation."""

# What the driver manager writes into deploy labels.
PAUSED = "paused-for-driver-upgrade"
PRE_INSTALLED = "pre-installed"

# On pods and DaemonSets.
APP_LABEL, APP = "app.kubernetes.io/name", "rbln-npu-operator"
COMPONENT = "app.kubernetes.io/component"
DRIVER, SMD, VALIDATOR = "rbln-driver", "rbln-smd", "operator-validator"
DRA_PLUGIN, SANDBOX_PLUGIN = "dra-kubelet-plugin", "sandbox-device-plugin"
INSTANCE = "rebellions.ai/driver-instance"
TEMPLATE_HASH = "rebellions.ai/last-applied-template-hash"
VERSION = "rebellions.ai/driver-version"

FALLBACK = "rbln-driver"
"""The chart's RBLNDriver for the nodes that no instance claims."""

RESOURCES = ("rebellions.ai/",)
"""How the names of the NPUs' extended resources begin."""

MANAGER_CONTAINER = "k8s-driver-manager"
DIGEST_VARIABLE = "DRIVER_CONFIG_DIGEST"


def smd_set(instance: str) -> str:
    """The name of an RBLNDriver's RSMD DaemonSet."""
    return f"{instance}-smd"
