"""Keeps the NPU family rule in each API group of Node Feature Discovery that is served."""

from rbln_operator import View
from rbln_operator.kube import Conflict, KubeError, UnknownKind, metadata_of
from rbln_operator.runtime import Dependents

from ..api.policy import CONTAINER, ComponentStatus
from ..operands import family
from .objects import Objects

# In all namespaces, because the kind has none in one group and does in the other.
_RULES = Dependents(
    *(
        View(
            metadata_of(f"{group}/v1alpha1", "NodeFeatureRule"),
            fields=f"metadata.name={family.NAME}",
        )
        for group in family.GROUPS
    ),
    singleton=True,
)
RULES = dict(zip(family.GROUPS, _RULES.views, strict=True))
DEFINITIONS = {
    group: View(
        metadata_of("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        fields=f"metadata.name=nodefeaturerules.{group}",
    )
    for group in family.GROUPS
}


async def keep(objects: Objects) -> tuple[ComponentStatus, bool]:
    """The component's status, and whether to try again because no watch would tell us to."""
    ctx, namespace = objects.ctx, objects.inputs.namespace
    served, problems, again = 0, [], False
    for group, view in RULES.items():
        error = ctx.cache.error(view)
        if isinstance(error, UnknownKind):
            # A new CRD is seen a moment before its kind is, and perhaps we may not see CRDs.
            definition = DEFINITIONS[group]
            again |= bool(ctx.cache.all(definition) or ctx.cache.error(definition))
            continue
        served += 1
        try:
            if error:
                problems.append(f"cannot read the NodeFeatureRules of {group}: {error}")
                continue
            place = namespace if await ctx.client.is_namespaced(view.kind) else ""
            await _RULES.apply(ctx, objects.policy, family.rule(view.kind.api_version, place))
        except Conflict:
            raise
        except (KubeError, ValueError) as failure:
            problems.append(f"{group}: {failure}")
    unserved = (
        f"the cluster serves NodeFeatureRule in neither {' nor '.join(family.GROUPS)}; "
        "install Node Feature Discovery"
    )
    message = "; ".join(problems) if served else unserved
    status = ComponentStatus(
        name=family.NAME,
        namespace=namespace,
        state="notReady" if message else "ready",
        workload_type=CONTAINER,
        desired=served,
        ready=served - len(problems),
        message=message,
    )
    return status, again or bool(problems)
