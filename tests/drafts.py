"""A cache of given objects, for tests of what reads one."""

from types import SimpleNamespace

from rbln_operator.runtime import Draft


def draft_of(*objects):
    draft = Draft(SimpleNamespace(all=lambda view: (), error=lambda view: None))
    for obj in objects:
        draft.put(obj)
    return draft
