"""The chart grants what the controllers declare, and beyond that only what is listed here."""

from itertools import product

import pytest

from rbln_controllers import ascend, maintenance, rbln
from rbln_controllers.catalog import OPERATORS, vendors
from rbln_controllers.cli.run import LEASE
from rbln_controllers.rbln.installation import Installation
from rbln_operator import Operator
from rbln_operator.deploy import rbac_for

NAMESPACE = "rbln-system"
CONTROLLERS = {
    "rbln": lambda: rbln.controllers(Installation(namespace=NAMESPACE, image_check=True)),
    "ascend": lambda: ascend.controllers(NAMESPACE),
    "maintenance": lambda: maintenance.controllers(
        maintenance.Installation(namespace=NAMESPACE, vendors=tuple(vendors()), has_pools=True)
    ),
}
# An operator may grant only what it holds. Each is `resource: verbs`, and `ns/` is our namespace.
GRANTED_ON = {
    "rbln": {
        "daemonsets": "get",
        "nodes": "update",
        "resourceclasses": "get list watch",
        "resourceslices": "create delete patch update",
        "ns/pods": "patch update",
        "ns/securitycontextconstraints": "use",
    },
    "ascend": {
        "configmaps": "create get list update watch",
        "nodes/proxy": "get",
        "nodes/status": "get patch update",
        "pods": "patch update",
    },
    "maintenance": {},
}
ASKED_BEFORE_IT_STARTS = {
    "rbln": {"clusterversions": "get"},
    "ascend": {},
    "maintenance": {"infrastructures": "get"},
}


def grants(objects):
    """Names are left out: the chart knows those of the operands' objects, and a view does not."""
    found = set()
    for role in objects:
        if "helm.sh/hook" not in role["metadata"].get("annotations", {}):
            place = "ns/" if role["metadata"].get("namespace") == NAMESPACE else ""
            for rule in role.get("rules", ()):
                found |= set(
                    product(
                        [place], rule.get("apiGroups", ()), rule.get("resources", ()), rule["verbs"]
                    )
                )
    return found


def beyond(wanted, held):
    """Whoever may list may read each object too, so `get` adds nothing to it."""
    lacking = {}
    for place, group, resource, verb in sorted(wanted):
        verbs = {verb, "list"} if verb == "get" else {verb}
        if held.isdisjoint(product({place, ""}, [group], [resource], verbs)):
            lacking[place + resource] = f"{lacking.get(place + resource, '')} {verb}".strip()
    return lacking


@pytest.mark.parametrize("name", CONTROLLERS)
def test_the_chart_grants_what_the_controllers_declare(chart, name):
    operator = Operator(name, *CONTROLLERS[name](), crds=OPERATORS[name].kinds, lease=LEASE)
    declared = grants(rbac_for(operator, namespace=NAMESPACE, metrics=True))
    granted = grants(chart.render({"rbln": {"enabled": False}, name: {"enabled": True}}).values())

    assert beyond(declared, granted) == {}
    assert beyond(granted, declared) == GRANTED_ON[name] | ASKED_BEFORE_IT_STARTS[name]
