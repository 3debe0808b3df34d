"""controller-runtime's model in asyncio: cache, workqueue, controllers, manager and election."""

from ._cache import Cache
from ._context import Context
from ._controller import (
    Collect,
    Controller,
    KeyedController,
    Mapper,
    Outcome,
    Requeue,
    Scrape,
    Source,
    Watch,
    owners,
    with_finalizer,
)
from ._dependents import Dependents
from ._draft import Draft
from ._election import Election
from ._errors import LeadershipLost, ManagerError, NotWatched, TerminalError
from ._events import Recorder
from ._exporting import Exporter
from ._main import run, run_until_signalled
from ._manager import Manager
from ._mirror import Mirror, Read, mirror, snapshot
from ._operator import Operator
from ._pace import Pace
from ._predicates import (
    Predicate,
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
from ._queue import Backoff
from ._rights import Right
from ._slices import in_slices
from ._store import Change, Index

__all__ = [
    "Backoff",
    "Cache",
    "Change",
    "Collect",
    "Context",
    "Controller",
    "Dependents",
    "Draft",
    "Election",
    "Exporter",
    "Index",
    "KeyedController",
    "LeadershipLost",
    "Manager",
    "ManagerError",
    "Mapper",
    "Mirror",
    "NotWatched",
    "Operator",
    "Outcome",
    "Pace",
    "Predicate",
    "Read",
    "Recorder",
    "Requeue",
    "Right",
    "Scrape",
    "Source",
    "TerminalError",
    "Watch",
    "all_of",
    "annotations_changed",
    "any_of",
    "changed",
    "content_changed",
    "generation_changed",
    "in_slices",
    "labels_changed",
    "matching",
    "mirror",
    "negated",
    "owners",
    "run",
    "run_until_signalled",
    "snapshot",
    "version_changed",
    "with_finalizer",
]
