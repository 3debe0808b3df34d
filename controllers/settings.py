"""Settings that come from the environment, and their checks."""

import os

from rbln_operator import Resource
from rbln_operator.commands import BOOLEANS, CommandError
from rbln_operator.telemetry import get_logger

log = get_logger("setup")


def is_on(variable: str) -> bool:
    """For a safeguard: on unless it is clearly turned off."""
    text = os.environ.get(variable) or "true"
    if text not in BOOLEANS:
        log.info("Ignoring a setting that is neither true nor false", variable=variable, value=text)
    return BOOLEANS.get(text, True)


def refuse_a_second_namespace(policy: Resource, theirs: str, ours: str) -> None:
    """In another namespace the operator would find a free Lease, and install a second driver."""
    if theirs not in ("", ours):
        raise CommandError(
            f"{policy.kind} {policy.name} is operated from the namespace {theirs}, "
            f"not {ours}; set OPERATOR_NAMESPACE={theirs}"
        )
