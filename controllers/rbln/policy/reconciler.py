"""Runs the active policy's operands, and writes every policy's status."""

from collections.abc import Awaitable, Iterable
from functools import partial

from attrs import evolve

from rbln_operator import Context, Controller, Key, Requeue, Resource, Watch
from rbln_operator.kinds import Node
from rbln_operator.kube import Conflict, KubeError, find_condition
from rbln_operator.nodes import Ledger
from rbln_operator.runtime import Backoff, Cache, Change, Pace, changed, content_changed

from ...coverage import TaintedNodes
from .. import names
from ..api.policy import PolicySpec
from ..counting import counted
from ..installation import Installation
from ..operands import OPERANDS, Operand, OperandInputs, container_toolkit
from ..stored import StoredPolicy, active_policy
from . import bridge, family_rule, fleet, status
from .objects import OBSOLETE, OPTIONAL_KIND, Objects, is_of_a_policy, views
from .status import Outcome

_LONGEST_FAILURE = 1000
_DAEMON_SETS = tuple(operand.name for operand in OPERANDS)
_NPU = "npu"
_TAINTED = TaintedNodes(
    lambda node: _NPU if names.NPU_PRESENT in node.labels else "",
    labels=[names.DEPLOY + operand.id for operand in OPERANDS],
)


def controller(installation: Installation) -> Controller:
    owned = views(installation.namespace).items()
    pace = Pace()  # counts change with every pod and node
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
        outcome = Outcome("InvalidSpec", policy.problem[:_LONGEST_FAILURE])
    else:
        outcome, again = await _serve(installation, policy, policy.spec, ctx)
    await _report(policy, outcome, installation.namespace, ctx)
    return Requeue() if again else None


async def _serve(
    installation: Installation, policy: StoredPolicy, spec: PolicySpec, ctx: Context
) -> tuple[Outcome, bool]:
    """Bring the operands into line. Returns the outcome, and whether to try again."""
    nodes, namespace = fleet.observe(ctx.cache, spec.workload_type), installation.namespace
    if outcome := status.nothing_to_serve(nodes):
        return outcome, False
    runtime, operands = _operands(installation, nodes, ctx.cache)
    inputs = OperandInputs(
        spec=spec, namespace=namespace, openshift=installation.openshift, runtime=runtime
    )
    objects = Objects(ctx, policy, inputs)
    family, again = await family_rule.keep(objects)
    failures = await _apply_operands(objects, operands)

    nodes, components = fleet.observe(ctx.cache, spec.workload_type), [family]
    for operand in operands:
        if operand.enabled(spec):
            found = ctx.cache.get(installation.daemon_sets, Key(namespace, operand.name))
            counted, gaps = _TAINTED.coverage(ctx.cache, found, _NPU) if found else (None, "")
            failure = failures.get(operand.name, "")
            components.append(status.of_operand(operand, counted, nodes, namespace, failure, gaps))
    outcome = status.nothing_to_serve(nodes) or status.judge(nodes, components, failures)
    return evolve(outcome, caveat=bridge.caveat(ctx.cache, spec)), again or bool(failures)


def _operands(
    installation: Installation, nodes: fleet.NpuNodes, cache: Cache
) -> tuple[str, list[Operand]]:
    """The usual container runtime, and the operands with a toolkit for each runtime."""
    toolkit = container_toolkit.OPERAND
    first = cache.get(installation.daemon_sets, Key(installation.namespace, toolkit.name))
    in_use = ["crio"] if installation.openshift else nodes.runtimes
    runtime, toolkits = container_toolkit.for_runtimes(in_use, first)
    return runtime, [each for o in OPERANDS for each in (toolkits if o is toolkit else [o])]


async def _apply_operands(objects: Objects, operands: list[Operand]) -> dict[str, str]:
    """Why each component failed, of those that did. None stops another."""
    failures: dict[str, str] = {}

    async def attempt(component: str, work: Awaitable[None]) -> None:
        try:
            await work
        except Conflict:
            raise  # a race, which is nothing to tell the user of
        except (KubeError, ValueError) as error:
            objects.ctx.log.error("Cannot apply a component", component=component, error=str(error))
            failures.setdefault(component, str(error)[:_LONGEST_FAILURE])

    async def apply(operand: Operand) -> None:
        await objects.apply_all(operand.objects(objects.inputs))

    # Removal comes first, so that a plugin is on its way out before its replacement starts.
    await attempt("obsolete objects", objects.remove(OBSOLETE))
    for operand in operands:
        await attempt(operand.name, objects.prune(operand))
    for operand in operands:
        await attempt(operand.name, apply(operand))
    return failures


async def _report(policy: StoredPolicy, outcome: Outcome, namespace: str, ctx: Context) -> None:
    # The upgrade reconciler may have written its part of the status meanwhile.
    fresh = ctx.cache.get(StoredPolicy, policy.key)
    if fresh is None or (fresh.uid, fresh.generation) != (policy.uid, policy.generation):
        return
    await ctx.set_status(fresh, outcome.written_over(fresh.status, policy.generation, namespace))
    if outcome.caveat and not find_condition(fresh.status.conditions, status.UNSERVED):
        ctx.events.warning(fresh, status.UNSERVED, outcome.caveat)
    before = find_condition(fresh.status.conditions, "Ready")
    if before and before.reason == outcome.reason:
        return
    ctx.log.info("Policy changed state", state=outcome.state, reason=outcome.reason)
    if outcome.reason == status.APPLY_FAILED:
        ctx.events.warning(fresh, outcome.reason, outcome.message)
    elif outcome.state != "notReady":
        ctx.events.normal(fresh, outcome.reason, outcome.message)
