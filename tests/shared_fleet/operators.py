"""The three holders of nodes, built as their users would build them."""

from attrs import evolve, frozen

from rbln_controllers import maintenance
from rbln_operator import Conditions, Resource, View
from rbln_operator.kinds import DaemonSet
from rbln_operator.nodes import Devices
from rbln_operator.rollout import (
    Accelerator,
    Keys,
    Progress,
    RebootKeys,
    RebootPolicy,
    Settings,
    UpgradePolicy,
    upgrade_controller,
)

NAMESPACE = "system"
MAINTENANCE = "maintenance"


@frozen
class DriverSpec:
    upgrade: UpgradePolicy
    reboot: RebootPolicy = RebootPolicy()


@frozen
class DriverStatus:
    driver_upgrade: Progress | None = None
    conditions: Conditions = ()


class Driver(Resource, api_version="fleet.example/v1"):
    """One for each accelerator, and named after it."""

    spec: DriverSpec
    status: DriverStatus = DriverStatus()


class Chip(Accelerator):
    daemon_sets = View(DaemonSet, namespace=NAMESPACE)

    def __init__(self, name, *, reboots):
        self.name, self.reboots = name, reboots
        domain = f"{name}.example"
        self.present, self.resource = f"{domain}/present", f"{domain}/chip"
        self.keys = Keys.with_prefix(f"{domain}/upgrade")
        self.driver_labels = f"app={name}-driver"
        self.resource_prefixes = (f"{domain}/",)
        self.reports_on = View(Driver, fields=f"metadata.name={name}")
        if reboots:
            self.keys = evolve(self.keys, reboot=RebootKeys.in_domain(domain))
        else:
            self.validator_labels = f"app={name}-validator"

    def settings(self, cache):
        spec = cache.get(self.reports_on, self.name).spec
        devices = Devices(resource_prefixes=self.resource_prefixes)
        return Settings(spec.upgrade, devices, spec.reboot)

    def manages(self, node):
        return self.present in node.labels


RELOAD, REBOOT = Chip("reload", reboots=False), Chip("reboot", reboots=True)
CHIPS = {chip.name: chip for chip in (RELOAD, REBOOT)}
HOLDERS = (*CHIPS, MAINTENANCE)


def controllers_of(holder):
    if holder == MAINTENANCE:
        return maintenance.controllers(maintenance.Installation(namespace=NAMESPACE))
    return [upgrade_controller(CHIPS[holder], name=holder)]
