"""How many more nodes the limits of the fleet and of each ring have room for. Pure."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set

from attrs import evolve

from ...kinds import Node
from ...nodes import MOST_SLOTS, Admission, Limit
from .._policy import Limits, nodes_in
from .._stages.steps import AWAIT_SLOT, Awaiting, Wait

_FLEET = ""


class Room:
    """Each ring with limits is an `Admission` of its own, which counts only the ring's nodes."""

    def __init__(self, scopes: Mapping[str, Admission], ring_of: Callable[[Node], str]) -> None:
        self._scopes, self._ring_of = scopes, ring_of

    @staticmethod
    def of(fleet: Admission, limits: Limits, size_of: Callable[[str], int]) -> "Room":
        def ring_of(node: Node) -> str:
            return ring.name if (ring := limits.ring_of(node)) else _FLEET

        rings = [
            r for r in limits.rings if r.max_parallel_upgrades or r.max_unavailable is not None
        ]
        out: defaultdict[str | None, set[str]] = defaultdict(set)
        for name in fleet.out if rings else ():
            out[ring_of(node) if (node := fleet.node(name)) else None].add(name)
        scopes = {_FLEET: fleet}
        for ring in rings:
            # A node that the cache has yet to show may be in any ring.
            scope = scopes[ring.name] = _narrowed(fleet, out[ring.name] | out[None])
            scope.most_busy = ring.max_parallel_upgrades or MOST_SLOTS
            scope.most_out = nodes_in(ring.max_unavailable, size_of(ring.name))
        return Room(scopes, ring_of if rings else lambda _: _FLEET)

    def limit_on(self, nodes: Sequence[Node]) -> Wait | None:
        for name, members in self._by_scope(nodes):
            scope = self._scopes[name]
            # With a maxUnavailable of 0, even a node that is down stays as it is.
            if limit := Limit.UNAVAILABLE if scope.most_out == 0 else scope.limit_on(members):
                return wait_for(limit, scope, name)
        return None

    def reserve(self, nodes: Sequence[Node]) -> None:
        for name, members in self._by_scope(nodes):
            self._scopes[name].reserve(members)

    def wave_of(self, nodes: Sequence[Node], freed: Set[str] = frozenset()) -> list[Node]:
        """As many of these as would fit, from the first on, if `freed` were back in service."""
        scopes = {name: _narrowed(each, each.out - freed) for name, each in self._scopes.items()}
        trial, wave = Room(scopes, self._ring_of), list[Node]()
        spare = MOST_SLOTS - len(self._scopes[_FLEET].slots) + len(freed)
        for node in nodes:
            if scopes[_FLEET].is_full or len(wave) >= spare:
                break
            if not trial.limit_on([node]):
                trial.reserve([node])
                wave.append(node)
        return wave

    def _by_scope(self, nodes: Sequence[Node]) -> Iterator[tuple[str, Sequence[Node]]]:
        """The fleet comes first, which spares a set that is too large the search for its rings."""
        yield _FLEET, nodes
        found: defaultdict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            if (ring := self._ring_of(node)) != _FLEET and ring in self._scopes:
                found[ring].append(node)
        yield from found.items()


def wait_for(limit: Limit, scope: Admission, ring: str = _FLEET) -> Wait:
    of_ring = f" of ring {ring}" if ring else ""
    why = f"{len(scope.busy)} of {scope.most_busy} slots{of_ring} are taken"
    if limit is Limit.UNAVAILABLE:
        out, most = len(scope.out), scope.most_out
        why = f"{out} nodes{of_ring} are unavailable, and maxUnavailable is {most}"
    return Wait(Awaiting.SLOT, f"{AWAIT_SLOT.what} ({why})")


def _narrowed(admission: Admission, counted: Collection[str]) -> Admission:
    """A copy for which only these nodes are out of service."""
    down = {name for name in counted if name in admission.down}
    part = evolve(admission, slots=[], busy=admission.busy.intersection(counted), down=down)
    part.out = set(counted)
    return part
