"""What the engine asks of the API server, besides what it watches."""

from ...kinds import ConfigMap, Pod
from ...kube import View, metadata_of
from ...nodes import disruption_rights
from ...runtime import Right
from .._accelerator import Accelerator

_DRA = "resource.k8s.io/v1"


def rights_of(accelerator: Accelerator) -> list[Right]:
    namespace, drivers = accelerator.daemon_sets.namespace, accelerator.driver_kind
    reported = [accelerator.reports_on, *([drivers.view] if drivers else [])]
    return [
        *disruption_rights(namespace),
        # To replace driver pods, to try them in a dry run, and for those that pull, test or reboot.
        Right(View(Pod, namespace=namespace), "create delete"),
        Right(View(metadata_of("v1", "PodTemplate"), namespace=namespace), "get"),
        # The verdicts on each driver's versions, and its history.
        Right(View(ConfigMap, namespace=namespace), "list create update"),
        Right(metadata_of(_DRA, "DeviceClass"), "list"),
        Right(metadata_of(_DRA, "ResourceClaim"), "get"),
        *(Right(view, "patch", subresource="status") for view in reported),
    ]
