"""One request on its node: what every phase asks of the two, and how it answers."""

from datetime import UTC, datetime

from attrs import evolve

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.kube import Condition, encode, with_conditions
from rbln_operator.nodes import Cordon, Workload

from . import api
from .api import NodeMaintenance, Phase, RequestStatus
from .installation import Installation
from .request import has_started, holder_of, phase_of, was_handed_over
from .steps import Facts, PatchMetadata, SetStatus


class Situation:
    def __init__(self, facts: Facts, node: Node, installation: Installation) -> None:
        self.facts, self.node, self.installation = facts, node, installation
        self.request, self.spec = facts.request, facts.request.spec
        self.status = self.request.status or RequestStatus()
        self.phase, self.holder = phase_of(self.request), holder_of(self.request)
        self.cordon = _cordon_of(self.request, node, installation)
        self.is_placed = self.holder in self.cordon.holders
        self.pods = [pod for pod in facts.pods if not self._is_the_operator(pod)]

    def _is_the_operator(self, pod: Workload) -> bool:
        """A drain spares the leader's pod, which may be a standby by the time the work is done."""
        is_replica = pod.controller is not None and pod.controller.uid == self.facts.own_controller
        is_leader = pod.key == Key(self.installation.namespace, self.installation.own_pod)
        return is_leader or (is_replica and was_handed_over(self.request))

    def entering(self, phase: Phase, message: str = "") -> RequestStatus:
        return in_phase(self.request, phase, message)

    def report(self, phase: Phase, message: str = "", until: float | None = None) -> SetStatus:
        return SetStatus(self.entering(phase, message), until)

    def time_of(self, clock: str) -> float | None:
        try:
            time = datetime.fromisoformat(self.request.annotations.get(clock, ""))
        except ValueError:
            return None
        return time.timestamp() if time.tzinfo else None

    def deadline(self, clock: str, seconds: int | None) -> float | None:
        """A clock shows whole seconds, so one more makes sure that it never runs out early."""
        started = self.time_of(clock)
        return None if started is None or seconds is None else started + seconds + 1

    def has_passed(self, deadline: float | None) -> bool:
        return deadline is not None and self.facts.now >= deadline


def in_phase(request: NodeMaintenance, phase: Phase, message: str) -> RequestStatus:
    status, is_ready = request.status or RequestStatus(), phase is Phase.READY
    ready = Condition.of(api.READY, is_ready, phase.value, message, generation=request.generation)
    return evolve(status, conditions=with_conditions(status.conditions, ready))


def stamp(clock: str, now: float) -> PatchMetadata:
    return PatchMetadata({"annotations": {clock: encode(datetime.fromtimestamp(now, UTC))}})


def _cordon_of(request: NodeMaintenance, node: Node, installation: Installation) -> Cordon:
    """A cordon that NVIDIA's operator placed for this request is ours now.

    So is that of a driver's helper, which would otherwise lift it in mid-maintenance.
    """
    was_open = request.annotations.get(api.FOUND_CORDONED) == "false"
    cordons = request.spec.cordon and has_started(request)
    return installation.cordon(node, adopt=cordons, inherit=cordons and was_open)
