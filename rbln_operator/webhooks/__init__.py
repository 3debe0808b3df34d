"""Admission webhooks, and several versions of a CRD. An `Operator` serves and deploys them."""

from ._admission import Admission, Defaulter, Denied, Operation, Validator
from ._migration import MigrationError
from ._server import serve_webhooks
from ._versions import Conversion, Versions

__all__ = [
    "Admission",
    "Conversion",
    "Defaulter",
    "Denied",
    "MigrationError",
    "Operation",
    "Validator",
    "Versions",
    "serve_webhooks",
]
