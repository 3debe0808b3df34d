"""What can go wrong when talking to Kubernetes, divided by what the caller should conclude."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class KubeError(Exception):
    """Base of every error here. Its text is one line, fit to show to a person."""


class ConfigError(KubeError):
    """The kubeconfig or the credentials cannot be used. The text names the cause and the cure."""


class ConnectionFailed(KubeError):
    """No whole answer came, so a write may or may not have happened."""


class Unreachable(ConnectionFailed):
    """No connection was made, so nothing was sent."""


class Malformed(ConnectionFailed):
    """What came cannot be read."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"cannot read the answer: {fault}; check that it is an API server")


class UnknownKind(KubeError):
    """The server does not serve this kind, at least not yet."""

    def __init__(self, api_version: str, kind: str) -> None:
        super().__init__(f"the cluster does not serve {kind} ({api_version}); install its CRD")
        self.api_version = api_version
        self.kind = kind


class DecodeError(KubeError):
    """An object does not fit the class that it was read as."""


class Cause(NamedTuple):
    """One entry of a refusal's `details.causes`."""

    reason: str
    message: str
    field: str = ""


class ApiError(KubeError):
    """The server said no. The subclasses are the answers that callers tell apart."""

    def __init__(self, status: Mapping[str, Any], retry_after: int | None = None) -> None:
        self.code: int = status.get("code") or 0
        self.reason: str = status.get("reason") or ""
        self.message: str = status.get("message") or f"HTTP {self.code}"
        self.details: Mapping[str, Any] = status.get("details") or {}
        self.causes = tuple(
            Cause(cause.get("reason", ""), cause.get("message", ""), cause.get("field", ""))
            for cause in self.details.get("causes") or ()
        )
        self.retry_after: int | None = (
            self.details.get("retryAfterSeconds") if retry_after is None else retry_after
        )
        super().__init__(" ".join(self.message.split()))

    def cause(self, reason: str) -> Cause | None:
        """The first cause with this reason."""
        return next((cause for cause in self.causes if cause.reason == reason), None)


class Unauthorized(ApiError):
    """401: the server does not accept the credentials."""

    def __str__(self) -> str:
        return f"the server does not accept the credentials ({super().__str__()}); log in again"


class Forbidden(ApiError):
    """403: RBAC or an admission rule refuses."""


class NotFound(ApiError):
    """404."""


class AlreadyExists(ApiError):
    """409: the name is taken."""


class Conflict(ApiError):
    """409: a precondition failed, or another manager owns an applied field."""


class Expired(ApiError):
    """410: the resource version or the continue token is too old."""


class VersionTooLarge(ApiError):
    """The server has not reached the resource version asked for, as after a restore."""


class Invalid(ApiError):
    """422: the object fails validation."""


class TooManyRequests(ApiError):
    """429: throttling, or a PodDisruptionBudget that refuses an eviction."""


_BY_CODE: Mapping[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: TooManyRequests,
}


def error_from_status(status: Mapping[str, Any], retry_after: int | None = None) -> ApiError:
    """The error for a `Status` object."""
    error = ApiError(status, retry_after)
    if error.reason == "AlreadyExists":
        return AlreadyExists(status, retry_after)
    if error.cause("ResourceVersionTooLarge") or (
        error.reason == "Timeout" and "Too large resource version" in error.message
    ):
        return VersionTooLarge(status, retry_after)
    return _BY_CODE.get(error.code, ApiError)(status, retry_after)
