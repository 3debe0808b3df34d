"""Rolls a new driver over a fleet, for any accelerator. Describe yours as an `Accelerator`."""

from ._accelerator import Accelerator, Input, Settings
from ._engine import upgrade_controller
from ._facts import Revision
from ._policy import Canary, PodDeletion, UpgradePolicy, WaitForCompletion
from ._progress import Progress
from ._report import CONDITION_TYPES, Survey
from ._states import HOLDER, Keys, State
from ._windows import Window

__all__ = [
    "CONDITION_TYPES",
    "HOLDER",
    "Accelerator",
    "Canary",
    "Input",
    "Keys",
    "PodDeletion",
    "Progress",
    "Revision",
    "Settings",
    "State",
    "Survey",
    "UpgradePolicy",
    "WaitForCompletion",
    "Window",
    "upgrade_controller",
]
