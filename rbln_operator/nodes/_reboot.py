"""Rebooting a node cleanly, by a pod that can end only the boot that it was made for."""

from collections.abc import Mapping

from ..kinds import DaemonSet, Node, Pod
from ..kube import Manifest, owned_by

_BOOT_ID = "BOOT_ID"
# A kubelet may start the pod again after the reboot, and a node's status may lag behind its host.
_SCRIPT = """\
set -eu
read -r present < /proc/sys/kernel/random/boot_id
if [ "$present" != "$BOOT_ID" ]; then
  echo "Not rebooting: the host's boot ID is $present, not $BOOT_ID."
  exit 0
fi
exec nsenter --target 1 --mount -- systemctl reboot
"""


def node_pod(
    node: Node, source: DaemonSet, metadata: Manifest, container: Manifest, spec: Manifest
) -> Manifest:
    """A pod that runs once on the node, cordoned or not, and goes with the node.

    It borrows the namespace, image and account of `source`, a DaemonSet that the node runs.
    """
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": source.namespace, **metadata},
        "spec": {
            "nodeName": node.name,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": [{"name": name} for name in source.pull_secrets],
            "serviceAccountName": source.service_account or None,
            "containers": [{"image": source.containers[0].image, **container}],
            **spec,
        },
    }
    return owned_by(pod, node, controller=False)


def reboot_pod(node: Node, boot_id: str, source: DaemonSet, labels: Mapping[str, str]) -> Manifest:
    """A `node_pod` that reboots the host if its boot ID is this one. `source` is privileged."""
    container = {
        "name": "reboot",
        "imagePullPolicy": "IfNotPresent",
        "command": ["/bin/sh", "-c", _SCRIPT],
        "env": [{"name": _BOOT_ID, "value": boot_id}],
        "securityContext": {"privileged": True, "runAsUser": 0},
    }
    labels = {"app.kubernetes.io/component": "node-reboot", **labels}
    spec = {"hostPID": True, "priorityClassName": "system-node-critical"}
    return node_pod(node, source, {"name": f"reboot-{node.uid}", "labels": labels}, container, spec)


def boot_ended_by(pod: Pod) -> str:
    """The boot ID that a `reboot_pod` was made for."""
    return next((each.env[_BOOT_ID] for each in pod.containers if _BOOT_ID in each.env), "")
