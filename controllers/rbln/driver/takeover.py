"""Adopting a driver DaemonSet that another operator made, without touching one of its pods."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from attrs import evolve

from rbln_operator import Context
from rbln_operator.kinds import DaemonSet, EnvVar, Pod, ResourceRequirements, Toleration
from rbln_operator.kube import DecodeError, Manifest, Unstructured, decode
from rbln_operator.rollout import Revision

from .. import names
from ..api import RBLNDriver
from . import fleet, manifests
from .pools import PLATFORM, POOL_OF_POD
from .revision import ALIASES, PodInputs, own_env, read_aliases, revision_of, write_aliases
from .routing import matches

# The DaemonSet controller watches nodes and DaemonSets apart. Were it to see the new selector
# before a node's new label, it would delete that node's driver.
LABEL_SECONDS = 5.0

_WholeDaemonSet = Unstructured.of("apps/v1", "DaemonSet")
_WholePod = Unstructured.of("v1", "Pod")


def is_foreign(daemon_set: DaemonSet) -> bool:
    return names.POOL not in daemon_set.node_selector or ALIASES not in daemon_set.annotations


class Takeover:
    def __init__(self) -> None:
        self._labelled_at: dict[str, float] = {}

    async def adopt(
        self, ctx: Context, driver: RBLNDriver, daemon_set: DaemonSet, wanted: PodInputs | None
    ) -> str:
        """Make it select on our labels, and note what its hashes stand for.

        Returns what that waits for, or nothing once it is done. `wanted` is None for a pool
        without nodes.
        """
        selector = manifests.node_selector(driver.name, daemon_set.labels.get(POOL_OF_POD, ""))
        if daemon_set.node_selector != selector and (wait := self._wait(ctx, driver, daemon_set)):
            return wait
        if (whole := await ctx.client.get(_WholeDaemonSet, daemon_set.key)) is None:
            return "it is gone"
        raw = whole.to_manifest()
        daemon_set = DaemonSet.from_manifest(raw)
        aliases = read_aliases(daemon_set.annotations)
        if wanted:
            template = raw["spec"]["template"]["spec"]
            aliases |= _learn(template, revision_of(daemon_set), wanted, aliases)
        pool = fleet.pool_of(daemon_set)
        annotations = {
            # Applied again in a moment, and then ours alone, so that the user can remove them.
            **dict.fromkeys(driver.spec.annotations),
            ALIASES: write_aliases(aliases),
            PLATFORM: str(pool.platform) if pool else None,
        }
        pod = {"nodeSelector": dict.fromkeys(daemon_set.node_selector) | selector, "affinity": None}
        patch = {
            "metadata": {"annotations": annotations},
            "spec": {"template": {"spec": pod}, "updateStrategy": {"type": "OnDelete"}},
        }
        await ctx.client.patch(whole, patch, if_unchanged=True)
        self._labelled_at.pop(daemon_set.uid, None)
        ctx.log.info("Took over a DaemonSet", driver=driver.name, daemonSet=daemon_set.name)
        return ""

    def _wait(self, ctx: Context, driver: RBLNDriver, daemon_set: DaemonSet) -> str:
        for node in ctx.cache.find(fleet.WITHOUT_POOL, driver.name):
            if matches(daemon_set.node_selector, node.labels):
                self._labelled_at.pop(daemon_set.uid, None)
                return f"its takeover waits for node {node.name} to get the label {names.POOL}"
        now = asyncio.get_running_loop().time()
        if (left := self._labelled_at.setdefault(daemon_set.uid, now) + LABEL_SECONDS - now) > 0:
            ctx.enqueue(driver.key, after=left)
            return "it is being taken over"
        return ""


async def aliases_of_orphans(
    ctx: Context, pods: Iterable[Pod], wanted: PodInputs
) -> dict[str, str]:
    """For a DaemonSet that was deleted without its pods, and took its aliases with it."""
    ours, samples = wanted.revision().digest, {revision_of(pod).digest: pod for pod in pods}
    for theirs, pod in samples.items() if ours not in samples else ():
        if theirs and (whole := await ctx.client.get(_WholePod, pod.key)):
            with suppress(KeyError, DecodeError):
                if _inputs_of(whole.to_manifest()["spec"], wanted).revision().digest == ours:
                    return {ours: theirs}
    return {}


def _learn(
    pod: Manifest, theirs: Revision, wanted: PodInputs, known: Mapping[str, str]
) -> dict[str, str]:
    try:
        found = _inputs_of(pod, wanted)
    except (KeyError, DecodeError):
        return {}  # no driver pod as we know them, so anything of ours is a new revision
    # A template that was edited by hand still bears our hashes, which stand for other inputs.
    taken = {"", *found.revision(), *wanted.revision(), *known.values()}
    pairs = zip(found.revision(), theirs, strict=True)
    return {ours: foreign for ours, foreign in pairs if foreign not in taken}


def _inputs_of(pod: Manifest, wanted: PodInputs) -> PodInputs:
    """What a pod template was made from. What it does not show is taken to be as wanted."""
    driver = _by_name(pod["containers"])[manifests.CONTAINER]
    manager = _by_name(pod["initContainers"])[names.MANAGER_CONTAINER]
    told = {each["name"]: each.get("value", "") for each in manager.get("env", ())}
    secrets = tuple(each.get("name", "") for each in pod.get("imagePullSecrets", ()))
    # The vendor's operator leaves the manager's pull secrets out.
    own = set(wanted.pull_secrets)
    unchanged = own <= set(secrets) <= own | set(wanted.manager_pull_secrets)
    return evolve(
        wanted,
        image=driver["image"],
        pull_policy=driver["imagePullPolicy"],
        env=own_env(*(decode(each, EnvVar) for each in driver.get("env", ()))),
        resources=decode(driver.get("resources", {}), ResourceRequirements),
        manager_image=manager["image"],
        manager_pull_policy=manager["imagePullPolicy"],
        pull_secrets=wanted.pull_secrets if unchanged else secrets,
        tolerations=tuple(decode(each, Toleration) for each in pod.get("tolerations", ())),
        priority_class=pod.get("priorityClassName", ""),
        force_eviction=told.get("NPU_POD_EVICTION_FORCE") == "true",
        delete_empty_dirs=told.get("NPU_POD_EVICTION_DELETE_EMPTYDIR_DATA") == "true",
        device_class=told.get("NPU_POD_EVICTION_DEVICE_CLASS", wanted.device_class),
    )


def _by_name(containers: list[Manifest]) -> Mapping[str, Manifest]:
    return {container["name"]: container for container in containers}
