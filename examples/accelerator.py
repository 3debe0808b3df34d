"""An operator for a made-up accelerator, with safe rolling driver upgrades.

Change `spec.image`, and each node in its turn is cordoned, cleared of the pods that use a
Warp chip, given the new driver, and uncordoned once that is Ready. Run this file with no
argument to be the operator, or with `status`, `plan`, `pause`, `cleanup` and so on.
"""

import sys

from attrs import frozen

from rbln_operator import Conditions, Operator, Resource, View, run
from rbln_operator.commands import CommandLine
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import Definition, Manifest
from rbln_operator.manifests import daemon_set, privileged
from rbln_operator.nodes import Devices
from rbln_operator.rollout import (
    Accelerator,
    DriverKind,
    Keys,
    Progress,
    Revisions,
    Settings,
    UpgradePolicy,
    driver_controller,
    upgrade_controller,
)
from rbln_operator.runtime import Cache, KeyedController

NAMESPACE = "warp-system"
PRESENT = "warp.example/present"


@frozen
class WarpDriverSpec:
    image: str
    upgrade_policy: UpgradePolicy = UpgradePolicy(auto_upgrade=True)


@frozen
class WarpDriverStatus:
    observed_generation: int | None = None
    driver_upgrade: Progress | None = None
    revisions: Revisions | None = None
    conditions: Conditions = ()


class WarpDriver(Resource, api_version="warp.example/v1", definition=Definition(scope="Cluster")):
    """The driver of every node that has a Warp chip. Only the one named `cluster` counts."""

    spec: WarpDriverSpec
    status: WarpDriverStatus = WarpDriverStatus()


DRIVERS = View(WarpDriver, fields="metadata.name=cluster")


def render(driver: WarpDriver) -> list[Manifest]:
    labels = {"app": "warp-driver"}
    container = {
        "name": "driver",
        "image": driver.spec.image,
        "securityContext": privileged(),
        "readinessProbe": {"exec": {"command": ["test", "-e", "/dev/warp0"]}},
    }
    metadata = {"namespace": NAMESPACE, "name": "warp-driver", "labels": labels}
    pod = {"nodeSelector": {PRESENT: "true"}, "containers": [container]}
    # Without `on_delete`, Kubernetes would replace the driver under running workloads.
    return [daemon_set(metadata, labels, pod, on_delete=True)]


class Warp(Accelerator):
    keys = Keys.with_prefix("warp.example/driver-upgrade")
    daemon_sets = View(DaemonSet, namespace=NAMESPACE)
    driver_labels = "app=warp-driver"
    resource_prefixes = ("warp.example/",)
    reports_on = DRIVERS
    driver_kind = DriverKind(DRIVERS, inputs=["image"], render=render)

    def settings(self, cache: Cache) -> Settings | None:
        driver = cache.get(DRIVERS, "cluster")
        if driver is None and cache.unreadable(DRIVERS):
            return None
        # With no WarpDriver, upgrades are off, which lifts our cordons.
        policy = driver.spec.upgrade_policy if driver else UpgradePolicy(auto_upgrade=False)
        return Settings(policy, Devices(resource_prefixes=self.resource_prefixes))

    def manages(self, node: Node) -> bool:
        return node.labels.get(PRESENT) == "true"


def controllers() -> list[KeyedController]:
    return [driver_controller(Warp()), upgrade_controller(Warp())]


OPERATOR = Operator("warp", *controllers(), crds=[WarpDriver])
COMMANDS = CommandLine(name="warp", accelerators={"warp": lambda _: Warp()}, lease="warp")

if __name__ == "__main__":
    if COMMANDS.commands.keys() & sys.argv[1:]:
        sys.exit(COMMANDS.main())
    run(OPERATOR)
