"""Two accelerators and NodeMaintenance on one fleet, under seeded schedules of faults.

The controllers, runners, queues, stores and the client are the real ones. The API server, the
watches, the kubelets and time are models, and there is no Lease.

    FLEET_SCHEDULES=100000 pytest tests/shared_fleet -n auto   # the long mode
    FLEET_SEED=64 pytest tests/shared_fleet -k promises_hold   # one seed, with its whole trace

With both, FLEET_SEED is the first seed. Each seed is played twice, the second time with rings,
deferral, gangs, steering and acceptance. A trace gives that seed with `SPARING` added.
"""

import os
import warnings

import pytest

from tests.shared_fleet.mix import PERIOD, SPARING
from tests.shared_fleet.planted import BUGS
from tests.shared_fleet.schedule import run
from tests.shared_fleet.world import Broken

_IS_REPLAY = "FLEET_SEED" in os.environ
_FIRST = int(os.environ.get("FLEET_SEED", "0"))
SEEDS = range(_FIRST, _FIRST + int(os.environ.get("FLEET_SCHEDULES", 1 if _IS_REPLAY else 140)))
# A test's share of the seeds stays far below the timeout, and xdist can spread the tests.
_BATCH = 70


def _flavour(offset):
    return "sparing" if offset else "plain"


@pytest.mark.parametrize("start", range(0, len(SEEDS), _BATCH), ids=lambda start: SEEDS[start])
@pytest.mark.parametrize("offset", [0] if _FIRST >= SPARING else [0, SPARING], ids=_flavour)
def test_the_promises_hold(start, offset):
    for seed in SEEDS[start : start + _BATCH]:
        run(offset + seed, most_lines=None if _IS_REPLAY else 150)


def find(promise, known_seed):
    """A change to the product or the faults may move a seed, so its like are tried as well."""
    for seed in range(known_seed, known_seed + 300 * PERIOD, PERIOD):
        try:
            run(seed, most_lines=1)
        except Broken as error:
            if str(error).startswith(f"{promise}: "):
                if seed != known_seed:
                    warnings.warn(f"replace seed {known_seed} with {seed}", stacklevel=2)
                return
    pytest.fail(f"no schedule breaks {promise}")


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.code.__name__)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    bug.plant(monkeypatch)
    find(bug.promise, bug.seed)


def test_a_seed_repeats_itself():
    first, second = (list(run(0).trace.lines()) for _ in range(2))
    assert first == second
