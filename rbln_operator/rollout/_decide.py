"""A pure function from one node's facts to its next step."""

from ..nodes import Edit
from ._facts import Facts
from ._machine import Machine
from ._reboot import RebootMachine
from ._states import Keys, State
from ._steps import Step


def decide(facts: Facts, keys: Keys) -> Step:
    machine = RebootMachine(facts, keys, keys.reboot) if keys.reboot else Machine(facts, keys)
    return machine.step()


def admission(keys: Keys) -> Edit:
    """The write that starts a node's upgrade, once it has a slot."""
    return keys.entering(State.CORDON)
