"""The failures that stand against a driver's version, whatever becomes of their nodes. Pure."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from .._stages.blame import Blame
from .revisions import Failure

SOAK = "soak"
"""The `step` of a failure that came after the upgrade."""
MOST_FAULTS = 16


@frozen(kw_only=True)
class Fault:
    failure: Failure
    node_uid: str
    blame: Blame = Blame.DRIVER
    digests: Mapping[str, str]
    """By pool, what the driver's DaemonSets carried when the node failed."""
    generations: Mapping[str, int]
    """By their UIDs."""
    fingerprint: str = ""
    """Of the spec that they were made from, if that is known."""

    def is_against(self, digests: Mapping[str, str], fingerprint: str) -> bool:
        """Whether a driver with these pools is the version that failed."""
        if common := digests.keys() & self.digests.keys():
            return any(digests[pool] == self.digests[pool] for pool in common)
        if fingerprint and self.fingerprint:
            return fingerprint == self.fingerprint
        return not digests or not set(digests.values()).isdisjoint(self.digests.values())


def halting(faults: Sequence[Fault]) -> Sequence[Fault]:
    """Those that halt the driver. One node that goes down does not, and two do."""
    return [each for each in faults if each.blame is Blame.DRIVER or len(faults) > 1]
