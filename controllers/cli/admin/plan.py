"""`plan`: the rollout of a version, on a draft of the cluster in which it has been set."""

import argparse
import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Literal

from attrs import evolve, frozen
from rich.console import Group, RenderableType
from rich.text import Text

from rbln_operator import Key
from rbln_operator.kinds import DaemonSet
from rbln_operator.kube import encode
from rbln_operator.nodes import some
from rbln_operator.rollout import Forecast, State, UpgradePolicy, plan
from rbln_operator.runtime import Cache, Draft, snapshot

from ...errors import SetupError
from ...rbln import names
from ...rbln.api import RBLNDriver
from ...rbln.driver import fleet, manifests
from ...rbln.driver.credentials import read_logins
from ...rbln.driver.instance import Instance, living
from ...rbln.driver.pools import Pool, driver_image
from ...rbln.driver.registry import NoAnswer, has_image
from ...rbln.driver.revision import Revision, read_aliases
from ...rbln.stored import usable_policy
from . import INCOMPLETE
from .advice import remedy
from .output import counted, dump, section, show, table, text
from .site import Site, visit


@frozen(kw_only=True)
class Image:
    pool: str
    image: str
    state: Literal["found", "missing", "unknown"]
    detail: str


@frozen(kw_only=True)
class NodePlan:
    name: str
    wave: int | None
    outcome: Literal["upgraded", "skipped", "failed", "waiting"]
    canary: bool
    evicted: Sequence[str]
    awaited: Sequence[str]
    reason: str
    remedy: str


@frozen(kw_only=True)
class Document:
    driver: str
    current_version: str
    version: str
    notes: Sequence[str]
    images: Sequence[Image]
    next_window: datetime | None
    nodes: Sequence[NodePlan]
    assumptions: Sequence[str]


async def main(flags: argparse.Namespace) -> int:
    async with visit(flags) as site:
        inspector = site.inspector
        cache = await snapshot(site.client, *site.reads, optional=site.optional())
        settings, current = site.settings(cache), _driver(cache, flags.driver)
        wanted = _with_version(current, flags.version)
        pools = fleet.wanted_pools(cache, wanted.name)
        images = await _check_images(site, wanted, pools)
        claimed = await site.claimed(cache, inspector.nodes(cache))

    # The operator leaves a pool as it is while its image is missing.
    served = [pool for pool, image in zip(pools, images, strict=True) if image.state != "missing"]
    resumed = settings._replace(policy=evolve(settings.policy, paused=False))
    result = plan(inspector, _draft(site, cache, wanted, served), resumed, time.time(), claimed)
    document = Document(
        driver=wanted.name,
        current_version=current.spec.version,
        version=wanted.spec.version,
        notes=list(_notes(settings.policy)),
        images=images,
        next_window=result.opens,
        nodes=[_node_plan(each) for each in result.nodes],
        assumptions=result.assumptions,
    )
    if flags.output:
        dump(document, flags.output)
    else:
        show(Group(*_picture(document)))
    is_whole = served == pools and all(each.outcome == "upgraded" for each in document.nodes)
    return 0 if is_whole and settings.policy.auto_upgrade else INCOMPLETE


def _driver(cache: Cache, name: str) -> Instance:
    known = {each.name: each for each in living(cache)}
    if name not in known:
        choice = f"choose from {some(list(known), 10)}" if known else "create it first"
        raise SetupError(f"there is no RBLNDriver {name}; {choice}")
    return known[name]


def _with_version(current: Instance, version: str) -> Instance:
    """It has no status, so that a version which was rolled back is planned as its retry."""
    spec = encode(evolve(current.spec, version=version))
    wanted = Instance.from_manifest({"metadata": {"name": current.name}, "spec": spec})
    if wanted.problem:
        raise SetupError(f"the operator would refuse that: {wanted.problem.message}")
    return wanted


async def _check_images(site: Site, driver: Instance, pools: Sequence[Pool]) -> list[Image]:
    namespace, secrets = site.installation.namespace, driver.spec.image_pull_secrets
    logins, unreadable = await read_logins(site.client, namespace, secrets)
    lacking = [f"cannot use the pull Secret {name}: {why}" for name, why in unreadable.items()]

    async def check(pool: Pool) -> Image:
        image = driver_image(driver.spec, pool.platform)
        found = Image(pool=f"{driver.name}-{pool.name}", image=image, state="found", detail="")
        try:
            if await has_image(image, logins):
                return found
        except NoAnswer as error:
            return evolve(found, state="unknown", detail="; ".join([str(error), *lacking]))
        effect = "this pool's nodes would keep their driver"
        return evolve(found, state="missing", detail="; ".join([effect, *lacking]))

    return await asyncio.gather(*map(check, pools))


def _draft(site: Site, cache: Cache, driver: Instance, pools: Sequence[Pool]) -> Draft:
    """The cluster once the driver's and RSMD's reconcilers have seen the new spec."""
    installation, draft, policy = site.installation, Draft(cache), usable_policy(cache)
    assert policy is not None

    def stored(suffix: str) -> DaemonSet | None:
        key = Key(installation.namespace, f"{driver.name}-{suffix}")
        return cache.get(installation.daemon_sets, key)

    draft.put(RBLNDriver(driver.key, spec=driver.spec))
    for pool in pools:
        old, revision = stored(pool.name), Revision.of(driver.spec, policy.spec, pool)
        aliases = read_aliases(old.annotations) if old else {}
        manifest = manifests.daemon_set(driver, pool, revision, aliases, installation)
        new = DaemonSet.from_manifest(encode(manifest))
        draft.put(new.replace(uid=old.uid, owners=old.owners) if old else new.replace(uid=new.name))
    if pools and (smd := stored("smd")):
        draft.put(smd.replace(annotations={**smd.annotations, names.VERSION: driver.spec.version}))
    return draft


def _notes(policy: UpgradePolicy) -> Iterator[str]:
    if not policy.auto_upgrade:
        yield "autoUpgrade is off, so a driver would change only when its pod is deleted."
    if policy.paused:
        yield "The rollout is paused. This is what would happen once it is resumed."
    if policy.problem:
        yield f"No node would be started, because {policy.problem}."


def _node_plan(forecast: Forecast) -> NodePlan:
    outcome: Literal["upgraded", "skipped", "failed", "waiting"] = "upgraded"
    if forecast.waits_for:
        outcome = "waiting"
    elif forecast.reason:
        outcome = "skipped" if forecast.state is State.SKIPPED else "failed"
    reason = forecast.waits_for or forecast.reason
    return NodePlan(
        name=forecast.node,
        wave=forecast.wave,
        outcome=outcome,
        canary=forecast.is_canary,
        evicted=[str(pod) for pod in forecast.evicted],
        awaited=[str(pod) for pod in forecast.awaited],
        reason=reason,
        remedy=remedy(reason),
    )


def _picture(it: Document) -> Iterator[RenderableType]:
    """What needs attention comes last, where a long plan leaves it on the screen."""
    yield text(f"Plan for {it.driver}: {it.current_version} to {it.version}", "bold")
    if started := [each for each in it.nodes if each.wave is not None]:
        yield section("Waves", table(_waves(started), "WAVE", "NODE", "WOULD"))
        yield section("Assuming that", table(("-", each) for each in it.assumptions))
    for outcome, style in (("skipped", "yellow"), ("failed", "red")):
        if nodes := [each for each in it.nodes if each.outcome == outcome]:
            rows = ((n.name, ". ".join(filter(None, (n.reason, n.remedy)))) for n in nodes)
            yield section(outcome.capitalize(), table(rows), style=style)
    queues: defaultdict[str, list[str]] = defaultdict(list)
    for each in it.nodes:
        if each.outcome == "waiting":
            queues[each.reason].append(each.name)
    if queues:
        waits = (
            (counted(len(n), "node"), f"for {what}: {some(n, 3)}") for what, n in queues.items()
        )
        yield section("Left waiting", table(waits), style="yellow")
    if it.images:
        styles = {"found": "green", "missing": "red", "unknown": "yellow"}
        findings = (
            (text(i.state, styles[i.state]), i.image + f" ({i.detail})" * bool(i.detail))
            for i in it.images
        )
        yield section("Images", table(findings))
    yield Text()
    yield from (text(note, "yellow") for note in it.notes)
    if it.next_window:
        yield text(f"No node would start before the next window, at {encode(it.next_window)}.")
    yield text(_summary(it.nodes), "bold")
    yield text("Nothing was changed.")


def _waves(nodes: Sequence[NodePlan]) -> Iterator[tuple[str, str, Text]]:
    for wave, members in groupby(nodes, lambda each: each.wave):
        for place, node in enumerate(members):
            deeds = [
                *["be a canary"] * node.canary,
                *[f"wait for {', '.join(node.awaited)}"] * bool(node.awaited),
                *[f"lose {', '.join(node.evicted)}"] * bool(node.evicted),
            ]
            if is_short := node.outcome != "upgraded":
                deeds.append(f"be {node.outcome}" if node.outcome == "skipped" else "not finish")
            elif not node.evicted:
                deeds.append("lose no pod")
            label = "" if place else str(wave or "now")
            yield label, node.name, text("; ".join(deeds), "yellow" * is_short)


def _summary(nodes: Sequence[NodePlan]) -> str:
    if not nodes:
        return "No node would be upgraded."
    outcomes = Counter(each.outcome for each in nodes)
    waves, pods = len({n.wave for n in nodes} - {None}), sum(len(n.evicted) for n in nodes)
    upgraded = counted(outcomes.pop("upgraded", 0), "node")
    return (
        f"{upgraded} upgraded in {counted(waves, 'wave')}, "
        + "".join(f"{number} {outcome}, " for outcome, number in sorted(outcomes.items()))
        + f"{counted(pods, 'pod')} evicted."
    )
