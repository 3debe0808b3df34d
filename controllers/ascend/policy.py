"""Keeps the policy's objects, and reports on them, on the resource keys and on rival plugins."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

from attrs import evolve

from rbln_operator import Condition, Context, Controller, Dependents, Index, Key, View, Watch
from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.kube import (
    Forbidden,
    Invalid,
    OwnershipError,
    find_condition,
    metadata_of,
    with_conditions,
)
from rbln_operator.nodes import some
from rbln_operator.rollout import ROLLED_BACK, Rollback
from rbln_operator.runtime import Cache, Pace, Right, changed, content_changed, generation_changed

from ..coverage import Coverage, TaintedNodes
from .api import NAME, Advertised, ComponentState, ComponentStatus, NPUClusterPolicy, Spec, Status
from .names import HAMI_KEY, HAMI_VALUE, NPU_PRESENT, RESOURCE_PREFIXES, RUNS_DRIVER
from .operands import DRIVER, KEPT_NODES, OPERANDS, Operand, affinity, selects
from .upgrade import Ascend, upgrades_of

_ADD_ONS = (
    "trainer nodeD clusterd rscontroller vcscheduler vccontroller mindiotft mindioacp vnpu dra"
)
_NOT_OFFERED = ComponentState("unmanaged", "NotOffered", "This operator does not deploy it.")
_RBAC = "rbac.authorization.k8s.io/v1"
_MOST_RESOURCES = 64


def _resource_keys(node: Node) -> list[str]:
    amounts = node.extended_resources.items()
    return [key for key, amount in amounts if key.startswith(RESOURCE_PREFIXES) and amount != "0"]


def _group(node: Node) -> str:
    return NAME if NPU_PRESENT in node.labels else ""


_RESOURCES = Index(Node, _resource_keys)
_LABELLED = Index(Node, lambda node: [node.labels.get(RUNS_DRIVER, "")])
_PLUGINS = [
    Index(View(Pod, labels=labels), lambda pod: [] if pod.terminating else [pod.node])
    for labels in (
        "name=ascend-device-plugin-ds",
        "app.kubernetes.io/component=hami-ascend-device-plugin",
    )
]


def controller(namespace: str) -> Controller:
    daemon_sets = View(DaemonSet, namespace=namespace)
    pace, accelerator = Pace.for_status(), Ascend(namespace)
    rollback = Rollback(accelerator)
    tainted, tainted_drivers = TaintedNodes(_group), TaintedNodes(_group, accelerator.pods_by_node)
    dependents = Dependents(
        DaemonSet,
        metadata_of("v1", "ServiceAccount"),
        metadata_of(_RBAC, "ClusterRole"),
        metadata_of(_RBAC, "ClusterRoleBinding"),
        metadata_of("node.k8s.io/v1", "RuntimeClass"),
        namespace=namespace,
        singleton=True,
    )

    narrowed: object = None

    async def narrow_to_kept_nodes(ctx: Context) -> None:
        """Nothing else changes: the rest of the spec may be gone, and with it a toleration."""
        nonlocal narrowed
        found = ctx.cache.get(daemon_sets, Key(namespace, DRIVER.name))
        if found and narrowed != (found.uid, found.generation):
            pod = {"affinity": affinity(KEPT_NODES), "nodeSelector": None}
            found = await ctx.client.patch(found, {"spec": {"template": {"spec": pod}}})
            narrowed = found.uid, found.generation

    async def keep_on_delete(ctx: Context) -> None:
        """Restore `OnDelete`, also while the driver's DaemonSet is otherwise left as it is."""
        found = ctx.cache.get(daemon_sets, Key(namespace, DRIVER.name))
        is_ours = found and found.controller and found.controller.is_a(NPUClusterPolicy)
        if found and is_ours and found.update_strategy != "OnDelete":
            await ctx.client.patch(found, {"spec": {"updateStrategy": {"type": "OnDelete"}}})

    async def reconcile(policy: NPUClusterPolicy, ctx: Context) -> None:
        if policy.terminating:
            return
        spec, states, refusal = policy.spec, {}, None
        with suppress(Forbidden, Invalid):  # which the apply below meets too, and reports
            await keep_on_delete(ctx)
        chosen = (await rollback.choose(policy, upgrades_of(spec.driver), ctx)).spec
        wanted = [
            (each, each.objects(chosen if each is DRIVER else spec, namespace))
            for each in OPERANDS
            if each.settings(spec).managed
        ]
        labelled = ctx.cache.find(_LABELLED, "true")
        kept = [node.name for node in labelled if not selects(spec, node.labels)]
        spared = [obj for _, objects in wanted for obj in objects]
        if kept and not spec.driver.managed:
            spared += DRIVER.objects(spec, namespace)
            await narrow_to_kept_nodes(ctx)
        await dependents.prune(ctx, policy, spared)
        for operand, objects in wanted:
            try:
                for obj in objects if operand.registry(spec) else ():
                    await dependents.apply(ctx, policy, obj)
                found = ctx.cache.get(daemon_sets, Key(namespace, operand.name))
                nodes = tainted_drivers if operand is DRIVER else tainted
                coverage = nodes.coverage(ctx.cache, found, NAME) if found else None
                states[operand.field] = _state(operand, spec, coverage)
            except (Forbidden, Invalid, OwnershipError) as error:
                states[operand.field] = ComponentState("pending", "Refused", str(error)[:1000])
                refusal = error
        if kept and not refusal:
            why = f"The driver's pod leaves {some(kept, 5)} once no pod there uses an NPU."
            states[DRIVER.field] = ComponentState("deploying", "DriverInUse", why)
        # The upgrade controller writes to the same status.
        if (fresh := ctx.cache.get(NPUClusterPolicy, NAME)) and fresh.uid == policy.uid:
            status = _status(fresh.status, policy, states, ctx.cache)
            await ctx.set_status(fresh, evolve(status, namespace=namespace))
        if refusal:
            raise refusal  # to try again

    def watch(view: Any, when: Any) -> Watch[Any]:
        return Watch(view, lambda *_: [Key("", NAME)], when=when, after=pace)

    return Controller(
        View(NPUClusterPolicy),
        reconcile,
        when=lambda change: change.objects[0].name == NAME and generation_changed(change),
        watches=[
            *(watch(view, None) for view in dependents.views),
            watch(daemon_sets, content_changed),
            *rollback.watches(pace),
            *tainted_drivers.watches(lambda name, _: [Key("", name)], pace),
            watch(Node, changed(lambda node: (node.labels, _resource_keys(node)))),
            *(watch(each.view, changed(lambda p: (p.node, p.terminating))) for each in _PLUGINS),
        ],
        reads=[
            _RESOURCES,
            *_PLUGINS,
            _LABELLED,
            *rollback.reads,
            *tainted.reads,
            *tainted_drivers.reads,
        ],
        rights=[
            *dependents.rights,
            *rollback.rights,
            Right(NPUClusterPolicy, "update", subresource="finalizers"),
        ],
    )


def _state(operand: Operand, spec: Spec, coverage: Coverage | None) -> ComponentState:
    if not operand.registry(spec):
        cure = f"Set spec.daemonsets.imageSpec.registry or spec.{operand.field}.imageSpec.registry."
        return ComponentState("pending", "RegistryMissing", cure)
    if coverage is None or not (found := coverage.daemon_set).observed:
        return ComponentState("deploying", "Deploying", f"DaemonSet {operand.name} is starting.")
    # Outdated driver pods are the rollout's to report.
    ready = found.ready if operand is DRIVER else min(found.ready, found.updated)
    message = f"{ready} of {found.desired} pods of {operand.name} are ready."
    if coverage.gaps:
        return ComponentState("deploying", "NodesTainted", f"{message} It has {coverage.gaps}.")
    if ready < found.desired:
        return ComponentState("deploying", "Deploying", message)
    return ComponentState("running", "Running", message)


def _status(
    before: Status, policy: NPUClusterPolicy, states: dict[str, ComponentState], cache: Cache
) -> Status:
    every = {
        **{o.field: ComponentState("unmanaged", "Disabled", "`managed` is off.") for o in OPERANDS},
        **dict.fromkeys(_ADD_ONS.split(), _NOT_OFFERED),
        **states,
    }
    previous = {
        each.name: each.prev_state if each.state.type == every[each.name].type else each.state
        for each in before.component_statuses
        if each.name in every
    }
    problems = [
        (s.reason, f"{name}: {s.message}") for name, s in states.items() if s.type != "running"
    ]
    problems.sort(key=lambda problem: (problem[0] == "Deploying", problem[0] == "NodesTainted"))
    if verdict := find_condition(before.conditions, ROLLED_BACK):
        problems.insert(0, (verdict.reason, f"{verdict.message}."))
    if conflicts := [*_running_twice(cache), *_selected_twice(policy.spec, cache)]:
        message = f"Only one plugin may serve a node: {some(conflicts, 5, joint='; ')}."
        problems.insert(0, ("ComponentConflict", message))
    reason = problems[0][0] if problems else "Reconciled"
    message = " ".join(text for _, text in problems) or "All managed components are running."
    conditions = (
        Condition.of(name, holds, reason, message, generation=policy.generation)
        for name, holds in (("Ready", not problems), ("Error", bool(problems)))
    )
    keys = cache.values(_RESOURCES)[:_MOST_RESOURCES]
    return evolve(
        before,
        phase="NotReady" if problems else "Ready",
        observed_generation=policy.generation,
        conditions=with_conditions(before.conditions, *conditions),
        component_statuses=tuple(ComponentStatus(n, s, previous.get(n)) for n, s in every.items()),
        resources=tuple(Advertised(key, cache.count(_RESOURCES, key)) for key in keys),
    )


def _running_twice(cache: Cache) -> Iterator[str]:
    for node in sorted({name for index in _PLUGINS for name in cache.values(index)} - {""}):
        if sum(cache.count(index, node) for index in _PLUGINS) > 1:
            pods = (pod for index in _PLUGINS for pod in cache.find(index, node))
            yield f"{node} runs {some([str(pod.key) for pod in pods], 3, joint=' and ')}"


def _selected_twice(spec: Spec, cache: Cache) -> Iterator[str]:
    """We deploy neither the vNPU nor the DRA plugin, but whoever asks for one means to run it."""
    others = {"vnpu": spec.vnpu, "dra": spec.dra}
    asked: dict[str, Any] = {
        name: block.get("nodeSelector") for name, block in others.items() if block.get("managed")
    }
    if spec.device_plugin.managed:
        asked = {"devicePlugin": spec.device_plugin.node_selector, **asked}

    def is_chosen(name: str, node: Node) -> bool:
        is_left_to_hami = name == "devicePlugin" and node.labels.get(HAMI_KEY) == HAMI_VALUE
        own = asked[name] if isinstance(asked[name], Mapping) else {}
        matches = {**spec.daemonsets.node_selector, **own}.items() <= node.labels.items()
        return NPU_PRESENT in node.labels and matches and not is_left_to_hami

    for pair in combinations(asked, 2):
        if both := sorted(n.name for n in cache.all(Node) if all(is_chosen(p, n) for p in pair)):
            yield f"{' and '.join(pair)} both select {some(both, 3)}"
