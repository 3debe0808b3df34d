"""An operator for a made-up accelerator, with safe rolling driver upgrades.

Change `spec.image`, and each node in its turn is cordoned, cleared of the pods that use a
Warp chip, given the new driver, and uncordoned once that is Ready.
"""

from attrs import frozen

from rbln_operator import Conditions, Context, Controller, Resource, View, run
from rbln_operator.kinds import DaemonSet, Node
from rbln_operator.kube import Definition
from rbln_operator.manifests import privileged
from rbln_operator.nodes import Devices
from rbln_operator.rollout import (
    Accelerator,
    Keys,
    Progress,
    Settings,
    UpgradePolicy,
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
    driver_upgrade: Progress | None = None
    conditions: Conditions = ()


class WarpDriver(Resource, api_version="warp.example/v1", definition=Definition(scope="Cluster")):
    """The driver of every node that has a Warp chip. Only the one named `cluster` counts."""

    spec: WarpDriverSpec
    status: WarpDriverStatus = WarpDriverStatus()


DRIVERS = View(WarpDriver, fields="metadata.name=cluster")
DAEMON_SETS = View(DaemonSet, namespace=NAMESPACE)


async def deploy(driver: WarpDriver, ctx: Context) -> None:
    labels = {"app": "warp-driver"}
    container = {
        "name": "driver",
        "image": driver.spec.image,
        "securityContext": privileged(),
        "readinessProbe": {"exec": {"command": ["test", "-e", "/dev/warp0"]}},
    }
    daemon_set = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": NAMESPACE, "name": "warp-driver", "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            # Kubernetes would replace the driver under running workloads. The engine waits.
            "updateStrategy": {"type": "OnDelete"},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"nodeSelector": {PRESENT: "true"}, "containers": [container]},
            },
        },
    }
    await ctx.apply(daemon_set, owner=driver)


class Warp(Accelerator):
    keys = Keys.with_prefix("warp.example/driver-upgrade")
    daemon_sets = DAEMON_SETS
    driver_labels = "app=warp-driver"
    resource_prefixes = ("warp.example/",)
    reports_on = DRIVERS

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
    return [Controller(DRIVERS, deploy, owns=[DAEMON_SETS]), upgrade_controller(Warp())]


if __name__ == "__main__":
    run(*controllers(), lease="warp")
