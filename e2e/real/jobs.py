"""The stand-in for users' work."""

from .images import OLD, OPERAND


def on(guest, name, resource, device):
    """A ReplicaSet of one pod on that guest, which holds the device open and is slow to stop."""
    labels = {"app": name, "on": guest.name}
    container = {
        "name": "main",
        "image": f"{OPERAND}:{OLD}",
        "command": ["workload", f"/host{device}"],
        "resources": {"limits": {resource: 1}},
        # No device plugin hands the device over, so the pod takes it from the host.
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "dev", "mountPath": "/host/dev"}],
    }
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": guest.name},
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "dev", "hostPath": {"path": "/dev"}}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"namespace": "default", "name": f"{name}-{guest.name}"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
