"""Rolls a new driver over a fleet, for any accelerator. Describe yours as an `Accelerator`."""

from ._accelerator import Accelerator, Input, Settings
from ._engine import upgrade_controller
from ._facts import Revision
from ._inspect import Inspection, Inspector, Standing
from ._plan import Forecast, Plan, plan
from ._policy import Canary, Drain, PodDeletion, RebootPolicy, UpgradePolicy, WaitForCompletion
from ._progress import Progress
from ._states import Keys, RebootKeys, State
from ._steps import Awaiting
from ._windows import Window

__all__ = [
    "Accelerator",
    "Awaiting",
    "Canary",
    "Drain",
    "Forecast",
    "Input",
    "Inspection",
    "Inspector",
    "Keys",
    "Plan",
    "PodDeletion",
    "Progress",
    "RebootKeys",
    "RebootPolicy",
    "Revision",
    "Settings",
    "Standing",
    "State",
    "UpgradePolicy",
    "WaitForCompletion",
    "Window",
    "plan",
    "upgrade_controller",
]
