"""Settings that come from the environment."""

import os

from rbln_operator.telemetry import get_logger

log = get_logger("setup")

BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
"""As Go reads them."""


def is_on(variable: str) -> bool:
    """For a safeguard: on unless it is clearly turned off."""
    text = os.environ.get(variable) or "true"
    if text not in BOOLEANS:
        log.info("Ignoring a setting that is neither true nor false", variable=variable, value=text)
    return BOOLEANS.get(text, True)
