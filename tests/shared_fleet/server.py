"""The API server, as far as the operators use it: objects as JSON, with all their past states.

A stored object is never changed in place, so watches and the history can share it.
"""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from rbln_operator.kinds import Pod
from rbln_operator.kube import Selector, encode
from rbln_operator.kube._errors import error_from_status
from rbln_operator.kube._selectors import _field_is, parse_fields
from rbln_operator.nodes import Ledger
from tests.shared_fleet import objects as o
from tests.shared_fleet.clock import wall_time

# A real server says 10. A longer pause makes a blocked drain cheaper to sit through.
BUDGET_RETRY_SECONDS = 60


class Request(NamedTuple):
    verb: str
    """One of get, list, create, update, patch, apply, delete and evict."""
    kind: str
    namespace: str
    name: str
    subresource: str
    query: dict
    body: object
    by: object
    """The `Reconcile` that sent it."""

    @property
    def is_dry_run(self):
        return "dryRun" in self.query

    def __str__(self):
        words = (self.verb, self.kind, self.name, self.subresource)
        return " ".join(filter(None, words)) + (" (dry run)" if self.is_dry_run else "")


class Write(NamedTuple):
    """A stored change. A creation has no `old`, and a removal no `new`."""

    kind: str
    old: dict | None
    new: dict | None
    revision: int
    request: Request | None
    """None unless an operator made the change."""

    @property
    def obj(self):
        return self.new or self.old


def refusal(code, reason, message, **details):
    status = {"code": code, "reason": reason, "message": message, "details": details}
    return error_from_status(status)


def merged(old, patch):
    new = dict(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        elif type(value) is dict:
            new[key] = merged(old.get(key) or {}, value)
        else:
            new[key] = value
    return new


@cache
def selection(namespace, labels, fields):
    """`View.contains`, with the selectors parsed once."""
    matches, terms = Selector.parse(labels).matches, parse_fields(fields)

    def contains(obj):
        metadata = obj["metadata"]
        if namespace and metadata.get("namespace") != namespace:
            return False
        if labels and not matches(metadata.get("labels", {})):
            return False
        return all(_field_is(obj, path, value) == equal for path, equal, value in terms)

    return contains


class Server:
    """Objects are found by kind and name. No two namespaces share a name here."""

    def __init__(self):
        self.revision = 0
        self.listeners = []
        """Each is called with every `Write`, once it is stored."""
        self._objects = defaultdict(dict)
        self._history = defaultdict(lambda: defaultdict(list))

    def get(self, kind, name):
        return self._objects[kind].get(name)

    def all(self, kind):
        return list(self._objects[kind].values())

    def states(self, kind, name, since):
        """All that the object has been from a revision on, newest first. None is its absence."""
        found = []
        for revision, obj in reversed(self._history[kind][name]):
            found.append(obj)
            if revision <= since:
                return found
        return [*found, None]

    def states_of_all(self, kind, since):
        return {name: self.states(kind, name, since) for name in list(self._history[kind])}

    # Changes. People and Kubernetes' own controllers call these directly.

    def create(self, obj, request=None):
        return self._store(None, self._stamped(obj), request)

    def _stamped(self, obj):
        uid = f"{self.revision + 1:08}-uid"
        stamps = {"uid": uid, "generation": 1, "creationTimestamp": _timestamp()}
        return merged(obj, {"metadata": stamps})

    def patch(self, obj, patch, request=None):
        old = self.get(obj["kind"], obj["metadata"]["name"])
        return self._replace(old, merged(old, patch), request)

    def delete(self, obj, request=None, *, grace=0):
        """Returns the object if a finalizer or its grace period keeps it for now."""
        metadata = obj["metadata"]
        if not (grace or metadata.get("finalizers")):
            return self._store(obj, None, request)
        if "deletionTimestamp" in metadata:
            return obj
        marks = {
            "deletionTimestamp": _timestamp(),
            "deletionGracePeriodSeconds": grace,
            "generation": metadata["generation"] + 1,
        }
        return self._store(obj, merged(obj, {"metadata": marks}), request)

    def _replace(self, old, new, request):
        metadata = new["metadata"]
        if new == old:
            return old
        is_kept = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        if "deletionTimestamp" in metadata and not is_kept:
            self._store(old, None, request)
            return new
        if new.get("spec") != old.get("spec") and new["kind"] != "Node":
            new = merged(new, {"metadata": {"generation": metadata["generation"] + 1}})
        return self._store(old, new, request)

    def _store(self, old, new, request):
        self.revision += 1
        kind, name = (new or old)["kind"], (new or old)["metadata"]["name"]
        if new:
            self._objects[kind][name] = new = at_revision(new, self.revision)
        else:
            del self._objects[kind][name]
        self._history[kind][name].append((self.revision, new))
        write = Write(kind, old, new, self.revision, request)
        for listener in tuple(self.listeners):
            listener(write)
        return new

    # The operators' requests.

    def answer(self, request):
        """The body of the answer. Raises the `ApiError` that a real server would cause."""
        verb, old = request.verb, self.get(request.kind, request.name)
        if verb == "list":
            selectors = (request.query.get(f"{each}Selector", "") for each in ("label", "field"))
            items = filter(selection(request.namespace, *selectors), self.all(request.kind))
            return {"items": list(items), "metadata": {"resourceVersion": str(self.revision)}}
        if verb != "get" and (outage := self.get("Outage", _subject_of(request))):
            raise refusal(outage["code"], "Denied", o.refusal_of(o.name_of(outage)))
        if verb == "create" or (verb == "apply" and old is None):
            return self._answer_create(request, old)
        if old is None:
            raise refusal(404, "NotFound", f"{request.kind} {request.name} not found")
        return old if verb == "get" else getattr(self, f"_answer_{verb}")(request, old)

    def _answer_create(self, request, old):
        new = request.body
        if "name" not in new["metadata"]:
            new = merged(new, {"metadata": {"name": f"{request.name}{self.revision}"}})
        elif old:
            raise refusal(409, "AlreadyExists", f"{request.name} already exists")
        if request.kind == "Pod" and "nodeName" not in new["spec"] and not request.is_dry_run:
            new = merged(new, {"spec": {"nodeName": Pod.from_manifest(new).node}})  # as scheduled
        return self._stamped(new) if request.is_dry_run else self.create(new, request)

    def _answer_update(self, request, old):
        _require(old, request.body["metadata"])
        new = {**request.body, "metadata": old["metadata"] | request.body["metadata"]}
        return self._replace(old, new, request)

    def _answer_patch(self, request, old):
        is_json_patch = type(request.body) is list
        new = _json_patched(old, request.body) if is_json_patch else merged(old, request.body)
        _require(old, new["metadata"])
        if o.ERASED in old and o.notes_of(new).get(o.HELD_BY) != o.notes_of(old).get(o.HELD_BY):
            new[o.ERASED] = []
        return new if request.is_dry_run else self._replace(old, new, request)

    # Nobody else has fields in what the operators apply, and they never drop one.
    _answer_apply = _answer_patch

    def _answer_delete(self, request, old):
        _require(old, request.body["preconditions"])
        kept = self.delete(old, request, grace=_grace_of(old))
        return kept or {"kind": "Status", "details": {"uid": old["metadata"]["uid"]}}

    def _answer_evict(self, request, pod):
        _require(pod, request.body["deleteOptions"]["preconditions"])
        is_leaving = "deletionTimestamp" in pod["metadata"]
        for budget in () if is_leaving else self.all("PodDisruptionBudget"):
            if not covers(budget, pod):
                continue
            if not (allowed := budget["status"]["disruptionsAllowed"]):
                message = "Cannot evict pod as it would violate the pod's disruption budget."
                details = {"causes": [{"reason": "DisruptionBudget"}]}
                details["retryAfterSeconds"] = BUDGET_RETRY_SECONDS
                raise refusal(429, "TooManyRequests", message, **details)
            if not request.is_dry_run:
                self.patch(budget, {"status": {"disruptionsAllowed": allowed - 1}})
        if not request.is_dry_run:
            self.delete(pod, request, grace=_grace_of(pod))
        return {"kind": "Status"}


def _subject_of(request):
    """The name of the outage that would refuse this write."""
    if request.kind == "Pod":
        return {"create": o.PODS, "evict": o.EVICTIONS}.get(request.verb)
    if request.kind == "ConfigMap":
        return o.LEDGER if request.name == Ledger.NAME else o.RECORDS
    return request.name if request.kind == "Node" else None


def covers(budget, pod):
    wanted = budget["spec"]["selector"]["matchLabels"]
    return wanted.items() <= pod["metadata"]["labels"].items()


def at_revision(obj, revision):
    return {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(revision)}}


def _require(obj, preconditions):
    for field in ("uid", "resourceVersion"):
        if preconditions.get(field) not in (None, obj["metadata"][field]):
            raise refusal(409, "Conflict", f"the object has another {field}")


def _grace_of(obj):
    if obj["kind"] != "Pod" or obj.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return 0
    return obj["spec"].get("terminationGracePeriodSeconds", 30)


def _json_patched(obj, operations):
    for operation in operations:
        _, section, field, *end = operation["path"].split("/")
        assert operation["op"] == "add", f"not modelled: {operation}"
        assert end in ([], ["-"]), f"not modelled: {operation}"
        value = [*obj[section][field], operation["value"]] if end else operation["value"]
        obj = merged(obj, {section: {field: value}})
    return obj


def _timestamp():
    return encode(datetime.fromtimestamp(wall_time(), UTC))
