"""The standard `status.conditions` list."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeAlias

from attrs import evolve, frozen

from ._blanks import NEVER
from ._codec import read_with
from ._schema import Schema

LONGEST_MESSAGE = 32_768


@frozen(kw_only=True)
class Condition:
    """One aspect of a resource's state."""

    type: Annotated[str, Schema(max_length=316)]
    status: Literal["True", "False", "Unknown"]
    reason: Annotated[str, Schema(min_length=1, max_length=1024)]
    message: Annotated[str, Schema(max_length=LONGEST_MESSAGE)]
    last_transition_time: datetime
    observed_generation: Annotated[int | None, Schema(format="int64", minimum=0)] = None

    @staticmethod
    def of(
        type: str,  # noqa: A002
        holds: bool,
        reason: str,
        message: str = "",
        *,
        generation: int | None = None,
    ) -> "Condition":
        """A condition as of now."""
        if str(holds).lower() in ("false", "unknown") and holds:
            raise TypeError(f"the text {holds!r} counts as true; pass the bool `False`")
        return Condition(
            type=type,
            status="True" if holds else "False",
            reason=reason,
            message=message[:LONGEST_MESSAGE],
            last_transition_time=datetime.now(UTC).replace(microsecond=0),
            observed_generation=generation,
        )


# A CRD demands these three, but the conditions of Kubernetes' own kinds may lack any of them.
_UNSAID = {"reason": "", "message": "", "lastTransitionTime": NEVER}
read_with(Condition, lambda raw: _UNSAID | {k: v for k, v in raw.items() if v is not None})

Conditions: TypeAlias = Annotated[
    tuple[Condition, ...], Schema(list_type="map", list_map_keys=["type"])
]


def find_condition(conditions: Iterable[Condition], type: str) -> Condition | None:  # noqa: A002
    return next((condition for condition in conditions if condition.type == type), None)


def with_conditions(conditions: Iterable[Condition], *updates: Condition) -> Conditions:
    """Set these conditions and keep the others. A transition time moves only with the status."""
    by_type = {condition.type: condition for condition in conditions}
    for update in updates:
        before = by_type.get(update.type)
        if before and before.status == update.status:
            update = evolve(update, last_transition_time=before.last_transition_time)
        by_type[update.type] = update
    return tuple(by_type.values())
