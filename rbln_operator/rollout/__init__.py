"""Rolls a new driver over a fleet, for any accelerator. Describe yours as an `Accelerator`."""

from ._accelerator import Accelerator, Input, Settings
from ._engine import upgrade_controller
from ._facts import Revision
from ._inspect import Inspection, Inspector, Standing
from ._plan import Forecast, Plan, plan
from ._policy import Canary, PodDeletion, UpgradePolicy, WaitForCompletion
from ._progress import Progress
from ._report import CONDITION_TYPES, Survey
from ._states import HOLDER, Keys, State
from ._steps import Awaiting
from ._windows import Window

__all__ = [
    "CONDITION_TYPES",
    "HOLDER",
    "Accelerator",
    "Awaiting",
    "Canary",
    "Forecast",
    "Input",
    "Inspection",
    "Inspector",
    "Keys",
    "Plan",
    "PodDeletion",
    "Progress",
    "Revision",
    "Settings",
    "Standing",
    "State",
    "Survey",
    "UpgradePolicy",
    "WaitForCompletion",
    "Window",
    "plan",
    "upgrade_controller",
]
