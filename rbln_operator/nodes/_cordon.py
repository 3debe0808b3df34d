"""Who holds a node out of service, and whose its cordon is.

The holders are listed in one annotation that is written together with the cordon, so the two
never disagree, whatever crashes. The last holder to leave lifts the cordon, if it is ours.
A second annotation keeps a copy, from which a list that has been overwritten is put back.
"""

from attrs import evolve, frozen

from ..kinds import Node
from ._edit import Edit

HELD_BY = "rbln-operator/held-by"
_COPY = "rbln-operator/held-by-copy"
# Listed beside the holders when the cordon, present or to come, was not placed by us.
_OTHERS = "others"
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_NO_SCALE_DOWN_IS_OURS = "rbln-operator/scale-down-disabled"


@frozen(kw_only=True)
class Claims:
    """The annotations by which a vendor's own programs tell whose a cordon is."""

    key: str
    ours: str = "operator"
    """Any other value of `key` is the claim of a helper, such as a driver's init container."""
    found_cordoned: str
    """Set to `true` while we hold a node that somebody else cordoned."""
    cleared: tuple[str, ...] = ()
    """What a helper noted about its cordon, removed when the claim changes hands."""
    at_work: tuple[str, ...] = ()
    """While one of these has a value a helper is at work, and its cordon is not adopted."""


def holders(node: Node) -> frozenset[str]:
    return _listed(node) - {_OTHERS}


def _listed(node: Node) -> frozenset[str]:
    """A person may take names off the list or add some. One with none of its names is garbled."""
    if not (listed := _names_in(node, HELD_BY)):
        return listed
    copy = _names_in(node, _COPY)
    is_overwritten = listed - {_OTHERS} and copy - {_OTHERS} and copy & listed <= {_OTHERS}
    return copy if is_overwritten else listed


def _names_in(node: Node, key: str) -> frozenset[str]:
    return frozenset(filter(None, node.annotations.get(key, "").split(",")))


def _list_of(names: frozenset[str], *, ours: bool) -> str | None:
    return ",".join([*sorted(names), *([] if ours else [_OTHERS])]) if names else None


@frozen(kw_only=True)
class Cordon:
    """Read it with `of`, derive what it should be, and write its `edit`."""

    closed: bool
    ours: bool
    """We placed or adopted it, and so will lift it."""
    holders: frozenset[str]
    _pinned: bool
    _helper_claim: str
    _claims: Claims | None
    _node: Node
    _copied: frozenset[str] = frozenset()
    """Only holders that keep the copy are in it. One of an earlier release would stay for ever."""

    @staticmethod
    def of(
        node: Node, claims: Claims | None = None, *, adopt: bool = False, inherit: bool = False
    ) -> "Cordon":
        """With `adopt`, a helper's cordon is ours too.

        With `inherit`, so is one that nobody claims: the node was left in mid-work by an
        operator that wrote no claims.
        """
        notes, held_by = node.annotations, holders(node)
        claim = notes.get(claims.key, "") if claims else ""
        is_abandoned = adopt and not (claims and any(map(notes.get, claims.at_work)))
        if claims and claim and (is_abandoned or claim == claims.ours):
            ours, claim = True, ""
        elif held_by:
            ours = _OTHERS not in _listed(node)
        else:
            ours = inherit and not claim and not (claims and claims.found_cordoned in notes)
        return Cordon(
            closed=node.unschedulable,
            ours=ours and node.unschedulable,
            holders=held_by,
            pinned=_NO_SCALE_DOWN_IS_OURS in notes,
            helper_claim=claim,
            claims=claims,
            node=node,
            copied=_names_in(node, _COPY),
        )

    def joined_by(self, holder: str) -> "Cordon":
        """List a holder, and leave the node as open or closed as it is."""
        if not holder or "," in holder or holder == _OTHERS:
            raise ValueError(f"{holder!r} cannot name a holder")
        return evolve(self, holders=self.holders | {holder}, copied=self._copied | {holder})

    def held_by(self, holder: str, *, prevent_scale_down: bool = False) -> "Cordon":
        """List a holder, and cordon the node unless it is cordoned already."""
        pin = prevent_scale_down and _NO_SCALE_DOWN not in self._node.annotations
        ours = self.ours or not self.closed
        return evolve(self.joined_by(holder), closed=True, ours=ours, pinned=self._pinned or pin)

    def left_by(self, holder: str) -> "Cordon":
        """Strike a holder off, and leave lifting the cordon to somebody else."""
        rest = self.holders - {holder}
        return evolve(self, holders=rest, pinned=self._pinned and bool(rest))

    def released_by(self, holder: str) -> "Cordon":
        """Strike a holder off. If it was the last, lift a cordon that is ours."""
        rest = self.left_by(holder)
        return evolve(rest, closed=False, ours=False) if rest.ours and not rest.holders else rest

    @property
    def edit(self) -> Edit:
        notes = {
            HELD_BY: _list_of(self.holders, ours=self.ours),
            _COPY: _list_of(self.holders & self._copied, ours=self.ours),
        }
        if self._pinned != (_NO_SCALE_DOWN_IS_OURS in self._node.annotations):
            mark = "true" if self._pinned else None
            notes |= {_NO_SCALE_DOWN: mark, _NO_SCALE_DOWN_IS_OURS: mark}
        if claims := self._claims:
            notes[claims.key] = claim = claims.ours if self.ours else self._helper_claim or None
            found_cordoned = self.holders and self.closed and not self.ours
            notes[claims.found_cordoned] = "true" if found_cordoned else None
            if claim != self._node.annotations.get(claims.key):
                notes |= dict.fromkeys(claims.cleared)
        return Edit(annotations=notes, unschedulable=self.closed)
