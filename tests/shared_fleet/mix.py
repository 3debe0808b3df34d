"""What a schedule begins with: its size, its topic, and the policies that it draws from."""

from typing import NamedTuple

from tests.shared_fleet.operators import HOLDERS, MAINTENANCE, REBOOT, RELOAD


class Size(NamedTuple):
    holders: list
    """One of these groups takes part."""
    nodes: tuple
    faults: tuple
    focus: int
    """How many times likelier than usual the faults of the schedule's topic are."""


_A, _B = RELOAD.name, REBOOT.name
SMALL = Size([(_A,), (_A,), (_A,), (_B,)], nodes=(2, 2), faults=(2, 6), focus=15)
PAIR = Size([(_A, MAINTENANCE), (_B, MAINTENANCE), (_A, _B)], (2, 3), (4, 12), focus=5)
FULL = Size([HOLDERS], nodes=(2, 4), faults=(5, 35), focus=1)
SIZES = [FULL, *[PAIR] * 3, *[SMALL] * 16]
"""The seeds take these in turn. A full schedule costs as much as six small ones."""

TOPICS = REPLACEMENTS, VERDICTS, LIMITS, REASONS, REFUSALS, PROOF, PROCESSES = range(7)
"""The seeds take these in turn too."""
PERIOD = len(SIZES) * len(TOPICS)
"""Seeds that are so far apart have the same size and topic."""
SPARING = 1_000_000 * PERIOD
"""From this seed on, the schedules also have what `sparing` adds."""

UPGRADE_POLICY = {
    "autoUpgrade": [True, True, True, False],
    "maxParallelUpgrades": [1, 1, 2, 0],
    "maxUnavailable": [None, None, 1, 1, 2, "50%", 0],
    "podRestartTimeoutSeconds": [0, 90],
    "podDeletion": [
        {"force": force, "deleteEmptyDirData": data, "timeoutSeconds": seconds}
        for force in (False, True)
        for data in (False, True)
        for seconds in (0, 40)
    ],
}
SAFEGUARDS = {
    "paused": [False, True],
    "canary": [None, {"nodes": 1, "soakSeconds": 10}],
    "onFailure": ["Continue", "Halt", "Rollback"],
    "topologyKey": [None, "zone"],
    "prePullImage": [False, True],
    "precheckEviction": [False, True],
    "preventScaleDown": [False, True],
    "waitForCompletion": [
        None,
        {"podSelector": "sort=plain", "timeoutSeconds": 0},
        {"podSelector": "sort=plain", "timeoutSeconds": 20},
    ],
}
POLICY_FOR_TOPIC = {
    VERDICTS: {
        "onFailure": ["Halt", "Rollback"],
        "canary": SAFEGUARDS["canary"],
        "podRestartTimeoutSeconds": [90],
    },
    REASONS: {"waitForCompletion": SAFEGUARDS["waitForCompletion"]},
    PROOF: {"prePullImage": [False, True]},
}
REBOOT_POLICY = {
    "unattendedUpgrade": [True, True, False],
    "timeoutSeconds": [0, 90],
    "drain": [
        {"enable": enable, "force": force, "deleteEmptyDir": force, "timeoutSeconds": seconds}
        for enable in (True, False)
        for force in (False, True)
        for seconds in (0, 40)
    ],
}
MAINTENANCE_CONFIG = {
    "maxParallelOperations": [1, 1, 2, 0],
    "maxUnavailable": [None, 1, 2, "50%"],
    "maxNodeMaintenanceTimeSeconds": [30, 10**7],
}


def drawn(choices, dice, count=None):
    """A value for each field, or for `count` of them."""
    fields = choices if count is None else dice.sample(list(choices), count)
    return {field: dice.choice(choices[field]) for field in fields}
