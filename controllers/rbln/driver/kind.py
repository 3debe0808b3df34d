"""RBLNDriver, as the library's rollback and `plan` need to know it."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, fields

from rbln_operator import Client, Key, View
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import encode
from rbln_operator.rollout import DriverKind, ImageCheck
from rbln_operator.runtime import Cache, Draft

from .. import names
from ..api.driver import DriverInputs, DriverSpec
from ..installation import Installation
from ..stored import usable_policy
from . import fleet, manifests, status
from .images import check_image
from .instance import Instance, decoded
from .pools import Pool, driver_image
from .revision import PodInputs, digest_of, fingerprint, read_aliases

_INPUTS = "version registry image imagePullPolicy imagePullSecrets resources env manager smd"


class RblnDrivers(DriverKind):
    """The DaemonSets depend on the pools that nodes are in, so nothing is left to `render`."""

    def __init__(self, installation: Installation) -> None:
        super().__init__(View(Instance), inputs=_INPUTS.split(), render=lambda _: ())
        self._installation, self.reads = installation, (fleet.POOLS,)

    def with_inputs(self, driver: Instance, inputs: Mapping[str, Any]) -> Instance:
        """The spec's pull Secrets stay too, since the former ones may have been replaced."""
        given = decoded({k: v for k, v in encode(inputs).items() if k in self.inputs}, DriverSpec)
        secrets = dict.fromkeys((*given.image_pull_secrets, *driver.spec.image_pull_secrets))
        restored = {each.name: getattr(given, each.name) for each in fields(DriverInputs)}
        restored["image_pull_secrets"] = tuple(secrets)
        return driver.replace(spec=evolve(driver.spec, **restored))

    def version_of(self, driver: Instance) -> str:
        return driver.spec.version

    def fingerprint(self, driver: Instance) -> str:
        return fingerprint(driver.spec)

    def digests(self, driver: Instance, cache: Cache) -> dict[str, str]:
        return {
            f"{driver.name}-{pool.name}": self._aliases(cache, driver, pool).get(digest, digest)
            for pool in fleet.wanted_pools(cache, driver.name)
            for digest in [digest_of(driver.spec, pool)]
        }

    def node_count(self, driver: Instance, cache: Cache) -> int:
        return cache.count(fleet.PLACED, driver.name) + cache.count(fleet.ARRIVING, driver.name)

    def problem(self, driver: Instance) -> str:
        if driver.problem:
            return driver.problem.message
        ready = status.ready_condition(driver.status)
        is_current = ready and ready.observed_generation == driver.generation
        return ready.message if ready and is_current and ready.reason == status.NO_IMAGE else ""

    async def foresee(self, driver: Instance, draft: Draft, client: Client) -> Sequence[ImageCheck]:
        installation, spec, policy = self._installation, driver.spec, usable_policy(draft)
        assert policy is not None

        async def foresee_pool(pool: Pool) -> ImageCheck:
            image, secrets = driver_image(spec, pool.platform), spec.image_pull_secrets
            state, error, unusable = await check_image(
                client, installation.namespace, image, secrets
            )
            details = [error or "this pool's nodes would keep their driver"]
            details += (
                f"cannot use the pull Secret {name}: {why}" for name, why in unusable.items()
            )
            if state != "missing":  # the operator leaves a pool as it is while its image is missing
                inputs, aliases = (
                    PodInputs.of(spec, policy.spec, pool),
                    self._aliases(draft, driver, pool),
                )
                manifest = manifests.daemon_set(driver, pool, inputs, aliases, installation)
                draft.put(DaemonSet.from_manifest(encode(manifest)))
                if smd := self._stored(draft, names.smd_set(driver.name)):
                    draft.put(
                        smd.replace(annotations={**smd.annotations, names.VERSION: spec.version})
                    )
            detail = "" if state == "found" else "; ".join(details)
            return ImageCheck(
                pool=f"{driver.name}-{pool.name}", image=image, state=state, detail=detail
            )

        return await asyncio.gather(*map(foresee_pool, fleet.wanted_pools(draft, driver.name)))

    def _aliases(self, cache: Cache, driver: Instance, pool: Pool) -> dict[str, str]:
        stored = self._stored(cache, f"{driver.name}-{pool.name}")
        return read_aliases(stored.annotations) if stored else {}

    def _stored(self, cache: Cache, name: str) -> DaemonSet | None:
        return cache.get(self._installation.daemon_sets, Key(self._installation.namespace, name))
