"""The rule by which Node Feature Discovery labels each node with its NPUs' family."""

from rbln_operator.kube import Manifest

from .. import names

NAME = "rbln-npu-family"
GROUPS = ("nfd.k8s-sigs.io", "nfd.openshift.io")

_VENDOR = "1eff"
DEVICES = {
    "atom": ("1220", "1221", "1250", "1251"),
    "rebel100": ("2030", "2031", "2130", "2131"),
}


def rule(api_version: str, namespace: str) -> Manifest:
    """`namespace` is empty where the kind is cluster-scoped."""
    rules = [
        {
            "name": f"rbln-family-{family}",
            "labels": {names.FAMILY: family},
            "matchFeatures": [
                {
                    "feature": "pci.device",
                    "matchExpressions": {
                        "vendor": {"op": "In", "value": [_VENDOR]},
                        "device": {"op": "In", "value": devices},
                    },
                }
            ],
        }
        for family, devices in DEVICES.items()
    ]
    return {
        "apiVersion": api_version,
        "kind": "NodeFeatureRule",
        "metadata": {"name": NAME, "namespace": namespace or None},
        "spec": {"rules": rules},
    }
