"""Rolls a new driver over a fleet, for any accelerator. Describe yours as an `Accelerator`."""

from ..nodes import State
from ._accelerator import Accelerator, Input, Settings
from ._driver_kind import DriverKind, Holdup, ImageCheck
from ._engine.controller import upgrade_controller
from ._engine.records import Verdicts, stored_verdicts
from ._engine.rollback import Rollback, driver_controller
from ._fleet.revisions import Failure, Rejection, Revisions
from ._fleet.windows import Window, Windows
from ._history.attempt import Attempt, AttemptOutcome
from ._history.rollouts import Approval, PastRollout, RolloutOutcome
from ._history.stored import past_rollouts, stored_histories
from ._keys import Keys, RebootKeys
from ._policy import (
    Acceptance,
    Canary,
    Count,
    Drain,
    Limits,
    NodeCount,
    PodDeletion,
    Procedure,
    RebootPolicy,
    Ring,
    StartupTaint,
    UpgradePolicy,
    WaitForCompletion,
    startup_tolerations,
)
from ._stages.driver import Revision
from ._stages.steps import Awaiting
from ._status.conditions import CANNOT_ROLL_BACK, ROLLED_BACK
from ._status.health import STALLED, UP_TO_DATE
from ._status.inspect import Inspection, Inspector, Standing, Target
from ._status.plan import Forecast, Plan, plan
from ._status.progress import Progress, RingProgress, RingState

__all__ = [
    "CANNOT_ROLL_BACK",
    "ROLLED_BACK",
    "STALLED",
    "UP_TO_DATE",
    "Accelerator",
    "Acceptance",
    "Approval",
    "Attempt",
    "AttemptOutcome",
    "Awaiting",
    "Canary",
    "Count",
    "Drain",
    "DriverKind",
    "Failure",
    "Forecast",
    "Holdup",
    "ImageCheck",
    "Input",
    "Inspection",
    "Inspector",
    "Keys",
    "Limits",
    "NodeCount",
    "PastRollout",
    "Plan",
    "PodDeletion",
    "Procedure",
    "Progress",
    "RebootKeys",
    "RebootPolicy",
    "Rejection",
    "Revision",
    "Revisions",
    "Ring",
    "RingProgress",
    "RingState",
    "Rollback",
    "RolloutOutcome",
    "Settings",
    "Standing",
    "StartupTaint",
    "State",
    "Target",
    "UpgradePolicy",
    "Verdicts",
    "WaitForCompletion",
    "Window",
    "Windows",
    "driver_controller",
    "past_rollouts",
    "plan",
    "startup_tolerations",
    "stored_histories",
    "stored_verdicts",
    "upgrade_controller",
]
