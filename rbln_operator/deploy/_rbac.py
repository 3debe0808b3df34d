"""The rights that an operator's parts declare, as Roles and a ClusterRole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from ..kube import Manifest, View, ViewLike, metadata_of
from ..kube._resource import group_of
from ..kube._selectors import parse_fields
from ..kube._view import as_view, require_namespace
from ..manifests import cluster_role, role, service_account
from ..runtime import Controller, Index, KeyedController, Operator, Right
from ..runtime._election import Lease
from ..runtime._rights import READ
from ..webhooks._configuration import Wiring
from ..webhooks._migration import CRD
from ._assembly import issuer_of, wiring_of

_EVENT = metadata_of("v1", "Event")
_REVIEWS = (
    metadata_of("authentication.k8s.io/v1", "TokenReview"),
    metadata_of("authorization.k8s.io/v1", "SubjectAccessReview"),
)


def rbac_for(
    operator: Operator,
    *,
    namespace: str,
    namespaces: Sequence[str] | None = None,
    metrics: bool = False,
    issues_certificates: bool = True,
) -> list[Manifest]:
    """A ServiceAccount in `namespace`, with all that the operator declares and no more.

    With `namespaces`, rights to namespaced kinds are Roles there. `metrics` adds what is needed
    to check a scraper's token. One that `issues_certificates` for its webhooks may write its
    Secret, its own webhook configurations and its CRDs of several versions.
    """
    require_namespace(namespace)
    wiring = wiring_of(operator, namespaces)
    lease = View(Lease, namespace=namespace, fields=f"metadata.name={operator.lease}")
    rights = [
        *(right for each in operator.controllers for right in _of_controller(each, wiring)),
        *(right for hook in wiring.hooks for right in (*_to_read(hook._reads), *hook._rights)),
        Right(lease, f"{READ} create update"),
        Right(View(_EVENT, namespace=namespace), "create patch"),
        *(Right(kind, "create") for kind in _REVIEWS if metrics),
    ]
    if issues_certificates and wiring.needs_server:
        rights += issuer_of(wiring, namespace).rights
    name, rules = operator.name, _rules(rights, wiring)
    shared = wiring.cluster_wide_name(namespace)
    return [
        service_account(name, namespace),
        *cluster_role(name, namespace, rules.pop("", []), name=shared, binding=shared),
        *(
            each
            for place in sorted(rules)
            for each in role(name, namespace, rules[place], name=shared, within=place)
        ),
    ]


def _to_read(reads: Iterable[ViewLike[Any] | Index[Any]]) -> Iterator[Right]:
    return (Right(each.view if isinstance(each, Index) else each, READ) for each in reads)


def _of_controller(controller: KeyedController, wiring: Wiring) -> Iterator[Right]:
    watched = [as_view(watch.view) for watch in controller._watches]
    yield from _to_read([*watched, *controller._reads])
    yield from controller._rights
    if any(each.optional for each in controller._watches):
        yield Right(CRD, "list watch")  # to notice when the kind comes
    if isinstance(controller, Controller):
        subject = watched[0]
        if wiring.is_ours(subject.kind) and "status" in attrs.fields_dict(subject.kind):
            yield Right(subject, "patch", subresource="status")
    for view in watched:
        # Events about cluster-scoped objects go to the namespace `default`.
        places = ["default"] if wiring.is_cluster_scoped(view.kind) else view._places or None
        yield Right(View(_EVENT, namespaces=places), "create patch")


def _rules(rights: Iterable[Right], wiring: Wiring) -> dict[str, list[Manifest]]:
    """By namespace, and under "" those for the whole cluster. No rule repeats a wider one."""
    granted = {grant for right in rights for grant in _grants(right, wiring)}
    verbs: defaultdict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    for place, group, resource, name, verb in sorted(granted):
        wider = {(p, group, resource, n, verb) for p in (place, "") for n in (name, "")}
        if len(wider & granted) == 1:
            verbs[place, group, resource, name].append(verb)
    rules: defaultdict[str, list[Manifest]] = defaultdict(list)
    for (place, group, resource, name), allowed in verbs.items():
        rule = {"apiGroups": [group], "resources": [resource], "verbs": allowed}
        rules[place].append(rule | ({"resourceNames": [name]} if name else {}))
    return rules


def _grants(right: Right, wiring: Wiring) -> Iterator[tuple[str, str, str, str, str]]:
    view = as_view(right.view)
    kind, terms = view.kind, parse_fields(view.fields)
    resource = "/".join(filter(None, (wiring.plural(kind), right.subresource)))
    name = next((value for path, same, value in terms if same and path == "metadata.name"), "")
    places = () if wiring.is_cluster_scoped(kind) else view._within(wiring.namespaces)._places
    for place in places or [""]:
        for verb in right.verbs.split():
            # The server authorizes a creation before it knows the name.
            is_nameless = verb in ("create", "deletecollection") and not right.subresource
            yield place, group_of(kind.api_version), resource, "" if is_nameless else name, verb
