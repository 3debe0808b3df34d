"""A validated node goes back into service."""

from ...nodes import State
from .facts import Facts
from .stage import Stage
from .steps import Awaiting, Step, Wait
from .transitions import advance


def _decide(facts: Facts) -> Step:
    key = facts.keys.requestor_mode
    if facts.note(key) is not None and facts.cordon.closed:
        return Wait(Awaiting.REQUESTOR, f"whoever set {key} to uncordon it")
    return advance(facts)


def _keeps_its_cordon(facts: Facts) -> bool:
    has_requestor = facts.note(facts.keys.requestor_mode) is not None
    return facts.cordon.closed and not facts.cordon.ours and not has_requestor


UNCORDON = Stage(
    state=State.UNCORDON,
    purpose="lifts the cordon, if it is the operator's",
    decide=_decide,
    needs_cordon=False,
    is_left_out=_keeps_its_cordon,
)
