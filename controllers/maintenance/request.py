"""Where a request stands, and the name under which it holds its node."""

from functools import lru_cache

import re2  # type: ignore[import-untyped]

from rbln_operator import Client, Index, Key, Resource
from rbln_operator.kinds import Node
from rbln_operator.kube import Condition, Selector, SelectorError, find_condition
from rbln_operator.nodes import holders

from .api import (
    FINALIZER,
    LONGEST_PATTERN,
    MOST_FILTERS,
    POOL_LABEL,
    PROGRESS_NOTES,
    READY,
    READY_CLOCK,
    RELEASED,
    REQUESTOR_FAILED,
    SERVED,
    DrainSpec,
    NodeMaintenance,
    Phase,
    RequestStatus,
)

HOLDER = "maintenance"
"""Our name in the ledger. On a node it is followed by the request."""
NOBODY = f"{HOLDER}:nobody"
"""The holder for a reserved slot whose request has gone."""

BY_NODE = Index(NodeMaintenance, lambda request: [request.spec.node_name])

_PHASES = {phase.value: phase for phase in Phase}
_PATTERN_BYTES = 2**20
_LONGEST_PROBLEM = 400


def holder_of(request: Resource) -> str:
    """The holder has a part of the UID, so that a later request of that name inherits nothing."""
    return f"{HOLDER}:{request.key}@{request.uid[:8]}"


def request_of(holder: str) -> Key | None:
    namespace, _, name = holder.removeprefix(f"{HOLDER}:").partition("@")[0].partition("/")
    return Key(namespace, name) if namespace and name else None


def holds_on(node: Node) -> frozenset[str]:
    """Those of the node's holders that are requests."""
    return frozenset(each for each in holders(node) if each.startswith(f"{HOLDER}:"))


def ready_condition(status: RequestStatus | None) -> Condition | None:
    return find_condition(status.conditions if status else (), READY)


def phase_in(status: RequestStatus | None) -> Phase | None:
    return _PHASES.get(ready.reason) if (ready := ready_condition(status)) else None


def phase_of(request: NodeMaintenance) -> Phase | None:
    return phase_in(request.status)


def has_started(request: NodeMaintenance) -> bool:
    return phase_of(request) not in (None, Phase.PENDING)


STARTED_BY_NODE = Index(NodeMaintenance, lambda r: [r.spec.node_name] if has_started(r) else [])


def was_handed_over(request: NodeMaintenance) -> bool:
    """It has been Ready, so its requestor may be at work on the node, whatever the phase is now."""
    is_noted = has_started(request) and bool(request.annotations.get(READY_CLOCK))
    return is_noted or phase_of(request) in (Phase.READY, Phase.FAILED)


def has_run_before(request: NodeMaintenance) -> bool:
    """Whether it bears the marks of progress, as a copy or a restored backup does too."""
    notes = request.annotations
    has_marks = POOL_LABEL in request.labels or any(key in notes for key in PROGRESS_NOTES)
    return has_marks and (SERVED in notes or FINALIZER in request.finalizers)


def has_failed(request: NodeMaintenance) -> bool:
    """Whether the requestor says so. That counts only once it has been given the node."""
    failed = find_condition(request.status.conditions if request.status else (), REQUESTOR_FAILED)
    return was_handed_over(request) and failed is not None and failed.status == "True"


def is_over(request: Resource) -> bool:
    """It holds nothing, however long somebody else's finalizer keeps the object."""
    return request.terminating and FINALIZER not in request.finalizers


def is_released(request: NodeMaintenance) -> bool:
    """It is giving its node back, or has, and nobody can join it any more."""
    return is_over(request) or (request.terminating and RELEASED in request.annotations)


def is_wanted(request: NodeMaintenance) -> bool:
    """A deleted request still is, while it is shared or has failed."""
    is_kept = bool(request.spec.additional_requestors) or has_failed(request)
    return not request.terminating or (is_kept and not is_released(request))


def is_placed(request: NodeMaintenance, node: Node | None) -> bool:
    """Whether the node lists the request as a holder."""
    return node is not None and holder_of(request) in holders(node)


def lacks_its_cordon(request: NodeMaintenance, node: Node | None) -> bool:
    return request.spec.cordon and not (node and node.unschedulable)


async def is_current(request: NodeMaintenance, client: Client) -> bool:
    live = await client.get(NodeMaintenance, request.key)
    return live is not None and live.resource_version == request.resource_version


def is_about(request: NodeMaintenance, node: Node) -> bool:
    """False for a later node of the same name."""
    known = [each.uid for each in request.owners if each.is_a(Node) and each.name == node.name]
    return not known or node.uid in known


def problem_of(request: NodeMaintenance) -> str:
    """What is wrong that the API server could not tell; empty if nothing is."""
    wait, drain = request.spec.wait_for_pod_completion, request.spec.drain_spec
    for field, part in (("waitForPodCompletion", wait), ("drainSpec", drain)):
        try:
            Selector.parse(part.pod_selector if part else "")
        except SelectorError as error:
            return f"spec.{field}.podSelector is not a label selector: {error}"[:_LONGEST_PROBLEM]
    return _filter_problem(drain)[:_LONGEST_PROBLEM] if drain else ""


def _filter_problem(drain: DrainSpec) -> str:
    """Our CRD refuses all of this, but the one in the cluster may be NVIDIA's."""
    field = "spec.drainSpec.podEvictionFilters"
    if len(drain.pod_eviction_filters) > MOST_FILTERS:
        return f"{field} has more than {MOST_FILTERS} entries"
    for index, each in enumerate(drain.pod_eviction_filters):
        if (text := each.by_resource_name_regex) is None:
            return f"{field}[{index}] needs byResourceNameRegex"
        if len(text) > LONGEST_PATTERN:
            return f"{field}[{index}] is longer than {LONGEST_PATTERN} characters"
        if error := _pattern_problem(text):
            return f"{field}[{index}] is not an RE2 pattern: {error}"
    return ""


def is_found(pattern: str, text: str) -> bool:
    """Whether the text has a match. The pattern must have passed `problem_of`."""
    compiled = _compile(pattern)
    assert not isinstance(compiled, str)
    return compiled.search(text) is not None


@lru_cache(maxsize=2**15)
def _pattern_problem(pattern: str) -> str:
    """Far more verdicts fit in memory than compiled patterns, and waiting requests need no more."""
    return error if isinstance(error := _compile(pattern), str) else ""


@lru_cache(maxsize=256)
def _compile(pattern: str) -> "re2._Regexp | str":
    """The pattern, or what is wrong with it."""
    options = re2.Options()
    options.log_errors, options.max_mem = False, _PATTERN_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        return reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)
