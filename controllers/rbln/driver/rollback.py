"""Which inputs an RBLNDriver's pods are made from: the spec's, or the last good ones. No I/O.

The reconciler stores what `decide` returns before it changes a template, and every reconciler
renders `in_force`, which reads only what is stored. So a crash between the two loses nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from attrs import asdict, evolve, fields_dict

from rbln_operator.runtime import Change, changed

from ..api.driver import DriverInputs, DriverSpec, Failure, RBLNDriver, Rejection, Revisions
from .pools import Platform, Pool
from .revision import digest_of

MOST_FAILED = 16
_ANY_POOL = Pool("any", Platform("any", "any", "any", "any"))


class Evidence(NamedTuple):
    """What the nodes show of one revision."""

    failure: Failure | None = None
    serves: bool = False
    """A node runs it Ready, and is through its upgrade and any soak."""
    everywhere: bool = False
    """Every node does."""


def inputs_of(spec: DriverSpec) -> DriverInputs:
    return DriverInputs(**{name: getattr(spec, name) for name in fields_dict(DriverInputs)})


def with_inputs(spec: DriverSpec, inputs: DriverInputs) -> DriverSpec:
    """It keeps the spec's pull Secrets too, since the former ones may have been replaced."""
    secrets = tuple(dict.fromkeys((*inputs.image_pull_secrets, *spec.image_pull_secrets)))
    return evolve(evolve(spec, **asdict(inputs, recurse=False)), image_pull_secrets=secrets)


def fingerprint(inputs: DriverInputs) -> str:
    """The same for inputs that load the same driver, in whatever pool."""
    return digest_of(with_inputs(DriverSpec(), inputs), _ANY_POOL)


def revisions_of(driver: RBLNDriver) -> Revisions:
    return (driver.status and driver.status.revisions) or Revisions()


def rejection(driver: RBLNDriver) -> Rejection | None:
    """Why the driver is rolled back, if it is. The rejection of an earlier spec does not count."""
    stored = revisions_of(driver)
    if stored.rejected is None or stored.last_good is None:
        return None
    is_of_this_spec = stored.rejected.fingerprint == fingerprint(inputs_of(driver.spec))
    return stored.rejected if is_of_this_spec else None


def in_force(driver: RBLNDriver) -> DriverSpec:
    """The spec to render."""
    good = revisions_of(driver).last_good
    return with_inputs(driver.spec, good) if good and rejection(driver) else driver.spec


def _source_of_spec(driver: RBLNDriver) -> object:
    return driver.generation, revisions_of(driver).rejected is None


spec_in_force_changed: Callable[[Change[Any]], bool] = changed(_source_of_spec)


def decide(
    driver: RBLNDriver,
    evidence: Callable[[DriverInputs], Evidence],
    *,
    rolls_back: bool,
    retry_requested: bool,
) -> Revisions:
    """What to store. Only an edit of the spec or a request ever ends a rejection."""
    stored, wanted = revisions_of(driver), inputs_of(driver.spec)
    name, seen = fingerprint(wanted), evidence(wanted)
    if rejected := rejection(driver):
        # The retry begins once the request is removed, so that one request is one retry...
        if retry_requested:
            return evolve(stored, rejected=evolve(rejected, retrying=True))
        # ...and once the rollback has revived the failed nodes, so that any failure is a new one.
        if not rejected.retrying or seen.failure:
            return stored

    good, trial, failed = stored.last_good, stored.on_trial, stored.failed
    is_good = seen.everywhere or (good is not None and fingerprint(good) == name)
    was_on_trial = trial is not None and fingerprint(trial) == name
    if trial and not was_on_trial:
        outgoing = evidence(trial)
        if outgoing.failure:
            failed = _including(failed, fingerprint(trial))
        elif outgoing.serves and fingerprint(trial) not in failed:
            good = trial
    if is_good:
        return Revisions(last_good=wanted, failed=tuple(each for each in failed if each != name))
    if seen.failure:
        failed = _including(failed, name)
    if seen.failure and rolls_back and good:
        # A failure from before this trial began only delays it.
        rejected = Rejection(
            version=wanted.version,
            fingerprint=name,
            failure=seen.failure,
            retrying=not was_on_trial,
        )
        return Revisions(last_good=good, rejected=rejected, failed=failed)
    return Revisions(last_good=good, on_trial=wanted, failed=failed)


def _including(failed: tuple[str, ...], name: str) -> tuple[str, ...]:
    return failed if name in failed else (*failed, name)[-MOST_FAILED:]
