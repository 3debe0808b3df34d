"""Runs the active policy's operands, and writes every policy's status."""

from collections.abc import Awaitable, Iterable, Iterator
from functools import partial

from attrs import evolve

from rbln_operator import Context, Controller, Key, Requeue, Resource, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import Conflict, KubeError, find_condition
from rbln_operator.nodes import Ledger
from rbln_operator.runtime import Backoff, Cache, Change, Pace, Right, changed, content_changed

from ...coverage import TaintedNodes
from .. import names
from ..api.policy import PolicySpec
from ..counting import counted
from ..installation import Installation
from ..operands import Operand, OperandInputs, container_toolkit
from ..releases import RELEASES, Release
from ..stored import StoredPolicy, active_policy
from . import bridge, family_rule, fleet, hazards, status
from .labels import DEPLOY_LABELS, Layout
from .objects import OBSOLETE, OPTIONAL_KIND, Objects, is_of_a_policy, views
from .status import Outcome

_LONGEST_FAILURE = 1000
_DAEMON_SETS = tuple({operand.name for release in RELEASES for operand in release.operands})
_NPU = "npu"
_TAINTED = TaintedNodes(
    lambda node: _NPU if names.NPU_PRESENT in node.labels else "",
    labels=DEPLOY_LABELS,
)


def controller(installation: Installation) -> Controller:
    owned = views(installation.namespace).items()
    pace = Pace.for_status()  # counts change with every pod and node
    return Controller(
        StoredPolicy,
        counted("clusterpolicy", partial(_reconcile, installation)),
        name="rblnclusterpolicy",
        when=changed(lambda p: (p.generation, p.status.state, p.status.observed_generation)),
        watches=[
            Watch(StoredPolicy, _all_policies, when=changed(lambda p: p.terminating)),
            Watch(Node, _active_policy, when=fleet.facts_changed, after=pace),
            Watch(
                installation.daemon_sets,
                _active_policy,
                when=lambda c: c.objects[0].name.startswith(_DAEMON_SETS) and content_changed(c),
                after=pace,
            ),
            Watch(
                installation.daemon_sets,
                _active_policy,
                when=changed(hazards.Driver.of),
                after=pace,
            ),
            *(
                Watch(view, _active_policy, when=_may_be_drift, optional=kind == OPTIONAL_KIND)
                for kind, view in owned
            ),
            *_TAINTED.watches(_active_policy, pace),
            Watch(bridge.DeviceClass, _active_policy, optional=True),
            *(Watch(view, _active_policy, optional=True) for view in family_rule.RULES.values()),
            *(Watch(v, _active_policy, optional=True) for v in family_rule.DEFINITIONS.values()),
        ],
        reads=[*_TAINTED.reads, fleet.FACTS],
        rights=[
            *(Right(view, "create patch delete") for _, view in owned),
            *(Right(view, "create patch delete") for view in family_rule.RULES.values()),
            Right(StoredPolicy, "update", subresource="finalizers"),
        ],
        backoff=Backoff(first=0.1, longest=30),
    )


def _all_policies(_: Resource, cache: Cache) -> Iterable[Key]:
    return [policy.key for policy in cache.all(StoredPolicy)]


def _active_policy(_: object, cache: Cache) -> Iterable[Key]:
    policy = active_policy(cache)
    return [policy.key] if policy else []


def _may_be_drift(change: Change[Resource]) -> bool:
    name = change.objects[0].name
    may_be_wanted = name.startswith("rbln-") and name != Ledger.NAME
    if not (may_be_wanted or any(map(is_of_a_policy, change.objects))):
        return False
    # Without a generation, metadata does not show whether the content changed.
    return not change.objects[0].generation or content_changed(change)


async def _reconcile(
    installation: Installation, policy: StoredPolicy, ctx: Context
) -> Requeue | None:
    chosen, again = active_policy(ctx.cache), False
    if policy.terminating or chosen is None:
        return None
    if chosen.uid != policy.uid:
        message = f"only the oldest policy, {chosen.name}, is active; edit that one, or delete it"
        outcome = Outcome(status.IGNORED, message)
    elif policy.spec is None:
        outcome = Outcome(status.INVALID, policy.problem[:_LONGEST_FAILURE])
    else:
        outcome, again = await _serve(installation, policy, policy.spec, ctx)
        outcome = evolve(outcome, release=policy.release.name)
    await _report(policy, outcome, installation.namespace, ctx)
    return Requeue() if again else None


async def _serve(
    installation: Installation, policy: StoredPolicy, spec: PolicySpec, ctx: Context
) -> tuple[Outcome, bool]:
    """Bring the operands into line. Returns the outcome, and whether to try again."""
    release, namespace = policy.release, installation.namespace
    nodes = fleet.observe(ctx.cache, layout := Layout.of(release, spec))
    if outcome := status.nothing_to_serve(nodes):
        return outcome, False
    runtime, operands = _operands(installation, release, nodes, ctx.cache)
    inputs = OperandInputs(
        spec=spec,
        namespace=namespace,
        openshift=installation.openshift,
        runtime=runtime,
        policy=policy.name,
    )
    objects = Objects(ctx, policy, inputs, release, installation.daemon_sets)
    family, again = await family_rule.keep(objects)
    failures, waits = await _apply_operands(objects, operands)

    nodes, components = fleet.observe(ctx.cache, layout), [family]
    for operand in operands:
        if operand.enabled(spec):
            found = objects.daemon_set_of(operand)
            covered, gaps = _TAINTED.coverage(ctx.cache, found, _NPU) if found else (None, "")
            obstacle = (waits | failures).get(operand.name, "")
            components.append(status.of_operand(operand, covered, nodes, namespace, obstacle, gaps))
    outcome = status.nothing_to_serve(nodes) or status.judge(nodes, components, failures)
    notices = _notices(installation, policy, spec, nodes, ctx.cache)
    return evolve(outcome, notices=tuple(notices)), again or bool(failures)


def _notices(
    installation: Installation,
    policy: StoredPolicy,
    spec: PolicySpec,
    nodes: fleet.NpuNodes,
    cache: Cache,
) -> Iterator[status.Notice]:
    drivers = set(filter(None, map(hazards.Driver.of, cache.all(installation.daemon_sets))))
    found = hazards.present(spec, Layout.of(policy.release, spec), policy.left_over, nodes, drivers)
    yield from status.warnings(unserved=bridge.caveat(cache, spec), hazards=found)
    if later := policy.release.successor:
        layout = Layout(later, spec.workload_type, partitions=later.partitioner is not None)
        found = hazards.of_move(spec, layout, fleet.observe(cache, layout), drivers)
        yield status.of_next_release(later, found)


def _operands(
    installation: Installation, release: Release, nodes: fleet.NpuNodes, cache: Cache
) -> tuple[str, list[Operand]]:
    """The usual container runtime, and the operands with a toolkit for each runtime."""
    [toolkit] = (each for each in release.operands if each.id == container_toolkit.OPERAND.id)
    first = cache.get(installation.daemon_sets, Key(installation.namespace, toolkit.name))
    in_use = ["crio"] if installation.openshift else nodes.runtimes
    runtime, toolkits = container_toolkit.for_runtimes(toolkit, in_use, first)
    return runtime, [each for o in release.operands for each in (toolkits if o is toolkit else [o])]


async def _apply_operands(
    objects: Objects, operands: list[Operand]
) -> tuple[dict[str, str], dict[str, str]]:
    """Why each component failed, and what each waits for, of those that do. None stops another."""
    failures: dict[str, str] = {}

    async def attempt(component: str, work: Awaitable[None]) -> None:
        try:
            await work
        except Conflict:
            raise  # a race, which is nothing to tell the user of
        except (KubeError, ValueError) as error:
            objects.ctx.log.error("Cannot apply a component", component=component, error=str(error))
            failures.setdefault(component, str(error)[:_LONGEST_FAILURE])

    # Removal comes first, so that a plugin is on its way out before its replacement starts.
    await attempt("obsolete objects", objects.remove(OBSOLETE))
    retired = objects.release.retired
    leaving = [each.name for each in retired if each.binds_devices and objects.daemon_set_of(each)]
    for operand in retired:
        await attempt(operand.name, objects.retire(operand))
    for operand in operands:
        await attempt(operand.name, objects.prune(operand))
    waits = {}
    for operand in operands:
        if operand.binds_devices and leaving:
            waits[operand.name] = f"it waits for DaemonSet {leaving[0]} and its pods to be gone"
        else:
            await attempt(operand.name, objects.apply(operand))
    return failures, waits


async def _report(policy: StoredPolicy, outcome: Outcome, namespace: str, ctx: Context) -> None:
    # The upgrade reconciler may have written its part of the status meanwhile.
    fresh = ctx.cache.get(StoredPolicy, policy.key)
    if fresh is None or (fresh.uid, fresh.generation) != (policy.uid, policy.generation):
        return
    await ctx.set_status(fresh, outcome.written_over(fresh.status, policy.generation, namespace))
    for notice in outcome.notices:
        if notice.type in status.WARNINGS and not find_condition(
            fresh.status.conditions, notice.type
        ):
            ctx.events.warning(fresh, notice.type, notice.message)
    before = find_condition(fresh.status.conditions, "Ready")
    if before and before.reason == outcome.reason:
        return
    ctx.log.info("Policy changed state", state=outcome.state, reason=outcome.reason)
    if outcome.reason == status.APPLY_FAILED:
        ctx.events.warning(fresh, outcome.reason, outcome.message)
    elif outcome.state != "notReady":
        ctx.events.normal(fresh, outcome.reason, outcome.message)
