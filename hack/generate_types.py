"""Write the modules that `rbln-operator types` makes, from a local control plane's OpenAPI."""

import subprocess
import sys
from pathlib import Path

from rbln_operator.testing import ControlPlane

ROOT = Path(__file__).resolve().parent.parent


def _fields(below: str, names: str) -> list[str]:
    return [f"{below}.{name}" for name in names.split()]


_POD = "Deployment.spec.template.spec"
_CONTAINER = f"{_POD}.containers"
MODULES = {
    "rbln_operator/deploy/_kinds.py": [
        *_fields("Deployment.spec", "replicas selector.matchLabels template.metadata.labels"),
        *_fields(_POD, "serviceAccountName volumes.secret.secretName"),
        f"{_POD}.topologySpreadConstraints.labelSelector.matchLabels",
        *_fields(_CONTAINER, "image args ports.name resources.requests volumeMounts.readOnly"),
        *_fields(f"{_CONTAINER}.livenessProbe", "initialDelaySeconds timeoutSeconds httpGet.path"),
        *_fields(f"{_CONTAINER}.readinessProbe", "periodSeconds httpGet.scheme"),
        *_fields(f"{_CONTAINER}.securityContext", "allowPrivilegeEscalation capabilities.drop"),
        *_fields(f"{_CONTAINER}.securityContext", "readOnlyRootFilesystem runAsNonRoot"),
        f"{_CONTAINER}.securityContext.seccompProfile.type",
        *_fields("Service.spec", "selector ports.name ports.targetPort"),
        *_fields("PodDisruptionBudget.spec", "maxUnavailable selector.matchLabels"),
    ],
    "examples/scheduler/kinds.py": [
        *_fields("Job.spec.template.spec", "restartPolicy containers.image containers.command"),
        "Job.status.conditions.type",
    ],
}


def generated(module: str, kubeconfig: Path) -> str:
    command = [sys.executable, "-m", "rbln_controllers.cli", "types", "--docstrings=false"]
    command += [f"--kubeconfig={kubeconfig}", *MODULES[module]]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


if __name__ == "__main__":
    with ControlPlane() as control_plane:
        for name in MODULES:
            (ROOT / name).write_text(generated(name, control_plane.kubeconfig), encoding="utf-8")
