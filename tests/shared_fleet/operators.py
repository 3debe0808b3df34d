"""The three holders of nodes, built as their users would build them."""

from attrs import evolve, frozen

from rbln_controllers import maintenance
from rbln_operator import Conditions, Resource, View
from rbln_operator.kinds import DaemonSet
from rbln_operator.nodes import Devices
from rbln_operator.rollout import (
    Accelerator,
    DriverKind,
    Keys,
    Progress,
    RebootKeys,
    RebootPolicy,
    Revision,
    Revisions,
    Settings,
    UpgradePolicy,
    driver_controller,
    upgrade_controller,
)

NAMESPACE = "system"
MAINTENANCE = "maintenance"
TOLERATED_BY_ALL, TOLERATED_BY_DRIVERS = "accelerated", "drivers-only"


@frozen
class PolicySpec:
    upgrade: UpgradePolicy
    reboot: RebootPolicy = RebootPolicy()


@frozen
class PolicyStatus:
    driver_upgrade: Progress | None = None
    conditions: Conditions = ()


class Policy(Resource, api_version="fleet.example/v1"):
    """One for each accelerator, and named after it."""

    spec: PolicySpec
    status: PolicyStatus = PolicyStatus()


@frozen
class DriverSpec:
    version: str
    release: str


@frozen
class DriverStatus:
    revisions: Revisions | None = None
    conditions: Conditions = ()


class Driver(Resource, api_version="fleet.example/v1"):
    """Likewise, for an accelerator that can roll back. Of the others, people edit the DaemonSet."""

    spec: DriverSpec
    status: DriverStatus = DriverStatus()


class Chip(Accelerator):
    daemon_sets = View(DaemonSet, namespace=NAMESPACE)

    def __init__(self, name, *, reboots, has_driver_kind=False):
        self.name, self.reboots = name, reboots
        domain = f"{name}.example"
        self.present, self.resource = f"{domain}/present", f"{domain}/chip"
        self.validated = f"{domain}/validated"
        self.keys = Keys.with_prefix(f"{domain}/upgrade")
        self.driver_labels = f"app={name}-driver"
        self.resource_prefixes = (f"{domain}/",)
        self.reports_on = View(Policy, fields=f"metadata.name={name}")
        if reboots:
            self.keys = evolve(self.keys, reboot=RebootKeys.in_domain(domain))
        else:
            self.validator_labels = f"app={name}-validator"
        if has_driver_kind:
            self.driver_kind = DriverKind(
                View(Driver, fields=f"metadata.name={name}"),
                inputs=["version"],
                render=lambda driver: [self.driver_set(driver.spec.version, driver.spec.release)],
            )

    def settings(self, cache):
        policy = cache.get(self.reports_on, self.name)
        spec = policy.spec if policy else PolicySpec(UpgradePolicy(auto_upgrade=False))
        devices = Devices(resource_prefixes=self.resource_prefixes)
        return Settings(spec.upgrade, devices, spec.reboot)

    def manages(self, node):
        return self.present in node.labels

    def driver_set(self, version, release):
        """`release` stands for all in a pod that the driver does not load."""
        notes = Revision(version, release).annotations
        tolerated = [TOLERATED_BY_ALL, TOLERATED_BY_DRIVERS]
        return _daemon_set(
            self.name, f"{self.name}-driver", version, self.present, tolerated, notes
        )

    def validator_set(self):
        name = f"{self.name}-validator"
        return _daemon_set(name, name, "validator", self.validated, [TOLERATED_BY_ALL], {})


def _daemon_set(name, app, image, node_label, tolerated, notes):
    pod = {
        "nodeSelector": {node_label: "true"},
        "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated],
        "containers": [{"name": "main", "image": image}],
    }
    template = {"metadata": {"labels": {"app": app}, "annotations": notes}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {"app": app}},
        "spec": {"updateStrategy": {"type": "OnDelete"}, "template": template},
    }


RELOAD, REBOOT = Chip("reload", reboots=False), Chip("reboot", reboots=True)
CHIPS = {chip.name: chip for chip in (RELOAD, REBOOT)}
HOLDERS = (*CHIPS, MAINTENANCE)
_WITH_DRIVER_KIND = {
    name: Chip(name, reboots=chip.reboots, has_driver_kind=True) for name, chip in CHIPS.items()
}


def controllers_of(holder, *, has_driver_kind):
    if holder == MAINTENANCE:
        return maintenance.controllers(maintenance.Installation(namespace=NAMESPACE))
    if not has_driver_kind:
        return [upgrade_controller(CHIPS[holder], name=holder)]
    chip = _WITH_DRIVER_KIND[holder]
    return [upgrade_controller(chip, name=holder), driver_controller(chip, name=f"{holder}-driver")]
