"""What a Helm release is about to hold, as its hook tells in the variables `RELEASE_...`."""

import os
from typing import Any

import orjson

from rbln_operator import Resource
from rbln_operator.commands import CommandError
from rbln_operator.kube import DecodeError, decode

from .api.driver import DriverSpec
from .api.policy import PolicySpec
from .driver.instance import Instance


def has_no_policy() -> bool:
    """False outside a hook."""
    return os.environ.get("RELEASE_POLICY", "").strip() == "{}"


def policy() -> PolicySpec | None:
    """None outside a hook, and for a release without one."""
    try:
        spec: Any = orjson.loads(os.environ.get("RELEASE_POLICY") or "null")
        return decode({**spec}, PolicySpec) if spec else None
    except (ValueError, TypeError, DecodeError) as error:
        raise CommandError(f"RELEASE_POLICY must be a policy's spec, in JSON: {error}") from None


def drivers(present: list[Instance]) -> dict[str, DriverSpec]:
    """The RBLNDrivers that will exist: those of the release, and those that it does not own."""
    try:
        rendered = orjson.loads(os.environ.get("RELEASE_DRIVERS") or "{}")
        ours = {name: decode(spec, DriverSpec) for name, spec in rendered.items()}
    except (ValueError, AttributeError, DecodeError) as error:
        raise CommandError(f"RELEASE_DRIVERS must map names to specs, in JSON: {error}") from None
    return {each.name: each.spec for each in present if not owns(each)} | ours


def owns(obj: Resource) -> bool:
    release, label = os.environ.get("RELEASE_NAME"), obj.labels.get("app.kubernetes.io/instance")
    return bool(release) and obj.annotations.get("meta.helm.sh/release-name", label) == release
