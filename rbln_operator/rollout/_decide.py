"""A pure function from one node's facts to its next step."""

from ._facts import Facts
from ._machine import Machine
from ._reboot import RebootMachine
from ._states import Keys
from ._steps import Step


def decide(facts: Facts, keys: Keys) -> Step:
    machine = RebootMachine(facts, keys, keys.reboot) if keys.reboot else Machine(facts, keys)
    return machine.step()
