"""Which revision of a driver is the last good one, which is on trial, and which is rejected."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attrs import evolve, frozen

_MOST_FAILED = 16


@frozen(kw_only=True)
class Failure:
    """Where and how a revision failed."""

    node: str
    """The node's name."""
    step: str
    """The upgrade state that the node failed in, or `soak`."""
    reason: str
    """What was noted on the node."""
    code: str = ""
    """The kind of that reason, such as `driver-crash-loop`."""


@frozen(kw_only=True)
class Rejection:
    """The spec's revision has failed, and the last good one is rendered in its place."""

    version: str
    """The version that failed."""
    fingerprint: str
    """Of what that revision loads. A spec that loads anything else is tried."""
    failure: Failure
    retrying: bool = False
    """The revision will be tried again as soon as no node bears the old failure."""


@frozen(kw_only=True)
class Revisions:
    """What `onFailure: Rollback` goes by. It is kept under any policy, to be there when needed."""

    last_good: Mapping[str, Any] | None = None
    """The fields of the spec that a rollback restores, by their paths."""
    on_trial: Mapping[str, Any] | None = None
    """Those that are being rolled out, until every node runs them."""
    rejected: Rejection | None = None
    failed: tuple[str, ...] = ()
    """The fingerprints of the last 16 revisions that failed on a node."""


class Evidence(NamedTuple):
    """What the nodes show of one revision."""

    fingerprint: str
    failure: Failure | None = None
    serves: bool = False
    """A node runs the revision Ready, and is through its upgrade and any soak."""
    everywhere: bool = False
    """Every node does."""


def next_revisions(
    stored: Revisions,
    wanted: Mapping[str, Any],
    version: str,
    evidence: Callable[[Mapping[str, Any]], Evidence],
    *,
    rolls_back: bool,
    retry_requested: bool,
    reached_every_ring: Callable[[Mapping[str, Any]], bool] = lambda _: True,
) -> Revisions:
    """What to store, given the spec's inputs. Only an edit or a request ever ends a rejection."""
    good, trial = stored.last_good, stored.on_trial
    rejected, failed = stored.rejected, stored.failed
    name, failure, _, everywhere = evidence(wanted)
    if good and rejected and rejected.fingerprint == name:
        # A retry begins once the request is removed, so that one request is one retry, and once
        # the rollback has revived the failed nodes, so that any failure is a new one.
        if retry_requested:
            return evolve(stored, rejected=evolve(rejected, retrying=True))
        if not rejected.retrying or failure:
            return stored

    is_good = everywhere or (good is not None and evidence(good).fingerprint == name)
    outgoing = evidence(trial) if trial else None
    was_on_trial = outgoing is not None and outgoing.fingerprint == name
    if outgoing and not was_on_trial:
        if outgoing.failure:
            failed = _including(failed, outgoing.fingerprint)
        elif outgoing.serves and outgoing.fingerprint not in failed:
            # The last good revision needs no approval, so staging alone must not make one good.
            good = trial if trial and reached_every_ring(trial) else good
    if is_good:
        return Revisions(last_good=wanted, failed=tuple(each for each in failed if each != name))
    if failure:
        failed = _including(failed, name)
    if failure and rolls_back and good:
        # A failure from before this trial began only delays the trial.
        rejected = Rejection(
            version=version, fingerprint=name, failure=failure, retrying=not was_on_trial
        )
        return Revisions(last_good=good, rejected=rejected, failed=failed)
    return Revisions(last_good=good, on_trial=wanted, failed=failed)


def _including(failed: tuple[str, ...], name: str) -> tuple[str, ...]:
    return failed if name in failed else (*failed, name)[-_MOST_FAILED:]
