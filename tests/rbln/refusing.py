"""A real admission policy that refuses some requests for a while."""

from contextlib import asynccontextmanager

from rbln_operator.kube import Forbidden

_API = "admissionregistration.k8s.io/v1"
MESSAGE = "not on a Friday"


@asynccontextmanager
async def refusing(cluster, resource, condition, attempt):
    """Refuses writes for which the CEL `condition` holds. `attempt()` is such a write's dry run."""
    metadata = {"name": "freeze"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": [resource]}]},
        "validations": [
            {"expression": f"!({condition})", "message": MESSAGE, "reason": "Forbidden"}
        ],
    }
    kind, binding = (
        "ValidatingAdmissionPolicy",
        {"policyName": "freeze", "validationActions": ["Deny"]},
    )
    made = [
        await cluster.create({"apiVersion": _API, "kind": name, "metadata": metadata, "spec": each})
        for name, each in ((kind, spec), (f"{kind}Binding", binding))
    ]

    async def until_refused(wanted):
        """The server takes a moment to follow a policy, and announces nothing."""
        is_refused = not wanted
        while is_refused != wanted:
            try:
                await attempt()
                is_refused = False
            except Forbidden:
                is_refused = True

    await until_refused(True)
    yield
    for each in made:
        await cluster.delete(each)
    await until_refused(False)
