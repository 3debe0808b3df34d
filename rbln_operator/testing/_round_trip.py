"""The property that conversions must have: there and back loses nothing."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import permutations
from typing import TYPE_CHECKING, Any

import yaml

from ..kube import Resource, crd_for, encode
from ..kube._crd import walk

if TYPE_CHECKING:
    from ..webhooks import Versions

_MOMENT = "date-time in whole seconds"


def check_round_trip(
    versions: "Versions", *, where: Callable[[Any], object] = lambda _: True, examples: int = 50
) -> None:
    """Raise `AssertionError`, with a small object, unless each version survives each other one.

    Hypothesis makes so many `examples` for each pair, the same in every run, from the CRD's schema.
    That leaves out CEL rules and webhooks: have `where(obj)` turn away what those would refuse.
    """
    for there_and_back in permutations(versions.kinds, 2):
        _check(versions, *there_and_back, where, examples)


def _check(
    versions: "Versions",
    source: type[Resource],
    other: type[Resource],
    where: Callable[[Any], object],
    examples: int,
) -> None:
    # Imported here: both are slow to import, and pytest loads this package in every run.
    from hypothesis import HealthCheck, assume, given, settings, strategies
    from hypothesis_jsonschema import from_schema

    moments = strategies.integers(0, 2**32).map(lambda at: encode(datetime.fromtimestamp(at, UTC)))
    bodies = from_schema(_schema_of(source), custom_formats={_MOMENT: moments}, allow_x00=False)
    metadata = {"name": "example", "labels": {"a": "label"}, "annotations": {"an": "annotation"}}

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(bodies)
    def survives(body: Any) -> None:
        assume(where(obj := source.from_manifest({**body, "metadata": metadata})))
        there = versions._converted(before := obj.to_manifest(), other.api_version)
        back = source.from_manifest(versions._converted(there, source.api_version)).to_manifest()
        if back != before:
            steps = yaml.safe_dump_all([before, there, back], sort_keys=False)
            raise AssertionError(f"a round trip through {other.api_version} changes it:\n{steps}")

    survives()


def _schema_of(kind: type[Resource]) -> dict[str, Any]:
    """As JSON Schema, in which an object has only the fields that it declares."""
    schema: dict[str, Any] = crd_for(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for name in ("apiVersion", "kind", "metadata"):
        del schema["properties"][name]
    parts: list[Any] = [each for _, each in walk(schema, "")]
    for part in parts:
        if part.get("format") == "date-time":
            part["format"] = _MOMENT
        if "properties" in part:
            part["additionalProperties"] = False
    return schema
