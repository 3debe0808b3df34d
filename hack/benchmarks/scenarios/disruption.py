"""What a rollout costs the workloads, with each feature that spares them off and on."""

from ..disruption import deferring, gangs, ordering, steering
from ..measuring import Figures


async def measure() -> Figures:
    for part in (ordering, steering, gangs, deferring):
        async for figure in part.measure():
            yield figure
