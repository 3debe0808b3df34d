"""Rolls a new driver over a fleet, for any accelerator."""

from ._policy import PodDeletion, UpgradePolicy, WaitForCompletion
from ._progress import Progress

__all__ = ["PodDeletion", "Progress", "UpgradePolicy", "WaitForCompletion"]
