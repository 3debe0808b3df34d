"""Writes the rollout's part of the status."""

from attrs import evolve

from ..kube import with_conditions
from ..runtime import Context, Requeue
from ._accelerator import Accelerator
from ._report import CONDITION_TYPES, Survey

_REPORTED = ("driver_upgrade", "conditions")


async def publish(survey: Survey | None, accelerator: Accelerator, ctx: Context) -> Requeue | None:
    """Without a survey, and from an object that does not govern, that part is removed."""
    valid_for = None
    for obj in ctx.cache.all(accelerator.reports_on):
        status, progress = getattr(obj, "status", None), None
        if status is None or not all(hasattr(status, name) for name in _REPORTED):
            fields = " and ".join(_REPORTED)
            raise TypeError(f"give {obj.kind} a default `status` with the fields {fields}")
        if survey and accelerator.governs(obj, ctx.cache):
            progress, ours, valid_for = survey.report(status.driver_upgrade, obj.generation)
            conditions = with_conditions(status.conditions, *ours)
        else:
            conditions = tuple(c for c in status.conditions if c.type not in CONDITION_TYPES)
        await ctx.set_status(obj, evolve(status, driver_upgrade=progress, conditions=conditions))
    return None if valid_for is None else Requeue(after=valid_for)
