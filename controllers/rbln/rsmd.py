"""RSMD, the system management daemon: one DaemonSet for each RBLNDriver, at the driver's version.

Its pods are never deleted here. Each start of a driver pod pauses the node's deploy label, and
the pod then comes back from the present template.
"""

from collections.abc import Iterable, Sequence

from attrs import evolve

from rbln_operator import Context, Controller, Key, Watch, manifests
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import Condition, Conflict, KubeError, Manifest, with_conditions
from rbln_operator.manifests import image_reference, privileged, pull_policy, pull_secrets
from rbln_operator.rollout import startup_tolerations
from rbln_operator.runtime import Cache, KeyedController, Pace, Right, changed, generation_changed

from . import names, pods
from .api import RBLNDriver
from .api.components import Validator
from .driver import fleet
from .driver.instance import (
    Instance,
    driver_sets,
    every_instance,
    instances_of,
    named_instance,
    source_of_spec,
)
from .driver.kind import RblnDrivers
from .driver.manifests import script
from .driver.objects import WORKERS, DaemonSets, NameTaken, Shared, check_name, view_of
from .driver.status import LONGEST_ERROR, SMD_ERROR, smd_status
from .installation import Installation
from .pods import VALIDATIONS, HostPath
from .stored import StoredPolicy, active_policy

_LEGACY = "rbln-daemon"
"""The DaemonSet that did this job in older releases, on the same port."""
_READER = "rbln-smd-driver-reader"
_HOST_PATHS = (
    HostPath("host-var-run", "/var/run"),
    HostPath("host-sys", "/sys"),
    HostPath("host-debug", "/sys/kernel/debug"),
    HostPath("host-log-rebellions", "/var/log/rebellions", "DirectoryOrCreate"),
)


def controllers(installation: Installation) -> list[KeyedController]:
    return [_Reconciler(installation).controller()]


def target_version(wanted: str, drivers: Sequence[DaemonSet], smd: DaemonSet | None) -> str | None:
    """The wanted version once a driver DaemonSet carries it, so that RSMD never runs ahead.

    None while there is nothing to go by, as in the midst of a takeover.
    """
    carried = [each.annotations.get(names.VERSION) for each in drivers]
    if wanted in carried:
        return wanted
    return smd.annotations.get(names.VERSION) if smd else next(filter(None, carried), None)


def daemon_set(
    driver: RBLNDriver,
    version: str,
    namespace: str,
    validator: Validator | None = None,
    startup_taint: str = "",
) -> Manifest:
    """With a `validator`, its program waits for the driver. Otherwise a script of ours does."""
    spec, waiter = driver.spec, validator or driver.spec.manager
    by_program = {"command": ["rbln-validator"], "args": ["driver-ready"], "env": pods.WHEREABOUTS}
    labels = {**pods.labels(names.SMD), names.INSTANCE: driver.name}
    wait = {
        "name": "driver-validation",
        "image": image_reference(waiter.registry, waiter.image, waiter.version),
        "imagePullPolicy": pull_policy(waiter.version, waiter.image_pull_policy),
        **(by_program if validator else {"command": ["sh", "-c", script("wait-for-driver.sh")]}),
        "securityContext": privileged(as_root=False),
        "volumeMounts": [VALIDATIONS.mount(propagation="HostToContainer").mount],
    }
    daemon = {
        "name": names.SMD,
        "image": image_reference(spec.smd.registry, spec.smd.image, version),
        "imagePullPolicy": pull_policy(version, spec.image_pull_policy),
        "ports": [{"name": names.SMD, "containerPort": 50051, "protocol": "TCP"}],
        "resources": manifests.with_default_requests(None),
        "securityContext": privileged(),
        "volumeMounts": [each.mount().mount for each in _HOST_PATHS],
    }
    pod = {
        "nodeSelector": {
            names.DEPLOY_DRIVER: "true",
            names.OWNER: driver.name,
            names.DEPLOY_SMD: "true",
        },
        "serviceAccountName": names.SMD,
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 0,
        "priorityClassName": spec.priority_class_name or None,
        "tolerations": (*spec.tolerations, *startup_tolerations(startup_taint)) or None,
        "imagePullSecrets": pull_secrets(spec.image_pull_secrets, waiter.image_pull_secrets),
        "initContainers": [wait],
        "containers": [daemon],
        "volumes": [each.volume for each in (*_HOST_PATHS, VALIDATIONS)],
    }
    identity = {"name": names.smd_set(driver.name), "namespace": namespace, "labels": labels}
    metadata = identity | {"annotations": {names.VERSION: version}}
    return manifests.daemon_set(metadata, labels, pod, on_delete=True)


class _Reconciler:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._daemon_sets = DaemonSets(installation.daemon_sets)
        self._manifests = [
            manifests.service_account(names.SMD, installation.namespace),
            *manifests.role(
                names.SMD, installation.namespace, (), openshift=installation.openshift
            ),
        ]
        self._shared = Shared(map(view_of, self._manifests))
        self._reader = pods.reader(_READER, names.SMD, installation.namespace)
        self._shared_reader = Shared(map(view_of, self._reader))

    def controller(self) -> Controller:
        installation, after = self._installation, Pace.for_status(first=0.1)
        return Controller(
            Instance,
            self._reconcile,
            name="rsmd",
            when=changed(source_of_spec),
            watches=[
                Watch(StoredPolicy, every_instance, when=generation_changed),
                Watch(installation.daemon_sets, _concerned_with, after=after),
                *installation.tainted.watches(named_instance, after),
                *self._shared.watches(),
                *self._shared_reader.watches(),
            ],
            reads=[installation.driver_sets, fleet.PLACED, *installation.tainted.reads],
            rights=[
                Right(installation.daemon_sets, "create patch delete"),
                *self._shared.rights(),
                *self._shared_reader.rights(),
            ],
            workers=WORKERS,
        )

    async def _reconcile(self, instance: Instance, ctx: Context) -> None:
        policy = active_policy(ctx.cache)
        if instance.terminating or instance.problem or policy is None or policy.spec is None:
            return
        validator = policy.spec.validator if policy.release.rsmd_finds_its_driver else None
        chosen = RblnDrivers(self._installation).in_force(instance)
        try:
            await self._keep(chosen, validator, policy.spec.startup_taint, ctx)
        except Conflict:
            raise
        except (KubeError, NameTaken) as error:
            await self._report(instance, ctx, f"RSMD: {error}"[:LONGEST_ERROR])
            if isinstance(error, KubeError):
                raise
        else:
            await self._report(instance, ctx)

    async def _keep(
        self, instance: Instance, validator: Validator | None, startup_taint: str, ctx: Context
    ) -> None:
        await self._shared.keep(ctx, instance, self._manifests)
        if validator:  # the reader is never removed, since pods of an earlier template may need it
            await self._shared_reader.keep(ctx, instance, self._reader)
        own = self._own(ctx.cache, instance.name)
        if not (drivers := driver_sets(ctx.cache, self._installation, instance.name)):
            # Driver pods outlive a DaemonSet that was deleted without them, and so must RSMD.
            if own and not ctx.cache.count(fleet.PLACED, instance.name):
                await self._daemon_sets.delete(ctx, own)
            return
        check_name(self._get(ctx.cache, names.smd_set(instance.name)), instance.name, names.SMD)
        version = target_version(instance.spec.version, drivers, own)
        if version is None or (own and own.terminating):
            return
        if legacy := self._get(ctx.cache, _LEGACY):
            await self._daemon_sets.delete(ctx, legacy)
        manifest = daemon_set(
            instance, version, self._installation.namespace, validator, startup_taint
        )
        await self._daemon_sets.write(ctx, manifest, instance)

    async def _report(self, instance: Instance, ctx: Context, failure: str = "") -> None:
        """The driver's reconciler turns a failure into the Ready and Error conditions."""
        if (fresh := ctx.cache.get(Instance, instance.key)) is None:
            return
        status = fresh.status
        if failure:
            error = Condition.of(
                SMD_ERROR, True, "ReconcileFailed", failure, generation=instance.generation
            )
            status = evolve(status, conditions=with_conditions(status.conditions, error))
        else:
            others = tuple(each for each in status.conditions if each.type != SMD_ERROR)
            own = self._own(ctx.cache, instance.name)
            counted = own and fleet.coverage(ctx.cache, self._installation, own).daemon_set
            status = evolve(status, conditions=others, smd=smd_status(counted))
        await ctx.set_status(fresh, status)

    def _get(self, cache: Cache, name: str) -> DaemonSet | None:
        return cache.get(self._installation.daemon_sets, Key(self._installation.namespace, name))

    def _own(self, cache: Cache, instance: str) -> DaemonSet | None:
        found = self._get(cache, names.smd_set(instance))
        return found if found and found.labels.get(names.INSTANCE) == instance else None


def _concerned_with(found: DaemonSet, cache: Cache) -> Iterable[Key]:
    return (every_instance if found.name == _LEGACY else instances_of)(found, cache)
