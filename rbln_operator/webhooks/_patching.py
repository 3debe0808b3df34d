"""From what a defaulter changed in the part that its class sees, to a patch of the whole."""

from collections.abc import Iterator
from typing import Any

from ..kube import Manifest, Resource
from ..kube._resource import is_whole, own_fields

_NOT_TO_CHANGE = ("namespace", "uid", "resourceVersion")


def patch_for(raw: Manifest, before: Resource, after: Resource) -> list[Manifest]:
    """The JSON patch that does to `raw`, read as `before`, what turns that into `after`."""
    old, new = _visible(before, before), _visible(after, before)
    for name in _NOT_TO_CHANGE:
        if new["metadata"].get(name) != old["metadata"].get(name):
            raise TypeError(f"a defaulter keeps the {name}; return `request.obj.replace(...)`")
    return list(_steps("", raw, _changed_alike(raw, old, new)))


def _visible(obj: Resource, before: Resource) -> Manifest:
    kind = type(obj)
    if is_whole(obj):
        return obj.to_manifest()
    for field in own_fields(kind):
        if getattr(obj, field.name) != getattr(before, field.name):
            raise TypeError(
                f"{kind.__name__}.{field.name} is not a field of the JSON; to default it, "
                f"make a class with `rbln-operator types {kind.kind}`"
            )
    return {"metadata": {name: value for name, value in obj._metadata().items() if value}}


def _changed_alike(raw: Any, old: Any, new: Any) -> Any:
    """`raw` with the changes from `old`, which is the part of it that is seen, to `new`."""
    if old == new:
        return raw
    if isinstance(raw, dict | None) and isinstance(old, dict) and isinstance(new, dict):
        raw = raw or {}  # if it is missing, `old` has only blanks, which nobody wrote
        kept = {name: value for name, value in raw.items() if name in new or name not in old}
        return kept | {
            name: _changed_alike(raw.get(name), old.get(name), value)
            for name, value in new.items()
            if value != old.get(name)
        }
    if isinstance(raw, list) and isinstance(old, list) and isinstance(new, list):
        origins = _origins(old, new)
        return [
            item if origin is None else _changed_alike(raw[origin], old[origin], item)
            for item, origin in zip(new, origins, strict=True)
        ]
    return new


def _origins(old: list[Any], new: list[Any]) -> list[int | None]:
    """For each item of `new`, the place in `old` of the item that it is, or was made from.

    That is an equal item, or else one of the same name. Nameless items are taken for edits, in
    their order, only if as many came as went: a new item must not inherit the fields of another.
    """
    origins: list[int | None] = [None] * len(new)
    free = dict(enumerate(old))
    for identity in (repr, _name_of):
        places: dict[object, list[int]] = {}
        for place, item in reversed(free.items()):
            places.setdefault(identity(item), []).append(place)
        places.pop(None, None)
        for index, item in enumerate(new):
            if origins[index] is None and (found := places.get(identity(item))):
                origins[index] = place = found.pop()
                del free[place]
    came = [i for i, item in enumerate(new) if origins[i] is None and _name_of(item) is None]
    went = [place for place, item in free.items() if _name_of(item) is None]
    if len(came) == len(went):
        for index, place in zip(came, went, strict=True):
            origins[index] = place
    return origins


def _name_of(item: Any) -> str | None:
    name = item.get("name") if isinstance(item, dict) else None
    return name if isinstance(name, str) and name else None


def _steps(path: str, old: Any, new: Any) -> Iterator[Manifest]:
    if old is new:
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield {"op": "add", "path": path, "value": new}
        return
    for name in dict.fromkeys([*old, *new]):
        below = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
        if name in new:
            yield from _steps(below, old.get(name), new[name])
        else:
            yield {"op": "remove", "path": below}
