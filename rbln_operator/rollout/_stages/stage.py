"""What a stage is."""

from collections.abc import Callable
from enum import Flag, auto
from typing import TYPE_CHECKING

from attrs import frozen

from ...nodes import Edit, State
from .steps import Step

if TYPE_CHECKING:
    from .._keys import Keys
    from .facts import Facts


class Reads(Flag):
    """What a stage must know beyond its node and our own pods there. A change of these wakes it."""

    NOTHING = 0
    PODS = auto()
    BUDGETS = auto()


@frozen(kw_only=True, eq=False)
class Stage:
    state: State
    """The value of the state label while a node is in this stage."""
    name: str = ""
    """Tells the stage from another with the same state. It is written to `Keys.stage`."""
    purpose: str = ""
    """What the stage does to a node, for `explain`."""
    decide: "Callable[[Facts], Step]"
    reads: Reads = Reads.NOTHING
    clock: "Callable[[Keys], str] | None" = None
    """The annotation that holds the stage's start. Any change of stage removes it."""
    timeout: "Callable[[Facts], int]" = lambda _: 0
    """In seconds. 0: none, and then the clock is not started."""
    starts_own_clock: bool = False
    """Otherwise the clock starts when the node enters the stage."""
    needs_cordon: bool = True
    """Otherwise a person may put the node back into service during the stage."""
    is_left_out: "Callable[[Facts], bool]" = lambda _: False
    """Whether a node that comes from the stage before passes this one by."""
    can_turn_back: "Callable[[Facts], bool]" = lambda _: False
    """Whether the node still has the driver that it came with. See `turn_back`."""
    returns_to: State | None = None
    """An earlier stage that this one may send the node back to."""
    on_entry: "Callable[[Facts], Edit]" = lambda _: Edit()
    """Written together with the state."""
    tidy: "Callable[[Facts, State | None], Edit] | None" = None
    """Written whenever the node goes to any state, or with None out of the fleet."""
    interrupt: "Callable[[Facts], Step | None] | None" = None
    """Asked first, whatever stage the node is in and whatever the policy says."""
