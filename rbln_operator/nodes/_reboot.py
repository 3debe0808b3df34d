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


def reboot_pod(node: Node, boot_id: str, source: DaemonSet, labels: Mapping[str, str]) -> Manifest:
    """It borrows the image and account of `source`, a privileged DaemonSet that the node runs."""
    container = {
        "name": "reboot",
        "image": source.containers[0].image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/bin/sh", "-c", _SCRIPT],
        "env": [{"name": _BOOT_ID, "value": boot_id}],
        "securityContext": {"privileged": True, "runAsUser": 0},
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": source.namespace,
            "name": f"reboot-{node.uid}",
            "labels": {"app.kubernetes.io/component": "node-reboot", **labels},
        },
        "spec": {
            "nodeName": node.name,
            "hostPID": True,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": [{"name": name} for name in source.pull_secrets],
            "serviceAccountName": source.service_account or None,
            "containers": [container],
        },
    }
    return owned_by(pod, node, controller=False)


def boot_ended_by(pod: Pod) -> str:
    return next((each.env[_BOOT_ID] for each in pod.containers if _BOOT_ID in each.env), "")
