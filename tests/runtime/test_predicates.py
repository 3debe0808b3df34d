"""Which changes pass which predicate."""

import pytest

from rbln_operator import Key
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import (
    Change,
    all_of,
    annotations_changed,
    any_of,
    changed,
    content_changed,
    generation_changed,
    labels_changed,
    matching,
    negated,
    version_changed,
)

OLD = ConfigMap(Key("default", "a"), resource_version="1", generation=1, labels={"tier": "web"})


def update(**changes):
    return Change(OLD, OLD.replace(resource_version="2", **changes))


CHANGES = {
    "add": Change(None, OLD),
    "delete": Change(OLD, None),
    "resync": Change(OLD, OLD, replayed=True),
    "heartbeat": update(),
    "spec": update(generation=2),
    "label": update(labels={"tier": "db"}),
    "annotation": update(annotations={"note": "x"}),
    "data": update(data={"k": "v"}),
}


@pytest.mark.parametrize(
    ("predicate", "passing"),
    [
        (generation_changed, "add delete spec"),
        (labels_changed, "add delete label"),
        (annotations_changed, "add delete annotation"),
        (version_changed, "add delete heartbeat spec label annotation data"),
        (content_changed, "add delete spec label annotation data"),
        (changed(lambda obj: obj.data), "add delete data"),
        (matching("tier=db"), "label"),
        (matching("tier in (web)"), " ".join(CHANGES)),
        (matching("!tier"), ""),
        (all_of(labels_changed, matching("tier=db")), "label"),
        (any_of(labels_changed, generation_changed), "add delete spec label"),
        (negated(version_changed), "resync"),
    ],
)
def test_a_predicate_passes_just_these_changes(predicate, passing):
    assert [name for name, change in CHANGES.items() if predicate(change)] == passing.split()


def test_a_bad_selector_is_refused_when_it_is_written():
    with pytest.raises(ValueError, match="tier in"):
        matching("tier in (")
